"""Many cars, each alone on its circuit, which one kernel steps, rewards and observes.

All that a driver sees is relative to the car, and scaled to about 1. The range finders' rays go
through the gates that join the two walls at each point. So a ray costs the same on any circuit, and
never meets a wall that only a bridge passes over.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.envs.racing.car import MOTION, TOP_SPEED, blend, move, rotated
from tiltyard.envs.racing.circuit import AHEAD, SPACING, Circuit
from tiltyard.envs.racing.tracks import TrackChoice, TrackSampler

REWARD_PARTS = ("progress", "speed", "off_track", "collision", "jerk")
LOWEST, HIGHEST = -5.0, 1.0
METRES_FOR_ONE = 7.5  # a step at top speed
JUMP = 3 * METRES_FOR_ONE  # No car covers so much of a lap in one step.
SECONDS, SUBSTEPS = 0.1, 4
STARTING_SPEED = 10.0
RUN_UP = 300.0  # metres from the start to the line, so that the lap is a flying one
CRASH_SPEED = 5.0  # into a wall
STALL_METRES, STALL_STEPS = 1.0, 50
_CLEARANCE = 0.2  # from a wall
_MOST_POINTS_PASSED = 8  # in one substep

CAR = np.dtype(
    [
        *MOTION,
        *((name, "f8") for name in ("steering", "pedal")),  # as last asked for
        *((name, "i8") for name in ("first_point", "points", "point")),
        ("spacing", "f8"),
        ("share", "f8"),  # of the way from `point` to the next
        ("offset", "f8"),  # to the left of the centre line
        ("progress", "f8"),  # metres past the line, never wrapped
        ("furthest", "f8"),
        ("milestone", "f8"),  # `furthest`, when it was last seen to be moving on
        *((name, "i8") for name in ("steps", "steps_stalled", "steps_off_track")),
        *((name, "f8") for name in ("lap_began", "lap_time", "reference_lap_time")),
        ("earned", "f8", len(REWARD_PARTS)),
        *((name, "f8") for name in ("progress_before", "impact", "jerk")),  # of the last step
        *((name, "?") for name in ("left_track", "is_on_grass", "is_out", "has_finished")),
    ],
    align=True,
)

RAY_ANGLES = np.radians([-90, -45, -20, -8, 0, 8, 20, 45, 90])
_COSINES, _SINES = np.cos(RAY_ANGLES), np.sin(RAY_ANGLES)
RAY_RANGE = 60.0
_MOST_GATES = 64
_AHEAD = np.array(AHEAD)
_PER_METRE = 1 / (_AHEAD * SPACING)

RANGES = 10  # where the range finders begin; then the road's bearings, then its bends
BEARINGS = RANGES + len(RAY_ANGLES)
BENDS = BEARINGS + len(AHEAD)
FEATURES = BENDS + len(AHEAD)
FEATURE_BOUND = 10.0


class Simulator:
    """The state of many cars, and the circuits that they drive on."""

    def __init__(self, tracks: Sequence[TrackChoice], count: int) -> None:
        self.tracks = TrackSampler(tracks)
        self.cars = np.zeros(count, CAR)
        self.circuits: dict[int, Circuit] = {}

    def start(self, car: int, rng: np.random.Generator, observations: Array) -> None:
        """Put a car at a random place, a little off the centre and off straight, and observe it."""
        circuit, first = self.tracks.draw(rng)
        self.circuits[car] = circuit
        layout = first, len(circuit.points), circuit.length, circuit.reference_lap_time
        self.cars[car] = np.zeros((), CAR)
        tables = self.tracks.points, self.tracks.bends
        _start(self.cars[car : car + 1], *tables, layout, rng.random(3), observations)

    def step(self, actions: Array) -> tuple[Array, Array]:
        """Return observations and rewards after [cars, 2] actions: the steering and the pedal."""
        actions = np.array(actions, np.float32, order="C").reshape(len(self.cars), 2)
        if np.isnan(actions).any():
            raise ValueError("An action holds NaN.")
        observations = np.empty((len(self.cars), FEATURES), np.float32)
        earned = np.empty(len(self.cars))
        _step(self.cars, self.tracks.points, self.tracks.bends, actions, observations, earned)
        return observations, earned


@compiled
def _start(
    cars: Array,
    points: Array,
    bends: Array,
    layout: tuple[int, int, float, float],
    draws: Array,
    observations: Array,
) -> None:
    car = cars[0]
    car.first_point, car.points, length, car.reference_lap_time = layout
    car.spacing = length / car.points
    car.point = car.first_point + int(draws[0] * car.points)
    here = points[car.point]
    offset = blend(-here.right_edge, here.left_edge, 0.3 + 0.4 * draws[1])
    car.x, car.y = here.x + offset * here.normal_x, here.y + offset * here.normal_y
    heading = np.arctan2(-here.normal_x, here.normal_y) + 0.1 * (draws[2] - 0.5)
    car.facing_x, car.facing_y, car.forward = np.cos(heading), np.sin(heading), STARTING_SPEED
    _locate(car, points)
    car.progress = car.furthest = car.milestone = -RUN_UP
    _observe(car, points, bends, observations)


@compiled
def _step(
    cars: Array, points: Array, bends: Array, actions: Array, observations: Array, earned: Array
) -> None:
    """Each part takes all the cars in turn, so that the processor can overlap their sums."""
    for index in range(len(cars)):
        _take_controls(cars[index], actions[index])
    for _ in range(SUBSTEPS):
        for car in cars:
            move(car, car.steering, car.pedal, car.is_on_grass, SECONDS / SUBSTEPS)
        for car in cars:
            _locate(car, points)
            car.is_on_grass = _is_off_track(car, points)
            if car.is_on_grass:
                car.left_track, car.impact = True, max(car.impact, _meet_wall(car, points))
    for index in range(len(cars)):
        earned[index] = _score_step(cars[index])
        _observe(cars[index], points, bends, observations[index])


@inner
def _take_controls(car: Any, action: Array) -> None:
    steering, pedal = min(max(action[0], -1.0), 1.0), min(max(action[1], -1.0), 1.0)
    car.jerk = (steering - car.steering) ** 2 + (pedal - car.pedal) ** 2
    car.steering, car.pedal = steering, pedal
    car.progress_before, car.impact, car.left_track = car.progress, 0.0, False


@inner
def _score_step(car: Any) -> float:
    new_ground, moved = max(car.progress - car.furthest, 0.0), car.progress - car.progress_before
    parts = reward_parts(new_ground, moved, car.forward, car.left_track, car.impact, car.jerk)
    for part in range(len(parts)):
        car.earned[part] += parts[part]
    _keep_time(car, car.progress_before)
    car.steps_off_track += car.left_track
    has_failed = car.impact > CRASH_SPEED or car.steps_stalled >= STALL_STEPS
    car.is_out = has_failed and not car.has_finished
    return total_reward(parts)


@inner
def reward_parts(
    new_ground: float, moved: float, speed: float, off_track: bool, impact: float, jerk: float
) -> tuple[float, float, float, float, float]:
    """Return the five bounded parts of one step's reward, in the order of `REWARD_PARTS`.

    `moved` is in metres along the lap, of which `new_ground` had not been reached before. `impact`
    is the speed into a wall, and `jerk` the squared change of the controls, up to 8.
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
def total_reward(earned: tuple[float, float, float, float, float]) -> float:
    """Return the sum of the parts, clipped."""
    return min(max(earned[0] + earned[1] + earned[2] + earned[3] + earned[4], LOWEST), HIGHEST)


@inner
def _locate(car: Any, points: Array) -> None:
    """Walk on from the last point, as the nearest of all jumps where a circuit crosses itself."""
    before = car.point + car.share
    for _ in range(_MOST_POINTS_PASSED):
        past, short = _past(car, points[car.point]), -_past(car, points[car.point + 1])
        if past >= 0 and short > 0:
            break
        car.point += -1 if past < 0 else 1
    car.share = min(max(past / max(past + short, 1e-9), 0.0), 1.0)
    car.progress += (car.point + car.share - before) * car.spacing
    if not 0 <= car.point - car.first_point < car.points:
        car.point = car.first_point + (car.point - car.first_point) % car.points
    here, ahead = points[car.point], points[car.point + 1]
    car.offset = blend(_beside(car, here), _beside(car, ahead), car.share)


@inner
def _past(car: Any, point: Any) -> float:
    metres: float = (car.x - point.x) * point.normal_y - (car.y - point.y) * point.normal_x
    return metres


@inner
def _beside(car: Any, point: Any) -> float:
    metres: float = (car.x - point.x) * point.normal_x + (car.y - point.y) * point.normal_y
    return metres


@inner
def _is_off_track(car: Any, points: Array) -> bool:
    here, ahead = points[car.point], points[car.point + 1]
    left = blend(here.left_edge, ahead.left_edge, car.share)
    return not -blend(here.right_edge, ahead.right_edge, car.share) <= car.offset <= left


@inner
def _meet_wall(car: Any, points: Array) -> float:
    """Put the car back inside, and return the speed that it had into the wall."""
    here, ahead = points[car.point], points[car.point + 1]
    left = blend(here.left_wall, ahead.left_wall, car.share) - _CLEARANCE
    right = blend(here.right_wall, ahead.right_wall, car.share) - _CLEARANCE
    beyond = car.offset - min(max(car.offset, -right), left)
    if beyond == 0:
        return 0.0
    normal_x, normal_y = _normal_at(car, points)
    car.x, car.y = car.x - beyond * normal_x, car.y - beyond * normal_y
    car.offset -= beyond
    # This is the direction into the wall, as the driver sees it.
    forward, leftward = rotated(normal_x, normal_y, car.facing_x, -car.facing_y)
    into = car.forward * forward + car.leftward * leftward
    if into * beyond > 0:
        car.forward, car.leftward = car.forward - into * forward, car.leftward - into * leftward
    return max(float(into * np.sign(beyond)), 1e-3)


@inner
def _keep_time(car: Any, before: float) -> None:
    length = car.points * car.spacing
    if car.furthest < 0 <= car.progress:
        car.lap_began = (car.steps - before / (car.progress - before)) * SECONDS
    if car.furthest < length <= car.progress:
        ended = (car.steps + (length - before) / (car.progress - before)) * SECONDS
        car.lap_time, car.has_finished = ended - car.lap_began, True
    car.steps += 1
    car.steps_stalled += 1
    car.furthest = max(car.furthest, car.progress)
    if car.furthest >= car.milestone + STALL_METRES:
        car.milestone, car.steps_stalled = car.furthest, 0


@inner
def _observe(car: Any, points: Array, bends: Array, observation: Array) -> None:
    """Write one car's features into `observation`."""
    here, ahead = points[car.point], points[car.point + 1]
    observation[0], observation[1] = car.forward / 50, car.leftward / 5
    observation[2], observation[3] = car.yaw_rate, car.wheel
    observation[4], observation[5] = car.steering, car.pedal
    observation[6] = (blend(here.left_edge, ahead.left_edge, car.share) - car.offset) / 10
    observation[7] = (blend(here.right_edge, ahead.right_edge, car.share) + car.offset) / 10
    normal_x, normal_y = _normal_at(car, points)
    observation[8], observation[9] = rotated(car.facing_x, car.facing_y, normal_y, normal_x)
    cast_rays(car, points, observation[RANGES:BEARINGS])
    for ray in range(RANGES, BEARINGS):
        observation[ray] *= 1 / RAY_RANGE
    for look in range(len(_AHEAD)):
        near, far = points[car.point + _AHEAD[look]], points[car.point + _AHEAD[look] + 1]
        x, y = blend(near.x, far.x, car.share) - car.x, blend(near.y, far.y, car.share) - car.y
        observation[BEARINGS + look] = (y * car.facing_x - x * car.facing_y) * _PER_METRE[look]
        observation[BENDS + look] = bends[car.point, look]
    for feature in range(FEATURES):
        observation[feature] = min(max(observation[feature], -FEATURE_BOUND), FEATURE_BOUND)


@inner
def _normal_at(car: Any, points: Array) -> tuple[float, float]:
    """Return the unit vector to the left of the centre line, where the car is."""
    here, ahead = points[car.point], points[car.point + 1]
    x = blend(here.normal_x, ahead.normal_x, car.share)
    y = blend(here.normal_y, ahead.normal_y, car.share)
    scale = 1 / math.sqrt(x * x + y * y + 1e-12)
    return x * scale, y * scale


class _Post(NamedTuple):
    """One end of a gate, as the driver sees it."""

    forward: float
    leftward: float


@inner
def cast_ray(car: Any, points: Array, ray: int) -> float:
    """Return the distance to the wall along one ray, going from gate to gate until it misses."""
    near, far = _gate(car, points[car.point]), _gate(car, points[car.point + 1])
    gate, way = car.point + 1, 1
    if _side(near[0], ray) <= 0 < _side(near[1], ray):  # It points back along the track.
        near, far, gate, way = far, near, car.point, -1
    for _ in range(_MOST_GATES):
        if way * _side(far[0], ray) <= 0 < way * _side(near[0], ray):
            return _crossing(near[0], far[0], ray)
        if not way * _side(far[1], ray) <= 0 < way * _side(far[0], ray):
            return _crossing(near[1], far[1], ray)
        if min(_depth(far[0], ray), _depth(far[1], ray)) > RAY_RANGE:
            break
        gate += way
        near, far = far, _gate(car, points[gate])
    return RAY_RANGE


@inner
def cast_rays(car: Any, points: Array, ranges: Array) -> None:
    """Do as `cast_ray` does for every ray in one walk, in which the outermost rays end first."""
    near = _gate(car, points[car.point + 1])
    right, left = 0, len(RAY_ANGLES) - 1
    while right <= left and not _passes(near, right):
        ranges[right] = cast_ray(car, points, right)
        right += 1
    while right <= left and not _passes(near, left):
        ranges[left] = cast_ray(car, points, left)
        left -= 1
    for gate in range(car.point + 2, car.point + 1 + _MOST_GATES):
        if right > left or min(near[0].forward, near[1].forward) > RAY_RANGE:
            break
        far = _gate(car, points[gate])
        while right <= left and _side(far[0], left) <= 0:
            ranges[left] = _crossing(near[0], far[0], left)
            left -= 1
        while right <= left and _side(far[1], right) > 0:
            ranges[right] = _crossing(near[1], far[1], right)
            right += 1
        near = far
    for ray in range(right, left + 1):
        ranges[ray] = RAY_RANGE


@inner
def _gate(car: Any, point: Any) -> tuple[_Post, _Post]:
    """Return the left post and the right one."""
    x, y = rotated(point.x - car.x, point.y - car.y, car.facing_x, -car.facing_y)
    across_x, across_y = rotated(point.normal_x, point.normal_y, car.facing_x, -car.facing_y)
    left, right = point.left_wall, point.right_wall
    return (
        _Post(x + left * across_x, y + left * across_y),
        _Post(x - right * across_x, y - right * across_y),
    )


@inner
def _passes(gate: tuple[_Post, _Post], ray: int) -> bool:
    return _side(gate[1], ray) <= 0 < _side(gate[0], ray)


@inner
def _side(post: _Post, ray: int) -> float:
    metres_to_its_left: float = post.leftward * _COSINES[ray] - post.forward * _SINES[ray]
    return metres_to_its_left


@inner
def _depth(post: _Post, ray: int) -> float:
    metres_along_it: float = post.forward * _COSINES[ray] + post.leftward * _SINES[ray]
    return metres_along_it


@inner
def _crossing(near: _Post, far: _Post, ray: int) -> float:
    side, next_side = _side(near, ray), _side(far, ray)
    share = side / (side - next_side) if side != next_side else 0.0
    return min(max(blend(_depth(near, ray), _depth(far, ray), share), 0.0), RAY_RANGE)
