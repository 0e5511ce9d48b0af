"""A program that kills a worker whose environment hangs where no exception gets through.

Such a call may hold the GIL, so no thread of the worker can be relied on. The two processes share
two numbers: the seconds that the worker's present call may take, or 0 outside any, and a count of
its progress. Time in which either process is stopped or suspended does not count.
"""

import mmap
import os
import signal
import sys
import time
from contextlib import suppress

LIMIT, PROGRESS = range(2)
SHARED_BYTES = 2 * 8
TRACEBACK_SIGNAL = signal.SIGVTALRM  # Hardly anyone uses it.
_TICK_SECONDS = 0.25


def shared_numbers(descriptor: int) -> "memoryview[float]":
    """Map the two numbers that the worker and this program share through a file."""
    return memoryview(mmap.mmap(descriptor, SHARED_BYTES)).cast("d")


def _is_stopped(pid: int) -> bool:
    import psutil  # Only a slow step pays for this import.

    with suppress(psutil.Error):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return True


def main(worker: int, descriptor: int, grace: float) -> None:
    """Watch the worker until it ends, and kill it `grace` seconds after it passes its limit."""
    shared, seen, quiet = shared_numbers(descriptor), 0.0, 0.0
    while os.getppid() == worker:
        limit, progress = shared[LIMIT], shared[PROGRESS]
        if not limit or progress != seen:
            seen, quiet = progress, 0.0
        elif quiet > limit + grace:
            with suppress(OSError):
                print(f"Timeout: no progress for {limit:g} s (collect.timeout).", file=sys.stderr)
            with suppress(ProcessLookupError):
                os.kill(worker, TRACEBACK_SIGNAL)
                time.sleep(_TICK_SECONDS)
                os.kill(worker, signal.SIGKILL)
            return
        elif not _is_stopped(worker):
            quiet += _TICK_SECONDS
        time.sleep(_TICK_SECONDS)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
