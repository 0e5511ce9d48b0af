"""The interquartile mean over seeds, and its bootstrap interval (arXiv:2108.13264).

scipy.stats takes a second to import, so only a call imports it.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tiltyard.runs.report.history import Floats

CONFIDENCE = 0.95
FEWEST_FOR_INTERVAL = 3
FEWEST_FOR_CONFIDENCE = 5  # With fewer seeds, the interval is only the range of their scores.
_RESAMPLES, _BAND_RESAMPLES = 10_000, 1000
_BATCH_VALUES = 2**22  # This bounds the memory that the resamples take.
_GRID_POINTS = 100


def interquartile_mean(values: Sequence[float] | Floats, axis: int = 0) -> Floats:
    """Return the mean without the lowest and the highest `n // 4` of `n` values."""
    from scipy import stats

    return np.asarray(stats.trim_mean(values, 0.25, axis=axis))


def interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Return the interval of the interquartile mean, or None if there are too few scores.

    The same scores give the same interval, in whatever order they come.
    """
    return _interval(tuple(sorted(scores))) if len(scores) >= FEWEST_FOR_INTERVAL else None


@lru_cache(maxsize=1024)  # A sweep asks again whenever a trial ends.
def _interval(scores: tuple[float, ...]) -> tuple[float, float]:
    low, high = _bootstrap(np.array(scores), _RESAMPLES)
    return float(low), float(high)


def band(values: Floats) -> Floats | None:
    """Return rows of (low, high) for values of shape (seeds, points), or None for too few seeds."""
    return _bootstrap(values, _BAND_RESAMPLES).T if len(values) >= FEWEST_FOR_INTERVAL else None


def _bootstrap(values: Floats, resamples: int) -> Floats:
    from scipy import stats

    with np.errstate(over="ignore"):  # Its standard error, which is not used, may overflow.
        result = stats.bootstrap(
            (values,),
            interquartile_mean,
            n_resamples=resamples,
            batch=max(1, _BATCH_VALUES // values.size),
            confidence_level=CONFIDENCE,
            method="percentile",  # The default, BCa, gives NaN where the scores are equal.
            rng=np.random.default_rng(0),
        )
    return np.array(result.confidence_interval)


def align(curves: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return shared steps, and each curve's values at them, of shape (curves, points).

    The steps start once every curve has. A curve that ends early keeps its last value, so that the
    runs which reach a goal first do not drop out of the average.
    """
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    steps = steps[steps >= max(curve[:, 0].min() for curve in curves)]
    if len(steps) > min(_GRID_POINTS, max(map(len, curves))):  # They are many, or do not line up.
        steps = np.linspace(steps[0], steps[-1], _GRID_POINTS)
    return steps, np.array([np.interp(steps, *curve.T) for curve in curves])
