"""Tells a fault that keeps repeating from the losses that any long run has."""

import time
from collections import Counter

from tiltyard.core.errors import Lost, RunFailed

MOST_LOSSES = 5  # of one role, with no calm spell between them
CALM_SECONDS = 300.0


class Faults:
    def __init__(self) -> None:
        self._losses: Counter[str] = Counter()
        self._lost_at: dict[str, float] = {}

    def note_work(self, title: str) -> None:
        """Work, and not mere time, makes a spell calm: a role that hangs is quiet too."""
        if title in self._losses and time.monotonic() - self._lost_at[title] > CALM_SECONDS:
            del self._losses[title]

    def note_loss(self, title: str, lost: Lost) -> None:
        self._losses[title] += 1
        self._lost_at[title] = time.monotonic()
        if self._losses[title] >= MOST_LOSSES:
            raise RunFailed(
                f"The run has lost {title} {MOST_LOSSES} times in a row, and gives up. {lost}"
            ) from None
