"""Nested Dict and Tuple spaces: their leaves, values of their shape, and their form in JSON."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array

Space = spaces.Space[Any]
LEAF_TYPES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
Leaf: TypeAlias = "spaces.Box | spaces.Discrete[Any] | spaces.MultiDiscrete | spaces.MultiBinary"
KeyPath = tuple[Any, ...]  # the keys and positions that lead to a leaf


def leaves(space: Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Leaf]]:
    """Yield each space that is not a Dict or a Tuple, with its path."""
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, part in enumerate(space.spaces):
            yield from leaves(part, (*path, position))
    elif isinstance(space, LEAF_TYPES):
        yield path, space
    else:
        raise BadInput(
            f"The environment has a {type(space).__module__}.{type(space).__name__} space. "
            "Tiltyard takes Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple."
        )


def field_name(kind: str, path: KeyPath) -> str:
    """Return a leaf's name for a message, such as `observation['goal'][0]`."""
    return kind + "".join(f"[{key!r}]" for key in path)


def is_pixel_box(leaf: Leaf) -> bool:
    """Return whether a leaf is a Box of bytes up to 255."""
    return (
        isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8 and bool((leaf.high == 255).all())
    )


def squeezed_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape without its axes of length 1, which put no number in another place."""
    return tuple(length for length in shape if length != 1)


def pick(value: Any, path: KeyPath) -> Any:
    """Return the part of a nested value or space at that path."""
    for key in path:
        value = value[key]
    return value


def assemble(space: Space, parts: Iterator[Any]) -> Any:
    """Return a value that is nested as `space` is, from one part for each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, parts) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, parts) for part in space.spaces)
    return next(parts)


def categories(leaf: Leaf) -> tuple[Array, Array]:
    """Return how many values each element of a discrete leaf takes, and the first of them."""
    if isinstance(leaf, spaces.Discrete):
        return np.array([leaf.n], np.int64), np.array([leaf.start], np.int64)
    if isinstance(leaf, spaces.MultiDiscrete):
        return leaf.nvec.ravel().astype(np.int64), leaf.start.ravel().astype(np.int64)
    count = int(np.prod(leaf.shape))
    return np.full(count, 2), np.zeros(count, np.int64)


def space_to_json(space: Space) -> dict[str, Any]:
    """Return a space as plain values, which `space_from_json` reads."""
    if isinstance(space, spaces.Dict):
        parts = [[key, space_to_json(part)] for key, part in space.items()]
        return {"type": "Dict", "parts": parts}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    array = {"shape": list(space.shape or ()), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **array, **counts}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **array, "low": _as_text(space.low), "high": _as_text(space.high)}
    return {"type": "MultiBinary", **array}


def space_from_json(stored: dict[str, Any]) -> Space:
    """Return the space that `space_to_json` stored."""
    match stored["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in stored["parts"]])
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in stored["parts"]])
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["nvec"], stored["dtype"], start=stored["start"])
        case "MultiBinary":
            shape = stored["shape"]
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    low, high = (
        np.resize(_from_text(stored[bound], stored["dtype"]), stored["shape"])
        for bound in ("low", "high")
    )
    return spaces.Box(low, high, dtype=stored["dtype"])


def _as_text(bounds: Array) -> list[str]:
    """Return bounds as text, since strict JSON has no infinity. Equal ones share one entry."""
    flat = bounds.ravel().astype(np.uint8) if bounds.dtype == bool else bounds.ravel()
    return [repr(bound) for bound in (flat[:1] if (flat == flat[:1]).all() else flat).tolist()]


def _from_text(bounds: list[str], dtype: str) -> Array:
    read = float if np.dtype(dtype).kind == "f" else int
    return np.array([read(bound) for bound in bounds], dtype)
