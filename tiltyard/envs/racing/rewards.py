"""The reward of one step: five bounded parts, whose sum is clipped."""

from tiltyard.core.jit import inner
from tiltyard.envs.racing.car import TOP_SPEED

PARTS = ("progress", "speed", "off_track", "collision", "jerk")
LOWEST, HIGHEST = -5.0, 1.0
METRES_FOR_ONE = 7.5  # a step at top speed
JUMP = 3 * METRES_FOR_ONE  # no car covers so much of a lap in one step


@inner
def parts(
    new_ground: float, moved: float, speed: float, off_track: bool, impact: float, jerk: float
) -> tuple[float, float, float, float, float]:
    """`moved` is in metres along the lap, of which `new_ground` had not been reached before.

    `impact` is the speed into a wall, and `jerk` the squared change of the controls, up to 8.
    """
    earned = new_ground if moved < JUMP and not off_track else 0.0
    pace = min(max(speed / TOP_SPEED, 0.0), 1.0) if earned > 0 else 0.0
    return (
        min(max((earned + min(moved, 0.0)) / METRES_FOR_ONE, -1.0), 1.0),
        0.2 * pace * pace,
        -0.5 if off_track else 0.0,
        max(-1 - impact, LOWEST) if impact > 0 else 0.0,
        -0.01 * jerk,
    )


@inner
def total(earned: tuple[float, float, float, float, float]) -> float:
    return min(max(earned[0] + earned[1] + earned[2] + earned[3] + earned[4], LOWEST), HIGHEST)
