"""`tiltyard retrain`: from the fights that drifted to scenarios, and on to a child version."""

import random
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Metrics
from tiltyard.loop.local import Globals
from tiltyard.monsters.bundles.description import USUAL_SHARE
from tiltyard.monsters.bundles.exporting import DRIFTED, write_bundle
from tiltyard.monsters.bundles.origin import Origin
from tiltyard.monsters.releases.drift import drifted_fights, infer_settings, scenario_files
from tiltyard.monsters.releases.registry import Registry, RegistryEntry, register
from tiltyard.monsters.releases.telemetry import TelemetryRecord, read_fights
from tiltyard.monsters.rules.signing import key_name, signing_key
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.telemetry import TelemetryCounter, TelemetryLine
from tiltyard.runs.approval_gate import refusal_source
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.outputs import require_empty
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys, Overrides, read_overrides
from tiltyard.training.train import train

LEAST_FIGHTS, LEAST_SHARE = 20, 5 * (1 - USUAL_SHARE)  # that have drifted
MOST_FIGHTS = 20_000
_DRIFTED_FILE, _MIXED_FILE = "drifted.yaml", "scenarios.yaml"
_OF_THE_GAME = "env.kwargs", "eval.episodes"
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
    parent = registry.find(version)
    given = read_overrides(overrides)
    _refuse_early(parent, key, out)
    trusted = bytes.fromhex(parent["signer"])  # Anybody can write an entry, but not a signature.
    folder = (
        Path(require_empty(out)) if out else RunFolder.unused(f"{parent['name']}-retrained").path
    )
    of_the_game = {name: one for name, one in given.items() if name.startswith(_OF_THE_GAME)}
    stored = refusal_source(registry.place_of(parent))
    with tempfile.TemporaryDirectory() as scratch, Globals().in_use(), stored:
        old = Bundle.read(registry.fetch(parent, Path(scratch)), trusted)
        monster, origin = Monster.of(old), Origin.of(old, of_the_game)
        if not (fights := _its_own(read_fights(telemetry), monster)):
            raise BadInput(f"{telemetry} has no fight of {parent['version']}.")
        seeds = origin.seeds(3)
        tries = range(seeds.start, seeds.start + _TRIES_PER_FIGHT * len(seeds))
        odd = drifted_fights(origin.setup, monster, fights, tries)
        found = {"parent": parent["version"], "fights": len(fights), "drifted": len(odd)}
        if len(odd) < max(LEAST_FIGHTS, LEAST_SHARE * len(fights)):
            return found | {"child": None}
        if not origin.setup.declaration.settings:
            raise BadInput("The game declares no settings, so it cannot be made to drift.")
        Console(False).tell(
            "note", f"{len(odd):,} of {len(fights):,} fights drifted. Finding their settings."
        )
        settings = infer_settings(origin.setup, monster, odd, len(tries), origin.config.seed)

    old = Bundle.read(registry.fetch(parent, folder / "parent"), trusted)
    drifted_alone, mixed = scenario_files(origin.setup, settings)
    (folder / _DRIFTED_FILE).write_text(drifted_alone, "utf-8")
    (folder / _MIXED_FILE).write_text(mixed, "utf-8")
    with Globals().in_use():
        origin = Origin.of(old, of_the_game)
        adrift = Origin.of(old, of_the_game | _playing(folder / _DRIFTED_FILE))
    keys = origin.keys_to_go_on() | _playing(folder / _MIXED_FILE) | given
    train("retrain", keys, out=folder / "run", local=local)
    before = _write_child(old, origin, adrift, folder, key)
    try:
        entry = register(registry, folder / "bundle", parent["name"], parent["version"], force)
    except BadInput as error:
        raise BadInput(
            f"The child is in {folder / 'bundle'}, and not registered. {error}"
        ) from None
    return found | {"child": entry["version"], "parent_scores": before, "scores": entry["scores"]}


def _write_child(
    old: Bundle, origin: Origin, adrift: Origin, folder: Path, key: str | None
) -> Metrics:
    """Returns the parent's scores, on the same fights as the child's."""

    def score(one: Monster) -> Metrics:
        return origin.score(one) | {DRIFTED: adrift.score(one)["success_rate"]}

    with Globals().in_use():
        before = score(Monster.of(old))
        child = replace(Origin.at(folder / "run"), also_taught=origin.lessons())
        facts = {"parent": old.id, "targets": _targets(old, before)}
        write_bundle(child, folder / "bundle", key, facts, score)
    return before


def _refuse_early(parent: RegistryEntry, key: str | None, out: str | None) -> None:
    if parent["kind"] != "bundle":
        raise BadInput(f"{parent['version']} is an adapter. Only a bundle has telemetry.")
    if out and "://" in out:
        raise BadInput("--out is a folder on this machine. The child goes to the registry.")
    if key_name(signing_key(key)) != parent["signer"]:
        raise BadInput(f"{parent['version']} is signed by {parent['signer']}: give that --key.")


def _its_own(fights: Iterable[TelemetryRecord], monster: Monster) -> list[TelemetryLine]:
    """Those that were played out: all, or an even sample."""
    names = TelemetryCounter(monster).names
    found: list[TelemetryLine] = []
    rng = random.Random(0)
    own = (one for one in fights if one.bundle == monster.id and one.outcome != "left")
    for seen, one in enumerate(own):
        place = seen if seen < MOST_FIGHTS else rng.randrange(seen + 1)
        if place < MOST_FIGHTS and one.state and one.state.keys() >= set(names):
            state = {name: one.state[name] for name in names}
            found[place : place + 1] = [
                {"level": one.level, "drift": one.drift or 0, "state": state}
            ]
    return found


def _playing(scenarios: Path) -> Keys:
    """The file has the old lesson and settings within it."""
    return {
        "env.kwargs.scenarios": str(scenarios),
        "env.kwargs.settings": None,
        "env.kwargs.lesson": None,
    }


def _targets(old: Bundle, before: Metrics) -> dict[str, Any]:
    targets = dict(old.manifest["targets"])
    least = (targets.get("success_rate") or {}).get("min") or 0
    kept = max(least, round((before["success_rate"] or 0) - MOST_LOSS, 4))
    return targets | {
        "success_rate": {"min": kept},
        DRIFTED: {"min": before[DRIFTED]},
    }
