from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiltyard.runs.report.thinning import Curve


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
