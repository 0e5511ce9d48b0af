"""A dynamic single-track car with brush tyres. Units are SI, and forces are per kilogram."""

import math
from typing import Any

from tiltyard.core.jit import inner

GRIP = 11.8  # what the tyres give in all, in any direction
DRIVE, BRAKE, REVERSE = 8.0, 11.0, 3.0
POWER = 250.0  # W/kg
TOP_SPEED, TOP_REVERSE_SPEED = 75.0, 8.0
DRAG = POWER / TOP_SPEED**3

TO_FRONT, TO_REAR = 1.3, 1.4  # from the centre of mass to each axle
WHEELBASE = TO_FRONT + TO_REAR
INERTIA = 1.6
FRONT_STIFFNESS, REAR_STIFFNESS = 150.0, 200.0  # force for each radian of slip
REAR_GRIP = 1.15  # times the front's, so that at the limit it runs wide and does not spin
FULL_LOCK = 0.5
STEERING_RATE = 5.0  # locks a second

GRASS_GRIP, GRASS_DRAG = 0.6, 0.1
_CRAWL = 5.0  # slip is measured against at least this speed, since it has no meaning at rest

MOTION = [
    ("x", "f8"),
    ("y", "f8"),
    ("facing_x", "f8"),  # a unit vector, which spares a sine and a cosine at each step
    ("facing_y", "f8"),
    ("forward", "f8"),  # these two are its velocity, as the driver feels it
    ("leftward", "f8"),
    ("yaw_rate", "f8"),
    ("wheel", "f8"),  # -1 to 1: the share of the lock, to the left
]


@inner
def most_drive(speed: float) -> float:
    """Return the greatest acceleration that the engine gives at that speed."""
    return min(DRIVE, POWER / max(speed, 1.0))


@inner
def lock_at(speed: float) -> float:
    """Return the full steering angle, which narrows with speed to a little more than tyres hold."""
    return min(FULL_LOCK, 0.07 + 1.3 * WHEELBASE * GRIP / max(speed * speed, 1.0))


@inner
def tyre_force(slip: float, stiffness: float, limit: float) -> float:
    """Return a tyre's sideways force by Fiala's model: linear in the slip, up to `limit`."""
    share = min(max(stiffness * slip / (3 * limit), -1.0), 1.0)
    return -limit * share * (3 - 3 * abs(share) + share * share)


@inner
def pedal_force(pedal: float, speed: float) -> float:
    """Return the forward force for a pedal from -1, which brakes or reverses, to 1."""
    if pedal >= 0:
        return pedal * most_drive(speed)
    if speed > 0:
        return pedal * BRAKE
    return pedal * REVERSE if speed > -TOP_REVERSE_SPEED else 0.0


@inner
def move(car: Any, steering: float, pedal: float, on_grass: bool, seconds: float) -> None:
    """Advance a record with the fields of `MOTION` by one short step."""
    turn = STEERING_RATE * seconds
    car.wheel += min(max(steering - car.wheel, -turn), turn)
    angle = car.wheel * lock_at(car.forward)
    sine, cosine = angle - angle**3 / 6, 1 - angle**2 / 2 + angle**4 / 24

    # The friction circle: what drives or brakes an axle is not there to turn it.
    grip = GRIP * (GRASS_GRIP if on_grass else 1.0)
    push = min(max(pedal_force(pedal, car.forward), -0.95 * grip), 0.95 * grip)
    front_limit = math.sqrt(grip**2 - push**2)
    rear_limit = math.sqrt((REAR_GRIP * grip) ** 2 - push**2)
    rolling = 1 / max(abs(car.forward), _CRAWL)
    front_slip = ((car.leftward + TO_FRONT * car.yaw_rate) * cosine - car.forward * sine) * rolling
    rear_slip = (car.leftward - TO_REAR * car.yaw_rate) * rolling
    front_load, rear_load = TO_REAR / WHEELBASE, TO_FRONT / WHEELBASE
    across = tyre_force(front_slip, FRONT_STIFFNESS, front_limit)
    front = front_load * (across * cosine + push * sine)
    rear = rear_load * tyre_force(rear_slip, REAR_STIFFNESS, rear_limit)
    along = front_load * (push * cosine - across * sine) + rear_load * push
    drag = DRAG * abs(car.forward) + (GRASS_DRAG if on_grass else 0.0)

    forward = car.forward + (along - drag * car.forward) * seconds
    leftward = car.leftward + (front + rear - drag * car.leftward) * seconds
    car.yaw_rate += (TO_FRONT * front - TO_REAR * rear) / INERTIA * seconds
    car.x += (forward * car.facing_x - leftward * car.facing_y) * seconds
    car.y += (forward * car.facing_y + leftward * car.facing_x) * seconds

    # The body turns under its velocity. This rotation keeps lengths exactly, and so adds no speed.
    half = car.yaw_rate * seconds / 2
    sine, cosine = 2 * half / (1 + half * half), (1 - half * half) / (1 + half * half)
    car.forward, car.leftward = rotated(forward, leftward, cosine, -sine)
    car.facing_x, car.facing_y = rotated(car.facing_x, car.facing_y, cosine, sine)


@inner
def rotated(x: float, y: float, cosine: float, sine: float) -> tuple[float, float]:
    """Return a vector turned anticlockwise by the angle with that cosine and sine."""
    return x * cosine - y * sine, x * sine + y * cosine


@inner
def blend(first: float, second: float, share: float) -> float:
    """Return the value that lies that share of the way from the first to the second."""
    return first + (second - first) * share
