"""A monster's origin: the run that its weights come from, and the game that they play."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Metrics
from tiltyard.core.spaces import Spaces
from tiltyard.loop.local import Globals
from tiltyard.monsters.bundles.game_setup import GameSetup, evaluate_monster
from tiltyard.monsters.runtime.bundle import ORIGIN, Bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.workloads.config import GameRun
from tiltyard.runs.approval_gate import refusal_source
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys, Overrides, merge
from tiltyard.training.stored import open_run
from tiltyard.workloads.base import StoredRun

StrPath = str | os.PathLike[str]
FIGHTS_PER_EPISODE = 4  # Calibration and scoring each play this many times `eval.episodes`.
_SEED_STRIDE = 2**21  # This skips the first seeds, on which the best weights were chosen.
_FINE_TUNING_KEYS = (
    *("seed", "python_path", "env.id", "env.kwargs", "policy.hidden", "policy.activation"),
    *("rules.penalty", "rules.file"),
)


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
        return range(first, first + max(FIGHTS_PER_EPISODE * self.config.eval.episodes, 16))

    def score(self, monster: Monster) -> Metrics:
        """Return a monster's scores on this run's test fights."""
        return evaluate_monster(monster, self.setup, self.seeds(2))

    def fine_tuning_keys(self) -> Keys:
        """Return the keys with which PPO trains on from these weights, in the same game."""
        keys = merge(self.config.to_values())
        keys = {name: value for name, value in keys.items() if name.startswith(_FINE_TUNING_KEYS)}
        # Lore earns nothing in a game, so only this keeps a distilled monster in character.
        anchor = {"policy.start_kl_coef": 0.05} if self.setup.match_config.lore else {}
        return keys | anchor | {"init": str(self.run.location)}

    def lessons(self) -> list[str]:
        """Return the lessons that the monster was taught before the last one."""
        setup, config = self.setup, self.config
        is_fixed = setup.match_config.lesson or setup.declaration.number(setup.side_name) > 0
        is_taught = config.curriculum.enabled and config.policy.name == "ppo" and not is_fixed
        return list(setup.declaration.lessons)[:-1] if is_taught else list(self.parent_lessons)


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


def origin_folder(bundle: Bundle) -> Path:
    """Return a bundle's `origin/` folder. Raise `BadInput` for a players' copy, which has none."""
    if not (bundle.path / ORIGIN).is_dir():
        raise BadInput(f"{bundle.path} is a players' copy, with no {ORIGIN}/. Get the registry's.")
    return bundle.path / ORIGIN
