"""`tiltyard retrain`: turns the fights that drifted into scenarios, and trains a child version.

A fight's own `drift` finds a state that is strange in itself. It misses one that was rare in
training and has become common, so a classifier also learns to tell the real fights from fights
simulated on the old scenarios.

Telemetry has a fight's mean state and not its settings. So fights are simulated over the settings'
whole ranges, a regression from state to settings finds the features that reveal them, and each real
fight takes the settings of the simulated one that is nearest by those features (Fearnhead and
Prangle 2012, arXiv:1004.1112). Later rounds search around what was found.
"""

import random
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics
from tiltyard.core.text_files import to_yaml
from tiltyard.loop.local import Globals
from tiltyard.monsters.bundles.description import USUAL_SHARE, mean_states
from tiltyard.monsters.bundles.exporting import DRIFTED, write_bundle
from tiltyard.monsters.bundles.game_setup import FightSpec, GameSetup, Origin
from tiltyard.monsters.game.adherence import LORE_ADHERENCE
from tiltyard.monsters.game.declaration import Setting
from tiltyard.monsters.game.scenarios import FORMAT
from tiltyard.monsters.releases.evidence import TelemetryRecord, read_fights
from tiltyard.monsters.releases.registry import ModelRegistry, RegistryEntry, register
from tiltyard.monsters.rules.signing import key_name, signing_key
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.runtime import Runtime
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
_MAX_LOSS = 0.05  # The child's wins and lore adherence on the old scenarios may fall by this much.
_TRIES_PER_FIGHT = 2  # This many fights are simulated for each that a monster is scored on.
_CLASSIFIER_RIDGE, _NEWTON_STEPS, _MOST_DEVIATIONS = 10.0, 8, 5
_MAX_SCENARIOS = 128
_ROUNDS, _CHANGED, _NUDGE, _RIDGE = 3, 0.3, 0.1, 0.01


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
    user_keys = read_overrides(overrides)
    _check_arguments(parent, key, out)
    trusted = bytes.fromhex(parent["signer"])  # Anybody can write an entry, but not a signature.
    default_name = f"{parent['name']}-retrained"
    folder = Path(require_empty(out)) if out else RunFolder.unused(default_name).path
    game_keys = {name: value for name, value in user_keys.items() if name.startswith(_GAME_KEYS)}
    stored = refusal_source(registry.place_of(parent))
    with tempfile.TemporaryDirectory() as scratch, Globals().in_use(), stored:
        old = Bundle.read(registry.fetch(parent, Path(scratch)), trusted)
        monster, origin = Monster.of(old), Origin.of(old, game_keys)
        if not (fights := _sample_own_fights(read_fights(telemetry), monster)):
            raise BadInput(f"{telemetry} has no fight of {parent['version']}.")
        seeds = origin.seeds(3)
        tries = range(seeds.start, seeds.start + _TRIES_PER_FIGHT * len(seeds))
        drifted = _drifted_fights(origin.setup, monster, fights, tries)
        summary = {"parent": parent["version"], "fights": len(fights), "drifted": len(drifted)}
        if len(drifted) < max(_MIN_DRIFTED, _MIN_DRIFTED_SHARE * len(fights)):
            return summary | {"child": None}
        if not origin.setup.declaration.settings:
            raise BadInput("The game declares no settings, so it cannot be made to drift.")
        note = f"{len(drifted):,} of {len(fights):,} fights drifted. Finding their settings."
        Console(False).log_event("note", note)
        settings = _infer_settings(origin.setup, monster, drifted, len(tries), origin.config.seed)

    old = Bundle.read(registry.fetch(parent, folder / "parent"), trusted)
    drifted_alone, mixed = _scenario_files(origin.setup, settings)
    (folder / _DRIFTED_FILE).write_text(drifted_alone, "utf-8")
    (folder / _MIXED_FILE).write_text(mixed, "utf-8")
    with Globals().in_use():
        origin = Origin.of(old, game_keys)
        drifted_origin = Origin.of(old, game_keys | _scenario_keys(folder / _DRIFTED_FILE))
    keys = origin.fine_tuning_keys() | _scenario_keys(folder / _MIXED_FILE) | user_keys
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
        lore_target = getattr(child.config.policy, "lore_target", None)
        targets = child_targets(old.manifest["targets"], before, lore_target)
        facts = {"parent": old.id, "targets": targets}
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
    finished = (f for f in fights if f.bundle == monster.id and f.outcome != "left")
    for seen, fight in enumerate(finished):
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


def child_targets(
    inherited: Mapping[str, Any], before: Metrics, lore_target: float | None
) -> dict[str, Any]:
    """Return the parent's targets, raised to near the scores that it had `before`.

    Only a monster that trains towards a `lore_target` has a character to keep.
    """
    targets, kept = dict(inherited), {"success_rate": before["success_rate"] or 0}
    if lore_target and (adherence := before.get(LORE_ADHERENCE)) is not None:
        kept[LORE_ADHERENCE] = min(adherence, lore_target)
    for name, score in kept.items():
        least = (targets.get(name) or {}).get("min") or 0
        targets[name] = {"min": max(least, round(score - _MAX_LOSS, 4))}
    return targets | {DRIFTED: {"min": before[DRIFTED]}}


def _drifted_fights(
    setup: GameSetup, monster: Monster, fights: Sequence[TelemetryLine], seeds: range
) -> list[TelemetryLine]:
    """Return the fights that are strange in themselves, or unlike simulated ones."""
    levels = np.random.default_rng(0).choice([fight["level"] for fight in fights], len(seeds))
    usual = mean_states(list(_simulate(setup, monster, setup.fight_specs(seeds), levels).values()))
    is_unlike = classify_as_drifted(mean_states(fights), usual)
    return [f for f, flag in zip(fights, is_unlike, strict=True) if flag or f["drift"] > 1]


def classify_as_drifted(real: Array, usual: Array) -> Array:
    """Flag each `real` state that looks more real than nearly all the `usual` ones do.

    Each half of the rows is judged by a classifier that learned from the other half.
    """
    states = np.vstack([real, usual])
    is_real = np.arange(len(real) + len(usual)) < len(real)
    deviations = (states - states.mean(0)) / (states.std(0) + 1e-6)
    scaled = deviations.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    inputs = np.column_stack([scaled, np.ones(len(states))])
    flags = np.zeros(len(states), bool)
    for half in (np.arange(len(states)) % 2 == parity for parity in (0, 1)):
        scores = inputs @ _logistic_regression(inputs[~half], is_real[~half])
        flags[half] = scores[half] > np.quantile(scores[half & ~is_real], USUAL_SHARE)
    return flags[is_real]


def _logistic_regression(inputs: Array, labels: Array) -> Array:
    weights = np.zeros(inputs.shape[1])
    ridge = _CLASSIFIER_RIDGE * np.eye(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = expit(inputs @ weights)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + ridge
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - labels) + ridge @ weights)
    return weights


def _infer_settings(
    setup: GameSetup, monster: Monster, fights: Sequence[TelemetryLine], tries: int, seed: int
) -> list[dict[str, float]]:
    """Return settings for each of a sample of the fights. Each round simulates `tries` fights."""
    rng = np.random.default_rng(seed)
    settings = setup.declaration.settings
    fights = [fights[i] for i in rng.permutation(len(fights))[:_MAX_SCENARIOS]]
    ends = np.array([s.ends for s in settings.values()], float).T
    is_whole = np.array([s.whole or not s.range for s in settings.values()])
    best = np.array([list(spec.settings.values()) for spec in setup.fight_specs(range(tries))])
    real = mean_states(fights)
    levels = [fight["level"] for fight in fights]
    tried = []
    states = []
    for number in range(_ROUNDS):
        around = best[rng.integers(len(best), size=tries)]
        nudges = rng.normal(size=around.shape) * _NUDGE * np.ptp(ends, axis=0)
        others = around + nudges / number if number else rng.uniform(ends[0], ends[1], around.shape)
        values = np.where(rng.random(around.shape) < _CHANGED, others, around).clip(*ends)
        values = np.where(is_whole, values.round(), values.round(3)).clip(*ends)
        specs = [
            FightSpec(int(rng.integers(2**30)), dict(zip(settings, row, strict=True)))
            for row in values.tolist()
        ]
        seen = _simulate(setup, monster, specs, rng.choice(levels, tries))
        tried.append(values[list(seen)])
        states.append(mean_states(list(seen.values())))
        best = _nearest_settings(np.vstack(tried), np.vstack(states), real)
    return [dict(zip(settings, row, strict=True)) for row in best.tolist()]


def _simulate(
    setup: GameSetup, monster: Monster, specs: list[FightSpec], levels: Array
) -> dict[int, TelemetryLine]:
    written: list[TelemetryLine] = []
    rows: list[int] = []
    runtime = Runtime(monster, telemetry=written.append)
    setup.play(runtime, specs, [runtime.begin(level=level) for level in levels], rows.append)
    return {row: fight for row, fight in zip(rows, written, strict=True) if fight["state"]}


def _nearest_settings(settings: Array, states: Array, real: Array) -> Array:
    centre, spread = states.mean(0), states.std(0) + 1e-9
    tried, real = (states - centre) / spread, (real - centre) / spread
    wanted = (settings - settings.mean(0)) / (settings.std(0) + 1e-9)
    gram = tried.T @ tried + _RIDGE * len(states) * np.eye(states.shape[1])
    projection = np.linalg.solve(gram, tried.T @ wanted)
    projection /= (tried @ projection - wanted).std(0) + 0.01  # Visible settings weigh more.
    return np.asarray(settings[KDTree(tried @ projection).query(real @ projection)[1]])


def _scenario_files(
    setup: GameSetup, drifted_settings: Sequence[Mapping[str, float]]
) -> tuple[str, str]:
    """Return two scenario files: the drifted settings alone, and mixed evenly with the old."""
    declaration, match_config = setup.declaration, setup.match_config
    name = declaration.find("lesson", match_config.lesson or declaration.last_lesson)
    lesson = declaration.lessons[name]
    layered = [[declaration.opponents[name]] for name in lesson.opponents] or [[]]
    if match_config.scenarios:
        layered = [layers for _, layers in match_config.scenarios.combinations(declaration)]
    old = [
        {
            name: value
            for layer in (lesson.settings, *layers, match_config.settings or {})
            for name, value in declaration.check_settings(layer).items()
        }
        for layers in layered
    ]
    new = [
        {name: _yaml_value(declaration.settings[name], value) for name, value in settings.items()}
        for settings in drifted_settings
    ]
    drifted = _numbered("drifted", new, len(old))
    return _scenario_yaml(drifted), _scenario_yaml(drifted + _numbered("old", old, len(new)))


def _yaml_value(setting: Setting, value: float) -> Any:
    if setting.choices:
        return setting.choices[int(value)]
    return int(value) if setting.whole else value


def _numbered(kind: str, groups: Sequence[Any], least: int) -> list[tuple[str, Any]]:
    named = [(f"{kind} {number}", group) for number, group in enumerate(groups, 1)]
    return named * max(round(least / len(named)), 1)


def _scenario_yaml(listed: list[tuple[str, Any]]) -> str:
    scenarios = [{"players": name} for name, _ in listed]
    return to_yaml({"format": FORMAT, "players": dict(listed), "scenarios": scenarios})
