"""What a game's observations and actions mean, so that a policy can be built to their shape."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tiltyard.core.payloads import Array

SLOTS = 8  # the nearest entities, which are all that an observation holds

Path = tuple[str, ...]  # a name at each level, from the intent down


@dataclass(frozen=True)
class ActionTree:
    """An action is the number of a path. A node is the beginning of one, or a whole one."""

    paths: tuple[Path, ...]
    flat: bool = False  # a path is chosen in one go

    @property
    def depth(self) -> int:
        return 1 if self.flat else len(self.paths[0])

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Level by level, each once."""
        levels = zip(*self.paths, strict=True)
        return tuple(dict.fromkeys(name for level in levels for name in level))

    @cached_property
    def intents(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path[0] for path in self.paths))

    @cached_property
    def named(self) -> Array:
        """[paths, names] bool: the names along each path."""
        return np.array([[name in path for name in self.names] for path in self.paths])

    @cached_property
    def nodes(self) -> tuple[Path, ...]:
        """Level by level, so that the whole paths come last."""
        lengths = range(1, self.depth)
        above = dict.fromkeys(path[:length] for length in lengths for path in self.paths)
        return (*above, *self.paths)

    @cached_property
    def ancestors(self) -> Array:
        """[paths, depth]: the node that each path takes at each level."""
        numbers = {node: number for number, node in enumerate(self.nodes)}
        lengths = [*range(1, self.depth), len(self.paths[0])]
        return np.array([[numbers[path[:length]] for length in lengths] for path in self.paths])


@dataclass(frozen=True)
class Outline:
    """An observation is `SLOTS` entities, the chooser's own features, then a score for each name.

    An entity's first feature says whether the slot is filled.
    """

    features: tuple[str, ...]
    entity_width: int
    tree: ActionTree

    @property
    def entities(self) -> slice:
        return slice(0, SLOTS * self.entity_width)

    @property
    def own(self) -> slice:
        return slice(self.entities.stop, self.scores.start)

    @property
    def scores(self) -> slice:
        return slice(len(self.features) - len(self.tree.names), len(self.features))

    def to_json(self) -> dict[str, Any]:
        return {
            "features": list(self.features),
            "entity_width": self.entity_width,
            "actions": ["/".join(path) for path in self.tree.paths],
            "flat": self.tree.flat,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        paths = tuple(tuple(action.split("/")) for action in stored["actions"])
        tree = ActionTree(paths, stored["flat"])
        return cls(tuple(stored["features"]), stored["entity_width"], tree)

    def difference(self, other: Self) -> str | None:
        """The first, in words."""
        ours, theirs = self.to_json(), other.to_json()
        for kind in ("features", "actions"):
            for one, another in zip(ours[kind], theirs[kind], strict=False):
                if one != another:
                    return f"{one} among their {kind}, where this game has {another}"
        if self.tree.flat != other.tree.flat:
            return f"env.kwargs.flat={str(self.tree.flat).lower()}"
        return None
