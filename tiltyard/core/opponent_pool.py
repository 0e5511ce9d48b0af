"""A bounded pool of rated opponents, which are drawn more often the more the learner loses to them.

It knows no game and no network. A member is a name, some arrays and a few plain values, so it may
as well be a script as a checkpoint. The draw is prioritised fictitious self-play (Vinyals et al.
2019, doi:10.1038/s41586-019-1724-z).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Tally, Weights

FORMAT = 1
RATING_GAMES = 400  # The learner's rating rests on about so many of its latest games.
SCORE_GAMES = 50  # Its score against one member rests on about so many games against that one.
_LEAST_PRIORITY = 0.05  # A member that it always beats still comes up, or it might forget how.


def expected_score(lead: Any) -> Any:
    """Return the points from a game, from 0 to 1, that so many Elo points of `lead` predict."""
    return 1 / (1 + 10 ** (-lead / 400))


def performance_rating(ratings: Array, games: Array, points: float) -> float:
    """Return the rating that predicts `points` from so many games against each of these ratings."""
    low, high = ratings.min() - 4000, ratings.max() + 4000
    while high - low > 1e-6:
        middle = (low + high) / 2
        is_too_low = games @ expected_score(middle - ratings) < points
        low, high = (middle, high) if is_too_low else (low, middle)
    return float((low + high) / 2)


@dataclass
class Member:
    """One opponent, and the learner's recent results against it. Older results count for less."""

    name: str
    rating: float  # This never changes, so that earlier and later ratings share one scale.
    weights: Weights = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)  # whatever else it takes to play it
    points: float = 0.0  # These two fade with the games against this member.
    games: float = 0.0
    rated_points: float = 0.0  # These two fade with the games against any member.
    rated_games: float = 0.0

    @property
    def score(self) -> float:
        """The learner's points for each game against it, which are a half before the first."""
        return (self.points + 0.5) / (self.games + 1)


class OpponentPool:
    """Up to `size` opponents, and the Elo rating of the learner that plays them.

    The first member is the anchor: it is rated 0, and is never dropped.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.members: dict[str, Member] = {}
        self.rating = 0.0

    def add(
        self,
        name: str,
        weights: Weights,
        details: Mapping[str, Any] | None = None,
        rating: float | None = None,
    ) -> None:
        """Add a member, which by default is a copy of the learner and has its rating."""
        rating = self.rating if rating is None else rating
        self.members[name] = Member(name, rating, weights, details or {})
        self._trim()

    def _trim(self) -> None:
        """Drop the easier of the two closest in rating, so that every strength stays covered.

        Those that the learner loses to go last, since no rating shows that one exploits a weakness.
        """
        while len(self.members) > self.size:
            anchor, *_, newest = self.members
            ladder = sorted(self.members.values(), key=lambda member: member.rating)
            candidates = [
                (member.score < 0.5, above.rating - below.rating, -member.score, member.name)
                for below, above in pairwise(ladder)
                for member in (below, above)
                if member.name not in (anchor, newest)
            ]
            del self.members[min(candidates)[-1]]

    def shares(self) -> dict[str, float]:
        """Return the probability with which each member is to be drawn."""
        priorities = {name: 1 - each.score + _LEAST_PRIORITY for name, each in self.members.items()}
        total = sum(priorities.values())
        return {name: priority / total for name, priority in priorities.items()}

    def record(self, results: Tally) -> None:
        """Count the learner's points in each game, by its opponent's name, and rate it again.

        A win is 1 point, a draw is a half and a loss is 0. A name that has been dropped is ignored.
        """
        members = list(self.members.values())
        totals = [results.total(member.name) for member in members]
        if not (played := sum(games for _, games in totals)):
            return
        for member, (points, games) in zip(members, totals, strict=True):
            own, overall = (1 - 1 / SCORE_GAMES) ** games, (1 - 1 / RATING_GAMES) ** played
            member.points, member.games = own * member.points + points, own * member.games + games
            member.rated_points = overall * member.rated_points + points
            member.rated_games = overall * member.rated_games + games
        # One imagined draw with the newest member keeps a perfect score from an infinite rating.
        self.rating = performance_rating(
            np.array([*(member.rating for member in members), members[-1].rating]),
            np.array([*(member.rated_games for member in members), 1]),
            sum(member.rated_points for member in members) + 0.5,
        )

    def state(self) -> dict[str, Any]:
        """Return the pool as plain values and arrays, which a checkpoint can hold."""
        members = [dict(vars(member)) for member in self.members.values()]
        return {"format": FORMAT, "rating": self.rating, "members": members}

    @classmethod
    def restored(cls, state: Mapping[str, Any], size: int) -> Self:
        """Return the pool that `state` gave, cut down to `size` if that is now smaller."""
        if state["format"] > FORMAT:
            raise BadInput("A newer Tiltyard stored this pool of opponents. Upgrade to go on.")
        pool = cls(size)
        pool.rating = state["rating"]
        pool.members = {member["name"]: Member(**member) for member in state["members"]}
        pool._trim()
        return pool
