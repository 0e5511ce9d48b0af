"""What Tiltyard's own environments may add to Gymnasium's interface."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.routes import Route
from tiltyard.core.spaces import SpaceOutline


class BuiltIn:
    """The base of Tiltyard's own environments, which may declare metrics and read files."""

    metrics: Mapping[str, str] = {}  # from keys of `info` to the metrics that they become
    outline: SpaceOutline | None = None

    @classmethod
    def read_files(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments with their files read, so that no worker needs those files."""
        return kwargs

    @staticmethod
    def refuse_others(kwargs: Mapping[str, Any], known: Sequence[str]) -> None:
        """Raise `BadInput` for any argument that is not among the known ones."""
        for key in (key for key in kwargs if key not in known):
            hint = suggest(key, known) or f" Valid: {', '.join(known)}."
            raise BadInput(f"This environment takes no env.kwargs.{key}.{hint}")

    def route(self) -> Route | None:
        """Return the route of the first environment's episode so far, if it records one."""
        return None
