"""From the argument `track` to each episode's circuit, which is read from a file or generated."""

import cmath
import math
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from random import Random
from typing import Literal, TypeAlias

import numpy as np
from scipy.spatial import KDTree

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.payloads import Array
from tiltyard.envs.racing import lines
from tiltyard.envs.racing.circuit import AHEAD, POINT, VERGE, Circuit
from tiltyard.envs.racing.track_files import read_circuit

Track: TypeAlias = str | os.PathLike[str] | Circuit
TrackChoice: TypeAlias = Circuit | Literal["random"]

MOST_TRACKS = 1000
MOST_RANDOM = 512  # After so many, episodes return to earlier ones, as each takes milliseconds.
MARGIN = AHEAD[-1] + 16  # points repeated before and after a circuit, so that no index wraps
BUILT_IN_TRACKS = {"barbican": 14, "quintain": 12, "palisade": 21}
TIGHTEST, WIDEST = 9.0, 400.0  # radii
_CLEAR_OF_ITSELF = 40  # points apart, from which two parts must leave room for their walls


def read_tracks(tracks: Track | Sequence[Track]) -> list[TrackChoice]:
    """Return the circuits that the argument `track` names: built in, random or from files."""
    listed = tracks if isinstance(tracks, list | tuple) else [tracks]
    if not 0 < len(listed) <= MOST_TRACKS:
        raise BadInput(f"A list of tracks may have 1 to {MOST_TRACKS:,}, not {len(listed):,}.")
    return list(map(_read_track, listed))


def _read_track(track: object) -> TrackChoice:
    if isinstance(track, Circuit):
        return track
    name = track.lower() if isinstance(track, str) else None
    if name == "random":
        return "random"
    if name in BUILT_IN_TRACKS:
        return generate_circuit(BUILT_IN_TRACKS[name], name)
    if name and {",", "*"} & set(name) and not Path(str(track)).expanduser().exists():
        raise BadInput(
            f"There is no track {track!s:.80}. Name several one by one, in a list: "
            "'env.kwargs.track=[first.csv, second.csv]'."
        )
    if isinstance(track, os.PathLike) or (isinstance(track, str) and {".", "/"} & set(track)):
        return read_circuit(Path(track).expanduser())
    names = [*BUILT_IN_TRACKS, "random"]
    raise BadInput(
        f"Unknown track {track!s:.80}.{suggest(str(track), names)} "
        f"Give {', '.join(names)}, a .csv file, or a list of them."
    )


class TrackSampler:
    """A source of circuits for episodes, which keeps the points of all in one table."""

    def __init__(self, entries: Sequence[TrackChoice]) -> None:
        self._entries = entries
        self.points = np.zeros(0, POINT)
        self.bends = np.zeros((0, len(AHEAD)), np.float32)
        self._used = 0
        self._firsts: dict[Circuit, int] = {}
        self._random: list[Circuit] = []

    def forget_random(self) -> None:
        """Drop the random circuits, so that a seed gives the same episodes again."""
        if self._random:
            self._used, self._firsts, self._random = 0, {}, []

    def draw(self, rng: np.random.Generator) -> tuple[Circuit, int]:
        """Return a circuit for one episode, and the index of its first point in `points`."""
        entry = self._entries[int(rng.integers(len(self._entries)))]
        circuit = entry if isinstance(entry, Circuit) else self._draw_random(rng)
        if circuit not in self._firsts:
            self._add(circuit)
        return circuit, self._firsts[circuit]

    def _draw_random(self, rng: np.random.Generator) -> Circuit:
        seed = int(rng.integers(2**62))
        if len(self._random) == MOST_RANDOM:
            return self._random[seed % MOST_RANDOM]
        self._random.append(generate_circuit(seed))
        return self._random[-1]

    def _add(self, circuit: Circuit) -> None:
        rows = np.arange(-MARGIN, len(circuit.points) + MARGIN) % len(circuit.points)
        start, self._used = self._used, self._used + len(rows)
        if self._used > len(self.points):
            self.points = np.resize(self.points, 2 * self._used)
            self.bends = np.resize(self.bends, (2 * self._used, len(AHEAD)))
        self.points[start : self._used] = circuit.points[rows]
        self.bends[start : self._used] = circuit.bends[rows]
        self._firsts[circuit] = start + MARGIN


@lru_cache(maxsize=128)  # Each evaluation asks for the same ones.
def generate_circuit(seed: int, name: str = "random") -> Circuit:
    """Return the circuit of a seed: a tour of random points, with chicanes and rounded corners.

    Points are complex numbers here. Only `Random.random` is drawn on, which Python never changes.
    """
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
