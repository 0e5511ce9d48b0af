import pytest

from tiltyard.runs.report.charts import MISSING, duration, number, percent


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-0.0, "0"),
        (500.0, "500"),
        (-487.26, "-487.3"),
        (4096, "4,096"),
        (12_346, "12.35k"),
        (999_999, "1M"),
        (2.5e9, "2.5B"),
        (1e15, "1e15"),
        (0.0003, "0.0003"),
        (2.5e-5, "2.5e-5"),
        (None, MISSING),
        (float("nan"), MISSING),
    ],
)
def test_number(value, text):
    assert number(value) == text.replace("-", "\N{MINUS SIGN}")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 s"),
        (0.0123, "12.3 ms"),
        (0.9999, "1 s"),
        (59.99, "1 min 0 s"),
        (185, "3 min 5 s"),
        (7800, "2 h 10 min"),
        (273_600, "3 d 4 h"),
    ],
)
def test_duration(seconds, text):
    assert duration(seconds) == text


def test_a_small_share_is_not_called_zero():
    assert [percent(share) for share in (0, 0.001, 0.456)] == ["0%", "<1%", "46%"]
