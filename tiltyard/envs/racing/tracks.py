"""From the argument `track` to each episode's circuit, which is generated or read from a file.

The files are the centre lines of TUM's race track database and of F1TENTH.
"""

import cmath
import math
import os
import re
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
from tiltyard.core.tables import Row, read_table
from tiltyard.envs.racing.circuit import (
    AHEAD,
    POINT,
    SPACING,
    VERGE,
    Circuit,
    resample,
    step_lengths,
    turn_angles,
)

Track: TypeAlias = str | os.PathLike[str] | Circuit
TrackChoice: TypeAlias = Circuit | Literal["random"]

MOST_TRACKS = 1000
MOST_RANDOM = 512  # After so many, episodes return to earlier ones, as each takes milliseconds.
MARGIN = AHEAD[-1] + 16  # points repeated before and after a circuit, so that no index wraps
BUILT_IN_TRACKS = {"barbican": 14, "quintain": 12, "palisade": 21}
_LEAST_RADIUS, _GREATEST_RADIUS = 9.0, 400.0
_CLEAR_OF_ITSELF = 40  # points apart, from which two parts must leave room for their walls

# These are the columns and the limits of a track's file.
POSITION, WIDTHS = ("x_m", "y_m"), ("w_tr_right_m", "w_tr_left_m")
MAX_BYTES = 20_000_000
FEWEST_POINTS = 8
SHORTEST, LONGEST = 150.0, 30_000.0
NARROWEST, WIDEST = 2.0, 200.0
MODEL_WIDTH, MODEL_SCALE = 2.8, 10  # F1TENTH's tracks are 2.2 m wide, and Formula Student's 3
SHARPEST_TURN, ASKEW = np.radians([135, 20])  # at one point
LONGEST_STEP = 5  # times what nearly all the others stay within
EVEN_STEPS = 1.5  # In an even survey, nearly all steps are within this factor of each other.
MOST_SAG = 1.0  # Metres by which the road may seem to leave a straight line across a gap.

_KNOWN = [f"{mark}{name}" for name in POSITION + WIDTHS for mark in ("", "#", "# ")]
_COMMENT = re.compile(r"#(?!(N/?[ADV]|\S+[!?])$)")  # but no spreadsheet's #N/A or #REF!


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
    for index, corner in enumerate(corners):
        before = corner - corners[index - 1]
        after = corners[(index + 1) % len(corners)] - corner
        turn = cmath.phase(after / before)
        reach = math.tan(abs(turn) / 2)  # from the corner to the ends of an arc of radius 1
        fitting = 0.49 * min(abs(before), abs(after)) / max(reach, 1e-9)
        if fitting < _LEAST_RADIUS:
            return None
        radius = min(_between(_LEAST_RADIUS, _GREATEST_RADIUS, random), fitting)
        along = before / abs(before)
        inward = math.copysign(radius, turn) * 1j
        angles = np.linspace(0, turn, 2 + int(abs(turn) * radius))
        pieces.append(corner + along * (inward * (1 - np.exp(1j * angles)) - radius * reach))
    path = np.concatenate([*pieces, pieces[0][:1]])
    reached = np.concatenate([[0], abs(np.diff(path)).cumsum()])
    distances = np.linspace(0, reached[-1], round(reached[-1] / SPACING), endpoint=False)
    return np.column_stack([np.interp(distances, reached, part) for part in (path.real, path.imag)])


def _is_clear(centre: Array, distance: float) -> bool:
    apart = np.diff(KDTree(centre).query_pairs(distance, output_type="ndarray"))
    return bool((np.minimum(apart, len(centre) - apart) < _CLEAR_OF_ITSELF).all())


def _swell(count: int, random: Random) -> Array:
    waves, phase = round(_between(2, 12, random)), random.random()
    swell: Array = 1 + 0.15 * np.sin(2 * np.pi * (waves * np.arange(count) / count + phase))
    return swell


def read_circuit(path: Path) -> Circuit:
    """Read a centre line, and any race line that lies beside it, into a circuit."""
    rows, places = _read_points(path, POSITION + WIDTHS)
    for row, side in np.argwhere(rows[:, 2:] < 0):
        raise BadInput(
            f"{places[row]}, has a negative width: {WIDTHS[side]} is {rows[row, 2 + side]:g}."
        )
    widths = rows[:, 2:].sum(1)
    scale = MODEL_SCALE if np.median(widths) < MODEL_WIDTH else 1
    for row in np.flatnonzero((widths * scale < NARROWEST) | (widths * scale > WIDEST)):
        raise BadInput(
            f"{places[row]}, makes the track {widths[row]:g} m wide. "
            f"It may be {NARROWEST / scale:g} to {WIDEST / scale:g} m."
        )
    _check_loop(path, rows, places, scale)
    name = re.sub(r"[._]cent(er|re)line$", "", path.stem, flags=re.IGNORECASE)
    called = name if scale == 1 else f"{name}, enlarged {scale} times"
    rows = _with_straights(rows * scale)
    return Circuit.through(called, rows, _race_line(path, name, rows, scale))


def _race_line(track: Path, name: str, rows: Array, scale: int) -> Array | None:
    names = [f"{stem}{mark}raceline.csv".lower() for stem in (track.stem, name) for mark in "._"]
    beside = {path.name.lower(): path for path in track.parent.iterdir()}
    if (path := next((beside[file] for file in names if file in beside), None)) is None:
        return None
    line, places = _read_points(path, POSITION)
    _check_loop(path, line, places, scale)
    centre = resample(rows)
    distances, nearest = KDTree(centre[:, :2]).query(line * scale)
    for row in np.flatnonzero(distances > centre[nearest, 2:].max(1) + VERGE):
        raise BadInput(
            f"{places[row]}, lies off the track of {track.name}: it is not its race line."
        )
    return _with_straights(line * scale)


def _read_points(path: Path, columns: tuple[str, ...]) -> tuple[Array, list[str]]:
    """Return the points without repeats, such as the first at the end, and where each stood."""
    _check_file(path, columns)
    rows = [Row(_named(row), row.place) for row in read_table(path, _KNOWN)]
    if missing := [name for name in columns if name not in rows[0].values]:
        if missing == list(WIDTHS):
            raise BadInput(
                f"{path} has no widths, so it is a race line and not a track. "
                f"Give the centre line, which also has {' and '.join(WIDTHS)}."
            )
        raise BadInput(f"{path} has no column {missing[0]}. It needs {', '.join(columns)}.")
    rows = [row for row in rows if not _COMMENT.match(str(next(iter(row.values.values()))))]
    points = np.array([[_number(row, name) for name in columns] for row in rows])
    kept = np.flatnonzero(step_lengths(points) > 1e-6) if rows else np.arange(0)
    if len(kept) < FEWEST_POINTS:
        raise BadInput(
            f"{path} has too few points: {len(kept)}, and a circuit needs {FEWEST_POINTS}."
        )
    return points[kept], [rows[row].place for row in kept]


def _check_file(path: Path, columns: tuple[str, ...]) -> None:
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Give one track's file, or a list of them.")
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} holds over {MAX_BYTES:,} bytes, the limit for a track.")
    if path.is_file() and re.fullmatch(rb"\s*[-\d][-+\deE.,;\s]+", path.read_bytes()):
        raise BadInput(f"{path} has no header. Put {','.join(columns)} above its numbers.")


def _named(row: Row) -> dict[str, object]:
    return {name.lstrip("# ").lower(): cell for name, cell in row.values.items()}


def _number(row: Row, column: str) -> float:
    cell = row.values.get(column)
    try:
        number = float(str(cell).replace(",", "."))  # a decimal comma
    except ValueError:
        number = math.nan
    if not abs(number) < 1e9:
        found = "nothing" if cell is None else f"{cell!r:.40}"
        raise BadInput(f"{row.place}, has {found} as {column}, which should be a number of metres.")
    return number


def _check_loop(path: Path, rows: Array, places: list[str], scale: int) -> None:
    steps = step_lengths(rows)
    if steps[-1] > max(3 * steps[:-1].max(), 0.02 * steps.sum()):
        raise BadInput(
            f"{path} is not a closed circuit: it ends {steps[-1]:,.0f} m from its start."
        )
    _check_course(rows, places, scale)
    if not SHORTEST <= steps.sum() * scale <= LONGEST:
        raise BadInput(
            f"{path} is {steps.sum():,.4g} m long. A circuit of its width may be "
            f"{SHORTEST / scale:,g} to {LONGEST / scale:,g} m."
        )


def _check_course(rows: Array, places: list[str], scale: int) -> None:
    """A spline would pass through damaged rows too, and make another circuit of them."""
    steps, turns = step_lengths(rows), abs(turn_angles(rows))
    for row in np.flatnonzero(turns > SHARPEST_TURN)[::-1]:
        raise BadInput(
            f"{places[row]}, is where the line turns back on itself. A point there is mistyped or "
            "out of order, or the lap goes on past its start."
        )
    is_askew = np.maximum(turns, np.roll(turns, -1)) > ASKEW  # unlike a straight given by its ends
    usual = np.quantile(steps, 0.95)
    is_gap = (steps > LONGEST_STEP * usual) & is_askew
    if _is_even(steps):
        is_gap |= (steps > EVEN_STEPS * usual) & (_sags(rows) * scale > MOST_SAG)
    for row in np.flatnonzero(is_gap):
        raise BadInput(
            f"{places[row]}, is followed by a gap of {steps[row]:,.0f} m, where other points are "
            f"{usual:.2g} m apart. Are rows missing?"
        )


def _is_even(steps: Array) -> bool:
    short, long = np.quantile(steps, [0.25, 0.95])
    return bool(long < EVEN_STEPS * short)


def _sags(rows: Array) -> Array:
    """Return how far the road bends away from each step, judged by how it meets the step's ends.

    A straight joins a bend at a smaller turn than the bend's next, and to the same side.
    """
    turns = turn_angles(rows)
    ends = (turns, np.roll(turns, 1)), (np.roll(turns, -1), np.roll(turns, -2))
    excess = [abs(end - end.clip(near.clip(max=0), near.clip(min=0))) for end, near in ends]
    sags: Array = step_lengths(rows) * np.maximum(*excess) / 4
    return sags


def _with_straights(rows: Array) -> Array:
    """Fill each straight that is given by its ends, since a spline would bow between them."""
    steps = step_lengths(rows)
    usual = np.quantile(steps, 0.95)
    parts = np.where(steps > LONGEST_STEP * usual, np.ceil(steps / usual), 1).astype(int)
    shares = np.concatenate([np.arange(count) / count for count in parts])[:, None]
    onward = np.roll(rows, -1, 0) - rows
    filled: Array = rows.repeat(parts, 0) + shares * onward.repeat(parts, 0)
    return filled
