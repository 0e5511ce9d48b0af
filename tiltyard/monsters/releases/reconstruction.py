"""Finds settings of a game that give fights like some from telemetry, and makes them scenarios.

Telemetry has a fight's mean state and not its settings. So fights are simulated over the settings'
whole ranges, a regression from state to settings says which features tell of them, and each real
fight takes the settings of the simulated one that is nearest by those (Fearnhead and Prangle 2012,
arXiv:1004.1112). Later rounds search around what was found.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from tiltyard.core.payloads import Array
from tiltyard.core.yaml_text import to_yaml
from tiltyard.monsters.bundles.calibration import mean_states
from tiltyard.monsters.bundles.field import Bout, Field
from tiltyard.monsters.game.declaration import Setting
from tiltyard.monsters.game.scenarios import FORMAT
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.runtime import Runtime
from tiltyard.monsters.runtime.telemetry import TelemetryLine

MOST_SCENARIOS = 128
_ROUNDS, _CHANGED, _NUDGE, _RIDGE = 3, 0.3, 0.1, 0.01


def matching_settings(
    field: Field, monster: Monster, fights: Sequence[TelemetryLine], tries: int, seed: int
) -> list[dict[str, float]]:
    """One for each of up to `MOST_SCENARIOS` of the fights. Each round simulates `tries`."""
    rng = np.random.default_rng(seed)
    settings = field.declaration.settings
    fights = [fights[place] for place in rng.permutation(len(fights))[:MOST_SCENARIOS]]
    ends = np.array([one.ends for one in settings.values()], float).T
    is_whole = np.array([one.whole or not one.range for one in settings.values()])
    found = np.array([list(one.settings.values()) for one in field.bouts(range(tries))])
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
        bouts = [
            Bout(int(rng.integers(2**30)), dict(zip(settings, one, strict=True)))
            for one in values.tolist()
        ]
        seen = simulated(field, monster, bouts, rng.choice(levels, tries))
        tried.append(values[list(seen)])
        states.append(mean_states(list(seen.values())))
        found = _nearest(np.vstack(tried), np.vstack(states), real)
    return [dict(zip(settings, one, strict=True)) for one in found.tolist()]


def simulated(
    field: Field, monster: Monster, bouts: list[Bout], levels: Array
) -> dict[int, TelemetryLine]:
    written: list[TelemetryLine] = []
    rows: list[int] = []
    runtime = Runtime(monster, telemetry=written.append)
    field.play(runtime, bouts, [runtime.begin(level=one) for one in levels], rows.append)
    return {row: one for row, one in zip(rows, written, strict=True) if one["state"]}


def _nearest(settings: Array, states: Array, real: Array) -> Array:
    centre, spread = states.mean(0), states.std(0) + 1e-9
    tried, real = (states - centre) / spread, (real - centre) / spread
    wanted = (settings - settings.mean(0)) / (settings.std(0) + 1e-9)
    gram = tried.T @ tried + _RIDGE * len(states) * np.eye(states.shape[1])
    telling = np.linalg.solve(gram, tried.T @ wanted)
    telling /= (tried @ telling - wanted).std(0) + 0.01  # a setting counts as far as it shows
    return np.asarray(settings[KDTree(tried @ telling).query(real @ telling)[1]])


def scenario_files(field: Field, found: Sequence[Mapping[str, float]]) -> tuple[str, str]:
    """Of the drifted fights alone, and of those and the old ones in about equal parts."""
    declaration, terms = field.declaration, field.terms
    name = declaration.find("lesson", terms.lesson or declaration.last_lesson)
    lesson = declaration.lessons[name]
    layered = [[declaration.opponents[one]] for one in lesson.opponents] or [[]]
    if terms.scenarios:
        layered = [layers for _, layers in terms.scenarios.combinations(declaration)]
    old = [
        {
            name: value
            for layer in (lesson.settings, *layers, terms.settings or {})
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
