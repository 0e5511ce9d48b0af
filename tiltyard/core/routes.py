"""The way that an episode took over a map, which an environment gives and the report draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array

MOST_POINTS = 2000  # of each line, when stored
# Lightness rises from slowest to fastest, so that the order shows without colour vision.
_RAMP = np.array([(70, 60, 200), (170, 50, 170), (235, 85, 85), (250, 165, 40), (245, 225, 50)])


@dataclass(frozen=True, eq=False)
class Route:
    """The line that was driven in one episode, between the edges of its road."""

    caption: str
    edges: tuple[Array, ...]  # closed lines, each [points, 2] in metres
    line: Array  # [steps, 3]: x, y and speed

    def to_json(self) -> dict[str, Any]:
        """Return its lines as lists, each thinned to at most `MOST_POINTS` points."""
        *edges, line = (_thinned(one).round(2).tolist() for one in (*self.edges, self.line))
        return {"caption": self.caption, "edges": edges, "line": line}


def speed_colour(share: float) -> str:
    """Return the colour for a speed from 0, the slowest, to 1, the fastest."""
    marks = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(share, marks, one)):02x}" for one in _RAMP.T)


def _thinned(points: Array) -> Array:
    kept = np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).round().astype(int)
    return np.asarray(points[kept], float)
