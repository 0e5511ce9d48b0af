"""Writes the status and the report of a run whose driver was killed, from another process.

The kernel kills a driver that runs out of memory, and Ray ends one whose raylet has died, with no
exception in either case. So a shell waits on a pipe from the driver. If the pipe closes before the
driver has ended the shell, the shell starts this module as a program.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.core.runs.disk import kept_from_forks, unclaimed
from tiltyard.core.runs.files import replace_text
from tiltyard.core.runs.folder import RunFolder
from tiltyard.core.runs.status import KILLED, as_lost, read_stored, says_live

_WAIT = 'while read -r line; do cause=$line; done; exec "$@" "$cause"'
_pipes: set[int] = set()


@contextmanager
def post_mortem(folder: Path | str) -> Iterator[None]:
    """Watches over a claimed run or sweep. A run on S3 has only its heartbeat to go by."""
    if not isinstance(folder, Path):
        yield
        return
    found = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with subprocess.Popen(
        ["/bin/sh", "-c", _WAIT, "post-mortem", sys.executable, "-P", "-m", __name__, str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(found)},
        start_new_session=True,
    ) as shell:
        assert shell.stdin
        _pipes.add(pipe := shell.stdin.fileno())
        try:
            with kept_from_forks(pipe):
                yield
        finally:
            _pipes.discard(pipe)
            shell.kill()


def leave_cause(cause: str) -> None:
    """Gives the reason to record, should this process not live to record it."""
    for pipe in list(_pipes):
        with suppress(OSError):
            os.write(pipe, f"{cause}\n".encode())


def _close(folder: RunFolder, cause: str) -> None:
    stored = read_stored(folder.status_file.path)
    if not says_live(stored) or folder.is_live():
        return
    from tiltyard.api.stage_status import stage_summaries
    from tiltyard.report.overview import render_overview
    from tiltyard.report.page import render_run

    status, page = as_lost(stored, cause), None
    with suppress(BadInput):  # A damaged log must not keep the status from being written.
        if folder.stage_names():
            for name in folder.stage_names():
                _close(folder.stage(name), cause)
            status["stages"] = stage_summaries(folder)
            page = render_overview(folder.path.name, status)
        elif "policy" in stored and "stage" not in stored:
            page = render_run(folder, status)
    with unclaimed(folder.path) as is_free:  # It may have been resumed meanwhile.
        if is_free and read_stored(folder.status_file.path) == stored:
            folder.write_status(status)
            if page:
                replace_text(folder.report_path, page)


def main() -> None:
    path, cause = sys.argv[1:]
    with suppress(OSError):
        _close(RunFolder(path), cause or KILLED)
    if cause:
        print(f"Error: {cause}", file=sys.stderr)


if __name__ == "__main__":
    main()
