"""The wrappers round an environment, whoever put them there."""

import re
from collections.abc import Iterator
from typing import Any

from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv


def layers_of(env: Any) -> list[Any]:
    """Return the bare environment and then each wrapper, from the innermost to `env` itself."""
    layers = [env]
    while hasattr(inner := getattr(layers[0], "__dict__", {}).get("env"), "step"):
        if any(inner is layer for layer in layers):
            break
        layers.insert(0, inner)
    return layers


def members_of(bare: Any) -> list[Any]:
    """Return the single environments that a vector environment steps in this process."""
    return list(bare.envs) if isinstance(bare, SyncVectorEnv) else []


def flattened_fields(env: Any) -> list[str]:
    """Return the names of the Dict fields that a FlattenObservation joins, in its order."""
    layers = layers_of(env)
    for layer in (*layers, *(one for own in members_of(layers[0])[:1] for one in layers_of(own))):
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
