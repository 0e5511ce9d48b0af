import tracemalloc

import pytest

from tiltyard.runs.report.history import CURVE_POINTS, read_history


def long_run(updates):
    for update in range(1, updates + 1):
        score = update if update % 20 == 0 else None
        yield {"steps": 10 * update, "train/loss": 1 / update, "eval/mean_return": score}


def peak_bytes(updates):
    tracemalloc.start()
    try:
        read_history(long_run(updates))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_dense_series_are_thinned_and_evaluations_are_kept():
    history = read_history(long_run(20_000))
    assert CURVE_POINTS / 2 <= len(history.points("train/loss")) <= CURVE_POINTS
    assert history.points("eval/mean_return")[:, 1].tolist() == list(range(20, 20_001, 20))


def test_memory_does_not_grow_with_the_run():
    assert peak_bytes(30_000) < 1.2 * peak_bytes(3_000)


def test_an_evaluation_lies_at_the_steps_of_the_weights_scored():
    history = read_history(
        [
            {"steps": 300, "eval/steps": 100, "eval/mean_return": 7, "eval/std_return": 2},
            {"steps": 400, "eval/steps": None, "eval/mean_return": None},
            {"steps": 500, "eval/steps": 400, "eval/mean_return": 9, "eval/std_return": None},
        ]
    )
    assert history.points("eval/mean_return").tolist() == [[100, 7], [400, 9]]
    assert history.points("eval/std_return").tolist() == [[100, 2], [400, 0]]


def test_throughput_is_the_slope_of_the_clock():
    clock = [(100, 1), (200, 1.5), (300, 1.5), (400, 5.5)]
    history = read_history({"steps": steps, "seconds": seconds} for steps, seconds in clock)
    assert history.throughput().tolist() == [[100, 100], [200, 200], [400, 25]]


def test_time_is_summed_over_every_row():
    rows = [{"time/learn": 0.5}, {"time/learn": None}] * 1500
    assert read_history(rows).seconds_spent == {"time/learn": pytest.approx(750)}


def test_only_numbers_make_curves():
    row = {"steps": 1, "train/none": None, "train/list": [1, 2], "settings/lesson": "easy"}
    history = read_history([row])
    assert list(history.curves) == ["steps"]
    assert history.words == {"settings/lesson": "easy"}
