"""What a tracker's client must do, and what it is told of the run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

DEFAULT_PROJECT = "tiltyard"

Row = Mapping[str, float]


@dataclass(frozen=True)
class Subject:
    """The run that is tracked."""

    name: str  # A stage or a trial has the name of its run or sweep before its own.
    group: str | None
    stage: str | None
    tensorboard_path: Path


@dataclass(frozen=True)
class Link:
    """Which tracked run a run folder continues. It never says where the tracker is."""

    id: str = ""
    project: str = ""
    update: int = 0  # The tracker has the rows up to this one.
    steps: int = 0

    def lacks(self, row: Row) -> bool:
        """Return whether a row is new. An update that is made again may end at other steps."""
        return row["update"] > self.update and row["steps"] > self.steps

    def after(self, row: Row) -> Self:
        """Return the link once the tracker has this row."""
        update, steps = int(row.get("update", 0)), int(row.get("steps", 0))
        return replace(self, update=max(self.update, update), steps=max(self.steps, steps))


class Tracker(ABC):
    """The client of one tracker.

    The constructor runs in the driver's thread, and contacts nothing. The other methods run in a
    thread of their own, where they may block or raise.
    """

    title: ClassVar[str]
    takes_report: ClassVar[bool] = True

    def __init__(self, subject: Subject, *, is_users: bool) -> None:
        self._subject = subject
        self._is_users = is_users  # The user has opened the tracked run, and will end it.
        # All the stages then share that run, and each counts its steps from 0.
        self._prefix = f"{subject.stage}/" if is_users and subject.stage else ""

    def _position_in(self, latest: Any) -> Row:
        """Return the update and the steps among the latest values that the tracker has."""
        return {name: latest.get(self._prefix + name) or 0 for name in ("update", "steps")}

    @abstractmethod
    def open(self, earlier: Link) -> Link:
        """Continue the earlier tracked run, or else start one, and return which it is."""

    @abstractmethod
    def describe(self) -> str:
        """Return words by which the user can find the tracked run."""

    @abstractmethod
    def send_config(self, config: Mapping[str, Any]) -> None:
        """Send the run's nested keys."""

    @abstractmethod
    def send_rows(self, rows: Sequence[Row]) -> None:
        """Send rows of metrics, each of which has `steps`."""

    @abstractmethod
    def send_report(self, page: str) -> None:
        """Send the report, in place of any earlier one."""

    @abstractmethod
    def close(self, state: str) -> None:
        """End the tracked run as `finished`, `stopped` or `failed`, unless it is the user's."""
