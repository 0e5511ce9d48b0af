import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiltyard.runs.report.charts import log_axis, steps_axis, value_axis

FINITE = st.floats(allow_nan=False, allow_infinity=False)


def labels(axis):
    return " ".join(axis.ticks.values()).replace("\N{MINUS SIGN}", "-")


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (18, 500, "0 100 200 300 400 500"),
        (0.1, 0.4, "0.1 0.2 0.3 0.4"),
        (-1500, -120, "-1,500 -1,000 -500 0"),
        (0, 21_000, "0 5k 10k 15k 20k 25k"),
        (0, 3e-7, "0 1e-7 2e-7 3e-7"),
        (200, 200, "180 190 200 210 220"),
        (0, 0, "-1 -0.5 0 0.5 1"),
    ],
)
def test_ticks_are_round(low, high, expected):
    assert labels(value_axis(low, high, intervals=5)) == expected


def test_the_steps_axis_ends_with_the_run():
    axis = steps_axis(1_700_000, intervals=5)
    assert labels(axis) == "0 0.5M 1M 1.5M"
    assert axis.place(1_700_000) == 1


def test_steps_are_whole():
    assert labels(steps_axis(2, intervals=5)) == "0 1 2"


def test_a_log_axis_spaces_powers_evenly():
    axis = log_axis(0.02, 3000, intervals=4)
    assert labels(axis) == "0.01 1 100 10k"
    assert axis.place(10) == pytest.approx(0.5)


@settings(derandomize=True, database=None, deadline=None)
@given(FINITE, FINITE)
def test_any_range_fits_under_a_few_distinct_labels(a, b):
    axis = value_axis(min(a, b), max(a, b), intervals=4)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 6
    # The smallest floats lie up to 1.2% from the decimals that name them.
    assert all(-0.1 <= axis.place(value) <= 1.1 for value in (a, b))
