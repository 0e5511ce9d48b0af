"""Gymnasium's spaces as the flat arrays that policies see."""

from dataclasses import dataclass
from typing import Any, Self

from tiltyard.core.outline import Outline
from tiltyard.core.spaces.actions import ActionLayout
from tiltyard.core.spaces.observations import ObservationLayout
from tiltyard.core.spaces.trees import describe, rebuild

__all__ = ["ActionLayout", "ObservationLayout", "Spaces"]


@dataclass(frozen=True)
class Spaces:
    """All that a policy knows of its environment."""

    observation: ObservationLayout
    action: ActionLayout
    masked: bool = False
    outline: Outline | None = None  # of a game

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": describe(self.observation.space),
            "action": describe(self.action.space),
            "masked": self.masked,
        } | ({"outline": self.outline.to_json()} if self.outline else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        observation, action = rebuild(stored["observation"]), rebuild(stored["action"])
        outline = Outline.from_json(stored["outline"]) if "outline" in stored else None
        return cls(ObservationLayout(observation), ActionLayout(action), stored["masked"], outline)

    def fits(self, other: Self) -> bool:
        """Whether weights made for one serve the other."""
        images = zip(self.observation.images, other.observation.images, strict=False)
        return (
            self.observation.size == other.observation.size
            and all(ours == theirs for ours, theirs in images)
            and self.action.choices == other.action.choices
            and self.action.continuous == other.action.continuous
        )

    def __str__(self) -> str:
        images = "".join(f", an image of {one} among them," for one in self.observation.images)
        return f"{self.observation.size} features{images} and actions in {self.action.space}"
