"""Gymnasium's spaces as the flat arrays that policies see, and whether weights fit other spaces.

Weights fit if each number means what it did in training. The fields of a Dict match by name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from gymnasium import spaces

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces.layouts import (
    MASK_KEY,
    ActionLayout,
    Image,
    ObservationLayout,
    centre_and_scale,
)
from tiltyard.core.spaces.trees import (
    KeyPath,
    Leaf,
    Space,
    categories,
    field_name,
    is_pixel_box,
    leaves,
    space_from_json,
    space_to_json,
    squeezed_shape,
)

__all__ = ["ActionLayout", "ObservationLayout", "Spaces"]

_Meaning = Callable[[Leaf], tuple[Any, ...]]


class SpaceOutline(Protocol):
    """What an environment says of its spaces' structure, for a model that is built to fit it."""

    policies: ClassVar[Mapping[str, str]]  # by `policy.name`, the variant with such a model

    def to_json(self) -> dict[str, Any]:
        """Return what a checkpoint stores of it."""

    def difference(self, other: Any) -> str | None:
        """Describe the first difference from another outline, if there is one."""


@dataclass(frozen=True)
class Spaces:
    """All that a policy knows of its environment."""

    observation: ObservationLayout
    action: ActionLayout
    masked: bool = False
    outline: SpaceOutline | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the spaces as a checkpoint stores them."""
        stored = {
            "observation": space_to_json(self.observation.space),
            "action": space_to_json(self.action.space),
            "masked": self.masked,
        }
        if self.observation.grids:  # Weights from before this key have no convolutions for them.
            stored["grids"] = True
        if self.action.mask_order is not None:
            stored["declared_action"] = space_to_json(self.action.declared)
        return stored | ({"outline": self.outline.to_json()} if self.outline else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the spaces that `to_json` stored."""
        observed = space_from_json(stored["observation"])
        observation = ObservationLayout(observed, reads_grids="grids" in stored)
        declared = space_from_json(stored.get("declared_action", stored["action"]))
        action = ActionLayout(space_from_json(stored["action"]), declared)
        outline = None
        if "outline" in stored:
            # An RLModule export pickles this class with its globals, and must need no Tiltyard.
            from tiltyard.core.plugins import load_plugin, manifests

            (reader,) = (manifest.outline for manifest in manifests() if manifest.outline)
            outline = load_plugin(reader).from_json(stored["outline"])
        return cls(observation, action, stored["masked"], outline)

    def meanings(self) -> tuple[object, object]:
        """Return a value that is equal for two spaces that the same weights can serve."""
        return (
            _meanings(self.observation.space, _observation_meaning),
            _meanings(self.action.space, _action_meaning),
        )

    def difference_from(self, other: Self) -> str | None:
        """Describe the first field of the `other` spaces that means something else in these."""
        return _first_difference(
            "observation", other.observation.space, self.observation.space, _observation_meaning
        ) or _first_difference("action", other.action.space, self.action.space, _action_meaning)

    def arranged_as(self, trained: Self, source: str) -> Self:
        """Return these spaces with their fields in the order in which the weights know them.

        Raises `BadInput` for any difference that changes what a number means.
        """
        observed, offered = self.observation.space, self.action.space
        outlined = trained.outline and self.outline and trained.outline.difference(self.outline)
        if difference := outlined or self.difference_from(trained):
            raise BadInput(f"The weights of {source} were trained with {difference}.")
        action = ActionLayout(_in_order_of(trained.action.space, offered), declared=offered)
        ordered = _in_order_of(trained.observation.space, observed)
        observation = ObservationLayout(ordered, reads_grids=bool(trained.observation.grids))
        mask = observed.spaces.get(MASK_KEY) if isinstance(observed, spaces.Dict) else None
        if action.mask_order is not None and not isinstance(mask, spaces.Dict | None):
            raise BadInput(
                f"The weights of {source} were trained with the action's fields in another order, "
                f"which the observation's {MASK_KEY} follows. Restore {trained.action.space}."
            )
        return replace(self, observation=observation, action=action)

    def __str__(self) -> str:
        images = "".join(f", an image of {image} among them," for image in self.observation.images)
        return f"{self.observation.size} features{images} and actions in {self.action.space}"


def _observation_meaning(leaf: Leaf) -> tuple[Any, ...]:
    """Return what a policy relies on. A Box reaches it unscaled, so its bounds may change."""
    shape = leaf.shape or ()
    if is_pixel_box(leaf):
        return "pixels", squeezed_shape(shape), Image.of(slice(0), shape)
    if isinstance(leaf, spaces.Box | spaces.MultiBinary):
        return isinstance(leaf, spaces.Box), squeezed_shape(shape)
    return _choices(leaf)


def _action_meaning(leaf: Leaf) -> tuple[Any, ...]:
    """Return what a policy relies on. Its outputs are stretched over the bounds of a Box."""
    if not isinstance(leaf, spaces.Box):
        return _choices(leaf)
    # Six digits, so that the same bounds in float32 and in float64 are equal.
    stretch = [f"{value:.6g}" for value in np.concatenate(centre_and_scale(leaf))]
    return np.dtype(leaf.dtype).kind == "f", squeezed_shape(leaf.shape), stretch


def _choices(leaf: Leaf) -> tuple[Any, ...]:
    counts, firsts = categories(leaf)
    return "choices", squeezed_shape(leaf.shape or ()), counts.tolist(), firsts.tolist()


def _meanings(space: Space, meaning: _Meaning) -> dict[KeyPath, tuple[Any, ...]]:
    return {path: meaning(leaf) for path, leaf in leaves(space)}


def _first_difference(kind: str, trained: Space, offered: Space, meaning: _Meaning) -> str | None:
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
            ours, theirs = (np.ravel([box.low, box.high]).astype(float) for box in (leaf, other))
            are_bounded = np.isfinite(ours).any() and np.isfinite(theirs).any()
            if are_bounded and ours.shape == theirs.shape and not np.allclose(ours, theirs):
                return _contrast("observation", path, leaf, other)
    return None


def _contrast(kind: str, path: KeyPath, trained: Leaf, offered: Leaf) -> str:
    by_shape = trained.shape != offered.shape  # A Box's bounds would only hide that difference.
    old, new = (
        f"a Box of shape {leaf.shape}" if by_shape and isinstance(leaf, spaces.Box) else str(leaf)
        for leaf in (trained, offered)
    )
    return f"{field_name(kind, path)} in {old}, where this environment has {new}"


def _in_order_of(trained: Space, offered: Space) -> Space:
    """Return the offered space with the keys of every Dict in the trained order."""
    if isinstance(trained, spaces.Dict) and isinstance(offered, spaces.Dict):
        keys = [key for key in dict.fromkeys([*trained, *offered]) if key in offered.spaces]
        known = {**offered.spaces, **trained.spaces}
        return spaces.Dict([(key, _in_order_of(known[key], offered[key])) for key in keys])
    if isinstance(trained, spaces.Tuple) and isinstance(offered, spaces.Tuple):
        return spaces.Tuple(list(map(_in_order_of, trained.spaces, offered.spaces)))
    return offered
