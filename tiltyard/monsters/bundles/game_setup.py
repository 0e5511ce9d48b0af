"""A monster's run and its game, and the scoring of the monster there through the runtime."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array, Metrics, Tally
from tiltyard.core.spaces import Spaces
from tiltyard.envs.source import EnvSource
from tiltyard.loop.local import Globals
from tiltyard.monsters.game.env import GameEnvBase
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import Match
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.runtime.bundle import ORIGIN, Bundle
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.network import one_thread
from tiltyard.monsters.runtime.runtime import Runtime
from tiltyard.monsters.workloads.config import GameRun
from tiltyard.runs.approval_gate import refusal_source
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys, Overrides, merge
from tiltyard.training.stored import open_run
from tiltyard.workloads.base import StoredRun

StrPath = str | os.PathLike[str]
_FIGHTS_PER_EPISODE = 4  # Calibration and scoring each play this many times `eval.episodes`.
_SEED_STRIDE = 2**21  # This skips the first seeds, on which the best weights were chosen.
_FINE_TUNING_KEYS = (
    *("seed", "python_path", "env.id", "env.kwargs", "policy.hidden", "policy.activation"),
    *("rules.penalty", "rules.file", "policy.lore_target"),
    *("policy.gamma", "policy.gae_lambda"),  # The critic has learned its values at this discount.
)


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
        if source.kwargs.get("hard_lore"):
            raise BadInput(
                "A shipped monster has no env.kwargs.hard_lore to keep it in character, so this "
                "network would play otherwise. Train one with the recipe refine."
            )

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
        that fight ends. A game that cannot host them all plays them in waves.
        """
        npc_ids = np.array([runtime.begin() for _ in specs] if npcs is None else npcs)
        size, results = self.source.fit(len(specs)), list[FightResult]()
        for first in range(0, len(specs), size):
            rows = range(first, min(first + size, len(specs)))
            wave = [specs[row] for row in rows]
            results += self._play_wave(runtime, wave, npc_ids[rows], rows, on_end)
        return results

    def _play_wave(
        self,
        runtime: Runtime,
        specs: Sequence[FightSpec],
        npc_ids: Array,
        rows: range,
        on_end: Callable[[int], Any],
    ) -> list[FightResult]:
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
                    on_end(rows[row])
        return [results[row] for row in range(len(specs))]


@dataclass(frozen=True)
class Origin:
    """A checkpoint of a monster's run, with the run's config and its game."""

    run: RunFolder
    config: GameRun
    saved: Checkpoint
    setup: GameSetup
    parent_lessons: Sequence[str] = ()

    @classmethod
    def at(cls, run: StrPath, overrides: Overrides = None, checkpoint: str = "best") -> Self:
        """Open a run's checkpoint in its game, with the run's own copies of the game's files."""
        workload, stored = open_run(run, overrides, checkpoint)
        assert isinstance(workload.config, GameRun)
        config = workload.config.with_kept_files(stored.source, stored.overrides)
        return cls.from_stored(stored, config)

    @classmethod
    def from_stored(cls, stored: StoredRun, config: GameRun) -> Self:
        """Open the game, which reads the files that `config` names, and check the weights fit."""
        run, saved = stored.source, stored.checkpoint
        setup = GameSetup.find(config.env, config.rules)
        trained = Spaces.from_json(saved.spaces).outline
        if trained and trained.to_json() != setup.observer.outline.to_json():
            why = trained.difference(setup.observer.outline) or "other features"
            raise BadInput(f"The weights of {run} have {why}.")
        return cls(RunFolder.existing(run), config, saved, setup)

    @classmethod
    def of(cls, bundle: Bundle, overrides: Overrides = None) -> Self:
        """Open the reduced run that a bundle carries in `origin/`."""
        with refusal_source(bundle.path):
            origin = cls.at(origin_folder(bundle), overrides)
        return replace(origin, parent_lessons=bundle.manifest["lessons"])

    def seeds(self, use: int) -> range:
        """Return the seeds of fights that were never trained on. Each `use` gets other seeds."""
        first = seeds.first_evaluation_seed(self.config.seed) + _SEED_STRIDE * use
        return range(first, first + max(_FIGHTS_PER_EPISODE * self.config.eval.episodes, 16))

    def score(self, monster: Monster) -> Metrics:
        """Return a monster's scores on this run's test fights."""
        return evaluate_monster(monster, self.setup, self.seeds(2))

    def fine_tuning_keys(self) -> Keys:
        """Return the keys with which PPO trains on from these weights, in the same game."""
        stored = merge(self.config.to_values())
        keys = {name: value for name, value in stored.items() if name.startswith(_FINE_TUNING_KEYS)}
        # Plain PPO only measures its lore, so its monster has no character to lose.
        is_plain = stored["policy.name"] == "ppo" and not stored["policy.start_kl_coef"]
        if self.setup.match_config.lore and not is_plain:
            keys["policy.name"] = "ppo-lagrangian"
        return keys | {"init": str(self.run.location)}

    def lessons(self) -> list[str]:
        """Return the lessons that the monster was taught before the last one."""
        setup, config = self.setup, self.config
        is_fixed = setup.match_config.lesson or setup.declaration.number(setup.side_name) > 0
        is_taught = config.curriculum.enabled and config.policy.name != "distil" and not is_fixed
        return list(setup.declaration.lessons)[:-1] if is_taught else list(self.parent_lessons)


def origin_folder(bundle: Bundle) -> Path:
    """Return a bundle's `origin/` folder. Raise `BadInput` for a players' copy, which has none."""
    if not (bundle.path / ORIGIN).is_dir():
        raise BadInput(f"{bundle.path} is a players' copy, with no {ORIGIN}/. Get the registry's.")
    return bundle.path / ORIGIN


def score_bundle(bundle: Bundle, overrides: Keys) -> Metrics:
    """Play a bundle's test fights in the runtime, under the bundle's own rules."""
    if "rules.file" in overrides:
        raise BadInput("A bundle plays by its own rules. `tiltyard bundle update` gives it others.")
    with Globals().in_use():
        origin = Origin.of(bundle, overrides)
        fights = origin.seeds(2)
        if count := overrides.get("eval.episodes"):
            fights = range(fights.start, fights.start + count)
        return evaluate_monster(Monster.of(bundle), origin.setup, fights)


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
