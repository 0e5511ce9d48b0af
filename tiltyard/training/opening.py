"""A stored run's config and weights, with its own copies of the files that it trained with."""

import os
import warnings
from typing import Any, TypeVar

from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path
from tiltyard.core.yaml_text import read_yaml
from tiltyard.integrations.rllib.bridge import import_checkpoint
from tiltyard.loop.config import GameTextRun, InAnEnvironment, RunConfig, import_path_of
from tiltyard.monsters.pipeline.game_plan import PHRASES, with_phrases
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.signing import is_same_key
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys, Overrides, merge, nest, read_overrides
from tiltyard.training.resuming import relocated

NO_ENV = "(none)"  # an RLlib checkpoint need not name one, and only evaluation needs it
Played = TypeVar("Played", bound=InAnEnvironment)


def open_run(
    run: str | os.PathLike[str], overrides: Overrides, kind: str, *, needs_env: bool = False
) -> tuple[RunConfig, Checkpoint]:
    """Return a run's config and checkpoint, or the one set of weights in `rllib:PATH`."""
    changes = read_overrides(overrides)
    extend_import_path(import_path_of(changes))  # a pickle may name the user's modules
    if imported := import_checkpoint(os.fspath(run)):
        keys = {"env.id": NO_ENV} | imported.keys_to_play(nest(changes), needs_env=needs_env)
        return RunConfig.build(nest(keys, changes)), imported.checkpoint
    folder = RunFolder.existing(run)
    for stage in {"generate", "curate"} & folder.read_config().keys():
        raise BadInput(f"{run} has no weights, since {stage} trains none. Give a later stage.")
    saved = folder.checkpoints.choose(kind)
    config = RunConfig.build(stored_values(saved.config, folder, changes))
    if isinstance(config, GameTextRun) and (kept := folder.kept(PHRASES)):
        config = config.model_copy(update={"policy": with_phrases(config.policy, read_yaml(kept))})
    return config, saved


def stored_values(config: dict[str, Any], folder: RunFolder, changes: Keys) -> dict[str, Any]:
    """Return a stored config under the user's changes, once what it names has been approved."""
    keys = merge(approved_config(config, folder, changes))
    moved = {key: one for key, one in relocated(keys, folder).items() if one != keys[key]}
    return nest(config, moved, changes)


def with_its_own_files(config: Played, run: str | os.PathLike[str], changes: Keys) -> Played:
    """The run's copies, since the files that they came from may have been edited or moved."""
    for name in config.env.files or ():
        if f"env.kwargs.{name}" not in changes and (kept := RunFolder.existing(run).kept(name)):
            config = config.changed("env", kwargs=config.env.kwargs | {name: str(kept)})
    used = config.rules.used
    if "rules.file" in changes or not used or not (kept := RunFolder.existing(run).kept("rules")):
        return config
    found = RuleFile.read(kept).identity()
    has_its_signer = is_same_key(used.signer, found.signer)
    if config.rules.trusted_key and not has_its_signer:  # the key's file may be gone
        raise BadInput(f"{kept} has been changed: it has lost the signature it had in training.")
    if found.sha256 != used.sha256 or not has_its_signer:
        warnings.warn(f"These weights were trained under {used}, not {kept}.", stacklevel=3)
    return config.changed("rules", file=str(kept), trusted_key=changes.get("rules.trusted_key"))
