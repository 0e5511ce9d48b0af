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
from tiltyard.envs.source import EnvConfig
from tiltyard.monsters.game.declaration import Declaration, Side
from tiltyard.monsters.game.env import GameEnvBase, with_rules
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import Match, MatchConfig
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.rules.file import RulesConfig
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.network import one_thread
from tiltyard.monsters.runtime.runtime import Runtime


class FightSpec(NamedTuple):
    seed: int
    settings: Mapping[str, float]


class FightResult(NamedTuple):
    outcome: str  # as telemetry has it
    metrics: Metrics


@dataclass(frozen=True)
class GameSetup:
    source: GameSource
    match_config: MatchConfig
    declaration_text: str  # the declaration's text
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
            match_config = MatchConfig.from_kwargs(source.kwargs)
            with closing(source.kwargs["game"].open(1)) as game:
                match, declared = Match(game, match_config), game.declare()
        side = list(match.declaration.sides)[match.side]
        species = (source.built_in.character(source.kwargs) or (side,))[0]
        return cls(
            source=source.kwargs["game"],
            match_config=match_config,
            declaration_text=declared,
            declaration=match.declaration,
            side_name=side,
            observer=match.observer,
            species=species,
            files=source.built_in.files_to_keep(source.kwargs),
        )

    @property
    def side(self) -> Side:
        return self.declaration.sides[self.side_name]

    def fight_specs(self, seeds: Iterable[int], lesson: str | None = None) -> list[FightSpec]:
        """The fights that these seeds begin in the environment too."""
        lesson = lesson or self.match_config.lesson or self.declaration.last_lesson
        draw = self.match_config.settings_sampler(self.declaration)
        lesson = self.declaration.find("lesson", lesson)
        return [FightSpec(seed, draw(lesson, seed)) for seed in seeds]

    def play(
        self,
        runtime: Runtime,
        specs: Sequence[FightSpec],
        npcs: Sequence[int] | None = None,
        ended: Callable[[int], Any] = lambda row: None,
    ) -> list[FightResult]:
        """Training's own rulebook judges each action. `ended` hears of each bout's end."""
        numbers = np.array([runtime.begin() for _ in specs] if npcs is None else npcs)
        results: dict[int, FightResult] = {}
        with wrap_user_errors("game"), closing(self.source.open(len(specs))) as game, one_thread():
            match, returns = Match(game, self.match_config), np.zeros(len(specs))
            match.survives_crashes = match.observer.keeps_clocks = False
            match.begin(*zip(*specs, strict=True))
            going = np.ones(len(specs), bool)
            while going.any():
                (own, entities, counts), legal = match.raw_state
                state = own[going], entities[np.repeat(going, counts)], counts[going]
                actions = np.zeros(len(specs), int)
                actions[going] = runtime.decide(numbers[going], state, legal[going])
                _judge_by_its_clocks(match, going, runtime.last)
                turn = match.step(actions)
                returns += turn.rewards
                for row in np.flatnonzero(turn.terminated | turn.truncated).tolist():
                    results[row] = _result(match, turn.info, row, returns[row])
                    going[row] = False
                    runtime.end(int(numbers[row]), results[row].outcome)
                    ended(row)
        return [results[row] for row in range(len(specs))]


def _judge_by_its_clocks(match: Match, going: Array, decided: Decisions) -> None:
    """It is no lapse from a soft rule to keep to an intent whose time is not up."""
    is_taken = np.arange(decided.masks.shape[1]) == decided.actions[:, None]
    match.observation.masks[going] &= decided.masks | is_taken
    match.observer.clocks.memory["kept"][going] = decided.kept


def _result(match: Match, info: dict[str, Any], row: int, earned: float) -> FightResult:
    told = one_of(info, row, match.game.count)
    winner = int(match.game.outcome()[row])
    metrics = {name: told[key].item() for key, name in match.metrics.items() if key in told}
    metrics |= {"mean_return": float(earned), "mean_length": int(match.statistics.steps[row])}
    return FightResult(outcome_for(match.side, winner), metrics)


def outcome_for(side: int, winner: int) -> str:
    return "draw" if winner in (Game.PLAYING, Game.DRAW) else "won" if winner == side else "lost"


def mean_scores(results: Sequence[FightResult]) -> Metrics:
    tally = Tally(["success_rate", "violation_rate", "compliance", "time_to_kill"])
    for result in results:
        tally.add(result.metrics)
    return {"episodes": len(results), **tally.means()}


def evaluate_monster(monster: Monster, setup: GameSetup, seeds: range) -> Metrics:
    """At its best, and just as it is shipped: with staggered clocks, and its fallback."""
    runtime = Runtime(monster)
    results = setup.play(runtime, setup.fight_specs(seeds))
    decisions = sum(one.metrics["mean_length"] or 0 for one in results)
    rate = sum(runtime.fallbacks.values()) / decisions
    spread = float(np.std([one.metrics["mean_return"] or 0 for one in results]))
    return mean_scores(results) | {"std_return": spread, "fallback_rate": rate}
