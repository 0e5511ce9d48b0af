"""The collector of a game: it seats the run's policies, and any opponents from the pool."""

import time
from collections.abc import Callable, Mapping

import numpy as np
import torch

from tiltyard.actors.collector import draw_lessons
from tiltyard.actors.multi_agent.matches import Match, Matches
from tiltyard.actors.multi_agent.moves import RolloutLog
from tiltyard.actors.multi_agent.players import (
    Lineup,
    Player,
    PlayerSpec,
    PolicyPlayer,
    View,
)
from tiltyard.core import seeds
from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import (
    Broadcast,
    Envelope,
    PoolDraw,
    Segment,
    Settings,
    Tally,
    own_settings,
    policy_metric,
)
from tiltyard.envs.probe import Environment


def segment_shape(environment: Environment, games: int, steps: int, seats: int) -> tuple[int, int]:
    """Return a shape that holds a rollout's moves for so many seats, and those left open before."""
    assert environment.seats
    return (steps + seats, games) if environment.seats.takes_turns else (steps + 1, games * seats)


class MultiAgentCollector:
    """The role that plays games, and gathers a segment for each policy that learns."""

    def __init__(
        self,
        environment: Environment,
        lineup: Lineup,
        envs: range,
        steps: int,
        seed: int,
        first_update: int,
        cancelled: Callable[[], bool],
    ) -> None:
        self._lineup, self._steps, self._cancelled = lineup, steps, cancelled
        self._rng = seeds.generator(seed, "collect", envs[0], first_update)
        self._first_seed = seeds.first_training_seed(seed, first_update) + envs[0]
        specs = dict.fromkeys(lineup.seats)
        self._learners = self._build_learners()
        players: dict[PlayerSpec, Player] = {
            spec: self._learners.get(spec) or spec.build(self._rng, explores=True) for spec in specs
        }
        self._players = [players[spec] for spec in lineup.seats]
        self._learning_seats = frozenset(i for i, spec in enumerate(lineup.seats) if spec.learns)
        self._pool: dict[int, Mapping[PlayerSpec, Player]] = {}
        self._shares: Mapping[int, float] = {}
        self._against: dict[Match, tuple[int, frozenset[int]]] = {}  # the member, and our side
        self._version = -1
        self._logs: dict[Player, RolloutLog] = {}
        for spec, player in self._learners.items():
            shape = segment_shape(environment, len(envs), steps, lineup.seats.count(spec))
            self._logs[player] = RolloutLog(spec.spaces, shape)
        self._matches = Matches(environment, envs)
        self._matches.logs.update(self._logs)

    def _build_learners(self) -> dict[PlayerSpec, PolicyPlayer]:
        specs = self._lineup.learners.values()
        return {spec: PolicyPlayer(spec, self._rng, explores=True) for spec in specs}

    @torch.no_grad()
    def collect(
        self,
        broadcast: Broadcast,
        settings: Settings,
        draw: PoolDraw | None = None,
        *new_members: Broadcast,
    ) -> tuple[Envelope, Segment | dict[str, Segment]]:
        """Play one rollout, and return its envelope and a segment, or one for each of several."""
        matches, began, is_first = self._matches, time.perf_counter(), self._version < 0
        self._load(self._learners, broadcast, settings)
        self._version, matches.seconds = broadcast.version, 0.0
        if draw:
            self._update_pool(draw, new_members)
        if matches.lesson_tracker:
            lessons = len(matches.lesson_tracker.names) - 1
            drawn = (
                draw_lessons(settings, len(matches.all), self._rng)
                if "lesson" in settings
                else lessons
            )
            matches.lesson_tracker.assign(drawn)
        if is_first:  # Games run on across rollouts from here.
            self._note_columns()
            for match in matches.all:
                self._begin(match, self._first_seed + match.number)

        returns: list[float] = []
        lengths: list[int] = []
        by_policy, results = Tally(policy_metric(spec.name) for spec in self._lineup.seats), Tally()
        for _ in range(self._steps):
            if self._cancelled():
                raise Cancelled
            for match in matches.step():
                for seat in (seat for seat in match.seats.values() if seat.took_part):
                    if seat.player is self._players[seat.index]:
                        by_policy.add({policy_metric(seat.player.spec.name): seat.total})
                    if seat.is_scored:
                        returns.append(seat.total)
                        lengths.append(seat.length)
                if against := self._against.pop(match, None):
                    results.add({str(against[0]): match.points(against[1])})
                self._begin(match, None)

        segments = {player.spec.name: log.take() for player, log in self._logs.items()}
        count = sum(int(segment.valid.sum()) for segment in segments.values())
        size = sum(segment.size_bytes for segment in segments.values())
        inference = time.perf_counter() - began - matches.seconds
        seconds = {"environment": matches.seconds, "inference": inference}
        tally = Tally.merged([by_policy, matches.infos.take()])
        envelope = Envelope(
            self._version, count, size, settings, returns, lengths, seconds, tally, results=results
        )
        return envelope, segments if len(segments) > 1 else segments.popitem()[1]

    def _load(
        self, players: Mapping[PlayerSpec, PolicyPlayer], broadcast: Broadcast, settings: Settings
    ) -> None:
        for spec, player in players.items():
            player.load(self._lineup.weights_of(spec.name, broadcast.weights))
            player.settings = own_settings(spec.name, settings)

    def _note_columns(self) -> None:
        """Act once, since a policy may not get a move in this rollout, or in this collector."""
        for player, log in self._logs.items():
            spaces = player.spec.spaces
            mask = np.ones(spaces.action.options, bool) if spaces.masked else None
            blank = View(-1, None, None, None, np.zeros(spaces.observation.size, np.float32), mask)
            log.columns = player.act([blank]).columns
            player.forget(blank.row)

    def _update_pool(self, draw: PoolDraw, new_members: tuple[Broadcast, ...]) -> None:
        """A member that has left the pool lives on only until its games end."""
        for member in new_members:
            self._pool[member.version] = players = self._build_learners()
            self._load(players, member, draw.settings[member.version])
        self._pool = {version: self._pool[version] for version in draw.shares}
        self._shares = draw.shares

    def _begin(self, match: Match, seed: int | None) -> None:
        players, ours = self._players, self._learning_seats
        if (version := self._draw_member()) is not None:
            ours = self._lineup.sides[self._rng.integers(len(self._lineup.sides))]
            member = self._pool[version]
            players = [
                player if index in ours else member.get(player.spec, player)
                for index, player in enumerate(players)
            ]
            self._against[match] = version, ours
        self._matches.begin(match, players, ours, seed)

    def _draw_member(self) -> int | None:
        left = self._rng.random()
        for version, share in self._shares.items():
            if (left := left - share) < 0:
                return version
        return None

    def close(self) -> None:
        """Close the environments."""
        self._matches.close()
