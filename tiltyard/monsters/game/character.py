"""Whether a monster keeps in character: the behaviours from its lore, written as soft rules."""

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import Outline
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook

LORE = "lore_adherence"
SHOWN_FROM = 0.5  # of its occasions, on which a behaviour has to be kept


def lore_book(lore: RuleFile | None, outline: Outline) -> Rulebook:
    book = Rulebook(lore, outline)
    if lore and book.is_hard.any():
        raise BadInput(f"{lore.document.source} has a hard rule. Lore has only prefer and avoid.")
    return book


def choices(book: Rulebook, fires: Array, masks: Array) -> Array:
    """[rows, rules] bool: those that apply, and that could be either kept or broken."""
    breaking = masks.astype(np.float32) @ book.breaks.T.astype(np.float32)
    return np.asarray(fires & (breaking > 0) & (breaking < masks.sum(1)[:, None]))


class Character:
    """Counts only where the intent is free, since a monster that is committed has no choice."""

    def __init__(self, lore: RuleFile, outline: Outline, count: int) -> None:
        self.book = lore_book(lore, outline)
        self.counts = np.zeros((count, 2, len(self.book.rules)), np.int64)  # kept, and lapsed
        self.is_stood_in_for = np.zeros(count, bool)  # what it then does is no credit to it

    def add(self, rows: Array, features: Array, masks: Array, actions: Array) -> None:
        """Where two behaviours cannot both be kept, keeping one is no lapse from the other."""
        if not len(rows):
            return
        occasions = choices(self.book, self.book.firing(features), masks)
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
        return {LORE: shown / np.maximum(arisen, 1), f"_{LORE}": arisen > 0}
