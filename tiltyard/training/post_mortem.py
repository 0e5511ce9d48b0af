"""Writes the status and the report of a run whose driver was killed, from another process.

The kernel kills a driver that runs out of memory, and Ray ends one whose raylet has died, with no
exception in either case. So a shell waits on a pipe from the driver. If the pipe closes before the
driver has ended the shell, the shell starts this module as a program.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import load_plugin
from tiltyard.core.references import reference_to
from tiltyard.runs.disk import closed_in_forks, try_shared_lock
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.status import KILLED, has_live_state, mark_lost, read_status_file

# Completes the status of a dead run or sweep, and renders its page.
Finisher = Callable[[RunFolder, dict[str, Any]], tuple[dict[str, Any], str | None]]

_WAIT = 'while read -r line; do cause=$line; done; exec "$@" "$cause"'
_pipes: set[int] = set()


@contextmanager
def post_mortem(folder: Path | str, finish: Finisher | None = None) -> Iterator[None]:
    """Watch over a claimed run or sweep. A run on S3 has only its heartbeat to go by."""
    if not isinstance(folder, Path):
        yield
        return
    found = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    arguments = __name__, str(folder), reference_to(finish or _finish_run)
    with subprocess.Popen(
        ["/bin/sh", "-c", _WAIT, "post-mortem", sys.executable, "-P", "-m", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(found)},
        start_new_session=True,
    ) as shell:
        assert shell.stdin
        _pipes.add(pipe := shell.stdin.fileno())
        try:
            with closed_in_forks(pipe):
                yield
        finally:
            _pipes.discard(pipe)
            shell.kill()


def leave_cause(cause: str) -> None:
    """Give the reason to record, should this process not live to record it."""
    for pipe in list(_pipes):
        with suppress(OSError):
            os.write(pipe, f"{cause}\n".encode())


def record_loss(folder: RunFolder, cause: str, finish: Finisher | None = None) -> None:
    """End a dead run that still says it is live, and likewise its stages."""
    stored = read_status_file(folder.status_file.path)
    if not has_live_state(stored) or folder.is_live():
        return
    status, page = mark_lost(stored, cause), None
    with suppress(BadInput):  # A damaged log must not keep the status from being written.
        status, page = (finish or _finish_run)(folder, status)
    with try_shared_lock(folder.path) as is_free:  # It may have been resumed meanwhile.
        if is_free and read_status_file(folder.status_file.path) == stored:
            folder.write_status(status, (lambda: page) if page else None)


def _finish_run(folder: RunFolder, lost: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    from tiltyard.runs.report.page import render_run  # A driver that lives needs neither.
    from tiltyard.training.stage_status import render_overview, stage_summaries

    if not (stages := folder.stage_names()):
        return lost, render_run(folder, lost) if "policy" in lost and "stage" not in lost else None
    for name in stages:
        record_loss(folder.stage(name), lost["reason"])
    status = lost | {"stages": stage_summaries(folder)}
    return status, render_overview(folder, status)


def _main() -> None:
    path, finish, cause = sys.argv[1:]
    with suppress(OSError):
        record_loss(RunFolder(path), cause or KILLED, load_plugin(finish))
    if cause:
        print(f"Error: {cause}", file=sys.stderr)


if __name__ == "__main__":
    _main()
