"""Steps a second of the racing simulator on one core, beside Gymnasium's NumPy CartPole."""

import time
from statistics import median

import gymnasium
import numpy as np

import tiltyard  # noqa: F401  (registers the id)
from benchmarks import output
from tiltyard.envs.racing.senses import BEARINGS

CARS, STEPS, ROUNDS = 256, 2000, 5
TARGET = 1_000_000


def _drive(seen: np.ndarray) -> np.ndarray:
    """Follows the road at 15 m/s."""
    return np.column_stack([3 * seen[:, BEARINGS + 1], 5 * (0.3 - seen[:, 0])])


def _rate(env: gymnasium.vector.VectorEnv, act) -> float:
    """Observations, rewards, infos and resets count. The driver's time does not."""
    seen, _ = env.reset(seed=0)
    rates = []
    for _ in range(ROUNDS):
        seconds = 0.0
        for _ in range(STEPS):
            actions, began = act(seen), time.perf_counter()
            seen = env.step(actions)[0]
            seconds += time.perf_counter() - began
        rates.append(CARS * STEPS / seconds)
    return median(rates)


def main() -> None:
    plain = _rate(gymnasium.make_vec("CartPole-v1", CARS), lambda seen: (seen[:, 2] > 0) * 1)
    lines = []
    for track in ("barbican", "random"):
        rate = _rate(gymnasium.make_vec("tiltyard/Racing-v0", CARS, track=track), _drive)
        lines.append((track, f"{rate:,.0f}", f"{rate / plain:.2f}", f"{rate / TARGET:.2f}"))
    output.show("simulator", ("track", "steps/s", "of CartPole's", "of the target"), lines)


if __name__ == "__main__":
    main()
