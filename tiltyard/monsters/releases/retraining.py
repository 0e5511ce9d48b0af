"""`tiltyard retrain`: turns the fights that drifted into scenarios, and trains a child version."""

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
from tiltyard.monsters.releases.registry import ModelRegistry, RegistryEntry, register
from tiltyard.monsters.releases.telemetry import TelemetryRecord, read_fights
from tiltyard.monsters.rules.signing import key_name, signing_key
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.telemetry import TelemetryCounter, TelemetryLine
from tiltyard.runs.approval_gate import refusal_source
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import require_empty
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys, Overrides, read_overrides
from tiltyard.training.train import train

_MIN_DRIFTED, _MIN_DRIFTED_SHARE = 20, 5 * (1 - USUAL_SHARE)
_MAX_FIGHTS = 20_000
_DRIFTED_FILE, _MIXED_FILE = "drifted.yaml", "scenarios.yaml"
_GAME_KEYS = "env.kwargs", "eval.episodes"
_MAX_LOSS = 0.05  # The child's win rate on the old scenarios may fall by this much.
_TRIES_PER_FIGHT = 2  # This many fights are simulated for each that a monster is scored on.


def retrain(
    registry: ModelRegistry,
    version: str,
    telemetry: str,
    overrides: Overrides,
    *,
    out: str | None,
    key: str | None,
    local: bool,
    force: bool,
) -> dict[str, Any]:
    """Train and register a child of `version`. `out` gets its run and its bundle.

    The result's `child` is None if too few fights have drifted.
    """
    parent = registry.find(version)
    given = read_overrides(overrides)
    _check_arguments(parent, key, out)
    trusted = bytes.fromhex(parent["signer"])  # Anybody can write an entry, but not a signature.
    folder = (
        Path(require_empty(out)) if out else RunFolder.unused(f"{parent['name']}-retrained").path
    )
    game_keys = {name: value for name, value in given.items() if name.startswith(_GAME_KEYS)}
    stored = refusal_source(registry.place_of(parent))
    with tempfile.TemporaryDirectory() as scratch, Globals().in_use(), stored:
        old = Bundle.read(registry.fetch(parent, Path(scratch)), trusted)
        monster, origin = Monster.of(old), Origin.of(old, game_keys)
        if not (fights := _sample_own_fights(read_fights(telemetry), monster)):
            raise BadInput(f"{telemetry} has no fight of {parent['version']}.")
        seeds = origin.seeds(3)
        tries = range(seeds.start, seeds.start + _TRIES_PER_FIGHT * len(seeds))
        drifted = drifted_fights(origin.setup, monster, fights, tries)
        summary = {"parent": parent["version"], "fights": len(fights), "drifted": len(drifted)}
        if len(drifted) < max(_MIN_DRIFTED, _MIN_DRIFTED_SHARE * len(fights)):
            return summary | {"child": None}
        if not origin.setup.declaration.settings:
            raise BadInput("The game declares no settings, so it cannot be made to drift.")
        Console(False).log_event(
            "note", f"{len(drifted):,} of {len(fights):,} fights drifted. Finding their settings."
        )
        settings = infer_settings(origin.setup, monster, drifted, len(tries), origin.config.seed)

    old = Bundle.read(registry.fetch(parent, folder / "parent"), trusted)
    drifted_alone, mixed = scenario_files(origin.setup, settings)
    (folder / _DRIFTED_FILE).write_text(drifted_alone, "utf-8")
    (folder / _MIXED_FILE).write_text(mixed, "utf-8")
    with Globals().in_use():
        origin = Origin.of(old, game_keys)
        drifted_origin = Origin.of(old, game_keys | _scenario_keys(folder / _DRIFTED_FILE))
    keys = origin.fine_tuning_keys() | _scenario_keys(folder / _MIXED_FILE) | given
    train("retrain", keys, out=folder / "run", local=local)
    before = _write_child(old, origin, drifted_origin, folder, key)
    try:
        entry = register(registry, folder / "bundle", parent["name"], parent["version"], force)
    except BadInput as error:
        raise BadInput(f"The child in {folder / 'bundle'} was not registered. {error}") from None
    return summary | {"child": entry["version"], "parent_scores": before, "scores": entry["scores"]}


def _write_child(
    old: Bundle, origin: Origin, drifted_origin: Origin, folder: Path, key: str | None
) -> Metrics:
    """Write the child's bundle, and return the parent's scores on the same fights."""

    def score(monster: Monster) -> Metrics:
        return origin.score(monster) | {DRIFTED: drifted_origin.score(monster)["success_rate"]}

    with Globals().in_use():
        before = score(Monster.of(old))
        child = replace(Origin.at(folder / "run"), parent_lessons=origin.lessons())
        facts = {"parent": old.id, "targets": _child_targets(old, before)}
        write_bundle(child, folder / "bundle", key, facts, score)
    return before


def _check_arguments(parent: RegistryEntry, key: str | None, out: str | None) -> None:
    if parent["kind"] != "bundle":
        raise BadInput(f"{parent['version']} is an adapter. Only a bundle has telemetry.")
    if out and "://" in out:
        raise BadInput("--out is a folder on this machine. The child goes to the registry.")
    if key_name(signing_key(key)) != parent["signer"]:
        raise BadInput(f"{parent['version']} is signed by {parent['signer']}: give that --key.")


def _sample_own_fights(fights: Iterable[TelemetryRecord], monster: Monster) -> list[TelemetryLine]:
    """Return the monster's finished fights, or a reservoir sample if there are too many."""
    names = TelemetryCounter(monster).names
    sample: list[TelemetryLine] = []
    rng = random.Random(0)
    own = (f for f in fights if f.bundle == monster.id and f.outcome != "left")
    for seen, fight in enumerate(own):
        index = seen if seen < _MAX_FIGHTS else rng.randrange(seen + 1)
        if index < _MAX_FIGHTS and fight.state and fight.state.keys() >= set(names):
            state = {name: fight.state[name] for name in names}
            line = {"level": fight.level, "drift": fight.drift or 0, "state": state}
            sample[index : index + 1] = [line]
    return sample


def _scenario_keys(scenarios: Path) -> Keys:
    """Return the keys that play a scenario file, which includes the old lesson and settings."""
    return {
        "env.kwargs.scenarios": str(scenarios),
        "env.kwargs.settings": None,
        "env.kwargs.lesson": None,
    }


def _child_targets(old: Bundle, before: Metrics) -> dict[str, Any]:
    targets = dict(old.manifest["targets"])
    least = (targets.get("success_rate") or {}).get("min") or 0
    kept = max(least, round((before["success_rate"] or 0) - _MAX_LOSS, 4))
    return targets | {"success_rate": {"min": kept}, DRIFTED: {"min": before[DRIFTED]}}
