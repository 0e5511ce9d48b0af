"""`tiltyard harden`: trains a monster on against exploits, and compares it with what it was."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.yaml_text import MAX_BYTES
from tiltyard.monsters.bundles.field import Field
from tiltyard.monsters.game.exploits import (
    FILE,
    MOST_EXPLOITS,
    ExploitFile,
    ExploitOpponents,
    exploits_to_yaml,
    opposing_side,
)
from tiltyard.monsters.redteam.red_teaming import FORMAT, REPORT, read_keys
from tiltyard.monsters.redteam.trials import put_to_test
from tiltyard.monsters.studio.subject import Subject
from tiltyard.monsters.studio.subjects import open_subject
from tiltyard.runs.approval_gate import approved_config, refusal_source
from tiltyard.runs.files import read_versioned
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.outputs import local_folder, location_of
from tiltyard.training.keys import Keys, Overrides, read_overrides
from tiltyard.training.train import train


def harden(
    source: str, found: str, overrides: Overrides, *, out: str | None, local: bool
) -> dict[str, Any]:
    """Returns win rates before and after, on fights that nothing has seen so far."""
    file, found_with = _exploits_at(found)
    config, given = read_keys(overrides)
    keys = found_with | given
    of_the_game = {key: one for key, one in keys.items() if key.startswith("env.kwargs.")}
    old, find_origin = open_subject(source, of_the_game)
    ExploitOpponents.from_file(
        file, old.declaration, old.side_name, 1
    )  # so that a mistake has the user's own line
    side = opposing_side(old.declaration, old.side_name, file.side)
    origin = find_origin()
    run = location_of(out) if out else RunFolder.unused(f"{old.stem}-hardened").path
    bouts = old.field.bouts(config.held_out("hardening"))

    def win_rates(subject: Subject) -> list[float]:
        ordinary = put_to_test(subject, subject.side_name, [], bouts).won.mean()
        return [ordinary, *put_to_test(subject, side, file.listed, bouts).won.mean(1)]

    before = win_rates(old)
    for one, rate in zip(file.listed, before[1:], strict=True):
        if not rate:
            warnings.warn(
                f"{one.id} wins no fight against this monster in this game.", stacklevel=1
            )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, FILE).write_text(_with_earlier(file, side, origin.field), "utf-8")
        own = {
            "env.kwargs.exploits": Path(scratch, FILE),
            "targets": origin.saved.config["targets"],
        }
        train("harden", origin.keys_to_go_on() | read_overrides(own) | keys, out=run, local=local)

    rates = before, win_rates(open_subject(run)[0])
    wins, *others = ({"before": float(a), "after": float(b)} for a, b in zip(*rates, strict=True))
    listed = [{"id": one.id, **rate} for one, rate in zip(file.listed, others, strict=True)]
    return {"path": str(run), "fights": config.fights, "monster_wins": wins, "exploits": listed}


def _exploits_at(place: str) -> tuple[ExploitFile, Keys]:
    """Return the exploits, and the keys that they were found with."""
    path = local_folder(place.removesuffix(f"/{FILE}") if "://" in place else place)
    if (path / REPORT).exists() and not (path / FILE).exists():
        raise BadInput(f"{place} has no tactic or exploiter to train against.")
    report = (path if path.is_dir() else path.parent) / REPORT
    keys = (read_versioned(report, FORMAT).get("keys") if report.is_file() else None) or {}
    if not (isinstance(keys, dict) and all(key.startswith("env.kwargs.") for key in keys)):
        raise BadInput(f"{report} is damaged: its keys should all be env.kwargs.*.")
    with refusal_source(place.removesuffix(f"/{FILE}") if "://" in place else report.parent):
        approved_config(keys, RunFolder(report.parent))
    return ExploitFile.read(path), read_overrides(keys)


def _with_earlier(file: ExploitFile, side: str, field: Field) -> str:
    """As many as fit of those that it was hardened against before, or it would forget them."""
    text = file.text
    listed = list(file.listed)
    earlier = field.terms.exploits
    if earlier and opposing_side(field.declaration, field.side_name, earlier.side) == side:
        for one in (one for one in earlier.listed if one not in listed):
            longer = exploits_to_yaml(side, [*listed, one])
            if len(listed) < MOST_EXPLOITS and len(longer.encode()) <= MAX_BYTES:
                text = longer
                listed.append(one)
    return text
