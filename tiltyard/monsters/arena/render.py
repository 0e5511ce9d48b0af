"""Draws the arena from above, for videos."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tiltyard.core.payloads import Array
from tiltyard.monsters.arena import state
from tiltyard.monsters.arena.simulator import ALTAR
from tiltyard.monsters.arena.state import HALF, TICK, Scene

SIZE, BAND = 480, 48
_FINE = 2  # A frame is drawn this much larger and then reduced, which smooths the lines.
_SCALE = SIZE * _FINE / (2 * HALF)  # pixels a metre
_NIGHT, _DAY, _STONE, _INK, _GOLD = "#1f2430", "#5a5238", "#7d8494", "#f4f4f0", "#f2c14e"
_SHADE = "#12151c"
_COLOURS = "#e5484d", "#ffa94d", "#4dd4ac", "#6ea8fe", "#c77dff"  # by kind
_RADII = 0.8, 0.55, 0.55, 0.55, 0.3


def draw(scene: Scene, name: str, doing: tuple[str, ...]) -> Array:
    """Return one RGB frame, under a line that names the species and its action."""
    fight = scene.fight
    floor = _DAY if fight["tick"] >= fight["dawn"] else _NIGHT
    image = Image.new("RGB", (SIZE * _FINE, (SIZE + BAND) * _FINE), floor)
    pen = ImageDraw.Draw(image, "RGBA")
    pen.circle(_at(0, 0), ALTAR * _SCALE, "#ffffff10", "#ffffff40", _FINE)
    if fight["objective"]:
        box = *_at(-ALTAR, ALTAR), *_at(ALTAR, -ALTAR)
        pen.arc(box, -90, 360 * fight["objective"] - 90, _GOLD, 4 * _FINE)
    for x, y, radius in fight["pillars"][: fight["pillar_count"]]:
        pen.circle(_at(x, y), radius * _SCALE, _STONE)
    alive = scene.units[scene.units["health"] > 0][::-1]
    for unit in alive:
        _draw_ability(pen, scene, unit)
    for unit in alive:
        _draw_unit(pen, unit)

    pen.rectangle((0, 0, SIZE * _FINE, BAND * _FINE), _SHADE)
    _write(pen, 10, 15, f"{name}   {fight['tick'] * TICK:.1f} s", _COLOURS[0], 15, "lm")
    _write(pen, 10, 34, "  >  ".join(doing), _INK, 14, "lm")
    for kind, right in enumerate((158, 120, 58, 10), 1):
        _write(pen, SIZE - right, 15, state.KINDS[kind], _COLOURS[kind], 12, "rm")
    return np.asarray(image.reduce(_FINE))


def _at(x: float, y: float) -> tuple[float, float]:
    return (x + HALF) * _SCALE, (HALF - y) * _SCALE + BAND * _FINE


def _write(
    pen: ImageDraw.ImageDraw, x: float, y: float, text: str, colour: str, size: int, anchor: str
) -> None:
    pen.text((x * _FINE, y * _FINE), text, colour, ImageFont.load_default(size * _FINE), anchor)


def _draw_ability(pen: ImageDraw.ImageDraw, scene: Scene, unit: Any) -> None:
    """Draw an ability faintly during its wind-up, and brightly as it lands."""
    has_landed = unit["struck"] != state.NOTHING
    if not (has_landed or unit["winding_up"]):
        return
    slot = unit["struck"] if has_landed else unit["slot"]
    here = _at(unit["x"], unit["y"])
    ability = scene.abilities[unit["kind"], unit["slot"]]
    colour = _COLOURS[unit["kind"]] + ("c0" if has_landed else "38")
    if slot == state.AREA:
        centre = _at(unit["aim_x"], unit["aim_y"]) if ability["reach"] else here
        pen.circle(centre, ability["radius"] * _SCALE, colour)
    elif slot in (state.SUMMON, state.BUFF):
        pen.circle(here, 1.6 * _SCALE, None, colour, 3 * _FINE)
    else:
        target = scene.units[unit["target"]]
        pen.line([here, _at(target["x"], target["y"])], colour, 3 * _FINE)


def _draw_unit(pen: ImageDraw.ImageDraw, unit: Any) -> None:
    """Draw a unit as a disc that is filled in proportion to its health."""
    x, y, radius = unit["x"], unit["y"], _RADII[unit["kind"]]
    colour = _COLOURS[unit["kind"]] + ("50" if unit["hidden"] or unit["dodging"] else "ff")
    rim = _INK if unit["guarding"] else _GOLD if unit["buffed"] else None
    facing = complex(unit["facing_x"], unit["facing_y"]) * radius
    nose = (complex(x, y) + facing * corner for corner in (1.55, 0.8 + 0.5j, 0.8 - 0.5j))
    pen.polygon([_at(corner.real, corner.imag) for corner in nose], colour)
    pen.circle(_at(x, y), radius * _SCALE, _SHADE)
    box = *_at(x - radius, y + radius), *_at(x + radius, y - radius)
    pen.pieslice(box, -90, 360 * unit["health"] / unit["most_health"] - 90, colour)
    pen.circle(_at(x, y), radius * _SCALE, None, rim or colour, 2 * _FINE)
    if unit["stunned"]:
        for across in (-0.4, 0, 0.4):
            pen.circle(_at(x + across, y + radius + 0.3), 0.12 * _SCALE, _GOLD)
