"""`tiltyard redteam`, which finds exploits, and `tiltyard harden`, which trains against them."""

import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.bundles.game_setup import Origin
from tiltyard.monsters.game.exploits import (
    FILE,
    ExploitFile,
    ExploitOpponents,
    exploits_to_yaml,
    opposing_side,
)
from tiltyard.monsters.playtest.simulation import LoadedMonster, load_monster
from tiltyard.monsters.redteam.config import RedTeamConfig
from tiltyard.monsters.redteam.playing import play_exploits
from tiltyard.monsters.redteam.pool import as_many_as_fit, earlier_exploits
from tiltyard.monsters.redteam.search import RedTeam, Weakness
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import approved_config, refusal_source
from tiltyard.runs.approvals import programs_in
from tiltyard.runs.files import read_versioned, to_json
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import join_location
from tiltyard.runs.store import local_folder, location_of, require_empty, staged_folder
from tiltyard.training.keys import Keys, Overrides, nest, read_overrides
from tiltyard.training.train import train

_FORMAT = 1
_REPORT = "redteam.json"
_REPORTED_FIELDS = ("way", "flaw", "what", "win_rate", "share", "fails", "why")


def red_team(
    source: str, overrides: Overrides, threshold: float, out: str | None, log: Callable[[str], None]
) -> dict[str, Any]:
    """Write a monster's weaknesses to a folder, and return the report. `passed` is its verdict."""
    config, keys = read_keys(overrides)
    for key in (key for key in keys if not key.startswith("env.kwargs.")):
        raise BadInput(f"Only redteam.* and env.kwargs.* can be given here, not {key}.")
    check_threshold(threshold)
    loaded = load_monster(source, keys)
    location = require_empty(out or RunFolder.unused(f"{loaded.stem}-redteam").path)
    if isinstance(location, Path) and not next(filter(Path.exists, location.parents)).is_dir():
        raise BadInput(f"--out {out} would lie below a file.")
    with staged_folder(location) as folder:
        team = RedTeam(loaded, config, threshold)
        return write_findings(team, source, keys, folder, location, log)


def write_findings(
    team: RedTeam,
    source: str,
    keys: Keys,
    folder: Path,
    location: Path | str,
    log: Callable[[str], None],
) -> dict[str, Any]:
    """Let the team search, fill the `folder` that will become `location`, and return the report."""
    weaknesses = _by_unique_name(team.find_weaknesses(log))
    monster = os.path.relpath(source, location) if isinstance(location, Path) else None
    for name, weakness in weaknesses.items():
        replay = weakness.replay.with_info(note=weakness.what, monster=monster)
        (folder / f"{name}.jsonl").write_text(replay.to_jsonl())
    kept = [w.exploit.model_copy(update={"id": n}) for n, w in weaknesses.items() if w.exploit]
    if kept and team.players:
        (folder / FILE).write_text(exploits_to_yaml(team.players.side, kept), "utf-8")
    report = {
        "format": _FORMAT,
        "species": team.loaded.species,
        "bundle": team.loaded.monster.id or None,
        "path": str(location),
        "keys": keys,
        "fights": team.config.fights,
        "threshold": team.threshold,
        "win_rates": team.win_rates,
        "exploits": [_report_entry(name, w, location) for name, w in weaknesses.items()],
        "passed": not any(w.fails for w in weaknesses.values()),
    }
    approvals.remember(programs_in(keys))  # `harden` will take them from the report.
    (folder / _REPORT).write_text(to_json(report, indent=1))
    return report


def read_report(folder: Path) -> dict[str, Any]:
    """Return the report in a red team's folder."""
    return read_versioned(folder / _REPORT, _FORMAT)


def check_threshold(threshold: float) -> None:
    """Refuse a threshold that is no share."""
    if not 0 <= threshold <= 1:
        raise BadInput("--threshold is the players' share of wins, from 0 to 1.")


def harden(
    source: str, exploits_path: str, overrides: Overrides, *, out: str | None, local: bool
) -> dict[str, Any]:
    """Train a monster against exploits, and return win rates before and after on unseen fights."""
    file, found_with = read_hunt(exploits_path)
    if not file:
        raise BadInput(f"{exploits_path} has no tactic or exploiter to train against.")
    config, user_keys = read_keys(overrides)
    keys = found_with | user_keys
    game_keys = {key: value for key, value in keys.items() if key.startswith("env.kwargs.")}
    old = load_monster(source, game_keys)
    # This is built only to report a mistake in the file by its line.
    ExploitOpponents.from_file(file, old.declaration, old.side_name, 1)
    side = opposing_side(old.declaration, old.side_name, file.side)
    origin = old.find_origin()
    run = location_of(out) if out else RunFolder.unused(f"{old.stem}-hardened").path
    specs = old.setup.fight_specs(config.held_out("hardening"))

    def win_rates(loaded: LoadedMonster) -> list[float]:
        ordinary = play_exploits(loaded, loaded.side_name, [], specs).won.mean()
        return [ordinary, *play_exploits(loaded, side, file.listed, specs).won.mean(1)]

    before = win_rates(old)
    for exploit, rate in zip(file.listed, before[1:], strict=True):
        if not rate:
            warnings.warn(f"{exploit.id} wins no fight against this monster.", stacklevel=1)
    with tempfile.TemporaryDirectory() as scratch:
        merged = Path(scratch, FILE)
        earlier = earlier_exploits(origin.setup, side)
        both = exploits_to_yaml(side, as_many_as_fit([*file.listed, *earlier])) if earlier else ""
        merged.write_text(both or file.text, "utf-8")
        against = read_overrides({"env.kwargs.exploits": merged})
        train("harden", hardening_keys(origin) | against | keys, out=run, local=local)

    rates = before, win_rates(load_monster(run))
    wins, *others = ({"before": float(a), "after": float(b)} for a, b in zip(*rates, strict=True))
    named = [{"id": exploit.id, **rate} for exploit, rate in zip(file.listed, others, strict=True)]
    return {"path": str(run), "fights": config.fights, "monster_wins": wins, "exploits": named}


def hardening_keys(origin: Origin) -> Keys:
    """Return the keys with which the recipe `harden` goes on from a monster's weights."""
    return origin.fine_tuning_keys() | read_overrides({"targets": origin.saved.config["targets"]})


def _report_entry(name: str, weakness: Weakness, location: Path | str) -> dict[str, Any]:
    fields = {key: getattr(weakness, key) for key in _REPORTED_FIELDS}
    replay = str(join_location(location, f"{name}.jsonl"))
    return {"id": name, **fields, "replay": replay, "ticks": len(weakness.replay.ticks)}


def read_keys(overrides: Overrides) -> tuple[RedTeamConfig, Keys]:
    """Return the red team's config, and the keys that are not its own."""
    keys = read_overrides(overrides)
    section = {key: keys.pop(key) for key in list(keys) if key.startswith("redteam.")}
    return RedTeamConfig.read(nest(section).get("redteam", {}), "redteam"), keys


def _by_unique_name(weaknesses: Iterable[Weakness]) -> dict[str, Weakness]:
    named, seen = {}, Counter[str]()
    for weakness in sorted(weaknesses, key=lambda w: -w.win_rate):
        is_named_by_flaw = weakness.way in ("tactic", "invariant")
        name = weakness.flaw.replace(" ", "-") if is_named_by_flaw else weakness.way
        seen[name] += 1
        named[f"{name}-{seen[name]}".removesuffix("-1")] = weakness
    return named


def read_hunt(location: str) -> tuple[ExploitFile | None, Keys]:
    """Return the exploits of a file or a red team's folder, and the keys they were found with."""
    path = local_folder(location.removesuffix(f"/{FILE}") if "://" in location else location)
    report = (path if path.is_dir() else path.parent) / _REPORT
    keys = (read_versioned(report, _FORMAT).get("keys") if report.is_file() else None) or {}
    if not (isinstance(keys, dict) and all(key.startswith("env.kwargs.") for key in keys)):
        raise BadInput(f"{report} is damaged: its keys should all be env.kwargs.*.")
    with refusal_source(location.removesuffix(f"/{FILE}") if "://" in location else report.parent):
        approved_config(keys, RunFolder(report.parent))
    has_none = (path / _REPORT).exists() and not (path / FILE).exists()
    return None if has_none else ExploitFile.read(path), read_overrides(keys)
