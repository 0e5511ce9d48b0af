"""What Tiltyard's own environments may add to Gymnasium's interface."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.routes import Route
from tiltyard.core.spaces import SpaceOutline


class BuiltIn:
    metrics: Mapping[str, str] = {}  # keys of `info`, and the metrics that they become
    outline: SpaceOutline | None = None

    @classmethod
    def read_files(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments with their files read. The driver does it, so that no worker needs them."""
        return kwargs

    @staticmethod
    def refuse_others(kwargs: Mapping[str, Any], known: Sequence[str]) -> None:
        for key in (key for key in kwargs if key not in known):
            hint = suggest(key, known) or f" Valid: {', '.join(known)}."
            raise BadInput(f"This environment takes no env.kwargs.{key}.{hint}")

    def route(self) -> Route | None:
        """Of the first environment's episode so far."""
        return None
