"""Why a monster did what it did in one state."""

from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.monster import Cause
from tiltyard.monsters.studio.attribution import chances, effects, level_chances
from tiltyard.monsters.studio.experience import Experience
from tiltyard.monsters.studio.fights import Moments
from tiltyard.monsters.studio.sparring import FREE, decide
from tiltyard.monsters.studio.subject import Subject

SHOWN, FEATURES = 3, 6
_LEAST_EFFECT = 0.002
_LEVELS = {1: ("action",), 2: ("intent", "execution"), 3: ("intent", "tactic", "execution")}


class Decision:
    """One moment, taken apart."""

    def __init__(self, subject: Subject, moment: Moments) -> None:
        self._subject, self._monster, self._before = subject, subject.monster, moment.npcs
        monster, after = subject.monster, moment.npcs.copy()
        decided = decide(monster, after, moment.states, np.array([FREE]))
        self.action, self.cause = int(decided.actions[0]), Cause(decided.causes[0])
        self._kept, self._features, self._masks = decided.kept[0], decided.features, decided.masks
        self._logits = np.nan_to_num(after["logits"])
        self._legal = moment.states.legal
        self._fires = monster.rules.apply(self._features.copy(), decided.is_blind)
        self._lawful = monster.rules.allowed(self._fires, self._legal)
        self._allowed = monster.difficulty.restrict(moment.npcs, self._lawful)
        self.chances = self._chances(self._masks)

    def _chances(self, masks: Array) -> Array:
        return np.asarray(chances(self._monster, self._logits, self._features, masks)[0])

    def summary(self) -> dict[str, Any]:
        return {
            "action": self._subject.actions[self.action],
            "fallback": self.cause.name if self.cause else None,
            "confidence": None if self.cause else round(float(self.chances[self.action]), 4),
            "levels": [] if self.cause else self._levels(),
            "alternatives": [] if self.cause else self._alternatives(),
            "rules": self._rules(),
            "difficulty": self._difficulty(),
        }

    def explained(self, experience: Experience) -> dict[str, Any]:
        found = self.features(experience) | {"note": experience.absence}
        return self.summary() | found | {"examples": experience.nearest(self._features[0], SHOWN)}

    def features(self, experience: Experience) -> dict[str, Any]:
        """Where its clocks leave the features no say, it is `as_if_free` of them."""
        found = [] if self.cause else self._effects(self._masks, experience)
        as_if_free = bool(self._kept and not found)
        found = self._effects(self._allowed, experience) if as_if_free else found
        return {"features": found, "as_if_free": as_if_free}

    def _effects(self, masks: Array, experience: Experience) -> list[dict[str, Any]]:
        given = self._features[0], masks[0], self.action, experience.background
        found = effects(self._monster, *given)[:FEATURES] if masks.sum() > 1 else []
        return [one for one in found if abs(one["effect"]) >= _LEAST_EFFECT]

    def _levels(self) -> list[dict[str, Any]]:
        shares = level_chances(self._monster, self._logits, self._features, self._masks)
        path = self._monster.outline.tree.paths[self.action]
        names = path if len(shares) == len(path) else ["/".join(path)]
        return [
            {
                "level": level,
                "name": names[depth],
                "chance": round(float(shares[depth, 0, self.action]), 4),
                "held": bool(depth < self._kept),
            }
            for depth, level in enumerate(_LEVELS[len(shares)])
        ]

    def _alternatives(self) -> list[dict[str, Any]]:
        """After the open ones come those that a clock holds off, with their chance without it."""
        is_open = self._masks[0]
        shares = np.where(is_open, self.chances, self._chances(self._allowed))
        order = [one for one in np.lexsort((-shares, ~is_open)) if self._allowed[0, one]]
        return [
            {
                "action": self._subject.actions[one],
                "chance": round(float(shares[one]), 4),
                "held": not is_open[one],
            }
            for one in order
            if one != self.action
        ][:SHOWN]

    def _rules(self) -> list[dict[str, Any]]:
        book, found = self._subject.rulebook, []
        for number in np.flatnonzero(self._fires[0]).tolist():
            rule, against = book.rules[number], book.breaks[number] & self._legal[0]
            score = rule.weight * (1 if rule.verb == "prefer" else -1)
            found.append(
                {
                    "id": rule.id,
                    "when": rule.when,
                    "reason": rule.reason,
                    "verb": rule.verb,
                    "actions": rule.actions,
                    "score": None if rule.is_hard else score,
                    "masked": self._named(against & ~self._lawful[0]) if rule.is_hard else [],
                    "kept": not book.breaks[number, self.action],
                }
            )
        return found

    def _difficulty(self) -> dict[str, Any]:
        level = int(self._before["level"][0])
        return {
            "level": level / FULL,
            "held_back": self._named(self._lawful[0] & ~self._allowed[0]),
            "reacted": bool(self._monster.difficulty.reacts(self._before.copy())[0]),
        }

    def _named(self, flags: Array) -> list[str]:
        return [self._subject.actions[one] for one in np.flatnonzero(flags)]
