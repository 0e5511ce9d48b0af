"""What one step can be, and how it becomes an action at every tick.

A move is a tactic, the execution to use whenever it can be, and one to use otherwise. It lasts
until the intent is free to change, or the tactic becomes impossible.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.declaration import Side
from tiltyard.monsters.game.outline import ActionPath, GameLayout

MOST_MOVES, MOST_HOLDS = 4096, 4
NO_MOVE = -1  # This stands for no move, and for no action.
FIELDS = ("type", "target", "params", "timing", "metadata", "expected")
CHANGES = ("down", "same", "up")
_PARAMS = {1: (), 2: ("execution", "otherwise"), 3: ("tactic", "execution", "otherwise")}


class MalformedStep(ValueError):
    """A step does not fit the schema. The message is for the model that wrote it."""


class Moves:
    """Numbers a side's moves, and converts between them, actions and a step's JSON."""

    def __init__(self, side: Side, outline: GameLayout) -> None:
        self.paths, self._targets = side.actions, side.briefing.targets
        self.stakes = side.stakes
        self.branches: dict[ActionPath, list[int]] = defaultdict(list)  # a tactic's actions
        for action, path in enumerate(self.paths):
            self.branches[path[:-1] or path].append(action)
        if sum(n * max(n - 1, 1) for n in map(len, self.branches.values())) > MOST_MOVES:
            raise BadInput(f"The tactics make over {MOST_MOVES:,} pairs of executions: split some.")
        pairs = [
            (first, second, siblings)
            for siblings in self.branches.values()
            for first in siblings
            for second in [other for other in siblings if other != first] or [first]
        ]
        self.first, self.second = np.array([pair[:2] for pair in pairs]).T
        self.leading = np.unique(self.first, return_index=True)[1]  # a move for each action
        # Each move's actions in the order in which it tries them, and then `NO_MOVE`.
        self._orders = np.full((len(pairs), max(map(len, self.branches.values()))), NO_MOVE)
        self._uses = np.zeros((len(self.paths), len(pairs)), np.float32)
        for move, (first, second, siblings) in enumerate(pairs):
            self._orders[move, : len(siblings)] = list(dict.fromkeys([first, second, *siblings]))
            self._uses[siblings, move] = 1
        # [parts, moves]: a move is made of the nodes above its execution, and its other execution.
        nodes, numbers = len(side.tree.nodes), np.arange(len(pairs))
        self.parts = np.zeros((nodes + len(self.paths), len(pairs)), np.float32)
        self.parts[side.tree.ancestors[self.first].T, numbers] = 1
        self.parts[nodes + self.second, numbers] = 1
        self._intents = side.tree.ancestors[:, 0].astype(np.int64)
        self._clocks = [n for n, name in enumerate(outline.features) if name.startswith("clock.")]
        self._params = _PARAMS[len(self.paths[0])]
        self._numbers = {self.names(move): move for move in range(len(pairs))}

    def __len__(self) -> int:
        return len(self.first)

    def names(self, move: int) -> ActionPath:
        """Return the move's `type`, followed by the values of its `params`."""
        path = self.paths[self.first[move]]
        return (*path, self.paths[self.second[move]][-1]) if self._params else path

    def possible(self, masks: Array) -> Array:
        """Return [rows, moves] bool: the moves whose tactic has some allowed action."""
        return np.asarray(masks.astype(np.float32) @ self._uses > 0)

    def actions(self, moves: Array, masks: Array) -> Array:
        """Return each move's action for this tick, or `NO_MOVE` where the move is not possible."""
        actions = np.empty(len(masks), np.int64)
        moves = np.array(np.broadcast_to(moves, len(masks)), np.int64)
        _choose_actions(self._orders, moves, np.array(masks, bool, order="C"), actions)
        return actions

    def cheapest(self, masks: Array, now: Array, later: Array) -> Array:
        """Return [rows, moves] bool: the possible moves with the least cost, if that is finite.

        A move costs `now` of the action that it takes at this tick, plus `later` of its first
        execution. Both are [rows, actions].
        """
        cheapest = np.empty((len(masks), len(self)), bool)
        costs = np.empty(len(self), np.float32)
        _find_cheapest(self._orders, np.array(masks, bool, order="C"), now, later, costs, cheapest)
        return cheapest

    def is_free(self, features: Array, masks: Array) -> Array:
        """Return [rows] bool: whether the intent may change at this tick."""
        has_choice = np.empty(len(masks), bool)
        _find_choices(self._intents, np.array(masks, bool, order="C"), has_choice)
        return np.asarray(has_choice | ~features[:, self._clocks].any(1))

    def is_due(self, last_actions: Array, features: Array, masks: Array) -> Array:
        """Return [rows] bool: whether the step that the last actions were part of has ended."""
        is_impossible = self.actions(self.leading[last_actions], masks) == NO_MOVE
        return np.asarray(self.is_free(features, masks) | is_impossible)

    def target(self, move: int) -> str:
        """Return the name of the move's target, as the declaration's `briefing` gives it."""
        named = (self._targets.get(name) for name in self.paths[self.first[move]][::-1])
        return next(filter(None, named), "nearest")

    def write(self, move: int, because: str, changes: Mapping[str, str], holds: int = 1) -> str:
        """Return a step's JSON, with its reason and the changes that it expects."""
        return json.dumps(self._step(move, because, changes, holds))

    def _step(self, move: int, because: str, changes: Any, holds: int = 1) -> dict[str, Any]:
        intent, *params = self.names(move)
        named = dict(zip(self._params, params, strict=True))
        values = intent, self.target(move), named, {"holds": holds}, {"because": because}, changes
        return dict(zip(FIELDS, values, strict=True))

    def read(self, action: Mapping[str, Any]) -> tuple[int, int]:
        """Return a step's move and for how many holds it lasts, or raise `MalformedStep`."""
        if missing := [name for name in FIELDS if name not in action]:
            raise MalformedStep(f"The action lacks {', '.join(missing)}.")
        for name in (name for name in FIELDS[2:] if not isinstance(action[name], dict)):
            raise MalformedStep(f"{name} should be an object.")
        if set(action["params"]) != set(self._params):
            raise MalformedStep(f"params should have {', '.join(self._params) or 'nothing'}.")
        names = tuple(map(str, [action["type"], *map(action["params"].get, self._params)]))
        if (move := self._numbers.get(names)) is None:
            raise MalformedStep(self._first_unknown(names))
        if action["target"] != self.target(move):
            raise MalformedStep(f"The target of {'/'.join(names[:2])} is {self.target(move)}.")
        holds = action["timing"].get("holds")
        if type(holds) is not int or not 1 <= holds <= MOST_HOLDS:
            raise MalformedStep(f"timing.holds should be a whole number from 1 to {MOST_HOLDS}.")
        expected = action["expected"]
        are_changes = all(change in CHANGES for change in expected.values())
        if set(expected) != set(self.stakes) or not are_changes:
            changes, stakes = " or ".join(CHANGES), ", ".join(self.stakes)
            raise MalformedStep(f"expected says {changes} for {stakes}.")
        return move, holds

    def _first_unknown(self, names: ActionPath) -> str:
        known = list(self._numbers)
        for level, (kind, name) in enumerate(zip(("type", *self._params), names, strict=True)):
            if not (narrowed := [move for move in known if move[level] == name]):
                return str(unknown_name(kind, f"{name:.40}", {move[level] for move in known}))
            known = narrowed
        raise AssertionError(names)

    def schema(self, moves: Array, known: Mapping[int, Mapping[str, str]]) -> dict[str, Any]:
        """Return a JSON Schema for one of these moves. `known` fixes the changes seen already."""
        changes = object_schema({name: {"enum": list(CHANGES)} for name in self.stakes})
        options, any_changes = [], {"expected": changes}
        for move in moves.tolist():
            step = self._step(move, "model", known.get(move))
            fields = {name: {"const": value} for name, value in step.items()}
            options.append(object_schema(fields if move in known else fields | any_changes))
        return {"anyOf": options}


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of an object that has exactly these properties."""
    strict = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | strict


@inner
def _first_allowed(orders: Array, move: int, masks: Array, row: int) -> int:
    for place in range(orders.shape[1]):
        action = orders[move, place]
        if action == NO_MOVE or masks[row, action]:
            return int(action)
    return NO_MOVE


@compiled
def _choose_actions(orders: Array, moves: Array, masks: Array, actions: Array) -> None:
    for row, move in enumerate(moves):
        actions[row] = NO_MOVE if move == NO_MOVE else _first_allowed(orders, move, masks, row)


@compiled
def _find_cheapest(
    orders: Array, masks: Array, now: Array, later: Array, costs: Array, cheapest: Array
) -> None:
    for row in range(len(masks)):
        least = np.inf
        for move in range(len(orders)):
            action = _first_allowed(orders, move, masks, row)
            is_possible = action != NO_MOVE
            costs[move] = now[row, action] + later[row, orders[move, 0]] if is_possible else np.inf
            least = min(least, costs[move])
        for move in range(len(orders)):
            cheapest[row, move] = costs[move] == least and least < np.inf


@compiled
def _find_choices(intents: Array, masks: Array, has_choice: Array) -> None:
    for row in range(len(masks)):
        seen, has_choice[row] = -1, False
        for action in range(len(intents)):
            if masks[row, action]:
                if seen not in (-1, intents[action]):
                    has_choice[row] = True
                    break
                seen = intents[action]
