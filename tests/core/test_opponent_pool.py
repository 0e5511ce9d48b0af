import numpy as np
import pytest

from tiltyard.core.errors import BadInput
from tiltyard.core.opponent_pool import OpponentPool, expected_score, performance_rating
from tiltyard.core.payloads import Tally


def results(**totals):
    tally = Tally()
    for name, (points, games) in totals.items():
        tally.add_sum(name, points, games)
    return tally


def pool_of(size, **ratings):
    pool = OpponentPool(size)
    for name, rating in ratings.items():
        pool.add(name, {}, rating=rating)
    return pool


def test_ratings_against_worked_numbers():
    assert expected_score(400) == pytest.approx(10 / 11)
    assert performance_rating(np.array([100.0]), np.array([11]), 10) == pytest.approx(500)
    # It takes 10 of 11 from the weaker, and 1 of 11 from the stronger.
    assert performance_rating(np.array([0.0, 800]), np.array([11, 11]), 11) == pytest.approx(400)


def test_a_perfect_score_has_a_finite_rating():
    pool = pool_of(2, first=0)
    pool.record(results(first=(49.5, 49.5)))
    assert pool.rating == pytest.approx(800)


def test_those_that_it_loses_to_are_drawn_more_often():
    pool = pool_of(4, easy=0, hard=0, new=0)
    pool.record(results(easy=(9, 9), hard=(0, 9), dropped=(1, 1)))
    priorities = np.array([0.05, 0.95, 0.5]) + 0.05
    assert list(pool.shares().values()) == pytest.approx(priorities / priorities.sum())


def test_a_full_pool_keeps_its_anchor_and_its_newest_and_drops_the_easier_of_a_close_pair():
    pool = pool_of(4, anchor=0, low=200, harder=400, easier=410)
    pool.record(results(harder=(1, 10), easier=(9, 10)))
    pool.add("newest", {}, rating=700)
    assert list(pool.members) == ["anchor", "low", "harder", "newest"]
    assert list(OpponentPool.restored(pool.state(), 2).members) == ["anchor", "newest"]


def test_an_exploiter_that_still_wins_outlasts_members_that_are_beaten():
    pool = pool_of(3, script=0, tactic=300)
    pool.add("exploiter", {"weight": np.ones(2)}, {"side": "players"})
    pool.record(results(script=(9, 10), tactic=(8, 10), exploiter=(1, 10)))
    pool.add("newest", {})
    assert list(pool.members) == ["script", "exploiter", "newest"]


@pytest.mark.parametrize("gain", [0, 25])
def test_the_rating_follows_the_true_strength_though_members_come_and_go(gain):
    rng, pool, strengths = np.random.default_rng(0), OpponentPool(8), {}
    for stage in range(41):
        for _ in range(4 if pool.members else 0):
            shares = pool.shares()
            games = dict(zip(shares, rng.multinomial(400, list(shares.values())), strict=True))
            odds = {name: expected_score(gain * stage - strengths[name]) for name in games}
            pool.record(results(**{n: (rng.binomial(games[n], odds[n]), games[n]) for n in games}))
        pool.add(str(stage), {})
        strengths[str(stage)] = gain * stage
    assert pool.rating == pytest.approx(40 * gain, abs=60)


def test_a_pool_of_a_later_format_is_refused():
    with pytest.raises(BadInput, match="newer Tiltyard"):
        OpponentPool.restored(pool_of(2, first=0).state() | {"format": 2}, 2)
