"""Gymnasium's spaces as the flat arrays that policies see."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

from gymnasium.spaces import Dict

from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import load_plugin, manifests
from tiltyard.core.spaces.actions import MASK_KEY, ActionLayout
from tiltyard.core.spaces.matching import (
    action_meaning,
    first_difference,
    in_order_of,
    meanings,
    observation_meaning,
)
from tiltyard.core.spaces.observations import ObservationLayout
from tiltyard.core.spaces.trees import space_from_json, space_to_json

__all__ = ["ActionLayout", "ObservationLayout", "Spaces"]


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
        if self.action.mask_order is not None:
            stored["declared_action"] = space_to_json(self.action.declared)
        return stored | ({"outline": self.outline.to_json()} if self.outline else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the spaces that `to_json` stored."""
        observation = ObservationLayout(space_from_json(stored["observation"]))
        declared = space_from_json(stored.get("declared_action", stored["action"]))
        action = ActionLayout(space_from_json(stored["action"]), declared)
        outline = None
        if "outline" in stored:
            (reader,) = (manifest.outline for manifest in manifests() if manifest.outline)
            outline = load_plugin(reader).from_json(stored["outline"])
        return cls(observation, action, stored["masked"], outline)

    def meanings(self) -> tuple[object, object]:
        """Return a value that is equal for two spaces that the same weights can serve."""
        return (
            meanings(self.observation.space, observation_meaning),
            meanings(self.action.space, action_meaning),
        )

    def arranged_as(self, trained: Self, source: str) -> Self:
        """Return these spaces with their fields in the order in which the weights know them.

        Raises `BadInput` for any difference that changes what a number means.
        """
        observed, offered = self.observation.space, self.action.space
        difference = (
            (trained.outline and self.outline and trained.outline.difference(self.outline))
            or first_difference(
                "observation", trained.observation.space, observed, observation_meaning
            )
            or first_difference("action", trained.action.space, offered, action_meaning)
        )
        if difference:
            raise BadInput(f"The weights of {source} were trained with {difference}.")
        action = ActionLayout(in_order_of(trained.action.space, offered), declared=offered)
        observation = ObservationLayout(in_order_of(trained.observation.space, observed))
        mask = observed.spaces.get(MASK_KEY) if isinstance(observed, Dict) else None
        if action.mask_order is not None and not isinstance(mask, Dict | None):
            raise BadInput(
                f"The weights of {source} were trained with the action's fields in another order, "
                f"which the observation's {MASK_KEY} follows. Restore {trained.action.space}."
            )
        return replace(self, observation=observation, action=action)

    def __str__(self) -> str:
        images = "".join(f", an image of {one} among them," for one in self.observation.images)
        return f"{self.observation.size} features{images} and actions in {self.action.space}"
