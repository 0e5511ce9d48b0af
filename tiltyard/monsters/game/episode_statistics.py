"""What is counted of each fight, and the metrics that it becomes."""

from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import ActionTree, GameLayout
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook, RuleJudgement

_COUNTS = ("steps", "violations", "occasions", "lapses")

LORE_ADHERENCE = "lore_adherence"
SHOWN_FROM = 0.5  # of its occasions, on which a behaviour has to be kept


class FightStatistics:
    def __init__(self, tree: ActionTree, tick_ms: int, count: int) -> None:
        self._shares = [f"intent/{name}" for name in tree.intents]
        self._intent_of = tree.intent_of
        self._seconds = tick_ms / 1000
        self._counts = np.zeros((len(_COUNTS), count), np.int64)
        self._intents = np.zeros((count, len(tree.intents)), np.int64)
        self._has_foes = np.ones(count, bool)

    @property
    def metrics(self) -> dict[str, str]:
        """From the keys of `info`."""
        same = "violation_rate", "compliance", "time_to_kill", *self._shares
        return {"success": "success_rate", **{key: key for key in same}, "crashed": "crash_rate"}

    @property
    def steps(self) -> Array:
        return self._counts[0]  # type: ignore[no-any-return]

    def memory(self) -> dict[str, Array]:
        counts = dict(zip(_COUNTS, self._counts, strict=True))
        return counts | {"intents": self._intents, "has_foes": self._has_foes}

    def begin(self, rows: Array, has_foes: list[bool]) -> None:
        self._counts[:, rows] = self._intents[rows] = 0
        self._has_foes[rows] = has_foes

    def add(self, playing: Array, actions: Array, verdict: RuleJudgement) -> None:
        self._counts += playing * np.array(
            [playing, verdict.violations > 0, verdict.occasions, verdict.lapses]
        )
        self._intents[np.arange(len(actions)), self._intent_of[actions]] += playing

    def info(self, won: Array, crashed: Array) -> dict[str, Any]:
        """Of each fight so far, in a vector environment's form: `_key` says who has a `key`."""
        steps, violations, occasions, lapses = self._counts
        shares = self._intents.T / np.maximum(steps, 1)
        found = {
            "success": (won, ~crashed),
            "violation_rate": (violations / np.maximum(steps, 1), steps > 0),
            "compliance": (1 - lapses / np.maximum(occasions, 1), occasions > 0),
            "time_to_kill": (steps * self._seconds, won & self._has_foes),
            **{key: (one, steps > 0) for key, one in zip(self._shares, shares, strict=True)},
            "crashed": (crashed, np.ones_like(won)),
        }
        return {key: values for key, (values, _) in found.items()} | {
            f"_{key}": given for key, (_, given) in found.items()
        }


class LoreAdherence:
    """Counts only where the intent is free, since a monster that is committed has no choice."""

    def __init__(self, lore: RuleFile, outline: GameLayout, count: int) -> None:
        self.book = lore_rulebook(lore, outline)
        self.counts = np.zeros((count, 2, len(self.book.rules)), np.int64)  # kept, and lapsed
        self.is_stood_in_for = np.zeros(count, bool)  # what it then does is no credit to it

    def add(self, rows: Array, features: Array, masks: Array, actions: Array) -> None:
        """Where two behaviours cannot both be kept, keeping one is no lapse from the other."""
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
        """Of the behaviours that a fight gave occasion for, the share that it has shown."""
        kept, occasions = self.counts[:, 0], self.counts.sum(1)
        arisen = (occasions > 0).sum(1)
        shown = ((occasions > 0) & (kept >= SHOWN_FROM * occasions)).sum(1)
        return {LORE_ADHERENCE: shown / np.maximum(arisen, 1), f"_{LORE_ADHERENCE}": arisen > 0}


def lore_rulebook(lore: RuleFile | None, outline: GameLayout) -> Rulebook:
    book = Rulebook(lore, outline)
    if lore and book.is_hard.any():
        raise BadInput(f"{lore.document.source} has a hard rule. Lore has only prefer and avoid.")
    return book


def rules_with_a_choice(book: Rulebook, fires: Array, masks: Array) -> Array:
    """[rows, rules] bool: those that apply, and that could be either kept or broken."""
    breaking = masks.astype(np.float32) @ book.breaks.T.astype(np.float32)
    return np.asarray(fires & (breaking > 0) & (breaking < masks.sum(1)[:, None]))
