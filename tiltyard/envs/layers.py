"""Looks through an environment's wrappers, whoever put them there, for its kind and its masks."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tiltyard.core.spaces.actions import MASK_KEY

MASK_METHOD = "action_masks"


def layers_of(env: Any) -> list[Any]:
    """Return the bare environment and then each wrapper, from the innermost to `env` itself."""
    layers = [env]
    while hasattr(inner := getattr(layers[0], "__dict__", {}).get("env"), "step"):
        if any(inner is layer for layer in layers):
            break
        layers.insert(0, inner)
    return layers


def sub_envs(bare: Any) -> list[Any]:
    """Return the single environments that a vector environment steps in this process."""
    return list(bare.envs) if isinstance(bare, SyncVectorEnv) else []


def flattened_fields(env: Any) -> list[str]:
    """Return the names of the Dict fields that a FlattenObservation joins, in its order."""
    layers = layers_of(env)
    for layer in (*layers, *(one for own in sub_envs(layers[0])[:1] for one in layers_of(own))):
        if isinstance(layer, wrappers.FlattenObservation):
            return _field_names(layer.env.observation_space)
        if isinstance(layer, wrappers.vector.FlattenObservation):
            return _field_names(layer.env.single_observation_space)
    return []


def _field_names(space: Any) -> list[str]:
    if isinstance(space, spaces.Tuple):
        return [name for part in space.spaces for name in _field_names(part)]
    parts = space.items() if isinstance(space, spaces.Dict) else ()
    return [name for key, part in parts for name in (str(key), *_field_names(part))]


def has_hidden_layer(bare: Any, classes: tuple[type, ...]) -> bool:
    """Return whether a wrapper of these classes runs in a process of an AsyncVectorEnv."""
    if not isinstance(bare, AsyncVectorEnv):
        return False
    # Only its text can be had from there, which names each wrapper: <Outer<Inner<Env>>>.
    named = set(re.findall(r"<(\w+)", "".join(bare.call("__str__"))))
    return any(kind.__name__ in named for root in classes for kind in _with_subclasses(root))


def _with_subclasses(root: type[Any]) -> Iterator[type]:
    yield root
    for subclass in root.__subclasses__():
        yield from _with_subclasses(subclass)


def is_pettingzoo(env: Any) -> bool:
    """Return whether an environment has PettingZoo's interface, without importing PettingZoo."""
    homes = (kind.__module__.partition(".")[0] for kind in type(env).__mro__)
    return "pettingzoo" in homes or hasattr(env, "possible_agents")


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Return `action_masks` of the outermost wrapper that has it, or of the environment."""
    methods = (getattr(layer, MASK_METHOD, None) for layer in reversed(layers_of(env)))
    return next(filter(callable, methods), None)


def find_mask(observation: Any, info: Any, method: Callable[[], Any] | None = None) -> Any:
    """Return the mask in the observation, in the info or from the method, or else None."""
    for place in (observation, info):
        if isinstance(place, Mapping) and place.get(MASK_KEY) is not None:
            return place[MASK_KEY]
    return method() if method else None


def vector_mask_method(env: Any) -> Callable[[], Any] | None:
    """Do as `mask_method` does, but also ask the members of a Sync- or AsyncVectorEnv."""
    inner = env.unwrapped
    if (own := mask_method(env)) or not hasattr(inner, "call"):
        return own
    if not all(inner.call("has_wrapper_attr", MASK_METHOD)):
        return None
    return lambda: np.fromiter(inner.call(MASK_METHOD), object)
