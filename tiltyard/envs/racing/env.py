"""The simulator as a Gymnasium environment, and as a vector one."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tiltyard.core.payloads import Array, Route
from tiltyard.envs.racing.simulator import FEATURE_BOUND, FEATURES, REWARD_PARTS, SECONDS, Simulator
from tiltyard.envs.racing.tracks import Track, read_tracks
from tiltyard.envs.source import BuiltIn

_Info = dict[str, Any]

_PARTS = [f"reward/{part}" for part in REWARD_PARTS]
_METRICS = {
    "lap_finished": "lap_completion_rate",
    "lap_time": "mean_lap_time",
    "off_track": "mean_off_track",
    "reference_lap_time": "reference_lap_time",
    **{part: part for part in _PARTS},
}


class _Race(BuiltIn):
    """The base of both environments. It keeps the first car's trail, for the report and video."""

    metrics = _METRICS

    def __init__(self, track: Track | Sequence[Track], count: int) -> None:
        self.simulator = Simulator(read_tracks(track), count)
        self._trail: list[tuple[float, float, float]] = []

    @classmethod
    def read_files(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        return kwargs | {"track": read_tracks(kwargs["track"])} if "track" in kwargs else kwargs

    def _extend_trail(self) -> None:
        car = self.simulator.cars[0]
        if not car["steps"]:
            self._trail = []
        self._trail.append((car["x"], car["y"], math.hypot(car["forward"], car["leftward"])))

    def route(self) -> Route:
        car, circuit = self.simulator.cars[0], self.simulator.circuits[0]
        lap = f"a lap in {car['lap_time']:.2f} s" if car["has_finished"] else "no lap"
        reference = f"a reference of {circuit.reference_lap_time:.2f} s"
        caption = f"{circuit.name}: {lap}, against {reference}"
        timed = int(car["lap_began"] / SECONDS) if car["has_finished"] else 0
        return Route(caption, circuit.outline("edge"), np.array(self._trail[timed:]))

    def _info(self) -> _Info:
        """Return the info of each car's episode so far."""
        cars = self.simulator.cars
        return {
            "lap_finished": cars["has_finished"].copy(),
            "lap_time": cars["lap_time"].copy(),
            "off_track": cars["steps_off_track"] / np.maximum(cars["steps"], 1),
            "reference_lap_time": cars["reference_lap_time"].copy(),
            **dict(zip(_PARTS, cars["earned"].T.copy(), strict=True)),
        }


def _spaces() -> tuple[Box, Box]:
    return Box(-FEATURE_BOUND, FEATURE_BOUND, (FEATURES,)), Box(-1, 1, (2,))


class RacingEnv(_Race, gymnasium.Env[Array, Array]):
    """One car against the clock. An action is the steering and the pedal, each from -1 to 1."""

    metadata: _Info = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, track: Track | Sequence[Track] = "barbican", render_mode: str | None = None
    ) -> None:
        super().__init__(track, 1)
        self.observation_space, self.action_space = _spaces()
        self.render_mode = render_mode

    def reset(
        self, *, seed: int | None = None, options: _Info | None = None
    ) -> tuple[Array, _Info]:
        super().reset(seed=seed)
        observation = np.empty(FEATURES, np.float32)
        self.simulator.tracks.forget_random()
        self.simulator.start(0, self.np_random, observation)
        self._extend_trail()
        return observation, {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, _Info]:
        observation, reward = self.simulator.step(action)
        self._extend_trail()
        info = {name: values.item() for name, values in self._info().items()}
        is_out = bool(self.simulator.cars["is_out"][0])
        if not info["lap_finished"]:
            del info["lap_time"]
        # The driver cannot see the line coming, so the end of a lap is no terminal state.
        return observation[0], reward.item(), is_out, info["lap_finished"], info

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        from tiltyard.envs.racing.rendering import draw_frame

        return draw_frame(self.simulator.circuits[0], self.simulator.cars[0], np.array(self._trail))


class RacingVectorEnv(_Race, VectorEnv[Array, Array, Array]):
    """Many cars at once. Car i of `reset(seed=s)` drives as a `RacingEnv` with the seed s + i."""

    metadata: _Info = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        track: Track | Sequence[Track] = "barbican",
        max_episode_steps: int | None = None,
    ) -> None:
        super().__init__(track, num_envs)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = _spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._step_limit = max_episode_steps or np.inf
        self._rngs = np.random.default_rng().spawn(num_envs)
        self._ended = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: _Info | None = None
    ) -> tuple[Array, _Info]:
        super().reset(seed=seed)
        if seed is not None:
            self._rngs = [np.random.default_rng(seed + car) for car in range(self.num_envs)]
        observation = np.empty((self.num_envs, FEATURES), np.float32)
        self.simulator.tracks.forget_random()
        for car, rng in enumerate(self._rngs):
            self.simulator.start(car, rng, observation[car])
        self._ended[:] = False
        self._extend_trail()
        return observation, {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, _Info]:
        observation, reward = self.simulator.step(actions)
        for car in np.flatnonzero(self._ended).tolist():
            self.simulator.start(car, self._rngs[car], observation[car])
            reward[car] = 0
        self._extend_trail()
        cars, info = self.simulator.cars, self._info()
        terminated = cars["is_out"].copy()
        truncated = cars["has_finished"] | (cars["steps"] >= self._step_limit)
        self._ended = terminated | truncated
        known = dict.fromkeys((f"_{name}" for name in info), np.ones(self.num_envs, bool))
        known["_lap_time"] = info["lap_finished"]
        return observation, reward, terminated, truncated, info | known
