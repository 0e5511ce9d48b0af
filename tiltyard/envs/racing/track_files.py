"""Circuits from the centre-line files of TUM's race track database and of F1TENTH."""

import math
import re
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.tables import Row, read_table
from tiltyard.envs.racing import lines
from tiltyard.envs.racing.circuit import VERGE, Circuit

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
    if (path := next((beside[one] for one in names if one in beside), None)) is None:
        return None
    line, places = _read_points(path, POSITION)
    _check_loop(path, line, places, scale)
    centre = lines.resample(rows)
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
    kept = np.flatnonzero(lines.step_lengths(points) > 1e-6) if rows else np.arange(0)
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
    steps = lines.step_lengths(rows)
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
    steps, turns = lines.step_lengths(rows), abs(lines.turns(rows))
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
    turns = lines.turns(rows)
    ends = (turns, np.roll(turns, 1)), (np.roll(turns, -1), np.roll(turns, -2))
    excess = [abs(own - own.clip(near.clip(max=0), near.clip(min=0))) for own, near in ends]
    sags: Array = lines.step_lengths(rows) * np.maximum(*excess) / 4
    return sags


def _with_straights(rows: Array) -> Array:
    """Fill each straight that is given by its ends, since a spline would bow between them."""
    steps = lines.step_lengths(rows)
    usual = np.quantile(steps, 0.95)
    parts = np.where(steps > LONGEST_STEP * usual, np.ceil(steps / usual), 1).astype(int)
    shares = np.concatenate([np.arange(count) / count for count in parts])[:, None]
    onward = np.roll(rows, -1, 0) - rows
    filled: Array = rows.repeat(parts, 0) + shares * onward.repeat(parts, 0)
    return filled
