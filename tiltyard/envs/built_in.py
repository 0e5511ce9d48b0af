"""What Tiltyard's own environments may add to Gymnasium's interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.routes import Route
from tiltyard.monsters.game.outline import GameLayout


class BuiltIn:
    metrics: Mapping[str, str] = {}  # keys of `info`, and the metrics that they become
    outline: GameLayout | None = None
    takes_rules: ClassVar[bool] = False  # as the argument `rules`

    @classmethod
    def files_to_keep(cls, kwargs: dict[str, Any]) -> dict[str, str]:
        """By argument, the YAML text that a run keeps a copy of. From what `read_files` gave."""
        return {}

    @classmethod
    def default_rules(cls, kwargs: dict[str, Any]) -> Path | None:
        return None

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
