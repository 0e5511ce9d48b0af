"""A few games of random play, which show how long a game is and whether it is a contest."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tiltyard.actors.multi_agent.matches import Matches
from tiltyard.actors.multi_agent.players import RANDOM, PlayerSpec, RandomPlayer
from tiltyard.core.errors import ActorLost
from tiltyard.core.spaces import Spaces
from tiltyard.envs.multi_agent import Seats

MOST_GAMES, MOST_STEPS = 20, 2000
MOST_UNPAID_STEPS = 10_000  # Random play draws most games of chess, and each is long.
# Where the returns sum to a constant other than 0, so many games and such a share need a winner.
_ENOUGH_GAMES, _USUAL_SHARE = 4, 0.7
# The variance of the returns' sum is the sum of their variances if the agents do not affect each
# other. In a contest, at most this share of that is left over.
_LEFT_OVER = 0.25


class RandomPlay(NamedTuple):
    """What random play has shown of a game."""

    is_contest: bool  # One agent's gain is another's loss, so the mean return says nothing.
    length: float  # steps in a game


def random_players(seats: Sequence[Spaces], rng: np.random.Generator) -> list[RandomPlayer]:
    """Return a random player for each seat. Seats with the same spaces share one."""
    kinds = {id(spaces): spaces for spaces in seats}
    players = {key: RandomPlayer(PlayerSpec(RANDOM, own), rng) for key, own in kinds.items()}
    return [players[id(spaces)] for spaces in seats]


def play_at_random(matches: Matches, seats: Seats) -> RandomPlay:
    """Play in the first environment, on fixed seeds, until there is no more to be learned."""
    players, match = random_players(seats.spaces, np.random.default_rng(0)), matches.all[0]
    games: list[list[float]] = []
    steps = 0
    with suppress(ActorLost):  # Training deals with an environment that fails now and then.
        while steps < (limit := _step_limit(games, seats)):
            matches.begin(match, players, frozenset(), len(games))
            while match.to_move and steps < limit:
                matches.step()
                steps += 1
            if match.to_move:
                matches.cut_off(match)
                if games:
                    break
            games.append([seat.total for seat in match.seats.values()])
    return RandomPlay(_is_contest(games, seats), max(1, steps / max(1, len(games))))


def _step_limit(games: Sequence[list[float]], seats: Seats) -> int:
    """Return how many steps to take in all, given the returns of the games so far."""
    if len(games) == MOST_GAMES or (seats.is_simultaneous and not _have_one_total(games)):
        return 0
    return MOST_STEPS if seats.is_simultaneous or np.any(games) else MOST_UNPAID_STEPS


def _have_one_total(games: Sequence[list[float]]) -> bool:
    """A draw that pays nothing does not count, since a win may pay 1 and a loss nothing."""
    totals = [math.fsum(returns) for returns in games if any(returns)]
    return all(math.isclose(total, totals[0], abs_tol=1e-6) for total in totals)


def _is_contest(games: Sequence[list[float]], seats: Seats) -> bool:
    if not (decided := [returns for returns in games if max(returns) > min(returns)]):
        return False
    if not _have_one_total(games):  # A small cost or bonus may lie on top of a win and a loss.
        is_known = not seats.is_simultaneous and len(games) >= MOST_GAMES // 2
        return is_known and bool(np.sum(games, 1).var() < _LEFT_OVER * np.var(games, 0).sum())
    is_zero_sum = math.isclose(math.fsum(decided[0]), 0, abs_tol=1e-6)
    # Agents who each succeed now and then, whatever the others do, have one total by accident.
    is_usual = len(decided) >= max(_ENOUGH_GAMES, _USUAL_SHARE * len(games))
    winners = {int(np.argmax(returns)) for returns in decided}
    return is_zero_sum or (is_usual and len(winners) > 1)
