"""A sweep's folder: a run folder for each trial, and what compares them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from tiltyard.core.errors import BadInput
from tiltyard.integrations.tune.sweeps.definition import Sweep
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import programs_in_sweep
from tiltyard.runs.disk import LOCK, claim_folder
from tiltyard.runs.files import read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import is_url, relocate_paths
from tiltyard.runs.status import StatusFile

FORMAT = 1
_LEFT_BY_A_KILLED_START = {LOCK, ".sweep.json.partial"}


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if is_url(path):
            raise BadInput(
                f"A sweep cannot go to {path}. Give a folder, which on a cluster must be on a disk "
                "that every node shares."
            )
        self.path = RunFolder(path).path
        self.best_path = self.path / "best.yaml"
        self.report_path = self.path / "report.html"
        self.status_file = StatusFile(self.path)
        self._sweep_path = self.path / "sweep.json"

    def trial(self, name: str) -> RunFolder:
        return RunFolder(self.path / name)

    def has_begun(self) -> bool:
        return self._sweep_path.is_file()

    def read(self) -> Sweep:
        stored = read_versioned(self._sweep_path, FORMAT)
        try:
            return Sweep.from_values(relocate_paths(stored["sweep"]))
        except (LookupError, TypeError, AttributeError):
            raise BadInput(f"{self._sweep_path} is damaged.") from None

    def write(self, sweep: Sweep) -> None:
        approvals.remember(programs_in_sweep(asdict(sweep)))
        write_atomically(self._sweep_path, to_json({"format": FORMAT, "sweep": asdict(sweep)}, 1))

    @contextmanager
    def claim(self, *, resume: bool) -> Iterator[None]:
        """Holds the folder for one live sweep."""
        self._check_claim(resume)
        in_use = f"{self.path} is in use by a live sweep. Stop that one, or give another --out."
        with (
            claim_folder(self.path, BadInput(in_use), begun_with=self._sweep_path.name),
            self.status_file.held(),
        ):
            yield

    def _check_claim(self, resume: bool) -> None:
        if not self.path.is_dir():
            if resume:
                raise BadInput(f"There is no sweep to resume in {self.path}.")
        elif self.has_begun():
            if not resume:
                raise BadInput(
                    f"{self.path} already holds a sweep. "
                    "Add --resume to go on with it, or give another --out."
                )
        elif {entry.name for entry in self.path.iterdir()} - _LEFT_BY_A_KILLED_START:
            raise BadInput(f"{self.path} holds other files. Give a new or empty folder as --out.")
