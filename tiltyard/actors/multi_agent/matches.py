"""Many games in progress, each between its own players. Collectors and the evaluator share this.

An agent's move stays open until its next turn or the end of the game, and takes every reward that
comes in between. So a loser's last move gets the loss, in whichever rollout that comes.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from tiltyard.actors.multi_agent.moves import Move, MoveLog
from tiltyard.actors.multi_agent.players import Choices, Player, View
from tiltyard.core.errors import ActorLost, BadInput, RunFailed
from tiltyard.core.payloads import Array
from tiltyard.envs.batch import WRAPPED_RETURN, wrap_env_errors
from tiltyard.envs.lessons import LessonTracker
from tiltyard.envs.multi_agent import ParallelGame, Turn, TurnBasedGame
from tiltyard.envs.probe import OPENING_SECONDS, Environment
from tiltyard.envs.watchdog import GRACE_SECONDS, watchdog
from tiltyard.envs.wrappers import find_mask


@dataclass(slots=True)
class Seat:
    """One agent in one game."""

    index: int
    player: Player
    is_scored: bool  # Its infos are tallied.
    view: Any = None  # This is its latest `View`.
    move: Move | None = None  # This is its open move, if its player's moves are logged.
    early_reward: float = 0.0  # What it is paid before it moves goes to its first move.
    has_left: bool = False
    took_part: bool = False
    total: float = 0.0  # of the game's own rewards
    wrapped_total: float = 0.0
    length: int = 0


class Match:
    """One environment, and the game that is being played in it."""

    def __init__(self, number: int, game: ParallelGame) -> None:
        self.number, self.game = number, game
        self.seats: dict[Any, Seat] = {}
        self.to_move: list[Seat] = []  # This is empty between games.
        self.length = 0
        self.stand_ins: Sequence[Player] = ()  # While there are some, they move for each seat.

    def points(self, side: frozenset[int]) -> float:
        """Return 1 if the side has earned more than the others on average, 0 if less, or a half."""
        present = [seat for seat in self.seats.values() if seat.took_part]
        ours = fmean([seat.total for seat in present if seat.index in side] or [0])
        theirs = fmean([seat.total for seat in present if seat.index not in side] or [0])
        return 0.5 if math.isclose(ours, theirs, abs_tol=1e-9) else float(ours > theirs)


class Matches:
    """A batch of PettingZoo environments, with checks on all that they return."""

    def __init__(self, environment: Environment, envs: range, **extra: Any) -> None:
        assert environment.seats
        self.name, self._first_index = environment.source.name, envs[0]
        self._timeout = environment.timeout
        self._is_metered = environment.is_metered
        self.infos = environment.info_tally()
        self.logs: dict[Player, MoveLog] = {}  # These players' moves are kept.
        self.seconds = 0.0  # in the environments
        kind = TurnBasedGame if environment.seats.takes_turns else ParallelGame
        self.all: list[Match] = []
        patience = self._timeout and max(self._timeout, OPENING_SECONDS)
        with wrap_env_errors(), watchdog.limit(patience), ExitStack() as opened:
            for number, index in enumerate(envs):
                made = environment.source.make_one(index, **extra)
                opened.callback(getattr(made.env, "close", lambda: None))
                self.all.append(Match(number, kind(made.env, made.meter, self.name)))
                watchdog.note_progress()
            self._opened = opened.pop_all()
        self._agents = list(self.all[0].game.env.possible_agents)
        self._totals = environment.episode_infos(len(envs) * len(self._agents))
        self.lesson_tracker = None
        if environment.lessons:
            games = [match.game.env for match in self.all]
            self.lesson_tracker = LessonTracker(environment.lessons, games, len(envs))

    def begin(
        self, match: Match, players: Sequence[Player], scored: frozenset[int], seed: int | None
    ) -> None:
        """Begin a game between these players, with one for each seat."""
        seats = (Seat(index, player, index in scored) for index, player in enumerate(players))
        match.seats, match.length = dict(zip(self._agents, seats, strict=True)), 0
        if self._totals:
            self._totals.clear([self._row(match, seat) for seat in match.seats.values()])
        with self._in_environment():
            self._take_turns(match, match.game.reset(seed))
        if not match.to_move:
            raise RunFailed(f"{self._label(match)} gave no agent with an observation at its reset.")
        if self.lesson_tracker:
            self.lesson_tracker.begin(np.array([match.number]))

    def step(self) -> list[Match]:
        """Let whoever is to move in each game do so, and return the games that have ended."""
        playing = [match for match in self.all if match.to_move]
        waiting: dict[Player, list[tuple[Match, Seat]]] = {}
        for match in playing:
            for seat in match.to_move:
                player = match.stand_ins[seat.index] if match.stand_ins else seat.player
                waiting.setdefault(player, []).append((match, seat))
        actions: dict[Match, dict[Any, Any]] = {match: {} for match in playing}
        for player, places in waiting.items():
            self._check_views(player, places)
            choices = player.act([seat.view for _, seat in places])
            for (match, seat), action in zip(places, choices.actions, strict=True):
                actions[match][seat.view.agent] = action
                seat.length += 1
                if self._totals:
                    self._totals.awaited[seat.view.row] = True
            if log := self.logs.get(player):
                _open_moves([seat for _, seat in places], choices, log)
        with self._in_environment():
            for match in playing:
                match.length += 1
                self._take_turns(match, match.game.step(actions[match]))
        ended = [match for match in playing if not match.to_move]
        for match in ended:
            self._settle(match)
        return ended

    def cut_off(self, match: Match) -> None:
        """End a game that is still going on, and count what has been earned so far."""
        for agent, reward in match.game.unpaid().items():
            self._pay(match, match.seats[agent], Turn(agent, None, None, 0, reward, moves=False))
        for seat in match.seats.values():
            if seat.view and not seat.has_left:
                self._leave(match, seat, seat.view.info, terminated=False)
        for seat in match.to_move:
            if log := self.logs.get(seat.player):
                log.cut_off(seat.view.row)
        match.to_move = []
        self._settle(match)

    def close(self) -> None:
        """Close every environment, within the time limit."""
        with watchdog.limit(self._timeout):
            self._opened.close()

    @contextmanager
    def _in_environment(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            with wrap_env_errors(), watchdog.limit(self._timeout):
                yield
        except ActorLost:
            self._timeout = min(self._timeout or 0, GRACE_SECONDS)  # `close` may wait on that step.
            raise
        self.seconds += time.perf_counter() - began

    def _take_turns(self, match: Match, turns: Iterable[Turn]) -> None:
        match.to_move = []
        for turn in turns:
            if (seat := match.seats.get(turn.agent)) is None:
                raise BadInput(
                    f"{self.name} has an agent {turn.agent}, which possible_agents lacks."
                )
            self._pay(match, seat, turn)
            if self._totals and (turn.moves or turn.terminated or turn.truncated):
                self._totals.add_awaited(self._row(match, seat), turn.info)
            if turn.moves and seat.has_left:  # It joins again, for a new episode.
                self._end_episode(seat)
            if turn.observation is not None or (turn.moves and seat.view is None):
                self._show(match, seat, turn)
            if turn.moves:
                self._close_move(seat)
                match.to_move.append(seat)
            elif turn.terminated or turn.truncated:
                self._leave(match, seat, turn.info, terminated=turn.terminated)
            seat.took_part |= turn.moves or seat.has_left
        watchdog.note_progress()

    def _pay(self, match: Match, seat: Seat, turn: Turn) -> None:
        reward, own = _number(turn.reward), _number(turn.own_reward)
        if not math.isfinite(reward + own):
            fault = (
                f"a reward that is no finite number ({own if math.isfinite(reward) else reward})"
            )
            raise RunFailed(f"{self._label(match, turn.agent)} gave {fault}.")
        seat.total += own
        seat.wrapped_total += reward
        if log := self.logs.get(seat.player):
            paid = own if log.takes_own_rewards else reward
            if seat.move:
                seat.move.reward += paid
            else:
                seat.early_reward += paid

    def _show(self, match: Match, seat: Seat, turn: Turn) -> None:
        spaces = seat.player.spec.spaces
        features, mask = np.empty(spaces.observation.size, np.float32), None
        try:
            spaces.observation.encode(turn.observation, features)
        except BadInput as error:
            raise BadInput(f"{self._label(match, turn.agent)}: {error}") from None
        offered = find_mask(turn.observation, turn.info) if spaces.action.choices else None
        if spaces.masked:
            mask = np.ones(spaces.action.options, bool)
            if offered is not None:
                given = spaces.action.encode_masks(offered, 1)
                # An episode may well end with no move left, and nothing acts on it.
                mask = given[0] if turn.moves or not spaces.action.dead_ends(given)[0] else mask
        elif offered is not None:
            raise BadInput(
                f"{self._label(match, turn.agent)} gave an action mask, but none at its first "
                "turn. Give one there too, even if it allows every action."
            )
        row = self._row(match, seat)
        seat.view = View(row, turn.agent, turn.observation, turn.info, features, mask)
        if not turn.moves:
            self._check_views(seat.player, [(match, seat)])
        if seat.move:
            seat.move.next_observation = self.logs[seat.player].pack(features)
            seat.move.next_mask = mask

    def _check_views(self, player: Player, places: Sequence[tuple[Match, Seat]]) -> None:
        spaces, views = player.spec.spaces, [seat.view for _, seat in places]
        features = np.array([view.features for view in views])
        faults: Mapping[int, str] = {}
        if not np.isfinite(features).all():
            at, feature = np.argwhere(~np.isfinite(features))[0]
            faults = {at: f"{features[at, feature]} in its {spaces.observation.field_at(feature)}"}
        elif spaces.masked:
            stuck = spaces.action.dead_ends(np.array([view.mask for view in views])).nonzero()[0]
            faults = dict.fromkeys(stuck.tolist(), "an action mask that allows no action")
        for at, fault in faults.items():
            raise RunFailed(f"{self._label(places[at][0], views[at].agent)} gave {fault}.")

    def _leave(self, match: Match, seat: Seat, info: Any, *, terminated: bool) -> None:
        """Its move stays open, since it may yet be paid for how the game ends."""
        seat.has_left = True
        if seat.move:
            seat.move.terminated, seat.move.truncated = terminated, not terminated
        if seat.is_scored:
            self.infos.add(info)
            if self._totals:
                self.infos.add_named(self._totals.finish(self._row(match, seat)))
            if self.lesson_tracker:
                self.infos.add_named(self.lesson_tracker.episode_metrics(match.number, info))

    def _close_move(self, seat: Seat) -> None:
        if seat.move:
            self.logs[seat.player].add(seat.view.row, seat.move)
            seat.move = None

    def _end_episode(self, seat: Seat) -> None:
        if seat.move and not seat.has_left:  # It has gone without a word.
            seat.move.terminated = True
        self._close_move(seat)
        if seat.view:
            seat.player.forget(seat.view.row)
        seat.has_left = False

    def _settle(self, match: Match) -> None:
        for seat in match.seats.values():
            self._end_episode(seat)
            if self._is_metered and seat.is_scored and seat.took_part:
                self.infos.add_named({WRAPPED_RETURN: seat.wrapped_total})

    def _row(self, match: Match, seat: Seat) -> int:
        return match.number * len(self._agents) + seat.index

    def _label(self, match: Match, agent: Any = None) -> str:
        where = f"{self._first_index + match.number} of {self.name}"
        return f"Environment {where}" if agent is None else f"Agent {agent} in environment {where}"


def _open_moves(seats: Sequence[Seat], choices: Choices, log: MoveLog) -> None:
    assert choices.rows is not None
    for index, (seat, action) in enumerate(zip(seats, choices.rows, strict=True)):
        seen, mask, reward = log.pack(seat.view.features), seat.view.mask, seat.early_reward
        seat.move = Move(seen, mask, action, choices.columns, index, reward, seen, mask)
        seat.early_reward = 0.0


def _number(reward: float | Array) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)
