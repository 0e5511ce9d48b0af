from itertools import product

import numpy as np
import pytest

from tiltyard.runs.comparison.scores import read_progress
from tiltyard.runs.comparison.statistics import align, band, interquartile_mean, interval


@pytest.mark.parametrize(
    ("scores", "iqm"),
    [([7], 7), ([1, 2, 9], 4), ([100, 1, 3, 2], 2.5), ([-50, 0, 1, 2, 3, 6, 70, 900], 3)],
)
def test_the_interquartile_mean_drops_a_quarter_at_each_end(scores, iqm):
    assert interquartile_mean(scores) == iqm


def test_the_interval_is_that_of_all_possible_resamples_in_any_order():
    scores = [1, 2, 4, 8, 100]
    every = [sum(sorted(drawn)[1:4]) / 3 for drawn in product(scores, repeat=5)]
    assert np.quantile(every, [0.025, 0.975]) == pytest.approx([4 / 3, 208 / 3])
    assert interval(scores) == interval(scores[::-1]) == pytest.approx((4 / 3, 208 / 3))


def test_few_seeds_give_no_interval_or_only_their_range():
    assert (interval([1]), interval([1, 2]), band(np.ones((2, 5)))) == (None, None, None)
    assert (interval([2, 1, 9]), interval([5, 1, 9, 2]), interval([3] * 6)) == (
        (1, 9),
        (1, 9),
        (3, 3),
    )
    assert band(np.array([[1.0, 5], [2, 5], [9, 5]])).tolist() == [[1, 9], [5, 5]]


def test_curves_meet_on_shared_steps_and_one_that_has_ended_keeps_its_value():
    steps, values = align([np.array([[10, 0], [30, 4]]), np.array([[20, 1], [60, 9]])])
    assert (steps[0], steps[-1]) == (20, 60)
    assert values == pytest.approx(np.array([np.minimum(steps / 5 - 2, 4), steps / 5 - 3]))


def test_a_long_curve_is_thinned_and_still_ends_on_its_score():
    rows = ({"steps": n, "eval/steps": n - 1, "eval/x": n % 2} for n in range(1, 5002))
    progress = read_progress(rows, "eval/x")
    assert (progress.score, progress.steps, progress.curve[-1].tolist()) == (1, 5001, [5000, 1])
    assert (len(progress.curve) <= 200, set(progress.curve[:-1, 1])) == (True, {0.5})


def test_a_metric_that_the_last_evaluation_lacks_gives_no_score():
    rows = [{"steps": 1, "eval/steps": 1, "eval/lap": 50}, {"steps": 2, "eval/steps": None}]
    assert read_progress(rows, "eval/lap").score == 50
    assert read_progress([*rows, {"steps": 3, "eval/steps": 3}], "eval/lap").score is None
