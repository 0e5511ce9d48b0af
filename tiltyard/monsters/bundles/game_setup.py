"""A game as a run has set it up, and the evaluation of a monster in it through the runtime."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array, Metrics, Tally
from tiltyard.envs.source import EnvSource
from tiltyard.monsters.game.env import GameEnvBase
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import Match
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.network import one_thread
from tiltyard.monsters.runtime.runtime import Runtime


class FightSpec(NamedTuple):
    """The seed and the settings that start one fight."""

    seed: int
    settings: Mapping[str, float]


class FightResult(NamedTuple):
    """How one fight ended for the monster, and training's metrics of it."""

    outcome: str  # "won", "lost" or "draw"
    metrics: Metrics


class GameSetup(GameSpec):
    """A game for a monster's network, which the runtime plays."""

    @staticmethod
    def _check_source(source: EnvSource) -> None:
        if not issubclass(source.built_in, GameEnvBase) or source.wrappers:
            raise BadInput("A bundle is for a game, with no env.wrappers.")

    def fight_specs(self, seeds: Iterable[int], lesson: str | None = None) -> list[FightSpec]:
        """Return the fights that the training environment would start from these seeds."""
        lesson = lesson or self.match_config.lesson or self.declaration.last_lesson
        lesson = self.declaration.find("lesson", lesson)
        return [FightSpec(seed, self._sampler(lesson, seed)) for seed in seeds]

    def play(
        self,
        runtime: Runtime,
        specs: Sequence[FightSpec],
        npcs: Sequence[int] | None = None,
        on_end: Callable[[int], Any] = lambda row: None,
    ) -> list[FightResult]:
        """Let the runtime play the fights in one batch, as it would on a player's machine.

        Training's own `Match` judges and scores each action. `on_end` is given a fight's row when
        that fight ends.
        """
        npc_ids = np.array([runtime.begin() for _ in specs] if npcs is None else npcs)
        results: dict[int, FightResult] = {}
        with wrap_user_errors("game"), closing(self.source.open(len(specs))) as game, one_thread():
            match, returns = Match(game, self.match_config), np.zeros(len(specs))
            match.survives_crashes = match.observer.keeps_clocks = False
            match.begin(*zip(*specs, strict=True))
            active = np.ones(len(specs), bool)
            while active.any():
                (own, entities, counts), legal = match.raw_state
                state = own[active], entities[np.repeat(active, counts)], counts[active]
                actions = np.zeros(len(specs), int)
                actions[active] = runtime.decide(npc_ids[active], state, legal[active])
                _use_runtime_clocks(match, active, runtime.last)
                turn = match.step(actions)
                returns += turn.rewards
                for row in np.flatnonzero(turn.terminated | turn.truncated).tolist():
                    results[row] = _result(match, turn.info, row, returns[row])
                    active[row] = False
                    runtime.end(int(npc_ids[row]), results[row].outcome)
                    on_end(row)
        return [results[row] for row in range(len(specs))]


def evaluate_monster(monster: Monster, setup: GameSetup, seeds: range) -> Metrics:
    """Score a monster at full strength as it ships, with its staggered clocks and fallback."""
    runtime = Runtime(monster)
    results = setup.play(runtime, setup.fight_specs(seeds))
    decisions = sum(result.metrics["mean_length"] or 0 for result in results)
    rate = sum(runtime.fallbacks.values()) / decisions
    spread = float(np.std([result.metrics["mean_return"] or 0 for result in results]))
    return mean_scores(results) | {"std_return": spread, "fallback_rate": rate}


def mean_scores(results: Sequence[FightResult]) -> Metrics:
    """Return the mean of each metric over the fights, and the number of fights."""
    tally = Tally(["success_rate", "violation_rate", "compliance", "time_to_kill"])
    for result in results:
        tally.add(result.metrics)
    return {"episodes": len(results), **tally.means()}


def outcome_for(side: int, winner: int) -> str:
    """Return "won", "lost" or "draw" for a side. A fight that was cut off is a draw."""
    return "draw" if winner in (Game.PLAYING, Game.DRAW) else "won" if winner == side else "lost"


def _use_runtime_clocks(match: Match, active: Array, decided: Decisions) -> None:
    """Give the match the runtime's clocks, so that a held intent breaks no soft rule."""
    is_taken = np.arange(decided.masks.shape[1]) == decided.actions[:, None]
    match.observation.masks[active] &= decided.masks | is_taken
    match.observer.clocks.memory["kept"][active] = decided.kept


def _result(match: Match, info: dict[str, Any], row: int, total_reward: float) -> FightResult:
    winner = int(match.game.outcome()[row])
    metrics = match.metrics_of(info, row)
    metrics |= {"mean_return": float(total_reward), "mean_length": int(match.statistics.steps[row])}
    return FightResult(outcome_for(match.side, winner), metrics)
