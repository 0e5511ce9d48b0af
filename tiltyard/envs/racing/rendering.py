"""One frame of a video: the car from above with its trail, a map, and the clock."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tiltyard.core.payloads import Array, speed_colour
from tiltyard.envs.racing.car import TOP_SPEED
from tiltyard.envs.racing.circuit import Circuit
from tiltyard.envs.racing.simulator import SECONDS

WIDTH, HEIGHT = 480, 320
_FINE = 2  # drawn this much larger and then reduced, which smooths the lines
_PIXELS_A_METRE = 3.0
_MAP_PIXELS, _MARGIN = 90, 10
_NEARBY = np.arange(-60, 61)  # points, so that a bridge shows only the level that the car is on
_BODY = np.array([2.6, 1.2 + 1j, -2.2 + 1j, -2.2 - 1j, 1.2 - 1j])
_GROUND, _GRASS, _WALL, _ROAD, _INK = "#1d2b22", "#2f5138", "#9aa3ad", "#3b3f46", "#f4f4f0"


def draw_frame(circuit: Circuit, car: Any, trail: Array) -> Array:
    """Return one frame as an RGB array. `trail` has rows of x, y and speed."""
    image = Image.new("RGB", (WIDTH * _FINE, HEIGHT * _FINE), _GROUND)
    pen = ImageDraw.Draw(image)
    _draw_surroundings(pen, circuit, car, trail)
    _draw_map(pen, circuit, car)
    seconds = car["steps"] * SECONDS - car["lap_began"]
    clock = f"{seconds:.1f} s" if car["furthest"] >= 0 else "run-up"
    words = f"{circuit.name}\n{clock}\n{trail[-1, 2] * 3.6:.0f} km/h"
    pen.text((_MARGIN * _FINE,) * 2, words, _INK, ImageFont.load_default(15 * _FINE), spacing=8)
    return np.asarray(image.reduce(_FINE))


def _draw_surroundings(pen: ImageDraw.ImageDraw, circuit: Circuit, car: Any, trail: Array) -> None:
    here = complex(car["x"], car["y"])
    centre = complex(WIDTH, HEIGHT) / 2

    def seen(points: Array) -> list[tuple[float, float]]:
        return _pixels((points[:, :2] @ [1, 1j] - here) * _PIXELS_A_METRE, centre)

    nearby = (car["point"] - car["first_point"] + _NEARBY) % len(circuit.points)
    for part, fill, line in (("wall", _GRASS, _WALL), ("edge", _ROAD, _INK)):
        left, right = (seen(side[nearby]) for side in circuit.outline(part))
        for first in range(len(nearby) - 1):
            pen.polygon(left[first : first + 2] + right[first : first + 2][::-1], fill)
        for side in (left, right):
            pen.line(side, line, _FINE, joint="curve")
    recent = trail[-100:]
    way = seen(recent)
    for first, speed in enumerate(recent[1:, 2]):
        pen.line(way[first : first + 2], speed_colour(speed / TOP_SPEED), 2 * _FINE)
    body = _BODY * complex(car["facing_x"], car["facing_y"]) * _PIXELS_A_METRE
    pen.polygon(_pixels(body, centre), _INK)


def _draw_map(pen: ImageDraw.ImageDraw, circuit: Circuit, car: Any) -> None:
    xs, ys = circuit.points["x"], circuit.points["y"]
    scale = _MAP_PIXELS / max(np.ptp(xs), np.ptp(ys))
    places = np.append(xs + 1j * ys, complex(car["x"], car["y"])) - complex(xs.max(), ys.max())
    *lap, dot = _pixels(places * scale, complex(WIDTH - _MARGIN, _MARGIN))
    pen.line([*lap, lap[0]], _WALL, _FINE)
    pen.circle(dot, 3 * _FINE, speed_colour(1))


def _pixels(places: Array, origin: complex) -> list[tuple[float, float]]:
    """North is up."""
    return [(point.real, point.imag) for point in ((places.conj() + origin) * _FINE).tolist()]
