"""Finds the players' fights that have drifted, and game settings that reproduce them.

A fight's own `drift` finds a state that is strange in itself. It misses one that was rare in
training and has become common, so a classifier also learns to tell the real fights from fights
simulated on the old scenarios.

Telemetry has a fight's mean state and not its settings. So fights are simulated over the settings'
whole ranges, a regression from state to settings finds the features that reveal them, and each real
fight takes the settings of the simulated one that is nearest by those features (Fearnhead and
Prangle 2012, arXiv:1004.1112). Later rounds search around what was found.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from tiltyard.core.payloads import Array
from tiltyard.core.text_files import to_yaml
from tiltyard.monsters.bundles.description import USUAL_SHARE, mean_states
from tiltyard.monsters.bundles.game_setup import FightSpec, GameSetup
from tiltyard.monsters.game.declaration import Setting
from tiltyard.monsters.game.scenarios import FORMAT
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.runtime import Runtime
from tiltyard.monsters.runtime.telemetry import TelemetryLine

_CLASSIFIER_RIDGE, _NEWTON_STEPS, _MOST_DEVIATIONS = 10.0, 8, 5


def drifted_fights(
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


_MAX_SCENARIOS = 128
_ROUNDS, _CHANGED, _NUDGE, _RIDGE = 3, 0.3, 0.1, 0.01


def infer_settings(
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


def scenario_files(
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
