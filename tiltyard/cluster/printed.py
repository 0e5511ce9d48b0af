"""Bounds the files in Ray's temporary folder that hold what a worker prints."""

import os
import threading
import time
from contextlib import suppress
from functools import cache

import ray

MOST_BYTES = 8 * 2**20  # of standard output, and of standard error
_LOOK_SECONDS = 0.25


@cache
def bound_printed_output() -> None:
    """Empties each file whenever it is too large. Ray has passed its lines on to the driver."""
    worker = ray._private.worker.global_worker
    if paths := list(filter(None, (worker.get_out_file_path(), worker.get_err_file_path()))):
        threading.Thread(target=_keep_small, args=[paths], name="printed", daemon=True).start()


def _keep_small(paths: list[str]) -> None:
    while True:
        time.sleep(_LOOK_SECONDS)
        for path in paths:
            with suppress(OSError):
                if os.stat(path).st_size > MOST_BYTES:  # noqa: PTH116
                    os.truncate(path, 0)
