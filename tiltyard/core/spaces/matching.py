"""Whether the numbers of one space mean what those of another do. Dict fields match by name."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from tiltyard.core.spaces.actions import centre_and_scale
from tiltyard.core.spaces.observations import Image
from tiltyard.core.spaces.trees import (
    KeyPath,
    Leaf,
    Space,
    categories,
    field_name,
    is_pixel_box,
    leaves,
    squeezed_shape,
)

Meaning = Callable[[Leaf], tuple[Any, ...]]


def observation_meaning(leaf: Leaf) -> tuple[Any, ...]:
    """Return what a policy relies on. A Box reaches it unscaled, so its bounds may change."""
    shape = leaf.shape or ()
    if is_pixel_box(leaf):
        return "pixels", squeezed_shape(shape), Image.of(slice(0), shape)
    if isinstance(leaf, spaces.Box | spaces.MultiBinary):
        return isinstance(leaf, spaces.Box), squeezed_shape(shape)
    return _choices(leaf)


def action_meaning(leaf: Leaf) -> tuple[Any, ...]:
    """Return what a policy relies on. Its outputs are stretched over the bounds of a Box."""
    if not isinstance(leaf, spaces.Box):
        return _choices(leaf)
    # Six digits, so that the same bounds in float32 and in float64 are equal.
    stretch = [f"{value:.6g}" for value in np.concatenate(centre_and_scale(leaf))]
    return np.dtype(leaf.dtype).kind == "f", squeezed_shape(leaf.shape), stretch


def _choices(leaf: Leaf) -> tuple[Any, ...]:
    return "choices", squeezed_shape(leaf.shape or ()), *(one.tolist() for one in categories(leaf))


def meanings(space: Space, meaning: Meaning) -> dict[KeyPath, tuple[Any, ...]]:
    """Return the meaning of each leaf of a space, by its path."""
    return {path: meaning(leaf) for path, leaf in leaves(space)}


def first_difference(kind: str, trained: Space, offered: Space, meaning: Meaning) -> str | None:
    """Describe the first field in which the offered space differs, or return None."""
    old, new = dict(leaves(trained)), dict(leaves(offered))
    if old.keys() != new.keys():
        lost, gained = (
            ", ".join([field_name(kind, path) for path in ours if path not in theirs][:5])
            for ours, theirs in ((old, new), (new, old))
        )
        if () in old.keys() | new.keys():
            ours, theirs = type(trained).__name__, type(offered).__name__
            return f"an {kind} that is a {ours}, where this environment has a {theirs}"
        if lost and gained:
            return f"{lost}, where this environment has {gained}"
        return f"{lost}, which this environment lacks" if lost else f"no {gained}"
    for path, leaf in old.items():
        if meaning(leaf) != meaning(new[path]):
            return _contrast(kind, path, leaf, new[path])
    return None


def other_bounds(trained: Space, offered: Space) -> str | None:
    """Describe the first Box of an observation that has other finite bounds, or return None."""
    new = dict(leaves(offered))
    for path, leaf in leaves(trained):
        other = new.get(path)
        if isinstance(leaf, spaces.Box) and isinstance(other, spaces.Box):
            ours, theirs = (np.ravel([one.low, one.high]).astype(float) for one in (leaf, other))
            are_bounded = np.isfinite(ours).any() and np.isfinite(theirs).any()
            if are_bounded and ours.shape == theirs.shape and not np.allclose(ours, theirs):
                return _contrast("observation", path, leaf, other)
    return None


def _contrast(kind: str, path: KeyPath, trained: Leaf, offered: Leaf) -> str:
    old, new = (str(leaf) for leaf in (trained, offered))
    if trained.shape != offered.shape:  # bounds would only hide that
        old, new = (
            f"a Box of shape {leaf.shape}" if isinstance(leaf, spaces.Box) else str(leaf)
            for leaf in (trained, offered)
        )
    return f"{field_name(kind, path)} in {old}, where this environment has {new}"


def in_order_of(trained: Space, offered: Space) -> Space:
    """Return the offered space with the keys of every Dict in the trained order."""
    if isinstance(trained, spaces.Dict) and isinstance(offered, spaces.Dict):
        keys = [key for key in dict.fromkeys([*trained, *offered]) if key in offered.spaces]
        return spaces.Dict(
            [
                (key, in_order_of(trained.spaces.get(key, offered[key]), offered[key]))
                for key in keys
            ]
        )
    if isinstance(trained, spaces.Tuple) and isinstance(offered, spaces.Tuple):
        return spaces.Tuple(list(map(in_order_of, trained.spaces, offered.spaces)))
    return offered
