"""`tiltyard retrain`: from the fights that drifted to scenarios, and on to a child version."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiltyard.api.bundles import DRIFTED, Origin, signing_key, write_bundle
from tiltyard.api.console import Console
from tiltyard.api.registering import register
from tiltyard.api.training import train
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Metrics
from tiltyard.core.runs.folder import RunFolder
from tiltyard.core.runs.outputs import vacant
from tiltyard.export.calibration import USUAL
from tiltyard.export.field import played
from tiltyard.export.reconstruction import matching_settings, scenario_files
from tiltyard.loop.local import Globals
from tiltyard.recipes.keys import Keys, Overrides, merge, read_overrides
from tiltyard.runtime.bundle import ORIGIN, RULES, Bundle, fingerprint
from tiltyard.runtime.monster import Monster
from tiltyard.runtime.releasing.fights import Logged, read_fights
from tiltyard.runtime.releasing.registry import Entry, Registry
from tiltyard.runtime.telemetry import Fight, Scribe

LEAST_FIGHTS, LEAST_SHARE = 20, 3 * (1 - USUAL)  # that have drifted
MOST_LOSS = 0.05  # of its wins on the old scenarios
_TRIES_PER_FIGHT = 2  # of those that it is scored on


def retrain(
    registry: Registry,
    version: str,
    telemetry: str,
    overrides: Overrides,
    *,
    out: str | None,
    key: str | None,
    local: bool,
    force: bool,
) -> dict[str, Any]:
    """Its `child` is None where too little has drifted. `out` gets the run and the bundle."""
    parent, given, console = registry.find(version), read_overrides(overrides), Console(False)
    _refuse_early(parent, key, out)
    folder = Path(vacant(out)) if out else RunFolder.unused(f"{parent['name']}-retrained").path
    with tempfile.TemporaryDirectory() as scratch:
        monster = Monster.of(Bundle.read(registry.fetch(parent, Path(scratch))))
    count, drifted = _drifted(read_fights(telemetry), monster)
    if not count:
        raise BadInput(f"{telemetry} has no fight of {parent['version']}.")
    found = {"parent": parent["version"], "fights": count, "drifted": len(drifted), "child": None}
    if len(drifted) < max(LEAST_FIGHTS, LEAST_SHARE * count):
        return found

    console.tell("note", f"{len(drifted):,} of {count:,} fights drifted. Finding their settings.")
    old = Bundle.read(registry.fetch(parent, folder / "parent"))
    of_the_game = {
        name: one for name, one in given.items() if name.startswith(("env.kw", "eval.ep"))
    }
    with Globals().in_use():
        origin = Origin.of(old, of_the_game)
        if not origin.field.declaration.settings:
            raise BadInput("The game declares no settings, so it cannot be made to drift.")
        tries = _TRIES_PER_FIGHT * len(origin.seeds(0))
        settings = matching_settings(origin.field, monster, drifted, tries, origin.config.seed)
    files = folder / "drifted.yaml", folder / "scenarios.yaml"
    for path, text in zip(files, scenario_files(origin.field, settings), strict=True):
        path.write_text(text, "utf-8")
    train("retrain", _keys(origin, old, files[1]) | given, out=folder / "run", local=local)

    with Globals().in_use():
        adrift = Origin.of(old, of_the_game | _playing(files[0]))

        def score(one: Monster) -> Metrics:
            wins = played(one, adrift.field, adrift.seeds(2))["success_rate"]
            return origin.score(one) | {DRIFTED: wins}

        before = score(monster)
        facts = {"parent": old.id, "targets": _targets(old, before)}
        child = Origin.at(folder / "run")
        write_bundle(
            replace(child, also_taught=origin.lessons()), folder / "bundle", key, facts, score
        )
    try:
        entry = register(registry, folder / "bundle", parent["name"], parent["version"], force)
    except BadInput as error:
        raise BadInput(
            f"The child is in {folder / 'bundle'}, and not registered. {error}"
        ) from None
    return found | {"child": entry["version"], "parent_scores": before, "scores": entry["scores"]}


def _refuse_early(parent: Entry, key: str | None, out: str | None) -> None:
    if parent["kind"] != "bundle":
        raise BadInput(f"{parent['version']} is an adapter. Only a bundle has telemetry.")
    if out and "://" in out:
        raise BadInput("--out is a folder on this machine. The child goes to the registry.")
    if fingerprint(signing_key(key).public_key().public_bytes_raw()) != parent["signer"]:
        raise BadInput(f"{parent['version']} is signed by {parent['signer']}: give that --key.")


def _drifted(fights: Iterable[Logged], monster: Monster) -> tuple[int, list[Fight]]:
    """How many of its own were played out, and those of them that drifted."""
    names, count, found = Scribe(monster).names, 0, []
    for one in fights:
        if one.bundle == monster.id and one.outcome != "left":
            count += 1
            if (one.drift or 0) > 1 and one.state and one.state.keys() >= set(names):
                found.append({"level": one.level, "state": {n: one.state[n] for n in names}})
    return count, found


def _playing(scenarios: Path) -> Keys:
    """The file has the old lesson and settings within it."""
    return {"env.kwargs.scenarios": str(scenarios)} | dict.fromkeys(
        ("env.kwargs.settings", "env.kwargs.lesson")
    )


def _keys(origin: Origin, old: Bundle, scenarios: Path) -> Keys:
    kept = ("seed", "python_path", "env.id", "env.kwargs", "policy.hidden", "policy.activation")
    keys = merge(origin.config.to_values())
    keys = {name: one for name, one in keys.items() if name.startswith((*kept, "rules.penalty"))}
    start = {"init": str(old.path / ORIGIN), "rules.file": str(old.path / RULES)}
    # Lore earns nothing in a game, so only this keeps a distilled monster in character.
    anchor = {"policy.start_kl_coef": 0.05} if origin.field.terms.lore else {}
    return keys | start | anchor | _playing(scenarios)


def _targets(old: Bundle, before: Metrics) -> dict[str, Any]:
    targets = dict(old.manifest["targets"])
    least = (targets.get("success_rate") or {}).get("min") or 0
    kept = max(least, round((before["success_rate"] or 0) - MOST_LOSS, 4))
    return targets | {
        "success_rate": {"min": kept},
        DRIFTED: {"min": before[DRIFTED]},
    }
