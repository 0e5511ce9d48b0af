"""Tells a frozen process from one that is slow, at a breakpoint, or stopped for a moment."""

import psutil

LOOK_SECONDS = 0.5
FROZEN_LOOKS = 10


class Stillness:
    """Remembers for how many looks in a row each process has been stopped."""

    def __init__(self) -> None:
        self._stopped: dict[int, tuple[float, int]] = {}  # by pid: its CPU time, and the looks

    def is_frozen(self, process: psutil.Process) -> bool:
        """Takes one look. A debugger's stop has another status, and never counts."""
        before, looks = self._stopped.pop(process.pid, (None, 0))
        if process.status() != psutil.STATUS_STOPPED:
            return False
        # A throttle such as `cpulimit` stops a process most of the time, but lets it work between.
        used = sum(process.cpu_times()[:2])
        looks = looks + 1 if used == before else 0
        self._stopped[process.pid] = used, looks
        return looks >= FROZEN_LOOKS
