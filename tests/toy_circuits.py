"""Circuits whose geometry is known, and a scripted driver."""

import numpy as np

from tiltyard.envs.racing import simulator
from tiltyard.envs.racing.circuit import Circuit

HEADER = "# x_m,y_m,w_tr_right_m,w_tr_left_m"


def ring(radius=100.0, half_width=5.0, points=120):
    """Driven anticlockwise, so its inside is on the left."""
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return with_widths(radius * np.cos(angles), radius * np.sin(angles), half_width)


def stadium(straight=600.0, radius=25.0, half_width=6.0):
    along = np.linspace(0, straight, round(straight / 2), endpoint=False)
    bend = straight - 1j * radius * np.exp(1j * np.linspace(0, np.pi, 40, endpoint=False))
    half = np.concatenate([along - 1j * radius, bend])
    line = np.concatenate([half, straight - half])
    return with_widths(line.real, line.imag, half_width)


def figure_of_eight(size=300.0):
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    return with_widths(size * np.sin(angles), size * np.sin(2 * angles) / 2, 5.0)


def with_widths(xs, ys, half_width):
    return np.column_stack([xs, ys, np.full((len(xs), 2), half_width)])


def circuit(rows):
    return Circuit.through("toy", rows)


def write(path, rows, header=HEADER, separator=","):
    lines = [separator.join(f"{number:.6f}" for number in row) for row in rows]
    path.write_text("\n".join([header, *lines]) + "\n")
    return path


def follow(seen, speed=12.0, aside=0.0):
    """Holds a speed, and aims `aside` metres to the left of the centre line."""
    steering = 3 * (seen[simulator.BEARINGS + 1] + aside / 10)
    return np.clip([steering, 5 * (speed / 50 - seen[0])], -1, 1).astype(np.float32)


def drive(env, driver, seed=0, steps=6000):
    """Each step's reward, and the last info."""
    seen, _ = env.reset(seed=seed)
    rewards = []
    for _ in range(steps):
        seen, reward, *ended, info = env.step(driver(seen))
        rewards.append(reward)
        if any(ended):
            break
    return np.array(rewards), info
