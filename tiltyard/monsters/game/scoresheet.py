"""What is counted of each fight, and the metrics that it becomes."""

from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import ActionTree
from tiltyard.monsters.rules.rulebook import Verdict

_COUNTS = ("steps", "violations", "occasions", "lapses")


class Scoresheet:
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

    def add(self, playing: Array, actions: Array, verdict: Verdict) -> None:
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
