"""What only play shows of a monster: its usual states, a script like it, and each level's might."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit

from tiltyard.core.payloads import Array, Weights
from tiltyard.monsters.bundles.describing import Described
from tiltyard.monsters.bundles.field import Bout, Field
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.runtime.runtime import Runtime
from tiltyard.monsters.runtime.telemetry import TelemetryLine

LEVELS = 11
FAR = 0.25  # of a feature's declared range, beyond all that was seen of it
USUAL = 0.99  # of its own fights have a drift under 1
_LEAST_SPREAD = 0.01  # of a range, for a feature that never varied
_LEAST_RISE = 0.1  # in logits from one level to the next, so that the curve can be inverted
_SAMPLED = 4096


class Watched(Monster):
    """Keeps count of what it is shown and what it does."""

    def __init__(self, described: Described, weights: Weights) -> None:
        super().__init__(described, weights)
        self._ends = np.array(described["bounds"])[::-1].copy()  # the least and the most so far
        self.legal, self.chosen = np.zeros((2, len(self.outline.tree.paths)))
        self._samples: list[tuple[Array, Array]] = []
        self._rng = np.random.default_rng(0)

    def decide(self, npcs: Array, states: StateBatch, *others: Any) -> Decisions:
        decided = super().decide(npcs, states, *others)
        columns = np.hsplit(self._ends, [states.own.shape[1]])
        for (least, most), values in zip(columns, states[:2], strict=True):
            np.fmin(least, values.min(0, initial=np.inf), out=least)
            np.fmax(most, values.max(0, initial=-np.inf), out=most)
        self.legal += states.legal.sum(0)
        self.chosen += np.bincount(decided.actions, minlength=len(self.chosen))
        if len(kept := self._rng.permutation(len(npcs))[: len(npcs) // 8 + 1]):
            self._samples.append((decided.features[kept], decided.masks[kept]))
        return decided

    def sample(self) -> tuple[Array, Array]:
        """Features and masks."""
        features, masks = map(np.concatenate, zip(*self._samples, strict=True))
        kept = self._rng.permutation(len(masks))[:_SAMPLED]
        return features[kept], masks[kept]

    def ends(self, ranges: Array) -> Array:
        return np.where(self._ends[0] <= self._ends[1], self._ends, ranges)


def calibrated(
    field: Field, described: Described, weights: Weights, seeds: range, lessons: Sequence[str]
) -> tuple[Described, tuple[Array, Array]]:
    """And a sample of what it saw at its best. `lessons` are earlier ones that it was taught."""
    fights: list[TelemetryLine] = []
    best, bouts = Watched(described, weights), field.bouts(seeds)
    field.play(Runtime(best, telemetry=fights.append), bouts)
    shares = best.chosen / np.maximum(best.legal, 1)
    described = described | {
        "fallback": np.argsort(-shares, kind="stable").tolist(),
        "difficulty": described["difficulty"] | _abilities(field, best),
    }

    others = Watched(described, weights)
    each = max(len(seeds) // 4, 1)
    runtime = Runtime(others, telemetry=fights.append)
    levels = np.linspace(0, 1, LEVELS)
    taught: list[Bout] = [one for name in lessons for one in field.bouts(seeds[:each], name)]
    npcs = [runtime.begin(level=level) for level in [*levels.repeat(each), *[1] * len(taught)]]
    results = field.play(runtime, bouts[:each] * LEVELS + taught, npcs)
    losses = np.reshape([one.outcome == "lost" for one in results[: each * LEVELS]], (LEVELS, -1))

    ranges = np.array(described["ranges"])
    seen = np.vstack([best.ends(ranges), others.ends(ranges)])
    margin = FAR * np.ptp(ranges, axis=0)
    bounds = np.array([seen.min(0) - margin, seen.max(0) + margin], np.float32)
    return described | {
        "bounds": bounds.tolist(),
        "difficulty": described["difficulty"] | {"strengths": _strengths(losses)},
        "drift": _drift(mean_states(fights), np.ptp(ranges, axis=0)),
    }, best.sample()


def mean_states(fights: Sequence[TelemetryLine]) -> Array:
    return np.array([list(one["state"].values()) for one in fights if one["state"]])


def _abilities(field: Field, watched: Watched) -> dict[str, list[int]]:
    """Unless they are declared: the actions that are not always legal, and the rarer half."""
    shares = watched.legal / watched.chosen.sum()
    declared = field.side.difficulty
    costly = np.flatnonzero((shares > 0) & (shares < 1))
    rare = costly[np.argsort(shares[costly], kind="stable")][: len(costly) // 2]
    found = {"aggressive": costly.tolist(), "risky": sorted(rare.tolist())}
    return {kind: one for kind, one in found.items() if getattr(declared, kind) is None}


def _strengths(losses: Array) -> list[float]:
    held = ((~losses).sum(1) + 0.5) / (losses.shape[1] + 1)
    rise = _LEAST_RISE * np.arange(LEVELS)
    return np.round(isotonic_regression(logit(held) - rise).x + rise, 4).tolist()  # type: ignore[no-any-return]


def _drift(states: Array, spans: Array) -> dict[str, Any]:
    """Its scale comes from fights that had no part in the covariance."""

    def whitening(some: Array) -> Array:
        floor = np.diag((_LEAST_SPREAD * spans) ** 2)
        covariance = np.atleast_2d(np.cov(some.T, bias=True)) + floor
        return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)))

    fitted, held_out = states[::2], states[1::2]
    distances = np.linalg.norm((held_out - fitted.mean(0)) @ whitening(fitted).T, axis=1)
    scaled = whitening(fitted) / max(np.quantile(distances, USUAL), 1)
    return {"mean": _short(fitted.mean(0)), "whitening": list(map(_short, scaled))}


def _short(values: Array) -> list[float]:
    return [float(f"{one:.6g}") for one in values]
