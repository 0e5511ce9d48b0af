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
        ({"start": 1, "updates": 5, "warmup": 6}, "part of its 5 updates"),
        ({"start": 1}, "end is missing"),
        ({"warmup": 10}, "the value that it warms up to"),
        (float("nan"), "from 0 to 1"),
        (True, "should be a number"),
    ],
)
def test_both_ends_must_be_in_range(value, cause):
    with pytest.raises(ValueError, match=cause):
        Range(0, 1).read(value)


def over_ten_updates(**keys):
    schedule = Schedule(start=8, **keys)
    return [schedule.at(Counters(done, 100 * done, done / 10)) for done in range(11)]


@pytest.mark.parametrize(
    "keys",
    [
        {"warmup": 2},
        {"warmup": 0.2},
        {"warmup": 2, "updates": 10},
        {"warmup": 200, "steps": 1000},
        {"warmup": 0.2, "steps": 1000},
    ],
)
def test_a_warmup_is_a_count_or_a_share_and_the_decay_has_the_rest(keys):
    assert over_ten_updates(end=0, **keys) == pytest.approx([0, 4, 8, 7, 6, 5, 4, 3, 2, 1, 0])
    assert over_ten_updates(**keys) == pytest.approx([0, 4, *[8] * 9])
    cosine = over_ten_updates(end=0, shape="cosine", **keys)
    assert cosine[::2] == pytest.approx([0, 8, 4 + 8**0.5, 4, 4 - 8**0.5, 0])


@pytest.mark.parametrize(("warmup", "value"), [(0.5, 8), (4, 6)])
def test_a_warmup_ends_in_a_run_without_a_limit(warmup, value):
    assert Schedule(start=8, end=0, warmup=warmup).at(Counters(updates=3, steps=30)) == value
