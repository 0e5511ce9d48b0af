import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiltyard.runs.report.history import CURVE_POINTS, Curve, read_history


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


def curve_of(values, limit, chunk=1000):
    curve = Curve(limit)
    ys = np.array(values, dtype=float)
    xs = np.arange(len(ys), dtype=float)
    for start in range(0, len(ys), chunk):
        curve.extend(xs[start : start + chunk], ys[start : start + chunk])
    return curve


def plain_means(values, limit):
    """What thinning means, with the whole series in hand."""
    points = np.array([(x, y) for x, y in enumerate(values) if y is not None]).reshape(-1, 2)
    width = 1
    while len(points) > width * limit:
        width *= 2
    edges = [*range(0, len(points) - width + 1, width), len(points)]
    return np.array([points[a:b].mean(axis=0) for a, b in pairwise(edges)]).reshape(-1, 2)


def test_a_long_series_becomes_bucket_means():
    curve = curve_of([1, 3, 5, 7, 0, 10], limit=4)
    assert curve.points().tolist() == [[0.5, 2], [2.5, 6], [4.5, 5]]
    assert (curve.low, curve.high, curve.last) == (0, 10, 10)


def test_an_unfilled_bucket_joins_the_one_before():
    points = curve_of([1, 3, 5, 7, 18], limit=4).points()
    assert points == pytest.approx(np.array([[0.5, 2], [3, 10]]))


def test_gaps_use_no_buckets():
    values = [None] * 100 + [4, np.inf, 6] + [None] * 100
    assert curve_of(values, limit=2).points().tolist() == [[100, 4], [102, 6]]


def test_huge_values_do_not_overflow():
    assert curve_of([1.7e308] * 99, limit=4).points()[:, 1] == pytest.approx(1.7e308)


def test_a_change_that_averages_out_is_not_constant():
    assert not curve_of([0, 2] * 8, limit=4).constant
    assert curve_of([0.3, 0.1 + 0.2], limit=4).constant


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    values=st.lists(st.none() | st.floats(-1e6, 1e6), max_size=120),
    limit=st.integers(2, 12),
    chunk=st.integers(1, 50),
)
def test_streaming_matches_the_plain_means(values, limit, chunk):
    points = curve_of(values, limit, chunk).points()
    assert len(points) <= limit
    np.testing.assert_allclose(points, plain_means(values, limit), atol=1e-6)
