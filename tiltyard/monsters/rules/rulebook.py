"""Rules applied to one game: hard rules make action masks, and soft rules make scores."""

from typing import NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.rules.conditions import Term, holds, parse_condition
from tiltyard.monsters.rules.file import WEIGHT, RuleFile


class RuleJudgement(NamedTuple):
    """What the rules make of each row's action. Every array is [rows]."""

    violations: Array  # hard rules broken
    occasions: Array  # soft rules that applied, and that could be either kept or broken
    lapses: Array  # those of the occasions that were broken
    penalties: Array


class Rulebook:
    """A rule file compiled for one game's features and actions."""

    def __init__(self, file: RuleFile | None, outline: GameLayout) -> None:
        self.rules = file.rules if file else ()
        self._outline, tree = outline, outline.tree
        self.conditions: list[Term] = []
        named = np.zeros((len(self.rules), len(tree.names)), np.float32)
        for number, rule in enumerate(self.rules):
            assert file
            with file.document.errors_at("rules", number, "when"):
                self.conditions.append(parse_condition(rule.when, outline))
            named[number, _read_actions(file, number, tree.names)] = 1

        self.is_hard = np.array([rule.is_hard for rule in self.rules], bool)
        hard = np.flatnonzero(self.is_hard).tolist()
        self.precedence = sorted(hard, key=lambda number: not self.rules[number].never)
        is_for = np.array([rule.verb in ("only", "prefer") for rule in self.rules], bool)[:, None]
        weights = np.array([rule.weight for rule in self.rules], np.float32)
        self.breaks = (named @ tree.named.T > 0) != is_for  # [rules, actions]
        self._forbids = (self.breaks & self.is_hard[:, None]).astype(np.float32)
        self._scores = np.where(is_for, named, -named) * (weights * ~self.is_hard)[:, None]
        self._costs = weights * np.float32(file.penalty / WEIGHT if file else 0)

    def firing(self, features: Array) -> Array:
        """Return [rows, rules] bool: whether each rule's condition holds."""
        fires = np.empty((len(features), len(self.rules)), bool)
        for number, condition in enumerate(self.conditions):
            fires[:, number] = holds(condition, features, self._outline)
        return fires

    def permitted(self, fires: Array) -> Array:
        """Return [rows, actions] bool: the actions that no firing hard rule forbids."""
        return np.asarray(fires.astype(np.float32) @ self._forbids == 0)

    def narrow_to_soft_rules(self, fires: Array, masks: Array) -> Array:
        """Narrow the masks to the actions that keep every soft rule, where there are any."""
        kept = masks & ((fires & ~self.is_hard).astype(np.float32) @ self.breaks == 0)
        return np.where(kept.any(1, keepdims=True), kept, masks)

    def resolve_conflicts(self, fires: Array, legal: Array) -> tuple[Array, Array]:
        """Return the allowed actions, and [rows, rules] the hard rules set aside to leave some.

        Each `never` applies and then each `only`, in the file's order, unless it leaves no action.
        """
        allowed, set_aside = legal.copy(), np.zeros_like(fires)
        for rule in self.precedence:
            left = allowed & ~(fires[:, rule, None] & self.breaks[rule])
            set_aside[:, rule] = ~left.any(1)
            allowed = np.where(set_aside[:, rule, None], allowed, left)
        return allowed, set_aside

    def scores(self, fires: Array) -> Array:
        """Return the soft rules' scores, [rows, names]. An action has the sum of its names'."""
        return np.asarray(fires.astype(np.float32) @ self._scores)

    def judge(self, fires: Array, masks: Array, actions: Array) -> RuleJudgement:
        """Count the rules that each action breaks, given the `masks` that it was chosen from."""
        counts, penalties = np.zeros((3, len(fires)), np.int64), np.zeros(len(fires), np.float32)
        _judge(self.breaks, self.is_hard, self._costs, fires, masks, actions, counts, penalties)
        violations, occasions, lapses = counts
        return RuleJudgement(violations, occasions, lapses, penalties)


def lore_rulebook(lore: RuleFile | None, outline: GameLayout) -> Rulebook:
    """Return the lore's behaviours as a rulebook, and refuse any hard rule among them."""
    book = Rulebook(lore, outline)
    if lore and book.is_hard.any():
        raise BadInput(f"{lore.document.source} has a hard rule. Lore has only prefer and avoid.")
    return book


def rules_with_a_choice(book: Rulebook, fires: Array, masks: Array) -> Array:
    """Return [rows, rules] bool: the rules that fire, and that could be either kept or broken."""
    breaking = masks.astype(np.float32) @ book.breaks.T.astype(np.float32)
    return np.asarray(fires & (breaking > 0) & (breaking < masks.sum(1)[:, None]))


@compiled
def _judge(
    breaks: Array,
    is_hard: Array,
    costs: Array,
    fires: Array,
    masks: Array,
    actions: Array,
    counts: Array,
    penalties: Array,
) -> None:
    violations, occasions, lapses = counts[0], counts[1], counts[2]
    for row in range(len(fires)):
        for rule in range(len(breaks)):
            if not fires[row, rule]:
                continue
            is_broken = breaks[rule, actions[row]]
            if is_hard[rule]:
                violations[row] += is_broken
                penalties[row] += is_broken * costs[rule]
            elif _has_a_choice(masks[row], breaks[rule]):
                occasions[row] += 1
                lapses[row] += is_broken
                penalties[row] += is_broken * costs[rule]


@inner
def _has_a_choice(mask: Array, breaks: Array) -> bool:
    can_break = can_keep = False
    for action in range(len(mask)):
        can_break |= mask[action] and breaks[action]
        can_keep |= mask[action] and not breaks[action]
    return can_break and can_keep


def _read_actions(file: RuleFile, number: int, names: tuple[str, ...]) -> list[int]:
    rule, known = file.rules[number], [name.lower() for name in names]
    for index, name in enumerate(rule.actions):
        if name.lower() not in known:
            hint = suggest(name, names) or f" Valid: {', '.join(names)}."
            path = "rules", number, rule.verb, index
            raise file.document.problem(path, f"unknown action {name!r:.80}.{hint}")
    return [known.index(name.lower()) for name in rule.actions]
