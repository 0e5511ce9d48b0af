"""A program that outlives the driver, to end the processes of its private Ray.

Ray leaves its agents running when the driver is killed, and never ends what an environment has
started. Each line of standard input names a session that the driver began, with the time at which
it did. When the input closes, as it does however the driver ends, all that is in them is killed,
and the folder given as the argument is removed.
"""

import os
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

_TIMEOUT_SECONDS = 5


def _processes_in(sessions: Mapping[int, float]) -> list[psutil.Process]:
    ours = {session for session, began in sessions.items() if not _is_reused(session, began)}
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) in ours and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _is_reused(session: int, began: float) -> bool:
    # An id is free again once its session is empty, and a stranger may have it by now.
    try:
        return abs(psutil.Process(session).create_time() - began) > 1
    except psutil.Error:
        return False


def main() -> None:
    """Wait for standard input to close, then kill what is left and remove Ray's folder."""
    sessions = {int(session): float(began) for session, began in map(str.split, sys.stdin)}
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while (left := _processes_in(sessions)) and time.monotonic() < deadline:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
    shutil.rmtree(sys.argv[1], ignore_errors=True)


if __name__ == "__main__":
    main()
