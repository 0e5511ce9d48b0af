"""Odd states, all reached by real play, and what must hold in any of them."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import Bout
from tiltyard.monsters.runtime.monster import Cause
from tiltyard.monsters.studio.recordings import Recording
from tiltyard.monsters.studio.sparring import FREE, Sparring
from tiltyard.monsters.studio.subject import Subject

ILLEGAL, NOT_FINITE, STUCK, LOOP = "no legal action", "not finite", "stuck", "endless loop"
_EXTREME = 0.3  # the chance that a setting is at an end of its range
_STALL_SECONDS = 10


class Breach(NamedTuple):
    fight: Recording
    is_mutual: bool  # a stall in which nobody else did anything either


def breaches(subject: Subject, seeds: range) -> dict[str, list[Breach]]:
    """For each invariant, the fights that broke it, each cut where that shows.

    Settings go to their extremes, the other sides mash or hold their buttons, and the monster is
    first made to act at random, into corners that it would keep out of.
    """
    rng = np.random.default_rng(seeds.start)
    firsts: dict[tuple[str, int], int] = {}  # the tick at which a fight broke an invariant
    bouts = [_odd(subject, one, rng) for one in subject.field.bouts(seeds)]
    sizes = np.array([len(side.actions) for side in subject.declaration.sides.values()])
    held = rng.integers(-1, sizes, (len(bouts), len(sizes)))
    fickleness = rng.choice([0, 0.02, 0.2, 1], held.shape)
    freed = rng.integers(subject.declaration.max_steps // 4 + 1, size=len(bouts))
    freed *= rng.random(len(bouts)) < 0.5
    earned: list[Array] = []

    def steer(played: Sparring, asked: Array) -> None:
        is_due = rng.random(held.shape) < fickleness
        held[:] = np.where(is_due, rng.integers(-1, sizes, held.shape), held)
        asked[:] = held
        asked[played.ticks >= freed, played.side] = FREE

    def watch(played: Sparring) -> None:
        states, decided = played.last
        rewards = played.rewards[played.moved]
        earned.append(played.rewards[:, played.side])
        is_legal = states.legal[np.arange(len(states.legal)), decided.actions]
        is_garbled = np.isin(decided.causes, (Cause.nan, Cause.invalid))
        broken = {
            ILLEGAL: ~is_legal | (decided.violates & played.was_free),
            NOT_FINITE: is_garbled | ~np.isfinite(rewards).all(1),
        }
        for name, flags in broken.items():
            for row in played.moved[flags].tolist():
                firsts.setdefault((name, row), played.ticks[row])

    played = Sparring(subject, bouts, recorded=True).play(steer, watch)
    rewards = np.array(earned)
    found = defaultdict[str, list[Breach]](list)
    for (name, row), end in firsts.items():
        found[name].append(Breach(_until(played.recordings[row], end), False))
    for row in np.flatnonzero(played.winners == played.game.PLAYING).tolist():
        if stall := _stall(subject, played.recordings[row], freed[row], rewards[:, row]):
            name, end, is_mutual = stall
            found[name].append(Breach(_until(played.recordings[row], end), is_mutual))
    return found


def _until(fight: Recording, end: int) -> Recording:
    return replace(fight, ticks=fight.ticks[:end])


def _odd(subject: Subject, bout: Bout, rng: np.random.Generator) -> Bout:
    odd = {
        name: float(np.float32(rng.choice(setting.ends)))
        for name, setting in subject.declaration.settings.items()
        if rng.random() < _EXTREME
    }
    return Bout(bout.seed, {**bout.settings, **odd})


def _stall(
    subject: Subject, fight: Recording, first: int, rewards: Array
) -> tuple[str, int, bool] | None:
    """Of a fight that was cut off: with somebody there, it gained nothing and repeated itself."""
    atlas, ticks = subject.atlas, fight.ticks[first:]
    window = min(_STALL_SECONDS * 1000 // subject.declaration.tick_ms, len(fight.ticks) // 2)
    if not 3 <= window <= len(ticks):
        return None
    if atlas.entity and not all(len(one.entities) for one in ticks[-window:]):
        return None
    own = [n for n, name in enumerate(atlas.own) if name.startswith("self.")]
    spans = np.ptp([atlas.ranges[atlas.own[one]] for one in own], axis=-1) if own else 1
    states = np.array([[*(one.own[own] / spans), one.action] for one in ticks])
    for period in range(1, window // 3 + 1):
        differs = np.flatnonzero((np.abs(states[period:] - states[:-period]) > 1e-3).any(1))
        began = differs.max(initial=-1) + 1
        gained = rewards[-(window // period * period) :].sum()
        if began <= len(ticks) - window and gained <= 1e-6:
            is_still = np.ptp(states[-window:, :-1], axis=0).max(initial=0) <= 1e-3
            others = {one.entities.tobytes() for one in ticks[-window:]}
            is_mutual = is_still and len(others) == 1 and bool(atlas.entity)
            return STUCK if is_still else LOOP, first + began + window, is_mutual
    return None
