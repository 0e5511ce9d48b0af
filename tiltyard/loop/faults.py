"""Tells a fault that keeps repeating from the losses that any long run has."""

import time
from dataclasses import dataclass

from tiltyard.core.errors import ActorLost, RunFailed
from tiltyard.envs.batch import EnvironmentRaised

MOST_LOSSES = 5  # of one role, with no calm spell between them
CALM_SECONDS = 300.0
# Of the wait for one piece of work. The rest may have gone on another role's hang.
COUNTED_SECONDS = 10.0


@dataclass
class _Record:
    losses: int
    seen_at: float
    calm_seconds: float = 0.0


class Faults:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def note_work(self, title: str, most_seconds: float = COUNTED_SECONDS) -> None:
        """Work, and not mere time, makes a spell calm: a role that hangs is quiet too."""
        if record := self._records.get(title):
            before, record.seen_at = record.seen_at, time.monotonic()
            record.calm_seconds += min(record.seen_at - before, most_seconds)
            if record.calm_seconds > CALM_SECONDS:
                del self._records[title]

    def note_loss(self, title: str, lost: ActorLost, *, is_under_way: bool = True) -> None:
        if isinstance(lost, EnvironmentRaised) and not is_under_way:
            raise RunFailed(str(lost)) from lost.__cause__  # a mistake, far likelier than a mishap
        losses = 1 + (self._records[title].losses if title in self._records else 0)
        self._records[title] = _Record(losses, time.monotonic())
        if losses >= MOST_LOSSES:
            raise RunFailed(
                f"The run has lost {title} {MOST_LOSSES} times in a row, and gives up. {lost}"
            ) from None
