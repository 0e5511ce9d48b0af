"""The metrics as TensorBoard curves, against steps."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter


class TensorBoardLog:
    """An event file with one event for each row of metrics.

    `SummaryWriter` would make one for each number, on a thread of its own.
    """

    def __init__(self, folder: Path) -> None:
        """Start afresh. A resume adds the earlier rows again, so that it equals the metrics."""
        folder.mkdir(exist_ok=True)
        for stale in folder.glob("events.out.tfevents.*.tiltyard"):
            stale.unlink()
        now = time.time()
        self._writer = RecordWriter(str(folder / f"events.out.tfevents.{now:.0f}.tiltyard"))
        self._is_open = True
        self._writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())

    def add(self, row: Mapping[str, Any]) -> None:
        """Write the numbers of one row as an event."""
        event = Event(wall_time=time.time(), step=row["steps"])
        for name, value in row.items():
            if value is not None and name != "steps":
                event.summary.value.add(tag=name, simple_value=value)
        self._writer.write(event.SerializeToString())

    def flush(self) -> None:
        """Make what has been added visible to TensorBoard."""
        if self._is_open:
            self._writer.flush()

    def close(self) -> None:
        """Flush the event file and close it."""
        self._is_open = False
        self._writer.close()
