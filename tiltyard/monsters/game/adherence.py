"""How well a monster keeps to the behaviours of its lore, in each state and in each fight."""

from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook, lore_rulebook, rules_with_a_choice

SHOWN_FROM = 0.5  # A behaviour is shown if it is kept on this share of its occasions.
LORE_ADHERENCE, LORE_COMPLIANCE = "lore_adherence", "lore_compliance"
COMMITTED_COUNTS = "lore_committed"  # A saved fight may lack this part of the memory.
_LONGEST_ID = 80  # A longer one would take a metric's name past its limit.


def behaviour_names(lore: RuleFile) -> list[str]:
    """Return what metrics call each behaviour: its id, or its number if the id cannot serve."""
    return [
        rule.id if len(rule.id) <= _LONGEST_ID and rule.id.isprintable() else f"#{number}"
        for number, rule in enumerate(lore.rules, 1)
    ]


def compliance_metric(behaviour: str) -> str:
    """Return the name of the metric for the share of its occasions on which a behaviour is kept."""
    return f"{LORE_COMPLIANCE}/{behaviour}"


class LoreVerdict(NamedTuple):
    """What the lore asks of a monster in some states."""

    occasions: Array  # [rows, behaviours]: it applies, and could be either kept or broken
    in_character: Array  # [rows, actions]: no other action would break fewer behaviours


class LoreJudge:
    """The lore's behaviours, which give way to the designer's rules."""

    def __init__(self, lore: RuleFile, outline: GameLayout, rules: Rulebook) -> None:
        self.book, self.names = lore_rulebook(lore, outline), behaviour_names(lore)
        self._rules = rules

    def judge(self, features: Array, masks: Array, fires: Array | None = None) -> LoreVerdict:
        """Judge every action. `fires` says which of the designer's rules apply, if that is known.

        Where two behaviours conflict, keeping either is in character.
        """
        fires = self._rules.firing(features) if fires is None else fires
        masks = self._rules.narrow_to_soft_rules(fires, masks)
        occasions = rules_with_a_choice(self.book, self.book.firing(features), masks)
        rows, in_character = occasions.any(1), np.ones_like(masks)
        broken = occasions[rows].astype(np.float32) @ self.book.breaks
        fewest = np.where(masks[rows], broken, np.inf).min(1, keepdims=True)
        in_character[rows] = broken <= fewest
        return LoreVerdict(occasions, in_character)


class LoreAdherence:
    """Counts, in each fight, how often a monster keeps to each behaviour and how often it lapses.

    `lore_adherence` looks only at the ticks on which the intent is free. `lore_compliance` looks at
    every tick, so a monster cannot hide a lapse inside an intent that it is committed to.
    """

    def __init__(self, judge: LoreJudge, count: int) -> None:
        self.judge = judge
        self.metrics = [LORE_ADHERENCE, LORE_COMPLIANCE, *map(compliance_metric, judge.names)]
        # The axes are the fight, free or committed, kept or lapsed, and the behaviour.
        self._counts = np.zeros((count, 2, 2, len(judge.names)), np.int64)
        self.is_stood_in_for = np.zeros(count, bool)  # A stand-in move earns no credit.

    def memory(self) -> dict[str, Array]:
        """Return views of the counts, with a row for each fight, for saving and copying."""
        return {"lore": self._counts[:, 0], COMMITTED_COUNTS: self._counts[:, 1]}

    def begin(self, rows: Array) -> None:
        """Clear the counts of fights that begin anew."""
        self._counts[rows] = 0

    def add(
        self, verdict: LoreVerdict, actions: Array, playing: Array, is_committed: Array
    ) -> None:
        """Count one tick of the fights that are `playing`."""
        rows = np.flatnonzero(playing & verdict.occasions.any(1))
        occasions, taken = verdict.occasions[rows], actions[rows]
        is_broken = self.judge.book.breaks[:, taken].T
        is_lapse = is_broken & ~verdict.in_character[rows, taken, None]
        is_absent, states = self.is_stood_in_for[rows, None], is_committed[rows].astype(int)
        self._counts[rows, states, 0] += occasions & ~is_broken & ~is_absent
        self._counts[rows, states, 1] += occasions & (is_lapse | is_absent)

    def info(self) -> dict[str, Array]:
        """Return each fight's metrics so far, which cover the behaviours that arose in it."""
        free_shares, has_arisen_free = _shares_kept(self._counts[:, 0])
        shares, has_arisen = _shares_kept(self._counts.sum(1))
        columns = [
            _mean_of_arisen(free_shares >= SHOWN_FROM, has_arisen_free),
            _mean_of_arisen(shares, has_arisen),
            *zip(shares.T, has_arisen.T, strict=True),
        ]
        info: dict[str, Array] = {}
        for name, (values, is_present) in zip(self.metrics, columns, strict=True):
            info |= {name: values, f"_{name}": is_present}
        return info


def _shares_kept(counts: Array) -> tuple[Array, Array]:
    occasions = counts.sum(1)
    return counts[:, 0] / np.maximum(occasions, 1), occasions > 0


def _mean_of_arisen(values: Array, has_arisen: Array) -> tuple[Array, Array]:
    return values.sum(1) / np.maximum(has_arisen.sum(1), 1), np.asarray(has_arisen.any(1))
