"""Circuits from a seed: a tour of random points, with chicanes put in and the corners rounded.

Points are complex numbers here. Only `Random.random` is drawn on, which Python never changes.
"""

import cmath
import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from random import Random

import numpy as np
from scipy.spatial import KDTree

from tiltyard.core.payloads import Array
from tiltyard.envs.racing import lines
from tiltyard.envs.racing.circuit import VERGE, Circuit

BUILT_IN_TRACKS = {"barbican": 14, "quintain": 12, "palisade": 21}
TIGHTEST, WIDEST = 9.0, 400.0  # radii
_CLEAR_OF_ITSELF = 40  # points apart, from which two parts must leave room for their walls


@lru_cache(maxsize=128)  # Each evaluation asks for the same ones.
def generate_circuit(seed: int, name: str = "random") -> Circuit:
    """Return the circuit of that seed, which is the same in every release."""
    random = Random(seed)
    while True:
        centre = _rounded(list(_with_chicanes(_tour(random), random)), random)
        half_width = _between(3.8, 11.0, random)
        if centre is not None and _is_clear(centre, 2 * (half_width + VERGE)):
            widths = [half_width * _swell(len(centre), random) for _ in ("right", "left")]
            return Circuit.through(name, np.column_stack([centre, *widths]))


def _between(low: float, high: float, random: Random) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(low * (high / low) ** random.random())


def _tour(random: Random) -> list[complex]:
    """Return a tour of random points, shortened by 2-opt, which leaves no crossing."""
    width = _between(600, 2400, random)
    height = width * _between(0.2, 1, random)
    count = round(_between(6, 18, random))
    tour = [complex(width * random.random(), height * random.random()) for _ in range(count)]
    is_shorter = True
    while is_shorter:
        is_shorter = False
        for first, last in combinations(range(count), 2):
            a, b, c, d = tour[first], tour[first + 1], tour[last], tour[(last + 1) % count]
            if abs(a - c) + abs(b - d) < abs(a - b) + abs(c - d) - 1e-6:
                tour[first + 1 : last + 1] = tour[last:first:-1]
                is_shorter = True
    return tour


def _with_chicanes(tour: list[complex], random: Random) -> Iterator[complex]:
    for start, end in zip(tour, tour[1:] + tour[:1], strict=True):
        yield start
        if abs(end - start) > 300 and random.random() < 0.4:
            along = (end - start) / abs(end - start)
            entry = start + (end - start) * (0.35 + 0.25 * random.random())
            swerve = (0.5 + 1.2 * random.random()) * (1 if random.random() < 0.5 else -1)
            yield entry
            yield entry + along * cmath.rect(_between(25, 80, random), swerve)


def _rounded(corners: list[complex], random: Random) -> Array | None:
    """Return the centre line, or None if a corner has no room for the tightest radius."""
    pieces = []
    for place, corner in enumerate(corners):
        before = corner - corners[place - 1]
        after = corners[(place + 1) % len(corners)] - corner
        turn = cmath.phase(after / before)
        reach = math.tan(abs(turn) / 2)  # from the corner to the ends of an arc of radius 1
        fitting = 0.49 * min(abs(before), abs(after)) / max(reach, 1e-9)
        if fitting < TIGHTEST:
            return None
        radius = min(_between(TIGHTEST, WIDEST, random), fitting)
        along = before / abs(before)
        inward = math.copysign(radius, turn) * 1j
        angles = np.linspace(0, turn, 2 + int(abs(turn) * radius))
        pieces.append(corner + along * (inward * (1 - np.exp(1j * angles)) - radius * reach))
    path = np.concatenate([*pieces, pieces[0][:1]])
    reached = np.concatenate([[0], abs(np.diff(path)).cumsum()])
    places = np.linspace(0, reached[-1], round(reached[-1] / lines.SPACING), endpoint=False)
    return np.column_stack([np.interp(places, reached, part) for part in (path.real, path.imag)])


def _is_clear(centre: Array, distance: float) -> bool:
    apart = np.diff(KDTree(centre).query_pairs(distance, output_type="ndarray"))
    return bool((np.minimum(apart, len(centre) - apart) < _CLEAR_OF_ITSELF).all())


def _swell(count: int, random: Random) -> Array:
    waves, phase = round(_between(2, 12, random)), random.random()
    swell: Array = 1 + 0.15 * np.sin(2 * np.pi * (waves * np.arange(count) / count + phase))
    return swell
