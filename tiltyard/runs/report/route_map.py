"""A stored route as the parts of a picture: the circuit, and the driven line coloured by speed."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.core.routes import speed_colour

WIDTH, TALLEST, MARGIN, LEGEND = 1000, 620, 14, 44
SHADES = 24


@dataclass(frozen=True)
class RouteMap:
    """The shapes and labels that `route.svg` draws, in pixels."""

    caption: str
    update: int
    height: int
    road: str  # a path
    strokes: list[tuple[str, str]]  # the colour and path of each stretch of one shade
    end: tuple[float, float]
    slowest: float  # km/h
    fastest: float

    width = WIDTH
    shades = tuple(speed_colour(shade / (SHADES - 1)) for shade in range(SHADES))

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """Lay out a route that a run folder has stored."""
        line = np.array(stored["line"], float)
        (*edges, way), height = _fitted([*map(np.array, stored["edges"]), line[:, :2]])
        speeds = line[:, 2] * 3.6
        shades = np.rint((speeds - speeds.min()) / max(np.ptp(speeds), 1e-9) * (SHADES - 1))
        strokes = []
        for shade, run in groupby(range(1, len(way)), key=lambda step: int(shades[step])):
            steps = list(run)
            strokes.append((cls.shades[shade], _path(way[steps[0] - 1 : steps[-1] + 1])))
        road = "".join(f"{_path(edge)}Z" for edge in edges)
        end = tuple(way[-1].round(1).tolist())
        return cls(
            stored["caption"],
            stored["update"],
            height,
            road,
            strokes,
            end,
            speeds.min(),
            speeds.max(),
        )


def _fitted(lines: list[Array]) -> tuple[list[Array], int]:
    """Return the lines in pixels, with the circuit's long side across the page, and the height."""
    places = [line @ [1, -1j] for line in lines]
    spread = places[0] - places[0].mean()
    places = [one * np.exp(-0.5j * np.angle((spread**2).sum())) for one in places]
    lines = [np.column_stack([one.real, one.imag]) for one in places]
    low = np.vstack(lines).min(0)
    size = np.ptp(np.vstack(lines), axis=0)
    scale = min((WIDTH - 2 * MARGIN) / size[0], TALLEST / size[1])
    corner = (WIDTH - size[0] * scale) / 2, MARGIN
    height = round(size[1] * scale) + 2 * MARGIN + LEGEND
    return [(line - low) * scale + corner for line in lines], height


def _path(points: Array) -> str:
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
