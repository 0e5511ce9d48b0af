"""The monster that is being judged, from a bundle or a run."""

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
from tiltyard.monsters.bundles.origin import Origin, run_within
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
from tiltyard.runs.outputs import list_entries, local_folder, location_of
from tiltyard.training.keys import Keys, read_overrides
from tiltyard.training.stored import open_run
from tiltyard.workloads.control.agent import load_eval_mode

MayRead = Callable[[Path], bool]
Opened = tuple["LoadedMonster", Callable[[], Origin]]


@dataclass(eq=False)
class LoadedMonster:
    monster: Monster
    declaration: Declaration
    side_name: str
    rules: RuleFile
    find_setup: Callable[
        [], GameSetup
    ]  # only when it is to play, since a players' copy has no game
    pipeline: Path | None = None  # the run with the plans that it was taught from

    @cached_property
    def setup(self) -> GameSetup:
        return self.find_setup()

    @cached_property
    def replay_breach(self) -> str | None:
        """Where one seed of its game gives two different fights, if it does."""
        return find_breach(self.setup.source, self.setup.match_config, ["seeds"])

    @cached_property
    def can_restore(self) -> bool:
        """Whether a fight of its game goes on from a save as it would have."""
        return not find_breach(self.setup.source, self.setup.match_config, ["saving"])

    @cached_property
    def layout(self) -> MapLayout:
        return MapLayout(self.side)

    @cached_property
    def rulebook(self) -> Rulebook:
        return Rulebook(self.rules, self.monster.outline)

    @property
    def side(self) -> Side:
        return self.declaration.sides[self.side_name]

    @property
    def side_number(self) -> int:
        return self.declaration.number(self.side_name)

    @property
    def species(self) -> str:
        return str(self.monster.described["species"])

    @property
    def stem(self) -> str:
        """The species, for a file's name."""
        return re.sub(r"[^\w-]+", "-", self.species)[:60]

    @cached_property
    def actions(self) -> list[str]:
        return self.monster.outline.tree.labels


def load_monster(
    source: str | os.PathLike[str], keys: Keys | None = None, may_read: MayRead = lambda _: True
) -> Opened:
    """Return the subject, and a function that opens its origin when that is needed."""
    is_bundle = MANIFEST in list_entries(location_of(source))
    return (_of_bundle if is_bundle else _of_run)(source, read_overrides(keys), may_read)


def _of_run(source: str | os.PathLike[str], keys: Keys, may_read: MayRead) -> Opened:
    origin = _readable_origin(source, keys, may_read)
    setup = origin.setup
    model = load_eval_mode(origin.config, origin.saved, str(source)).network.model
    loaded = LoadedMonster(
        monster=Monster(describe_monster(setup, model), plain_weights(model)),
        declaration=setup.declaration,
        side_name=setup.side_name,
        rules=setup.match_config.rules or RuleFile.of(NO_RULES, RULES),
        find_setup=lambda: setup,
        pipeline=_pipeline(origin.run, may_read),
    )
    return loaded, lambda: origin


def _of_bundle(source: str | os.PathLike[str], keys: Keys, may_read: MayRead) -> Opened:
    bundle = Bundle.read(local_folder(source))
    monster, run = Monster.of(bundle), bundle.path / ORIGIN
    if run.is_dir():  # Its game starts only when it is needed, which is too late to refuse it.
        with refusal_source(source):
            approved_config(RunFolder(run).checkpoints.choose("best").config, RunFolder(run), keys)

    @cache
    def find_origin() -> Origin:
        found = _readable_origin(run_within(bundle), keys, may_read)
        if found.setup.observer.outline.to_json() != monster.described["outline"]:
            raise BadInput(
                f"The game has other features or actions now than {source} was made for."
            )
        return replace(found, also_taught=bundle.manifest["lessons"])

    declaration = read_declaration(bundle.files[DECLARATION].decode())
    loaded = LoadedMonster(
        monster=monster,
        declaration=declaration,
        side_name=_side_of(monster, declaration),
        rules=RuleFile.of(bundle.files[RULES].decode(), RULES),
        find_setup=lambda: find_origin().setup,
        pipeline=_pipeline(RunFolder(run), may_read) if run.is_dir() else None,
    )
    return loaded, find_origin


def _side_of(monster: Monster, declaration: Declaration) -> str:
    """The first that has its actions and features."""
    sides = [(one.actions, *one.features.own_ranges) for one in declaration.sides.values()]
    place = sides.index((monster.outline.tree.paths, *monster.encoder.own_names))
    return list(declaration.sides)[place]


def _readable_origin(run: str | os.PathLike[str], keys: Keys, may_read: MayRead) -> Origin:
    workload, stored = open_run(run, keys)
    config = workload.config
    if not (isinstance(config, GameRun) and has_game_network(config, stored.checkpoint)):
        raise BadInput(f"{run} is no monster: that is a game's own network, from ppo or distil.")
    config = config.with_kept_files(stored.source, keys)
    for file in filter(
        None, (config.rules.file, *map(config.env.kwargs.get, declared("kept_arguments")))
    ):
        is_a_path = "/" in str(file) or Path(str(file)).exists()  # a species may be a name
        if is_a_path and ("://" in str(file) or not may_read(Path(str(file)))):
            raise BadInput(f"{run} has lost its copy of {file}, which the studio may not read.")
    return Origin.in_its_game(stored, config)


def _pipeline(run: RunFolder, may_read: MayRead) -> Path | None:
    teacher = (run.read_config().get("policy") or {}).get("teacher")
    if not isinstance(teacher, str) or "://" in teacher:
        return None
    places = run.path.parent / Path(teacher).name, Path(teacher)
    return next((one.parent for one in places if may_read(one.parent) and one.is_dir()), None)
