"""Atari games on ALE's vector environment, with a score that is the game's own.

The emulator always plays whole games for their true rewards. Clipping and lives are layers above
it, where the batch can tell what is learned from what is scored.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.wrappers.vector import TransformReward

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.payloads import Array
from tiltyard.envs.wrappers import layers_of

FRAMESKIP = 4
_FIRE = 1  # This is its number in ALE, and its place in the full action set.
_PRESSES = 2  # Sticky actions swallow one step's press once in 256 times.
_WHOLE_GAMES: dict[str, Any] = {
    "episodic_life": False,
    "life_loss_info": False,
    "reward_clipping": False,
}
_SCREEN: dict[str, Any] = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}
# These say nothing of an episode, and would each become a metric.
_BOOKKEEPING = ("env_id", "frame_number", "reward", "terminated", "ram")


class Lives(VectorWrapper):
    """A layer that notes each lost life, and presses FIRE to begin the next.

    Games such as Breakout wait for that press, which a deterministic policy may never make.
    """

    def __init__(self, env: Any, *, is_episodic: bool, fire: int | None) -> None:
        super().__init__(env)
        self.is_episodic = is_episodic  # If so, a lost life ends an episode for learning.
        self.lost = np.zeros(env.num_envs, bool)  # in the last step, with the game going on
        self._fire = fire if isinstance(env.single_action_space, Discrete) else None
        self._resets_late = env.unwrapped.autoreset_mode is AutoresetMode.NEXT_STEP

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        observations, info = self.env.reset(seed=seed, options=options)
        self._lives, self._ended = np.array(info["lives"]), np.zeros(self.num_envs, bool)
        self._presses_left = np.full(self.num_envs, _PRESSES)
        return observations, _without_bookkeeping(info)

    def step(self, actions: Any) -> Any:
        if self._fire is not None:
            actions = np.where(self._presses_left > 0, self._fire, actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        lives, ended = np.array(info["lives"]), terminated | truncated
        # Some games run on for a few frames with no life left.
        self.lost = (lives < self._lives) & (lives > 0) & ~ended & ~self._ended
        self._presses_left -= 1
        self._presses_left[self.lost] = _PRESSES
        self._presses_left[ended] = _PRESSES + self._resets_late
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


def for_learning(env: Any, *, is_episodic: bool, fire: int | None, clips: bool) -> Any:
    """Wrap whole games that pay their true rewards in the layers that a policy learns behind."""
    env = Lives(env, is_episodic=is_episodic, fire=fire)
    return TransformReward(env, np.sign) if clips else env


def find_fire(game: str, *, full_action_space: bool) -> int | None:
    """Return the place of FIRE alone among a game's actions, if it has one."""
    from ale_py import ALEInterface, LoggerMode, roms

    if full_action_space:
        return _FIRE
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulator = ALEInterface()
    emulator.loadROM(str(roms.get_rom_path(game)))
    return _fire_among(emulator.getMinimalActionSet())


def _fire_among(actions: Iterable[Any]) -> int | None:
    return next((place for place, action in enumerate(actions) if action.value == _FIRE), None)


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
    kwargs |= {"num_envs": num_envs, "num_threads": num_threads, "use_fire_reset": use_fire_reset}
    kwargs |= _WHOLE_GAMES
    env: Any = AtariVectorEnv(**kwargs)
    if render_mode:
        env = _Screen(env, AtariVectorEnv(**kwargs | _SCREEN), frameskip)
    fire = _fire_among(env.unwrapped.ale.get_action_set()) if use_fire_reset else None
    is_episodic = episodic_life or life_loss_info
    return for_learning(env, is_episodic=is_episodic, fire=fire, clips=reward_clipping)


def with_whole_games(make: Callable[[], Any]) -> Any:
    """Return what `make` makes. If that is ALE's vector environment, it gets our layers too.

    ALE clips in C++ and keeps no record of its arguments. So it is made a second time, to see them.
    """
    layers = layers_of(env := make())
    is_ale = any(kind.__module__ == "ale_py.vector_env" for kind in type(layers[0]).__mro__)
    if not is_ale or any(isinstance(layer, Lives) for layer in layers):
        return env
    from unittest.mock import patch

    from ale_py import ALEVectorInterface

    def whole_games(**arguments: Any) -> Any:
        return ALEVectorInterface(**arguments | _WHOLE_GAMES)

    env.close()
    with patch("ale_py.ALEVectorInterface", side_effect=whole_games) as made:
        games, *wrappers = layers_of(make())
    if made.call_args is None:
        raise BadInput("A factory must make a new AtariVectorEnv each time that it is called.")
    asked = made.call_args.kwargs
    inner = for_learning(
        games,
        is_episodic=asked["episodic_life"] or asked["life_loss_info"],
        fire=_fire_among(games.ale.get_action_set()) if asked["use_fire_reset"] else None,
        clips=asked["reward_clipping"],
    )
    if not wrappers:
        return inner
    wrappers[0].env = inner
    return wrappers[-1]


def cautions(env: Any) -> Iterator[str]:
    """Yield a warning if a wrapper of Gymnasium's or Stable-Baselines3's hides the whole game."""
    for layer in layers_of(env):
        name = type(layer).__name__
        if name == "EpisodicLifeEnv" or getattr(layer, "__dict__", {}).get("terminal_on_life_loss"):
            yield (
                f"{name} ends an episode at a lost life, so returns count the points of one life. "
                "The recipe atari learns from single lives too, but scores whole games."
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
