import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.core.schedules import Counters, Range, Schedule


@pytest.mark.parametrize(
    ("shape", "at_a_quarter"), [("linear", 12.25), ("exponential", 8.0), ("cosine", 13.8033)]
)
def test_worked_values(shape, at_a_quarter):
    schedule = Schedule(start=16, end=1, steps=100, shape=shape)
    assert schedule.at(Counters()) == 16
    assert schedule.at(Counters(updates=99, steps=25)) == pytest.approx(at_a_quarter, abs=1e-4)
    assert schedule.at(Counters(steps=1000)) == 1


def test_it_may_count_updates():
    assert Schedule(start=0, end=1, updates=4).at(Counters(updates=1, steps=500)) == 0.25


@given(
    st.floats(1e-6, 1),
    st.floats(1e-6, 1),
    st.integers(0, 200),
    st.sampled_from(["linear", "cosine", "exponential"]),
)
def test_it_stays_between_its_ends(start, end, steps, shape):
    value = Schedule(start=start, end=end, steps=100, shape=shape).at(Counters(steps=steps))
    assert min(start, end) - 1e-12 <= value <= max(start, end) + 1e-12


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"start": 2, "end": 0, "steps": 5}, "from 0 to 1"),
        ({"start": 1, "end": 0, "steps": 5, "updates": 5}, "steps or updates"),
        ({"start": 1, "end": 0, "steps": 5, "shape": "exponential"}, "above 0"),
        (float("nan"), "from 0 to 1"),
        (True, "should be a number"),
    ],
)
def test_both_ends_must_be_in_range(value, cause):
    with pytest.raises(ValueError, match=cause):
        Range(0, 1).read(value)
