"""What a game's observations and actions mean, so that a policy can be built to their shape."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tiltyard.core.payloads import Array

SLOTS = 8  # the nearest entities, which are all that an observation holds

ActionPath = tuple[str, ...]  # a name at each level, from the intent down


@dataclass(unsafe_hash=True)
class ActionTree:
    """An action is the number of a path. A node is the beginning of one, or a whole one."""

    paths: tuple[ActionPath, ...]
    flat: bool = False  # a path is chosen in one go

    def __post_init__(self) -> None:
        """No `cached_property`: an export for RLlib pickles this class, and that holds a lock."""
        paths = self.paths
        self.depth = 1 if self.flat else len(paths[0])
        self.intents = tuple(dict.fromkeys(path[0] for path in paths))
        # Both level by level, each once, so that the whole paths are the last nodes.
        levels = zip(*paths, strict=True)
        lengths = [*range(1, self.depth), len(paths[0])]
        self.names = tuple(dict.fromkeys(name for level in levels for name in level))
        self.nodes = tuple(dict.fromkeys(path[:length] for length in lengths for path in paths))
        numbers = {node: number for number, node in enumerate(self.nodes)}
        # [paths, names] bool: the names along each path. [paths, depth]: its node at each level.
        self.named: Array = np.array([[name in path for name in self.names] for path in paths])
        self.ancestors: Array = np.array([[numbers[path[:n]] for n in lengths] for path in paths])

    @property
    def labels(self) -> list[str]:
        """Each path as it is written: `Intent/Tactic/Execution`."""
        return ["/".join(path) for path in self.paths]

    @property
    def intent_of(self) -> Array:
        """[paths]: each one's place among `intents`."""
        return np.array([self.intents.index(path[0]) for path in self.paths])

    def by_name(self) -> dict[str, Array]:
        """[paths] bool, for a name at any level or a whole path, in lower case."""
        names = *self.names, *self.labels
        flags = *self.named.T, *np.eye(len(self.paths), dtype=bool)
        return dict(zip(map(str.lower, names), flags, strict=True))

    def upper_levels(self) -> list[tuple[Array, Array, Array]]:
        """Each one's nodes, the paths through each (repeated to fill), and each path's place."""
        found = []
        for level in self.ancestors.T[:-1]:
            nodes, places = np.unique(level, return_inverse=True)
            widest = np.bincount(places).max()
            through = [np.resize(np.flatnonzero(level == node), widest) for node in nodes]
            found.append((nodes, np.array(through), places))
        return found


@dataclass(frozen=True)
class GameLayout:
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
            "actions": self.tree.labels,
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
