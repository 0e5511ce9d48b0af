"""Fuzzes a monster with odd fights, and checks the invariants that must hold in any state."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.recordings import Recording
from tiltyard.monsters.playtest.simulation import FREE, Simulation
from tiltyard.monsters.runtime.monster import Cause

ILLEGAL, NOT_FINITE, STUCK, LOOP = "no legal action", "not finite", "stuck", "endless loop"
_EXTREME_CHANCE = 0.3  # This is the chance that a setting is put at an end of its range.
_STALL_SECONDS = 10


class InvariantFailure(NamedTuple):
    """A fight that broke an invariant, cut at the tick where that shows."""

    fight: Recording
    is_mutual: bool  # It was a stall in which nobody else did anything either.


def fuzz_invariants(loaded: LoadedMonster, seeds: range) -> dict[str, list[InvariantFailure]]:
    """Play one odd fight for each seed, and return the failures of each invariant.

    Settings go to their extremes, and the other sides mash or hold their buttons. The monster is
    first made to act at random, so that it reaches states which it would keep out of.
    """
    rng = np.random.default_rng(seeds.start)
    first_ticks: dict[tuple[str, int], int] = {}  # by invariant and fight
    specs = [_with_extreme_settings(loaded, spec, rng) for spec in loaded.setup.fight_specs(seeds)]
    sizes = np.array([len(side.actions) for side in loaded.declaration.sides.values()])
    held = rng.integers(-1, sizes, (len(specs), len(sizes)))
    change_chance = rng.choice([0, 0.02, 0.2, 1], held.shape)
    free_from = rng.integers(loaded.declaration.max_steps // 4 + 1, size=len(specs))
    free_from *= rng.random(len(specs)) < 0.5
    earned: list[Array] = []

    def set_actions(simulation: Simulation, actions: Array) -> None:
        is_due = rng.random(held.shape) < change_chance
        held[:] = np.where(is_due, rng.integers(-1, sizes, held.shape), held)
        actions[:] = held
        actions[simulation.ticks >= free_from, simulation.side] = FREE

    def on_step(simulation: Simulation) -> None:
        states, decided = simulation.last
        rewards = simulation.rewards[simulation.stepped]
        earned.append(simulation.rewards[:, simulation.side])
        is_legal = states.legal[np.arange(len(states.legal)), decided.actions]
        is_garbled = np.isin(decided.causes, (Cause.nan, Cause.invalid))
        broken = {
            ILLEGAL: ~is_legal | (decided.violates & simulation.was_free),
            NOT_FINITE: is_garbled | ~np.isfinite(rewards).all(1),
        }
        for name, flags in broken.items():
            for row in simulation.stepped[flags].tolist():
                first_ticks.setdefault((name, row), simulation.ticks[row])

    simulation = Simulation(loaded, specs, recorded=True).play(set_actions, on_step)
    rewards = np.array(earned)
    failures = defaultdict[str, list[InvariantFailure]](list)
    for (name, row), end in first_ticks.items():
        failures[name].append(InvariantFailure(_truncated(simulation.recordings[row], end), False))
    for row in np.flatnonzero(simulation.winners == simulation.game.PLAYING).tolist():
        fight = simulation.recordings[row]
        if stall := _find_stall(loaded, fight, free_from[row], rewards[:, row]):
            name, end, is_mutual = stall
            failures[name].append(InvariantFailure(_truncated(fight, end), is_mutual))
    return failures


def _truncated(fight: Recording, end: int) -> Recording:
    return replace(fight, ticks=fight.ticks[:end])


def _with_extreme_settings(
    loaded: LoadedMonster, spec: FightSpec, rng: np.random.Generator
) -> FightSpec:
    odd = {
        name: float(np.float32(rng.choice(setting.ends)))
        for name, setting in loaded.declaration.settings.items()
        if rng.random() < _EXTREME_CHANCE
    }
    return FightSpec(spec.seed, {**spec.settings, **odd})


def _find_stall(
    loaded: LoadedMonster, fight: Recording, first: int, rewards: Array
) -> tuple[str, int, bool] | None:
    """Return the kind of stall in a fight that was cut off, its end, and whether it is mutual.

    A stall is a stretch with somebody in sight in which the monster gains nothing and repeats
    itself.
    """
    layout, ticks = loaded.layout, fight.ticks[first:]
    window = min(_STALL_SECONDS * 1000 // loaded.declaration.tick_ms, len(fight.ticks) // 2)
    if not 3 <= window <= len(ticks):
        return None
    if layout.entity and not all(len(tick.entities) for tick in ticks[-window:]):
        return None
    own = [n for n, name in enumerate(layout.own) if name.startswith("self.")]
    spans = np.ptp([layout.ranges[layout.own[i]] for i in own], axis=-1) if own else 1
    states = np.array([[*(tick.own[own] / spans), tick.action] for tick in ticks])
    for period in range(1, window // 3 + 1):
        differs = np.flatnonzero((np.abs(states[period:] - states[:-period]) > 1e-3).any(1))
        began = differs.max(initial=-1) + 1
        gained = rewards[-(window // period * period) :].sum()
        if began <= len(ticks) - window and gained <= 1e-6:
            is_still = np.ptp(states[-window:, :-1], axis=0).max(initial=0) <= 1e-3
            others = {tick.entities.tobytes() for tick in ticks[-window:]}
            is_mutual = is_still and len(others) == 1 and bool(layout.entity)
            return STUCK if is_still else LOOP, first + began + window, is_mutual
    return None
