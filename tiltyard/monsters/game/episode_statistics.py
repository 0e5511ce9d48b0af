"""The statistics of each fight: rule violations, compliance, intents and adherence to lore."""

from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import ActionTree, GameLayout
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook, RuleJudgement

_COUNTS = ("steps", "violations", "occasions", "lapses")

LORE_ADHERENCE = "lore_adherence"
SHOWN_FROM = 0.5  # A behaviour is shown if it is kept on this share of its occasions.


class FightStatistics:
    """Counts what happens in each fight, and turns the counts into metrics."""

    def __init__(self, tree: ActionTree, tick_ms: int, count: int) -> None:
        self._shares = [f"intent/{name}" for name in tree.intents]
        self._intent_of = tree.intent_of
        self._seconds = tick_ms / 1000
        self._counts = np.zeros((len(_COUNTS), count), np.int64)
        self._intents = np.zeros((count, len(tree.intents)), np.int64)
        self._has_foes = np.ones(count, bool)

    @property
    def metrics(self) -> dict[str, str]:
        """The name of the metric that each key of `info` becomes."""
        same = "violation_rate", "compliance", "time_to_kill", *self._shares
        return {"success": "success_rate", **{key: key for key in same}, "crashed": "crash_rate"}

    @property
    def steps(self) -> Array:
        """The length of each fight so far, in ticks."""
        return self._counts[0]  # type: ignore[no-any-return]

    def memory(self) -> dict[str, Array]:
        """Return views of the counts, with a row for each fight, for saving and copying."""
        counts = dict(zip(_COUNTS, self._counts, strict=True))
        return counts | {"intents": self._intents, "has_foes": self._has_foes}

    def begin(self, rows: Array, has_foes: list[bool]) -> None:
        """Clear the counts of fights that begin anew."""
        self._counts[:, rows] = self._intents[rows] = 0
        self._has_foes[rows] = has_foes

    def add(self, playing: Array, actions: Array, judgement: RuleJudgement) -> None:
        """Count one tick of the fights that are `playing`."""
        self._counts += playing * np.array(
            [playing, judgement.violations > 0, judgement.occasions, judgement.lapses]
        )
        self._intents[np.arange(len(actions)), self._intent_of[actions]] += playing

    def info(self, won: Array, crashed: Array) -> dict[str, Any]:
        """Return each fight's statistics. As in Gymnasium, `_key` says which rows have `key`."""
        steps, violations, occasions, lapses = self._counts
        shares = self._intents.T / np.maximum(steps, 1)
        found = {
            "success": (won, ~crashed),
            "violation_rate": (violations / np.maximum(steps, 1), steps > 0),
            "compliance": (1 - lapses / np.maximum(occasions, 1), occasions > 0),
            "time_to_kill": (steps * self._seconds, won & self._has_foes),
            **{key: (row, steps > 0) for key, row in zip(self._shares, shares, strict=True)},
            "crashed": (crashed, np.ones_like(won)),
        }
        return {key: values for key, (values, _) in found.items()} | {
            f"_{key}": is_present for key, (_, is_present) in found.items()
        }


class LoreAdherence:
    """Counts how often a monster keeps to the behaviours of its lore, which are soft rules.

    Only ticks on which the intent is free are counted, since a committed monster has no choice.
    """

    def __init__(self, lore: RuleFile, outline: GameLayout, count: int) -> None:
        self.book = lore_rulebook(lore, outline)
        self.counts = np.zeros((count, 2, len(self.book.rules)), np.int64)  # kept, and lapsed
        self.is_stood_in_for = np.zeros(count, bool)  # A stand-in move earns no credit.

    def add(self, rows: Array, features: Array, masks: Array, actions: Array) -> None:
        """Count one tick. Where two behaviours conflict, keeping one does not break the other."""
        if not len(rows):
            return
        occasions = rules_with_a_choice(self.book, self.book.firing(features), masks)
        broken = occasions.astype(np.float32) @ self.book.breaks
        fewest = broken.min(1, where=masks, initial=np.inf)
        could_do_better = broken[np.arange(len(rows)), actions] > fewest
        is_broken = self.book.breaks[:, actions].T
        is_absent = self.is_stood_in_for[rows, None]
        self.counts[rows, 0] += occasions & ~is_broken & ~is_absent
        self.counts[rows, 1] += occasions & (is_broken & could_do_better[:, None] | is_absent)

    def info(self) -> dict[str, Array]:
        """Return the share of behaviours that each fight showed, among those that applied in it."""
        kept, occasions = self.counts[:, 0], self.counts.sum(1)
        arisen = (occasions > 0).sum(1)
        shown = ((occasions > 0) & (kept >= SHOWN_FROM * occasions)).sum(1)
        return {LORE_ADHERENCE: shown / np.maximum(arisen, 1), f"_{LORE_ADHERENCE}": arisen > 0}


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
