"""`tiltyard redteam`: the hunt, the exploiter's training, and the folder of what was found."""

import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.yaml_text import MAX_BYTES
from tiltyard.monsters.bundles.game_setup import GameSetup
from tiltyard.monsters.game import exploits
from tiltyard.monsters.game.exploits import (
    FILE,
    MOST_EXPLOITS,
    ExploitFile,
    ExploitOpponents,
    exploits_to_yaml,
    opposing_side,
)
from tiltyard.monsters.playtest.loading import LoadedMonster, load_monster
from tiltyard.monsters.redteam.config import RedTeamConfig
from tiltyard.monsters.redteam.exploiter import train_exploiter
from tiltyard.monsters.redteam.search import RedTeam, Weakness
from tiltyard.monsters.redteam.trials import play_exploits
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import approved_config, refusal_source
from tiltyard.runs.files import read_versioned, to_json
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.outputs import local_folder, location_of, require_empty, staged_folder
from tiltyard.runs.paths import join_location
from tiltyard.runs.programs import programs_in
from tiltyard.training.keys import Keys, Overrides, nest, read_overrides
from tiltyard.training.train import train

FORMAT = 1
REPORT = "redteam.json"
_TOLD = ("way", "flaw", "what", "win_rate", "share", "fails", "why")


def red_team(
    source: str,
    overrides: Overrides,
    threshold: float,
    out: str | None,
    tell: Callable[[str], None],
) -> dict[str, Any]:
    """`passed` is false if any of its `exploits` fails."""
    config, keys = _read_keys(overrides)
    for key in (key for key in keys if not key.startswith("env.kwargs.")):
        raise BadInput(f"Only redteam.* and env.kwargs.* can be given here, not {key}.")
    if not 0 <= threshold <= 1:
        raise BadInput("--threshold is the players' share of wins, from 0 to 1.")
    loaded = load_monster(source, keys)[0]
    location = require_empty(out or RunFolder.unused(f"{loaded.stem}-redteam").path)
    if isinstance(location, Path) and not next(filter(Path.exists, location.parents)).is_dir():
        raise BadInput(f"--out {out} would lie below a file.")
    with staged_folder(location) as folder:
        folder.mkdir()
        hunt = RedTeam(loaded, config, threshold)
        found = _named(hunt.findings(partial(train_exploiter, loaded, config), tell))
        monster = os.path.relpath(source, location) if isinstance(location, Path) else None
        for name, one in found.items():
            replay = one.replay.with_info(note=one.what, monster=monster)
            (folder / f"{name}.jsonl").write_text(replay.text())
        kept = [one.exploit.model_copy(update={"id": n}) for n, one in found.items() if one.exploit]
        if kept and hunt.players:
            (folder / exploits.FILE).write_text(
                exploits.exploits_to_yaml(hunt.players.side, kept), "utf-8"
            )
        report = {
            "format": FORMAT,
            "species": loaded.species,
            "bundle": loaded.monster.id or None,
            "path": str(location),
            "keys": keys,
            "fights": config.fights,
            "threshold": threshold,
            "win_rates": hunt.win_rates,
            "exploits": [_listed(name, one, location) for name, one in found.items()],
            "passed": not any(one.fails for one in found.values()),
        }
        approvals.remember(programs_in(keys))  # `harden` will take them from the report.
        (folder / REPORT).write_text(to_json(report, indent=1))
    return report


def _listed(name: str, found: Weakness, location: Path | str) -> dict[str, Any]:
    replay = {
        "replay": str(join_location(location, f"{name}.jsonl")),
        "ticks": len(found.replay.ticks),
    }
    return {"id": name, **{key: getattr(found, key) for key in _TOLD}, **replay}


def _read_keys(overrides: Overrides) -> tuple[RedTeamConfig, Keys]:
    """Its own, and the rest."""
    keys = read_overrides(overrides)
    own = {key: keys.pop(key) for key in list(keys) if key.startswith("redteam.")}
    return RedTeamConfig.read(nest(own).get("redteam", {}), "redteam"), keys


def _named(findings: Iterable[Weakness]) -> dict[str, Weakness]:
    named, seen = {}, Counter[str]()
    for one in sorted(findings, key=lambda one: -one.win_rate):
        name = one.flaw.replace(" ", "-") if one.way in ("tactic", "invariant") else one.way
        seen[name] += 1
        named[f"{name}-{seen[name]}".removesuffix("-1")] = one
    return named


def harden(
    source: str, found: str, overrides: Overrides, *, out: str | None, local: bool
) -> dict[str, Any]:
    """Returns win rates before and after, on fights that nothing has seen so far."""
    file, found_with = _exploits_at(found)
    config, given = _read_keys(overrides)
    keys = found_with | given
    of_the_game = {key: one for key, one in keys.items() if key.startswith("env.kwargs.")}
    old, find_origin = load_monster(source, of_the_game)
    ExploitOpponents.from_file(
        file, old.declaration, old.side_name, 1
    )  # so that a mistake has the user's own line
    side = opposing_side(old.declaration, old.side_name, file.side)
    origin = find_origin()
    run = location_of(out) if out else RunFolder.unused(f"{old.stem}-hardened").path
    specs = old.setup.fight_specs(config.held_out("hardening"))

    def win_rates(loaded: LoadedMonster) -> list[float]:
        ordinary = play_exploits(loaded, loaded.side_name, [], specs).won.mean()
        return [ordinary, *play_exploits(loaded, side, file.listed, specs).won.mean(1)]

    before = win_rates(old)
    for one, rate in zip(file.listed, before[1:], strict=True):
        if not rate:
            warnings.warn(
                f"{one.id} wins no fight against this monster in this game.", stacklevel=1
            )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, FILE).write_text(_with_earlier(file, side, origin.setup), "utf-8")
        own = {
            "env.kwargs.exploits": Path(scratch, FILE),
            "targets": origin.saved.config["targets"],
        }
        train("harden", origin.keys_to_go_on() | read_overrides(own) | keys, out=run, local=local)

    rates = before, win_rates(load_monster(run)[0])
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


def _with_earlier(file: ExploitFile, side: str, field: GameSetup) -> str:
    """As many as fit of those that it was hardened against before, or it would forget them."""
    text = file.text
    listed = list(file.listed)
    earlier = field.match_config.exploits
    if earlier and opposing_side(field.declaration, field.side_name, earlier.side) == side:
        for one in (one for one in earlier.listed if one not in listed):
            longer = exploits_to_yaml(side, [*listed, one])
            if len(listed) < MOST_EXPLOITS and len(longer.encode()) <= MAX_BYTES:
                text = longer
                listed.append(one)
    return text
