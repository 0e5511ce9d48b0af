"""The evaluator of a game: the run's policies play fixed opponents, from each side alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, pstdev
from typing import Any, NamedTuple

import numpy as np
import torch

from tiltyard.actors.evaluator import Evaluation
from tiltyard.actors.multi_agent.matches import Match, Matches
from tiltyard.actors.multi_agent.moves import EpisodeLog, Move, MoveLog
from tiltyard.actors.multi_agent.players import (
    RANDOM,
    Lineup,
    Player,
    PlayerSpec,
    PolicyPlayer,
)
from tiltyard.actors.multi_agent.random_play import play_at_random, random_players
from tiltyard.core import seeds
from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Broadcast, Metrics, Tally, policy_metric
from tiltyard.envs.lessons import lesson_metrics, without_counts
from tiltyard.envs.probe import Environment

OUTCOMES = {"success_rate": 1.0, "draw_rate": 0.5, "loss_rate": 0.0}  # by their points
MOST_OPENING = 4  # moves, where the evaluator chooses the opening itself
_TRIAL_GAMES = 4  # If so many from one side are all the same game, every other would be too.


@dataclass(frozen=True)
class EvaluationSpec:
    """Which games are to be played, and which seats' returns are the score."""

    lineup: Lineup
    episodes: int  # against each opponent
    step_limit: int
    opening: int | None
    seed: int
    on_episode: Callable[[list[Move]], None] | None = None  # It is given the scored agents' moves.

    def metric_names(self) -> list[str]:
        """Return the names of the metrics beside those that every evaluation has."""
        lineup = self.lineup
        has_rival = bool(lineup.opponents) or len(lineup.sides[0]) < len(lineup.seats)
        players = (lineup.seats[seat] for side in lineup.sides for seat in sorted(side))
        names = dict.fromkeys(spec.name for spec in (players if lineup.opponents else lineup.seats))
        rivals = lineup.opponents if len(lineup.opponents) > 1 else ()
        return [
            *(OUTCOMES if has_rival else ()),
            "distinct_games",
            *map(policy_metric, names),
            *(f"against/{rival}/{name}" for rival in rivals for name in ("mean_return", *OUTCOMES)),
        ]


@dataclass(frozen=True)
class GameEvaluation(Evaluation):
    """The scores of one set of games."""

    _wording = "games", "steps", "eval.max_steps"


class _Game(NamedTuple):
    score: float  # the mean return of the side's agents
    points: float
    length: int
    is_capped: bool
    trace: int  # This is equal for games in which everybody saw the same.
    returns: list[tuple[str, float]]  # with the name of each agent's player


class MultiAgentEvaluator:
    """The role that scores weights in a game.

    Each seed is played once from each side. Every game that begins is played out, so short games
    count no more than long ones.
    """

    def __init__(
        self,
        environment: Environment,
        spec: EvaluationSpec,
        envs: range,
        cancelled: Callable[[], bool] = lambda: False,
        **extra: Any,
    ) -> None:
        assert environment.seats
        self._seats, self._spec, self._cancelled = environment.seats, spec, cancelled
        self._first_seed = seeds.first_evaluation_seed(spec.seed)
        self._rng = np.random.default_rng(self._first_seed)
        self._first_draws = self._rng.bit_generator.state
        lineup = spec.lineup
        scored = {lineup.seats[seat] for side in lineup.sides for seat in side}
        # A frozen policy in its own seat plays as it did in training.
        players = {
            each: each.build(self._rng, explores=not (each.learns or each in scored))
            for each in dict.fromkeys(lineup.seats)
        }
        self._players = [players[each] for each in lineup.seats]
        self._opponents = {name: self._build(specs) for name, specs in lineup.opponents.items()}
        self._logs: dict[Player, MoveLog] = {
            players[each]: EpisodeLog(each.spaces, spec.on_episode)
            for each in scored
            if spec.on_episode
        }
        self.matches = Matches(environment, envs, **extra)

    def _build(self, specs: Mapping[int, PlayerSpec]) -> dict[int, Player]:
        built = {
            each: each.build(self._rng, explores=False) for each in dict.fromkeys(specs.values())
        }
        return {seat: built[each] for seat, each in specs.items()}

    @torch.no_grad()
    def evaluate(self, broadcast: Broadcast) -> Evaluation:
        """Score the weights. If there are lessons it plays each, and the last gives the score."""
        self.load(broadcast)
        if not (lesson_tracker := self.matches.lesson_tracker):
            return self._score()
        by_lesson: Metrics = {}
        for lesson, name in enumerate(lesson_tracker.names):
            lesson_tracker.assign(lesson)
            last = self._score()
            by_lesson |= {key: last.details[key] for key in lesson_metrics([name])}
        return replace(last, details=without_counts(last.details) | by_lesson)

    def load(self, broadcast: Broadcast) -> None:
        """Give the learning policies these weights."""
        for player in dict.fromkeys(self._players):
            if isinstance(player, PolicyPlayer) and player.spec.learns:
                player.load(self._spec.lineup.weights_of(player.spec.name, broadcast.weights))

    def first_game(self) -> Iterator[None]:
        """Play the first game, and pause before each step and at its end."""
        return self._play(next(iter(self._opponents), None), 1, self._spec.opening or 0, [])

    def _score(self) -> Evaluation:
        sides, by_policy = len(self._spec.lineup.sides), Tally()
        count = -(-self._spec.episodes // sides) * sides
        openings = {name: self._choose_opening(name) for name in self._opponents or [None]}
        self.matches.infos.take()  # Trial games do not count.
        self.matches.logs = self._logs
        played = {name: self._games(name, count, moves) for name, moves in openings.items()}
        self.matches.logs = {}
        games = [game for each in played.values() for game in each]
        first = next(iter(played.values()))
        for name, total in (pair for game in games for pair in game.returns):
            by_policy.add({policy_metric(name): total})
        measured = _rates(first) | {"distinct_games": len({game.trace for game in first})}
        for rival, each in played.items():
            measured |= {f"against/{rival}/{key}": value for key, value in _rates(each).items()}
        measured |= by_policy.means()
        details = {name: measured.get(name) for name in self._spec.metric_names()}
        return GameEvaluation(
            mean_return=fmean(game.score for game in games),
            std_return=pstdev(game.score for game in games),
            mean_length=fmean(game.length for game in games),
            episodes=len(games),
            capped_episodes=sum(game.is_capped for game in games),
            details=details | self.matches.infos.take().means(),
        )

    def _choose_opening(self, opponent: str | None) -> int:
        """Return a few moves if two players who never vary would repeat one game, or else 0."""
        if (
            self._spec.opening is not None
            or opponent in (None, RANDOM)
            or self._seats.is_simultaneous
        ):
            return self._spec.opening or 0
        sides = len(self._spec.lineup.sides)
        if len({game.trace for game in self._games(opponent, _TRIAL_GAMES * sides, 0)}) > sides:
            return 0
        return min(MOST_OPENING, int(play_at_random(self.matches, self._seats).length) // 3)

    def _games(self, opponent: str | None, count: int, opening: int) -> list[_Game]:
        games: list[_Game] = []
        for _ in self._play(opponent, count, opening, games):
            if self._cancelled():
                raise Cancelled
        return games

    def _play(
        self, opponent: str | None, count: int, opening: int, games: list[_Game]
    ) -> Iterator[None]:
        seeds.seed_globals(self._first_seed)
        self._rng.bit_generator.state = self._first_draws
        sides, matches, numbers = self._spec.lineup.sides, self.matches, iter(range(count))
        others = self._opponents[opponent] if opponent else {}
        playing: dict[Match, frozenset[int]] = {}
        traces: dict[Match, int] = {}
        while len(games) < count:
            idle = (match for match in matches.all if match not in playing)
            for match, number in zip(idle, numbers, strict=False):
                seed, side = self._first_seed + number // len(sides), sides[number % len(sides)]
                seated = enumerate(self._players)
                players = [own if seat in side else others.get(seat, own) for seat, own in seated]
                matches.begin(match, players, side, seed)
                if opening:  # Each side gets the same one, so that its luck cancels out.
                    spaces = [player.spec.spaces for player in players]
                    match.stand_ins = random_players(spaces, np.random.default_rng(seed))
                playing[match], traces[match] = side, hash(side)
            yield
            matches.step()
            for match in list(playing):
                seen = (seat.view.features.tobytes() for seat in match.seats.values() if seat.view)
                traces[match] = hash((traces[match], *seen))
                if is_capped := bool(match.to_move) and match.length >= self._spec.step_limit:
                    matches.cut_off(match)
                if match.length >= opening or not match.to_move:
                    match.stand_ins = ()
                if not match.to_move:
                    side = playing.pop(match)
                    games.append(_result(match, side, is_capped, traces[match], bool(opponent)))
        yield

    def close(self) -> None:
        """Close the environments."""
        self.matches.close()


def _result(
    match: Match, side: frozenset[int], is_capped: bool, trace: int, only_ours: bool
) -> _Game:
    present = [seat for seat in match.seats.values() if seat.took_part]
    ours = [seat for seat in present if seat.index in side]
    returns = [(seat.player.spec.name, seat.total) for seat in (ours if only_ours else present)]
    score = fmean([seat.total for seat in ours] or [0])
    return _Game(score, match.points(side), match.length, is_capped, trace, returns)


def _rates(games: Sequence[_Game]) -> Metrics:
    rates: Metrics = {"mean_return": fmean(game.score for game in games)}
    return rates | {
        name: fmean(game.points == it for game in games) for name, it in OUTCOMES.items()
    }
