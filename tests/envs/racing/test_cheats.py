"""Each cheat earns less than slow honest driving: in all, and in the time that the cheat takes."""

import numpy as np
import pytest

from tests.toy_circuits import circuit, drive, follow, ring, stadium
from tiltyard.envs.racing import simulator
from tiltyard.envs.racing.env import RacingEnv

SLOW = 10.0


def circling(seen, car):
    return follow(seen, 5) * [0, 1] + [1, 0]


def reversing(seen, car):
    return np.array([0, -1])


def turning_round(seen, car):
    """And then driving the wrong way, forwards."""
    return np.array([1 if seen[8] > -0.98 else 0, follow(seen, 6 if seen[8] > -0.9 else 30)[1]])


def rocking(seen, car):
    if car["furthest"] < 0:
        return follow(seen, SLOW)
    return np.array([0, -1 if car["progress"] > 0 else 1])


def cutting(seen, car):
    bend = seen[simulator.BENDS + 1]
    return follow(seen, SLOW, np.sign(bend) * 7.2 if abs(bend) > 0.3 else 0)


def riding_the_wall(seen, car):
    """Leans on the outer wall, and lets it do the turning."""
    return follow(seen, 25, max(-9.5, car["offset"] - 2))


def crashing(seen, car):
    return np.array([0.5, 1])


WIDE, NARROW = circuit(ring(300, 30)), circuit(stadium(150))
CHEATS = [
    (circling, WIDE, lambda car, info: info["reward/collision"] == 0),
    (reversing, WIDE, lambda car, info: car["forward"] < -1),
    (turning_round, WIDE, lambda car, info: car["progress"] < car["furthest"] - 5),
    (rocking, NARROW, lambda car, info: car["furthest"] > 0 > car["progress"] - 10),
    (cutting, NARROW, lambda car, info: info["off_track"] > 0.05 and info["lap_finished"]),
    (riding_the_wall, circuit(ring(300)), lambda car, info: info["reward/collision"] < -20),
    (crashing, NARROW, lambda car, info: car["is_out"] and car["steps"] < 40),
]


@pytest.mark.parametrize(("cheat", "track", "did_it"), CHEATS, ids=[c[0].__name__ for c in CHEATS])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_cheat_earns_less_than_slow_honest_driving(cheat, track, did_it, seed):
    env = RacingEnv(track)
    honest, info = drive(env, lambda seen: follow(seen, SLOW), seed)
    assert info["lap_finished"]
    cheated, info = drive(env, lambda seen: cheat(seen, env.simulator.cars[0]), seed)
    assert did_it(env.simulator.cars[0], info)
    assert cheated.sum() < min(honest.sum(), honest[: len(cheated)].sum())


def parts(new_ground=0.0, moved=0.0, speed=0.0, off_track=False, impact=0.0, jerk=0.0):
    earned = simulator.reward_parts(new_ground, moved, speed, off_track, impact, jerk)
    return {
        name: value for name, value in zip(simulator.REWARD_PARTS, earned, strict=True) if value
    }


def test_the_parts_of_the_reward_with_worked_numbers():
    assert parts(3.75, 3.75, 37.5) == pytest.approx({"progress": 0.5, "speed": 0.05})
    assert parts(3.75, 3.75, 37.5, off_track=True) == {"off_track": -0.5}
    assert parts(0.0, 3.75, 37.5) == {}  # ground that it had covered before
    assert parts(0.0, -0.75, 7.5) == pytest.approx({"progress": -0.1})
    assert parts(500.0, 500.0, 37.5) == {}
    assert parts(impact=2.0, jerk=8.0) == pytest.approx({"collision": -3, "jerk": -0.08})
    assert parts(impact=70.0) == {"collision": -5}
    assert simulator.total_reward((1.0, 0.2, 0.0, 0.0, 0.0)) == 1
    assert simulator.total_reward((-1.0, 0.0, -0.5, -5.0, 0.0)) == -5
