"""A bundle or a run, opened for the studio and the red team."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.integrations.serve.answering import is_bundle_at
from tiltyard.loop.config import ControlRun
from tiltyard.monsters.bundles.describing import DECLARATION, describe, plain_weights
from tiltyard.monsters.bundles.exporting import NO_RULES, is_a_monster
from tiltyard.monsters.bundles.origin import Origin, run_within
from tiltyard.monsters.game.declaration import Declaration, read_declaration
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.runtime.bundle import ORIGIN, RULES, Bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.studio.subject import Subject
from tiltyard.runs.approval_gate import approved_config, refusal_source
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.outputs import local_folder
from tiltyard.runs.programs import GAME_FILES
from tiltyard.training.keys import Keys, read_overrides
from tiltyard.training.opening import open_run, with_its_own_files
from tiltyard.training.stored import trained_mode

MayRead = Callable[[Path], bool]
Opened = tuple[Subject, Callable[[], Origin]]


def open_subject(
    source: str | os.PathLike[str], keys: Keys | None = None, may_read: MayRead = lambda _: True
) -> Opened:
    """Return the subject, and a function that opens its origin when that is needed."""
    return (_of_bundle if is_bundle_at(source) else _of_run)(source, read_overrides(keys), may_read)


def _of_run(source: str | os.PathLike[str], keys: Keys, may_read: MayRead) -> Opened:
    origin = _readable_origin(source, keys, may_read)
    field = origin.field
    model = trained_mode(origin.config, origin.saved, str(source)).network.model
    subject = Subject(
        monster=Monster(describe(field, model), plain_weights(model)),
        declaration=field.declaration,
        side_name=field.side_name,
        rules=field.terms.rules or RuleFile.of(NO_RULES, RULES),
        find_field=lambda: field,
        pipeline=_pipeline(origin.run, may_read),
    )
    return subject, lambda: origin


def _of_bundle(source: str | os.PathLike[str], keys: Keys, may_read: MayRead) -> Opened:
    bundle = Bundle.read(local_folder(source))
    monster, run = Monster.of(bundle), bundle.path / ORIGIN
    if run.is_dir():  # Its game starts only when it is needed, which is too late to refuse it.
        with refusal_source(source):
            approved_config(RunFolder(run).checkpoints.choose("best").config, RunFolder(run), keys)

    @cache
    def find_origin() -> Origin:
        found = _readable_origin(run_within(bundle), keys, may_read)
        if found.field.observer.outline.to_json() != monster.described["outline"]:
            raise BadInput(
                f"The game has other features or actions now than {source} was made for."
            )
        return replace(found, also_taught=bundle.manifest["lessons"])

    declaration = read_declaration(bundle.files[DECLARATION].decode())
    subject = Subject(
        monster=monster,
        declaration=declaration,
        side_name=_side_of(monster, declaration),
        rules=RuleFile.of(bundle.files[RULES].decode(), RULES),
        find_field=lambda: find_origin().field,
        pipeline=_pipeline(RunFolder(run), may_read) if run.is_dir() else None,
    )
    return subject, find_origin


def _side_of(monster: Monster, declaration: Declaration) -> str:
    """The first that has its actions and features."""
    sides = [(one.actions, *one.features.own_ranges) for one in declaration.sides.values()]
    place = sides.index((monster.outline.tree.paths, *monster.encoder.own_names))
    return list(declaration.sides)[place]


def _readable_origin(run: str | os.PathLike[str], keys: Keys, may_read: MayRead) -> Origin:
    config, saved = open_run(run, keys, "best")
    if not (isinstance(config, ControlRun) and is_a_monster(config, saved)):
        raise BadInput(f"{run} is no monster: that is a game's own network, from ppo or distil.")
    config = with_its_own_files(config, run, keys)
    for file in filter(None, (config.rules.file, *map(config.env.kwargs.get, GAME_FILES))):
        is_a_path = "/" in str(file) or Path(str(file)).exists()  # a species may be a name
        if is_a_path and ("://" in str(file) or not may_read(Path(str(file)))):
            raise BadInput(f"{run} has lost its copy of {file}, which the studio may not read.")
    return Origin.in_its_game(run, config, saved)


def _pipeline(run: RunFolder, may_read: MayRead) -> Path | None:
    teacher = (run.read_config().get("policy") or {}).get("teacher")
    if not isinstance(teacher, str) or "://" in teacher:
        return None
    places = run.path.parent / Path(teacher).name, Path(teacher)
    return next((one.parent for one in places if may_read(one.parent) and one.is_dir()), None)
