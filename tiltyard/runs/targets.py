"""A recipe's `targets`: the scores without which the registry refuses what it has trained."""

from collections.abc import Mapping
from typing import Self

from pydantic import model_validator

from tiltyard.core.config import Section


class Target(Section):
    """The range in which one score must lie."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs a min or a max")
        return self


def missed_targets(
    targets: Mapping[str, Mapping[str, float | None] | None], scores: Mapping[str, float | None]
) -> list[str]:
    """Return a phrase for each target that the scores miss."""
    misses = []
    scores = {name.lower(): score for name, score in scores.items()}
    for name, target in targets.items():
        if not target:
            continue
        if (score := scores.get(name)) is None:
            misses.append(f"{name} was not measured")
        elif (least := target.get("min")) is not None and score < least:
            misses.append(f"{name} is {score:.4g}, under {least:g}")
        elif (most := target.get("max")) is not None and score > most:
            misses.append(f"{name} is {score:.4g}, over {most:g}")
    return misses
