"""Odd states, all reached by real play, and what must hold in any of them."""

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
_EXTREME = 0.3  # the chance that a setting is at an end of its range
_STALL_SECONDS = 10


class InvariantFailure(NamedTuple):
    fight: Recording
    is_mutual: bool  # a stall in which nobody else did anything either


def fuzz_invariants(loaded: LoadedMonster, seeds: range) -> dict[str, list[InvariantFailure]]:
    """For each invariant, the fights that broke it, each cut where that shows.

    Settings go to their extremes, the other sides mash or hold their buttons, and the monster is
    first made to act at random, into corners that it would keep out of.
    """
    rng = np.random.default_rng(seeds.start)
    firsts: dict[tuple[str, int], int] = {}  # the tick at which a fight broke an invariant
    specs = [_odd(loaded, one, rng) for one in loaded.setup.fight_specs(seeds)]
    sizes = np.array([len(side.actions) for side in loaded.declaration.sides.values()])
    held = rng.integers(-1, sizes, (len(specs), len(sizes)))
    fickleness = rng.choice([0, 0.02, 0.2, 1], held.shape)
    freed = rng.integers(loaded.declaration.max_steps // 4 + 1, size=len(specs))
    freed *= rng.random(len(specs)) < 0.5
    earned: list[Array] = []

    def set_actions(simulation: Simulation, asked: Array) -> None:
        is_due = rng.random(held.shape) < fickleness
        held[:] = np.where(is_due, rng.integers(-1, sizes, held.shape), held)
        asked[:] = held
        asked[simulation.ticks >= freed, simulation.side] = FREE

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
                firsts.setdefault((name, row), simulation.ticks[row])

    simulation = Simulation(loaded, specs, recorded=True).play(set_actions, on_step)
    rewards = np.array(earned)
    found = defaultdict[str, list[InvariantFailure]](list)
    for (name, row), end in firsts.items():
        found[name].append(InvariantFailure(_until(simulation.recordings[row], end), False))
    for row in np.flatnonzero(simulation.winners == simulation.game.PLAYING).tolist():
        if stall := _stall(loaded, simulation.recordings[row], freed[row], rewards[:, row]):
            name, end, is_mutual = stall
            found[name].append(InvariantFailure(_until(simulation.recordings[row], end), is_mutual))
    return found


def _until(fight: Recording, end: int) -> Recording:
    return replace(fight, ticks=fight.ticks[:end])


def _odd(loaded: LoadedMonster, spec: FightSpec, rng: np.random.Generator) -> FightSpec:
    odd = {
        name: float(np.float32(rng.choice(setting.ends)))
        for name, setting in loaded.declaration.settings.items()
        if rng.random() < _EXTREME
    }
    return FightSpec(spec.seed, {**spec.settings, **odd})


def _stall(
    loaded: LoadedMonster, fight: Recording, first: int, rewards: Array
) -> tuple[str, int, bool] | None:
    """Of a fight that was cut off: with somebody there, it gained nothing and repeated itself."""
    layout, ticks = loaded.layout, fight.ticks[first:]
    window = min(_STALL_SECONDS * 1000 // loaded.declaration.tick_ms, len(fight.ticks) // 2)
    if not 3 <= window <= len(ticks):
        return None
    if layout.entity and not all(len(one.entities) for one in ticks[-window:]):
        return None
    own = [n for n, name in enumerate(layout.own) if name.startswith("self.")]
    spans = np.ptp([layout.ranges[layout.own[one]] for one in own], axis=-1) if own else 1
    states = np.array([[*(one.own[own] / spans), one.action] for one in ticks])
    for period in range(1, window // 3 + 1):
        differs = np.flatnonzero((np.abs(states[period:] - states[:-period]) > 1e-3).any(1))
        began = differs.max(initial=-1) + 1
        gained = rewards[-(window // period * period) :].sum()
        if began <= len(ticks) - window and gained <= 1e-6:
            is_still = np.ptp(states[-window:, :-1], axis=0).max(initial=0) <= 1e-3
            others = {one.entities.tobytes() for one in ticks[-window:]}
            is_mutual = is_still and len(others) == 1 and bool(layout.entity)
            return STUCK if is_still else LOOP, first + began + window, is_mutual
    return None
