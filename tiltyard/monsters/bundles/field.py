"""A game in which the runtime plays, just as it will on a player's machine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array, Metrics, Tally
from tiltyard.envs.finding import find_source
from tiltyard.envs.infos import one_of
from tiltyard.envs.probe import with_rules
from tiltyard.envs.source import EnvConfig
from tiltyard.monsters.game.declaration import Declaration, Side
from tiltyard.monsters.game.env import GameEnvBase
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import Match, MatchConfig
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.rules.file import RulesConfig
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.network import one_thread
from tiltyard.monsters.runtime.runtime import Runtime


class Bout(NamedTuple):
    seed: int
    settings: Mapping[str, float]


class Result(NamedTuple):
    outcome: str  # as telemetry has it
    metrics: Metrics


@dataclass(frozen=True)
class Field:
    source: GameSource
    terms: MatchConfig
    declared: str  # the declaration's text
    declaration: Declaration
    side_name: str
    observer: Observer
    species: str
    files: Mapping[str, str]

    @classmethod
    def find(cls, env: EnvConfig, rules: RulesConfig) -> Self:
        with wrap_user_errors("game"):
            source = with_rules(find_source(env), rules)
            if not issubclass(source.built_in, GameEnvBase) or source.wrappers:
                raise BadInput("A bundle is for a game, with no env.wrappers.")
            terms = MatchConfig.from_kwargs(source.kwargs)
            with closing(source.kwargs["game"].open(1)) as game:
                match, declared = Match(game, terms), game.declare()
        side = list(match.declaration.sides)[match.side]
        species = (source.built_in.character(source.kwargs) or (side,))[0]
        return cls(
            source=source.kwargs["game"],
            terms=terms,
            declared=declared,
            declaration=match.declaration,
            side_name=side,
            observer=match.observer,
            species=species,
            files=source.built_in.files_to_keep(source.kwargs),
        )

    @property
    def side(self) -> Side:
        return self.declaration.sides[self.side_name]

    def bouts(self, seeds: Iterable[int], lesson: str | None = None) -> list[Bout]:
        """The fights that these seeds begin in the environment too."""
        lesson = lesson or self.terms.lesson or self.declaration.last_lesson
        draw = self.terms.settings_sampler(self.declaration)
        lesson = self.declaration.find("lesson", lesson)
        return [Bout(seed, draw(lesson, seed)) for seed in seeds]

    def play(
        self,
        runtime: Runtime,
        bouts: Sequence[Bout],
        npcs: Sequence[int] | None = None,
        ended: Callable[[int], Any] = lambda row: None,
    ) -> list[Result]:
        """Training's own rulebook judges each action. `ended` hears of each bout's end."""
        numbers = np.array([runtime.begin() for _ in bouts] if npcs is None else npcs)
        results: dict[int, Result] = {}
        with wrap_user_errors("game"), closing(self.source.open(len(bouts))) as game, one_thread():
            match, returns = Match(game, self.terms), np.zeros(len(bouts))
            match.survives_crashes = match.observer.keeps_clocks = False
            match.begin(*zip(*bouts, strict=True))
            going = np.ones(len(bouts), bool)
            while going.any():
                (own, entities, counts), legal = match.raw_state
                state = own[going], entities[np.repeat(going, counts)], counts[going]
                actions = np.zeros(len(bouts), int)
                actions[going] = runtime.decide(numbers[going], state, legal[going])
                _judge_by_its_clocks(match, going, runtime.last)
                turn = match.step(actions)
                returns += turn.rewards
                for row in np.flatnonzero(turn.terminated | turn.truncated).tolist():
                    results[row] = _result(match, turn.info, row, returns[row])
                    going[row] = False
                    runtime.end(int(numbers[row]), results[row].outcome)
                    ended(row)
        return [results[row] for row in range(len(bouts))]


def _judge_by_its_clocks(match: Match, going: Array, decided: Decisions) -> None:
    """It is no lapse from a soft rule to keep to an intent whose time is not up."""
    is_taken = np.arange(decided.masks.shape[1]) == decided.actions[:, None]
    match.observation.masks[going] &= decided.masks | is_taken
    match.observer.clocks.memory["kept"][going] = decided.kept


def _result(match: Match, info: dict[str, Any], row: int, earned: float) -> Result:
    told = one_of(info, row, match.game.count)
    winner = int(match.game.outcome()[row])
    metrics = {name: told[key].item() for key, name in match.metrics.items() if key in told}
    metrics |= {"mean_return": float(earned), "mean_length": int(match.statistics.steps[row])}
    return Result(outcome_for(match.side, winner), metrics)


def outcome_for(side: int, winner: int) -> str:
    return "draw" if winner in (Game.PLAYING, Game.DRAW) else "won" if winner == side else "lost"


def scores_of(results: Sequence[Result]) -> Metrics:
    tally = Tally(["success_rate", "violation_rate", "compliance", "time_to_kill"])
    for result in results:
        tally.add(result.metrics)
    return {"episodes": len(results), **tally.means()}


def played(monster: Monster, field: Field, seeds: range) -> Metrics:
    """At its best, and just as it is shipped: with staggered clocks, and its fallback."""
    runtime = Runtime(monster)
    results = field.play(runtime, field.bouts(seeds))
    decisions = sum(one.metrics["mean_length"] or 0 for one in results)
    rate = sum(runtime.fallbacks.values()) / decisions
    spread = float(np.std([one.metrics["mean_return"] or 0 for one in results]))
    return scores_of(results) | {"std_return": spread, "fallback_rate": rate}
