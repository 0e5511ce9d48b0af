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
# Where the returns sum to a constant other than 0, so many games and such a share need a winner.
_ENOUGH_GAMES, _USUAL_SHARE = 4, 0.7


class RandomPlay(NamedTuple):
    """What random play has shown of a game."""

    is_contest: bool  # One agent's gain is another's loss, so the mean return never changes.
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
        while len(games) < MOST_GAMES and steps < MOST_STEPS and _have_one_total(games):
            matches.begin(match, players, frozenset(), len(games))
            while match.to_move and steps < MOST_STEPS:
                matches.step()
                steps += 1
            if match.to_move:
                matches.cut_off(match)
                if games:
                    break
            games.append([seat.total for seat in match.seats.values()])
    return RandomPlay(_is_contest(games, seats), max(1, steps / max(1, len(games))))


def _decided(games: Sequence[list[float]]) -> list[list[float]]:
    return [returns for returns in games if max(returns) > min(returns)]


def _have_one_total(games: Sequence[list[float]]) -> bool:
    """A draw that pays nothing does not count, since a win may pay 1 and a loss nothing."""
    totals = [math.fsum(returns) for returns in games if any(returns)]
    return all(math.isclose(total, totals[0], abs_tol=1e-6) for total in totals)


def _is_contest(games: Sequence[list[float]], seats: Seats) -> bool:
    if not (decided := _decided(games)):
        # Random play rarely wins at chess. A game with true turns and no pay is taken for such.
        return len(seats.agents) > 1 and not seats.is_simultaneous and not np.any(games)
    is_zero_sum = math.isclose(math.fsum(decided[0]), 0, abs_tol=1e-6)
    # Agents who each succeed now and then, whatever the others do, have one total by accident.
    is_usual = len(decided) >= max(_ENOUGH_GAMES, _USUAL_SHARE * len(games))
    winners = {int(np.argmax(returns)) for returns in decided}
    return _have_one_total(games) and (is_zero_sum or (is_usual and len(winners) > 1))
