"""Writes the status and the report of a run whose driver was killed, from another process.

The kernel kills a driver that runs out of memory, and Ray ends one whose raylet has died, with no
exception in either case. So a shell waits on a pipe from the driver. If the pipe closes before the
driver has ended the shell, the shell starts this module as a program.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.runs.disk import closed_in_forks, try_shared_lock
from tiltyard.runs.files import write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.status import KILLED, has_live_state, mark_lost, read_status_file

Status = dict[str, Any]

_TRIALS_SECONDS = 10  # for the trials of a sweep to follow its driver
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
            with closed_in_forks(pipe):
                yield
        finally:
            _pipes.discard(pipe)
            shell.kill()


def leave_cause(cause: str) -> None:
    """Gives the reason to record, should this process not live to record it."""
    for pipe in list(_pipes):
        with suppress(OSError):
            os.write(pipe, f"{cause}\n".encode())


def record_loss(folder: RunFolder, cause: str) -> None:
    """Ends a dead run or sweep that still says it is live, and likewise its stages or trials."""
    stored = read_status_file(folder.status_file.path)
    if not has_live_state(stored) or folder.is_live():
        return
    status, page = mark_lost(stored, cause), None
    with suppress(BadInput):  # A damaged log must not keep the status from being written.
        if "trials" in stored:
            status, page = _of_sweep(folder, status)
        elif folder.stage_names():
            status, page = _of_stages(folder, status)
        elif "policy" in stored and "stage" not in stored:
            from tiltyard.runs.report.page import render_run

            page = render_run(folder, status)
    with try_shared_lock(folder.path) as is_free:  # It may have been resumed meanwhile.
        if is_free and read_status_file(folder.status_file.path) == stored:
            folder.write_status(status)
            if page:
                write_atomically(folder.report_path, page)


def _of_stages(folder: RunFolder, lost: Status) -> tuple[Status, str]:
    from tiltyard.runs.report.overview import render_overview
    from tiltyard.training.stage_status import stage_summaries

    for name in folder.stage_names():
        record_loss(folder.stage(name), lost["reason"])
    status = lost | {"stages": stage_summaries(folder)}
    return status, render_overview(folder.path.name, status)


def _of_sweep(folder: RunFolder, lost: Status) -> tuple[Status, str]:
    from tiltyard.integrations.tune.results import rank_trials, read_result, render_results
    from tiltyard.integrations.tune.sweep import SweepFolder

    home = SweepFolder(folder.path)
    sweep = home.read()
    trials = {name: home.trial(name) for name in sweep.trials}
    deadline = time.monotonic() + _TRIALS_SECONDS
    while any(map(RunFolder.is_live, trials.values())) and time.monotonic() < deadline:
        time.sleep(0.1)
    for trial in trials.values():
        record_loss(trial, lost["reason"])
    standings = rank_trials(sweep, [read_result(sweep, *one) for one in trials.items()])
    status, page = render_results(sweep, home, standings, "failed", lost["reason"])
    return lost | {"best": status["best"], "trials": status["trials"]}, page


def main() -> None:
    path, cause = sys.argv[1:]
    with suppress(OSError):
        record_loss(RunFolder(path), cause or KILLED)
    if cause:
        print(f"Error: {cause}", file=sys.stderr)


if __name__ == "__main__":
    main()
