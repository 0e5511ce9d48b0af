"""Steps a second of racing and of the arena on one core, beside Gymnasium's NumPy CartPole."""

import time
from statistics import median

import gymnasium
import numpy as np

import tiltyard  # noqa: F401  (registers the id)
from benchmarks import output
from tiltyard.envs.racing.simulator import BEARINGS

ENVS, STEPS, ROUNDS = 256, 2000, 5
RACING_TARGET, ARENA_TARGET = 1_000_000, 200_000


def _drive(seen: np.ndarray, _: dict) -> np.ndarray:
    """Follows the road at 15 m/s."""
    return np.column_stack([3 * seen[:, BEARINGS + 1], 5 * (0.3 - seen[:, 0])])


def _flail(_: np.ndarray, info: dict) -> np.ndarray:
    """Any allowed action."""
    return (np.random.random(info["action_mask"].shape) * info["action_mask"]).argmax(1)


def _rate(env: gymnasium.vector.VectorEnv, act) -> float:
    """Observations, rewards, infos and resets count. The driver's time does not."""
    seen, info = env.reset(seed=0)
    rates = []
    for _ in range(ROUNDS):
        seconds = 0.0
        for _ in range(STEPS):
            actions, began = act(seen, info), time.perf_counter()
            seen, *_, info = env.step(actions)
            seconds += time.perf_counter() - began
        rates.append(ENVS * STEPS / seconds)
    return median(rates)


def main() -> None:
    plain = _rate(gymnasium.make_vec("CartPole-v1", ENVS), lambda seen, _: (seen[:, 2] > 0) * 1)
    lines = []
    for name, kwargs, act, target in (
        ("Racing", {"track": "barbican"}, _drive, RACING_TARGET),
        ("Racing", {"track": "random"}, _drive, RACING_TARGET),
        ("Arena", {"species": "vampire"}, _flail, ARENA_TARGET),
    ):
        rate = _rate(gymnasium.make_vec(f"tiltyard/{name}-v0", ENVS, **kwargs), act)
        figures = f"{rate:,.0f}", f"{rate / plain:.2f}", f"{rate / target:.2f}"
        lines.append((" ".join([name, *kwargs.values()]), *figures))
    output.show("simulator", ("", "steps/s", "of CartPole's", "of the target"), lines)


if __name__ == "__main__":
    main()
