"""Which of players' fights have drifted.

A fight's own `drift` finds a state that is strange in itself. It misses one that was rare in
training and has become common, which only all the fights together can show. So a classifier
learns to tell them from fights simulated on the old scenarios.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from tiltyard.core.payloads import Array
from tiltyard.core.yaml_text import to_yaml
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
    levels = np.random.default_rng(0).choice([one["level"] for one in fights], len(seeds))
    usual = mean_states(list(_simulate(setup, monster, setup.fight_specs(seeds), levels).values()))
    is_unlike = classify_as_drifted(mean_states(fights), usual)
    return [one for one, flag in zip(fights, is_unlike, strict=True) if flag or one["drift"] > 1]


def classify_as_drifted(real: Array, usual: Array) -> Array:
    """[real] bool: more like the real ones than nearly all the usual ones are. Each half of the
    rows is judged by a classifier that learned from the other."""
    states = np.vstack([real, usual])
    is_real = np.arange(len(real) + len(usual)) < len(real)
    deviations = (states - states.mean(0)) / (states.std(0) + 1e-6)
    scaled = deviations.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    inputs = np.column_stack([scaled, np.ones(len(states))])
    found = np.zeros(len(states), bool)
    for half in (np.arange(len(states)) % 2 == one for one in (0, 1)):
        scores = inputs @ _logistic_regression(inputs[~half], is_real[~half])
        found[half] = scores[half] > np.quantile(scores[half & ~is_real], USUAL_SHARE)
    return found[is_real]


def _logistic_regression(inputs: Array, labels: Array) -> Array:
    weights = np.zeros(inputs.shape[1])
    ridge = _CLASSIFIER_RIDGE * np.eye(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = expit(inputs @ weights)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + ridge
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - labels) + ridge @ weights)
    return weights


MOST_SCENARIOS = 128
_ROUNDS, _CHANGED, _NUDGE, _RIDGE = 3, 0.3, 0.1, 0.01


def infer_settings(
    setup: GameSetup, monster: Monster, fights: Sequence[TelemetryLine], tries: int, seed: int
) -> list[dict[str, float]]:
    """One for each of up to `MOST_SCENARIOS` of the fights. Each round simulates `tries`."""
    rng = np.random.default_rng(seed)
    settings = setup.declaration.settings
    fights = [fights[place] for place in rng.permutation(len(fights))[:MOST_SCENARIOS]]
    ends = np.array([one.ends for one in settings.values()], float).T
    is_whole = np.array([one.whole or not one.range for one in settings.values()])
    found = np.array([list(one.settings.values()) for one in setup.fight_specs(range(tries))])
    real = mean_states(fights)
    levels = [one["level"] for one in fights]
    tried = []
    states = []
    for number in range(_ROUNDS):
        around = found[rng.integers(len(found), size=tries)]
        nudges = rng.normal(size=around.shape) * _NUDGE * np.ptp(ends, axis=0)
        others = around + nudges / number if number else rng.uniform(ends[0], ends[1], around.shape)
        values = np.where(rng.random(around.shape) < _CHANGED, others, around).clip(*ends)
        values = np.where(is_whole, values.round(), values.round(3)).clip(*ends)
        specs = [
            FightSpec(int(rng.integers(2**30)), dict(zip(settings, one, strict=True)))
            for one in values.tolist()
        ]
        seen = _simulate(setup, monster, specs, rng.choice(levels, tries))
        tried.append(values[list(seen)])
        states.append(mean_states(list(seen.values())))
        found = _nearest(np.vstack(tried), np.vstack(states), real)
    return [dict(zip(settings, one, strict=True)) for one in found.tolist()]


def _simulate(
    setup: GameSetup, monster: Monster, specs: list[FightSpec], levels: Array
) -> dict[int, TelemetryLine]:
    written: list[TelemetryLine] = []
    rows: list[int] = []
    runtime = Runtime(monster, telemetry=written.append)
    setup.play(runtime, specs, [runtime.begin(level=one) for one in levels], rows.append)
    return {row: one for row, one in zip(rows, written, strict=True) if one["state"]}


def _nearest(settings: Array, states: Array, real: Array) -> Array:
    centre, spread = states.mean(0), states.std(0) + 1e-9
    tried, real = (states - centre) / spread, (real - centre) / spread
    wanted = (settings - settings.mean(0)) / (settings.std(0) + 1e-9)
    gram = tried.T @ tried + _RIDGE * len(states) * np.eye(states.shape[1])
    telling = np.linalg.solve(gram, tried.T @ wanted)
    telling /= (tried @ telling - wanted).std(0) + 0.01  # a setting counts as far as it shows
    return np.asarray(settings[KDTree(tried @ telling).query(real @ telling)[1]])


def scenario_files(setup: GameSetup, found: Sequence[Mapping[str, float]]) -> tuple[str, str]:
    """Of the drifted fights alone, and of those and the old ones in about equal parts."""
    declaration, match_config = setup.declaration, setup.match_config
    name = declaration.find("lesson", match_config.lesson or declaration.last_lesson)
    lesson = declaration.lessons[name]
    layered = [[declaration.opponents[one]] for one in lesson.opponents] or [[]]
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
        {name: _written(declaration.settings[name], value) for name, value in one.items()}
        for one in found
    ]
    drifted = _named("drifted", new, len(old))
    return _file(drifted), _file(drifted + _named("old", old, len(new)))


def _written(setting: Setting, value: float) -> Any:
    if setting.choices:
        return setting.choices[int(value)]
    return int(value) if setting.whole else value


def _named(kind: str, groups: Sequence[Any], least: int) -> list[tuple[str, Any]]:
    named = [(f"{kind} {number}", one) for number, one in enumerate(groups, 1)]
    return named * max(round(least / len(named)), 1)


def _file(listed: list[tuple[str, Any]]) -> str:
    scenarios = [{"players": name} for name, _ in listed]
    return to_yaml({"format": FORMAT, "players": dict(listed), "scenarios": scenarios})
