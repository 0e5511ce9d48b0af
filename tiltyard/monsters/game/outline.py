"""What a game's observations and actions mean, so that a policy can be built to their shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from tiltyard.core.payloads import Array

SLOTS = 8  # An observation holds only this many entities, the nearest.
NETWORK_POLICIES = ("ppo", "ppo-lagrangian", "distil")  # These train a game's own network.

ActionPath = tuple[str, ...]  # a name at each level, from the intent down


@dataclass(unsafe_hash=True)
class ActionTree:
    """A side's actions. Each action is the index of a path, and a node is a prefix of a path."""

    paths: tuple[ActionPath, ...]
    flat: bool = False  # A flat tree chooses a whole path in one step.

    def __post_init__(self) -> None:
        """Avoid `cached_property`, whose lock would stop RLlib's export from pickling this."""
        paths = self.paths
        self.depth = 1 if self.flat else len(paths[0])
        self.intents = tuple(dict.fromkeys(path[0] for path in paths))
        # Names and nodes are listed level by level, so that the whole paths are the last nodes.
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
        """The index in `intents` of each path's intent."""
        return np.array([self.intents.index(path[0]) for path in self.paths])

    def by_name(self) -> dict[str, Array]:
        """Return the [paths] bool that each name or whole path selects, keyed in lower case."""
        names = *self.names, *self.labels
        flags = *self.named.T, *np.eye(len(self.paths), dtype=bool)
        return dict(zip(map(str.lower, names), flags, strict=True))

    def upper_levels(self) -> list[tuple[Array, Array, Array]]:
        """Return, for each held level, its nodes, their paths (padded), and each path's node."""
        levels = []
        for level in self.ancestors.T[:-1]:
            nodes, indices = np.unique(level, return_inverse=True)
            widest = np.bincount(indices).max()
            through = [np.resize(np.flatnonzero(level == node), widest) for node in nodes]
            levels.append((nodes, np.array(through), indices))
        return levels


@dataclass(frozen=True)
class GameLayout:
    """The place of each feature in an observation, and the tree of actions.

    An observation is `SLOTS` entities, the side's own features, and then a score for each action
    name. An entity's first feature says whether its slot is filled. Environments, networks and
    bundles hold their layout as `outline`.
    """

    features: tuple[str, ...]
    entity_width: int
    tree: ActionTree

    policies: ClassVar[Mapping[str, str]] = {"ppo": "tiltyard.monsters.policy.tree_ppo:TreePPO"}

    @property
    def entities(self) -> slice:
        """The columns of the entity slots."""
        return slice(0, SLOTS * self.entity_width)

    @property
    def own(self) -> slice:
        """The columns of `self`, `world`, the recent actions and the clocks."""
        return slice(self.entities.stop, self.scores.start)

    @property
    def scores(self) -> slice:
        """The columns of the soft rules' scores."""
        return slice(len(self.features) - len(self.tree.names), len(self.features))

    def to_json(self) -> dict[str, Any]:
        """Return the layout as runs and bundles store it."""
        return {
            "features": list(self.features),
            "entity_width": self.entity_width,
            "actions": self.tree.labels,
            "flat": self.tree.flat,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Rebuild a layout from what `to_json` returned."""
        paths = tuple(tuple(action.split("/")) for action in stored["actions"])
        tree = ActionTree(paths, stored["flat"])
        return cls(tuple(stored["features"]), stored["entity_width"], tree)

    def difference(self, other: Self) -> str | None:
        """Describe the first difference from another layout, or return None."""
        ours, theirs = self.to_json(), other.to_json()
        for kind in ("features", "actions"):
            for name, other_name in zip(ours[kind], theirs[kind], strict=False):
                if name != other_name:
                    return f"{name} among their {kind}, where this game has {other_name}"
        if self.tree.flat != other.tree.flat:
            return f"env.kwargs.flat={str(self.tree.flat).lower()}"
        return None
