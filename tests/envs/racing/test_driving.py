import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from tests.toy_circuits import circuit, drive, figure_of_eight, follow, ring, stadium
from tiltyard.envs.racing import car, simulator
from tiltyard.envs.racing.circuit import SPACING, VERGE, resample, speed_profile
from tiltyard.envs.racing.env import RacingEnv, RacingVectorEnv
from tiltyard.envs.racing.simulator import CAR, RUN_UP, SECONDS
from tiltyard.envs.racing.tracks import BUILT_IN_TRACKS, generate_circuit

RACING = "tiltyard/Racing-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("track", ["barbican", "random", ["quintain", "random"]])
def test_it_passes_gymnasiums_check(track):
    check_env(gymnasium.make(RACING, track=track).unwrapped)


def test_each_car_of_a_batch_drives_as_one_alone_does_across_episodes():
    batch = gymnasium.make_vec(RACING, 3, track=["barbican", "random"], max_episode_steps=25)
    singles = gymnasium.make_vec(
        RACING, 3, "sync", track=["barbican", "random"], max_episode_steps=25
    )
    assert isinstance(batch, RacingVectorEnv)
    np.testing.assert_array_equal(batch.reset(seed=5)[0], singles.reset(seed=5)[0])
    endings = np.zeros(2)
    for actions in np.random.default_rng(0).uniform([-0.3, 0], 1, (200, 3, 2)).astype(np.float32):
        ours, theirs = batch.step(actions), singles.step(actions)
        for one, other in zip(ours[:4], theirs[:4], strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5)
        endings += ours[2].sum(), ours[3].sum()
    assert endings.all()


def rolling(speed, steering, pedal, seconds):
    """A car on open ground. Returns its state at each hundredth of a second."""
    state = np.zeros(1, CAR).view(np.recarray)
    state.facing_x, state.forward = 1, speed
    states = []
    for _ in range(round(seconds * 100)):
        car.move(state[0], steering, pedal, False, 0.01)
        states.append(state.copy())
    return np.concatenate(states).view(np.recarray)


def test_drag_sets_the_top_speed():
    assert rolling(60, 0, 1, 60).forward[-1] == pytest.approx(car.TOP_SPEED, abs=0.1)


def test_the_braking_distance_follows_from_the_brakes_and_the_drag():
    expected = np.log(1 + car.DRAG * 50**2 / car.BRAKE) / (2 * car.DRAG)
    assert rolling(50, 0, -1, 6).x.max() == pytest.approx(expected, rel=0.01)


def test_at_a_crawl_the_turning_circle_is_the_geometric_one():
    last = rolling(3, 0.2, 0, 3)[-1]
    radius = car.WHEELBASE / np.tan(0.2 * car.FULL_LOCK)
    assert last.forward / last.yaw_rate == pytest.approx(radius, rel=0.04)


@pytest.mark.parametrize("pedal", [-1, 0, 1])
def test_the_tyres_give_no_more_than_their_grip(pedal):
    states = rolling(40, 1, pedal, 2)
    accelerations = abs(np.diff(states.x + 1j * states.y, 2)) * 100**2
    assert 0.85 * car.GRIP < accelerations.max() < car.REAR_GRIP * car.GRIP + car.DRAG * 40**2


def test_the_wheel_turns_at_its_own_rate():
    assert rolling(10, 1, 0, 0.1).wheel[-1] == pytest.approx(car.STEERING_RATE * 0.1)


def test_a_car_that_does_not_brake_crashes_at_the_first_corner():
    env = RacingEnv(circuit(stadium()))
    for seed in range(3):
        _, info = drive(env, lambda seen: follow(seen, car.TOP_SPEED), seed)
        assert not info["lap_finished"]
        assert info["reward/collision"] < 0


def test_a_lap_is_timed_from_line_to_line():
    earned, info = drive(RacingEnv(circuit(ring())), lambda seen: follow(seen, 10))
    assert info["lap_time"] == pytest.approx(2 * np.pi * 100 / 10, rel=0.02)
    assert len(earned) * SECONDS - info["lap_time"] == pytest.approx(RUN_UP / 10, rel=0.03)
    assert info["off_track"] == 0
    assert sum(info[f"reward/{part}"] for part in simulator.REWARD_PARTS) == pytest.approx(
        earned.sum()
    )


def test_a_crossing_neither_skips_a_part_of_the_lap_nor_puts_a_wall_in_the_way():
    eight = circuit(figure_of_eight())
    _, info = drive(RacingEnv(eight), lambda seen: follow(seen, 15))
    assert info["lap_time"] == pytest.approx(eight.length / 15, rel=0.03)
    assert info["reward/collision"] == 0


def test_what_the_car_sees_does_not_depend_on_where_the_circuit_lies():
    turned = stadium()
    turned[:, :2] = turned[:, :2] @ [[0.6, 0.8], [-0.8, 0.6]] + [500_000, 4_000_000]
    envs = [RacingEnv(circuit(rows)) for rows in (stadium(), turned)]
    here, there = (env.reset(seed=1)[0] for env in envs)
    for _ in range(300):
        np.testing.assert_allclose(here, there, atol=0.02)
        action = follow(here)
        here, there = (env.step(action)[0] for env in envs)


def test_the_range_finders_agree_with_a_search_of_every_wall():
    env = RacingEnv("quintain")
    seen, _ = env.reset(seed=0)
    walls = [side @ [1, 1j] for side in env.simulator.circuits[0].outline("wall")]
    starts = np.concatenate(walls)
    edges = np.concatenate([np.roll(side, -1) - side for side in walls])
    for step in range(1500):
        seen = env.step(follow(seen, 12, 3 * np.sin(step / 10)))[0]
        state = env.simulator.cars[0]
        for ray, angle in enumerate(simulator.RAY_ANGLES if step % 25 == 0 else ()):
            along = complex(state["facing_x"], state["facing_y"]) * np.exp(1j * angle)
            start, edge = (starts - complex(state["x"], state["y"])) / along, edges / along
            shares = -start.imag / np.where(edge.imag == 0, 1e-12, edge.imag)
            depths = (start + shares * edge).real[(shares >= 0) & (shares <= 1)]
            nearest = depths[depths > 0].min(initial=simulator.RAY_RANGE)
            found = seen[simulator.RANGES + ray] * simulator.RAY_RANGE
            assert found == pytest.approx(nearest, abs=0.05)


@given(st.integers(0, 2**32), st.floats(-np.pi, np.pi))
def test_one_sweep_finds_what_each_ray_does_whichever_way_the_car_faces(seed, heading):
    env = RacingEnv("random")
    env.reset(seed=seed)
    state, points = env.simulator.cars.view(np.recarray)[0], env.simulator.tracks.points
    state.facing_x, state.facing_y = np.cos(heading), np.sin(heading)
    swept = np.empty(len(simulator.RAY_ANGLES))
    simulator.cast_rays(state, points.view(np.recarray), swept)
    each = [simulator.cast_ray(state, points.view(np.recarray), ray) for ray in range(len(swept))]
    np.testing.assert_allclose(swept, each, atol=1e-6)


@given(st.integers(0, 2**32), st.lists(st.tuples(*[st.floats(-2, 2)] * 2), min_size=1, max_size=8))
def test_no_driving_passes_a_wall_or_leaves_the_bounds(seed, actions):
    env = RacingEnv("random")
    env.reset(seed=seed)
    for action in np.repeat(actions, 20, axis=0):
        seen, reward, *_ = env.step(action)
        assert seen in env.observation_space
        assert simulator.LOWEST <= reward <= simulator.HIGHEST
        assert min(seen[6], seen[7]) * 10 > -VERGE - 0.01


def test_the_reference_on_a_ring_is_at_the_limit_of_grip():
    # At a steady speed the tyres also hold the drag: v^4 (1 / r^2 + drag^2) = grip^2.
    speed = (car.GRIP**2 / (1 / 100**2 + car.DRAG**2)) ** 0.25
    assert circuit(ring()).reference_lap_time == pytest.approx(2 * np.pi * 100 / speed, rel=0.003)


def test_the_reference_on_straights_is_what_the_car_itself_can_do():
    speeds = speed_profile(resample(stadium())[:, :2])
    corner = np.sqrt(car.GRIP * 25)
    assert speeds[round((600 + 25 * np.pi / 2) / SPACING)] == pytest.approx(corner, rel=0.03)
    speeding = rolling(corner, 0, 1, 20)
    assert speeds[120] == pytest.approx(np.interp(300, speeding.x, speeding.forward), rel=0.02)
    braking = rolling(speeds[200], 0, -1, 4)
    assert braking.x[braking.forward > corner].max() == pytest.approx(100, abs=5)


def test_built_in_circuits_never_change():
    lengths = {name: round(generate_circuit(seed).length) for name, seed in BUILT_IN_TRACKS.items()}
    assert lengths == {"barbican": 1499, "quintain": 2879, "palisade": 4092}


def test_generated_circuits_differ_and_can_all_be_driven():
    env = RacingEnv("random")
    laps = [drive(env, lambda seen: follow(seen, 9), seed, 10_000)[1] for seed in range(4)]
    assert len({round(info["lap_time"]) for info in laps}) == 4
