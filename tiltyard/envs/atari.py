"""Atari games on ALE's vector environment, with a score that is the game's own.

The emulator always plays whole games for their true rewards. Clipping and lives are layers above
it, where the batch can tell what is learned from what is scored.
"""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.wrappers.vector import TransformReward

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.payloads import Array

FRAMESKIP = 4
_FIRE = 1  # This is its number in ALE, and its place in every action set that has it.
_PRESSES = 2  # Sticky actions swallow one step's press once in 256 times.
_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}
# These say nothing of an episode, and would each become a metric.
_BOOKKEEPING = ("env_id", "frame_number", "reward", "terminated", "ram")


class Lives(VectorWrapper):
    """A layer that notes each lost life, and presses FIRE to begin the next.

    Games such as Breakout wait for that press, which a deterministic policy may never make.
    """

    def __init__(self, env: Any, *, is_episodic: bool, presses_fire: bool) -> None:
        super().__init__(env)
        self.is_episodic = is_episodic  # If so, a lost life ends an episode for learning.
        self.lost = np.zeros(env.num_envs, bool)  # in the last step, with the game going on
        self._presses = _PRESSES * (presses_fire and isinstance(env.single_action_space, Discrete))
        self._resets_late = env.unwrapped.autoreset_mode is AutoresetMode.NEXT_STEP

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        observations, info = self.env.reset(seed=seed, options=options)
        self._lives, self._ended = np.array(info["lives"]), np.zeros(self.num_envs, bool)
        self._presses_left = np.full(self.num_envs, self._presses)
        return observations, _without_bookkeeping(info)

    def step(self, actions: Any) -> Any:
        if self._presses:
            actions = np.where(self._presses_left > 0, _FIRE, actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        lives, ended = np.array(info["lives"]), terminated | truncated
        # Some games run on for a few frames with no life left.
        self.lost = (lives < self._lives) & (lives > 0) & ~ended & ~self._ended
        self._presses_left -= 1
        self._presses_left[self.lost] = self._presses
        self._presses_left[ended] = self._presses + self._resets_late
        self._lives, self._ended = lives, ended
        return observations, rewards, terminated, truncated, _without_bookkeeping(info)


def _without_bookkeeping(info: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if key not in _BOOKKEEPING}


class _Screen(VectorWrapper):
    """ALE's vector environment cannot render, so a twin in full colour plays the same moves."""

    def __init__(self, env: Any, twin: Any, frameskip: int) -> None:
        super().__init__(env)
        self._twin = twin
        self.metadata = {**env.metadata, "render_fps": 60 / frameskip}

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._frames: Array = self._twin.reset(seed=seed, options=options)[0]
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        self._frames = self._twin.step(actions)[0]
        return self.env.step(actions)

    def render(self) -> Any:
        return tuple(self._frames[:, -1])


def for_learning(env: Any, *, is_episodic: bool, presses_fire: bool, clips: bool) -> Any:
    """Wrap whole games that pay their true rewards in the layers that a policy learns behind."""
    env = Lives(env, is_episodic=is_episodic, presses_fire=presses_fire)
    return TransformReward(env, np.sign) if clips else env


def has_fire(game: str, *, full_action_space: bool) -> bool:
    """Return whether FIRE alone is among a game's actions."""
    from ale_py import ALEInterface, LoggerMode, roms

    if full_action_space:
        return True
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulator = ALEInterface()
    emulator.loadROM(str(roms.get_rom_path(game)))
    return _FIRE in (action.value for action in emulator.getMinimalActionSet())


def make_games(
    num_envs: int,
    *,
    episodic_life: bool = False,
    life_loss_info: bool = False,
    reward_clipping: bool = True,
    use_fire_reset: bool = True,
    num_threads: int = 1,  # Each collector is a process, and they share the cores already.
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **kwargs: Any,
) -> Any:
    """Make ALE's vector environment. The arguments are its own, and mean what they do there."""
    from ale_py.vector_env import AtariVectorEnv

    frameskip = kwargs.get("frameskip", FRAMESKIP)
    if max_episode_steps:
        kwargs["max_num_frames_per_episode"] = max_episode_steps * frameskip
    kwargs |= {"num_envs": num_envs, "num_threads": num_threads, "reward_clipping": False}
    kwargs |= {"use_fire_reset": use_fire_reset}
    env: Any = AtariVectorEnv(**kwargs)
    presses_fire = use_fire_reset and _FIRE in (action.value for action in env.ale.get_action_set())
    if render_mode:
        kwargs |= _SCREEN
        env = _Screen(env, AtariVectorEnv(**kwargs), frameskip)
    is_episodic = episodic_life or life_loss_info
    return for_learning(
        env, is_episodic=is_episodic, presses_fire=presses_fire, clips=reward_clipping
    )


def on_vector_env(spec: EnvSpec, kwargs: Mapping[str, Any], *, is_wrapped: bool) -> EnvSpec:
    """Return an ALE game's spec with `make_games` as its maker, and any other spec as it is.

    A game stays single if the user wraps it, or if its id has no vector form, unless an argument
    asks for the preprocessing that only the vector environment has.
    """
    if getattr(spec.entry_point, "__module__", None) != "ale_py.env":
        return spec
    from ale_py.env import AtariEnv
    from ale_py.vector_env import AtariVectorEnv

    single, vector = (
        inspect.signature(kind.__init__).parameters for kind in (AtariEnv, AtariVectorEnv)
    )
    is_asked = any(key in vector and key not in single for key in kwargs)
    if not is_asked and (is_wrapped or spec.vector_entry_point is None):
        return spec
    known = {*vector, "max_episode_steps"} - {"self", "num_envs", "batch_size"}
    for key in sorted(kwargs.keys() - known):
        raise BadInput(f"{spec.id} takes no env.kwargs.{key} as a vector.{suggest(key, known)}")
    own = spec.kwargs | {"frameskip": FRAMESKIP}  # NoFrameskip leaves that to the preprocessing.
    given = own | dict(kwargs)
    frames, skip = given.get("max_num_frames_per_episode", 108_000), given["frameskip"]
    if not (type(frames) is type(skip) is int and 0 < skip <= frames):
        raise BadInput(
            "env.kwargs.frameskip should be a whole number from 1 to max_num_frames_per_episode."
        )
    makers: Any = {"entry_point": None, "vector_entry_point": make_games}
    return replace(spec, kwargs=own, max_episode_steps=frames // skip, **makers)
