"""Gymnasium's spaces as the flat arrays that policies see."""

from dataclasses import dataclass, replace
from typing import Any, Self

from gymnasium.spaces import Dict

from tiltyard.core.errors import BadInput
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
from tiltyard.monsters.game.outline import GameLayout

__all__ = ["ActionLayout", "ObservationLayout", "Spaces"]


@dataclass(frozen=True)
class Spaces:
    """All that a policy knows of its environment."""

    observation: ObservationLayout
    action: ActionLayout
    masked: bool = False
    outline: GameLayout | None = None  # of a game

    def to_json(self) -> dict[str, Any]:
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
        observation = ObservationLayout(space_from_json(stored["observation"]))
        declared = space_from_json(stored.get("declared_action", stored["action"]))
        action = ActionLayout(space_from_json(stored["action"]), declared)
        outline = GameLayout.from_json(stored["outline"]) if "outline" in stored else None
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
        seen, done = self.observation.space, self.action.space
        difference = (
            (trained.outline and self.outline and trained.outline.difference(self.outline))
            or first_difference("observation", trained.observation.space, seen, observation_meaning)
            or first_difference("action", trained.action.space, done, action_meaning)
        )
        if difference:
            raise BadInput(f"The weights of {source} were trained with {difference}.")
        action = ActionLayout(in_order_of(trained.action.space, done), declared=done)
        observation = ObservationLayout(in_order_of(trained.observation.space, seen))
        mask = seen.spaces.get(MASK_KEY) if isinstance(seen, Dict) else None
        if action.mask_order is not None and not isinstance(mask, Dict | None):
            raise BadInput(
                f"The weights of {source} were trained with the action's fields in another order, "
                f"which the observation's {MASK_KEY} follows. Restore {trained.action.space}."
            )
        return replace(self, observation=observation, action=action)

    def __str__(self) -> str:
        images = "".join(f", an image of {one} among them," for one in self.observation.images)
        return f"{self.observation.size} features{images} and actions in {self.action.space}"
