from statistics import fmean

import pytest

from benchmarks import sac
from benchmarks.sac import Score


def test_each_episode_s_return_is_recovered_from_the_running_mean():
    returns, rows = [float(episode**2 % 97) for episode in range(230)], []
    for steps in range(500, 230_001, 500):
        recent = returns[: steps // 1000][-100:]
        rows.append({"steps": steps, "train/mean_return": fmean(recent) if recent else None})
    assert sac.episode_returns(rows) == pytest.approx(returns, abs=1e-6)


def test_the_means_must_be_no_worse_by_both_measures():
    theirs = [Score(10, 20), Score(30, 40)]
    assert sac.compare([Score(5, 30), Score(35, 30)], theirs)
    assert not sac.compare([Score(50, 29), Score(50, 30)], theirs)
