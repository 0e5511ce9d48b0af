"""Loads a monster from a bundle or a run, for the studio and the red team."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import declared
from tiltyard.monsters.bundles.description import DECLARATION, describe_monster, plain_weights
from tiltyard.monsters.bundles.exporting import NO_RULES, has_game_network
from tiltyard.monsters.bundles.game_setup import GameSetup
from tiltyard.monsters.bundles.origin import Origin, origin_folder
from tiltyard.monsters.game.contract import find_breach
from tiltyard.monsters.game.declaration import Declaration, Side, read_declaration
from tiltyard.monsters.playtest.map_layout import MapLayout
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.runtime.bundle import MANIFEST, ORIGIN, RULES, Bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.workloads.config import GameRun
from tiltyard.runs.approval_gate import approved_config, refusal_source
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import list_entries, local_folder, location_of
from tiltyard.training.keys import Keys, read_overrides
from tiltyard.training.stored import open_run
from tiltyard.workloads.control.agent import load_eval_mode

_MayRead = Callable[[Path], bool]


@dataclass(eq=False)
class LoadedMonster:
    """A trained monster with its rules and its game's declaration. Its game opens on first use."""

    monster: Monster
    declaration: Declaration
    side_name: str
    rules: RuleFile
    find_origin: Callable[[], Origin]  # This raises for a players' copy, which has no game.
    pipeline: Path | None = None  # This run has the plans that the monster was taught from.

    @cached_property
    def setup(self) -> GameSetup:
        """The game that the monster plays in."""
        return self.find_origin().setup

    @cached_property
    def replay_breach(self) -> str | None:
        """How one seed of the game gives two different fights, or None if it never does."""
        return find_breach(self.setup.source, self.setup.match_config, ["seeds"])

    @cached_property
    def can_restore(self) -> bool:
        """Whether a fight goes on from a save just as it would have without one."""
        return not find_breach(self.setup.source, self.setup.match_config, ["saving"])

    @cached_property
    def layout(self) -> MapLayout:
        """The columns of a state that hold positions, health and sides."""
        return MapLayout(self.side)

    @cached_property
    def rulebook(self) -> Rulebook:
        """The monster's rules, compiled for its features and actions."""
        return Rulebook(self.rules, self.monster.outline)

    @property
    def side(self) -> Side:
        """The declaration of the monster's side."""
        return self.declaration.sides[self.side_name]

    @property
    def side_number(self) -> int:
        """The index of the monster's side in the game's arrays."""
        return self.declaration.number(self.side_name)

    @property
    def species(self) -> str:
        """The name of the monster's species."""
        return str(self.monster.described["species"])

    @property
    def stem(self) -> str:
        """The species in a form that is safe in a file name."""
        return re.sub(r"[^\w-]+", "-", self.species)[:60]

    @cached_property
    def actions(self) -> list[str]:
        """The label of each action, such as `Hunt/Approach`."""
        return self.monster.outline.tree.labels


def load_monster(
    source: str | os.PathLike[str], keys: Keys | None = None, may_read: _MayRead = lambda _: True
) -> LoadedMonster:
    """Load a bundle's or a run's monster. `may_read` limits the files that its config may name."""
    is_bundle = MANIFEST in list_entries(location_of(source))
    return (_from_bundle if is_bundle else _from_run)(source, read_overrides(keys), may_read)


def _from_run(source: str | os.PathLike[str], keys: Keys, may_read: _MayRead) -> LoadedMonster:
    origin = _readable_origin(source, keys, may_read)
    setup = origin.setup
    model = load_eval_mode(origin.config, origin.saved, str(source)).network.model
    return LoadedMonster(
        monster=Monster(describe_monster(setup, model), plain_weights(model)),
        declaration=setup.declaration,
        side_name=setup.side_name,
        rules=setup.match_config.rules or RuleFile.of(NO_RULES, RULES),
        find_origin=lambda: origin,
        pipeline=_pipeline_folder(origin.run, may_read),
    )


def _from_bundle(source: str | os.PathLike[str], keys: Keys, may_read: _MayRead) -> LoadedMonster:
    bundle = Bundle.read(local_folder(source))
    monster, run = Monster.of(bundle), bundle.path / ORIGIN
    if run.is_dir():  # Its game starts only when it is needed, which is too late to refuse it.
        with refusal_source(source):
            approved_config(RunFolder(run).checkpoints.choose("best").config, RunFolder(run), keys)

    @cache
    def find_origin() -> Origin:
        origin = _readable_origin(origin_folder(bundle), keys, may_read)
        if origin.setup.observer.outline.to_json() != monster.described["outline"]:
            raise BadInput(f"The game's features or actions have changed since {source} was made.")
        return replace(origin, parent_lessons=bundle.manifest["lessons"])

    declaration = read_declaration(bundle.files[DECLARATION].decode())
    return LoadedMonster(
        monster=monster,
        declaration=declaration,
        side_name=_side_name(monster, declaration),
        rules=RuleFile.of(bundle.files[RULES].decode(), RULES),
        find_origin=find_origin,
        pipeline=_pipeline_folder(RunFolder(run), may_read) if run.is_dir() else None,
    )


def _side_name(monster: Monster, declaration: Declaration) -> str:
    """Return the first side that has the monster's actions and features."""
    sides = [(side.actions, *side.features.own_ranges) for side in declaration.sides.values()]
    index = sides.index((monster.outline.tree.paths, *monster.encoder.own_names))
    return list(declaration.sides)[index]


def _readable_origin(run: str | os.PathLike[str], keys: Keys, may_read: _MayRead) -> Origin:
    workload, stored = open_run(run, keys)
    config = workload.config
    if not (isinstance(config, GameRun) and has_game_network(config, stored.checkpoint)):
        raise BadInput(f"{run} is not a monster: give a game's own network, from ppo or distil.")
    config = config.with_kept_files(stored.source, keys)
    files = config.rules.file, *map(config.env.kwargs.get, declared("kept_arguments"))
    for file in filter(None, files):
        is_a_path = "/" in str(file) or Path(str(file)).exists()  # A species may be a plain name.
        if is_a_path and ("://" in str(file) or not may_read(Path(str(file)))):
            raise BadInput(f"{run} has lost its copy of {file}, which the studio may not read.")
    return Origin.from_stored(stored, config)


def _pipeline_folder(run: RunFolder, may_read: _MayRead) -> Path | None:
    teacher = (run.read_config().get("policy") or {}).get("teacher")
    if not isinstance(teacher, str) or "://" in teacher:
        return None
    candidates = run.path.parent / Path(teacher).name, Path(teacher)
    return next((p.parent for p in candidates if may_read(p.parent) and p.is_dir()), None)
