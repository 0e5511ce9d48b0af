import pytest

from benchmarks import measures
from benchmarks.measures import MemorySample, Trial, TrialFailed, Update


def updates_at(*seconds: float) -> list[Update]:
    return [Update(100 * count, at, None) for count, at in enumerate(seconds, start=1)]


def test_the_rate_leaves_out_compiling():
    assert measures.steady_rate(updates_at(30, 32)) == 50


def test_the_rate_leaves_out_a_slow_warm_up():
    assert measures.steady_rate(updates_at(30, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41)) == 100


def test_one_update_has_no_rate():
    with pytest.raises(TrialFailed, match="--seconds"):
        measures.steady_rate(updates_at(30))


def test_spread_is_the_range_over_the_median():
    assert measures.spread([90, 120, 100]) == pytest.approx(0.3)


def test_closing_memory_ignores_start_up_and_shutdown():
    samples = {0: 10, 5: 900, 8: 500, 10: 530, 12: 510, 14: 40, 16: 20}
    memory = [MemorySample(*sample) for sample in samples.items()]
    trial = Trial(updates_at(1, 9), start_up=5, memory=memory)  # the last update is at 13 s
    assert measures.closing_memory(trial) == 510
    assert measures.peak_memory(trial) == 900


def test_returns_start_with_the_first_episode():
    curve = [Update(1, 1, None), Update(2, 2, 0), Update(3, 3, 40), Update(4, 4, 20)]
    assert measures.final_return(curve) == 20
    assert measures.return_over_training(curve) == 20
