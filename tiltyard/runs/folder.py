"""A run folder: which files it has, and who may write to it."""

import errno
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.options import option
from tiltyard.core.payloads import Route
from tiltyard.core.text_files import read_yaml, to_yaml
from tiltyard.runs import approvals, paths
from tiltyard.runs.approvals import programs_in, programs_in_origin
from tiltyard.runs.disk import DiskStorage, in_use_error
from tiltyard.runs.files import JsonLines, read_versioned, to_json, write_atomically
from tiltyard.runs.s3 import S3Mirror
from tiltyard.runs.samples import SAMPLES_FILE, SampleWriter, SavedSamples
from tiltyard.runs.status import StatusFile, has_live_state, mark_lost, read_status_file
from tiltyard.runs.store import S3Store

FORMAT = 1
_CLAIMS = {".lock", ".heartbeat"}
_LEFT_BY_A_KILLED_START = {"run.json", ".run.json.partial", ".config.yaml.partial"}
_DATA_COPY = re.compile(r"\.dataset\.partial|dataset-[0-9a-f]{16}\.(json|arrow)")
_LEFT_BESIDE_A_CLAIM = {"status.json", ".status.json.partial"}
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNWRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE)


class RunFolder:
    """The files of one run, on a disk or on S3.

    `location` is what users call it: a path, or an s3:// address. `path` is always local.
    """

    def __init__(self, place: str | os.PathLike[str] | DiskStorage) -> None:
        if isinstance(place, DiskStorage):
            self.storage = place
        elif paths.is_url(place):
            self.storage = S3Mirror.of(S3Store.at(place))
        else:
            self.storage = DiskStorage(paths.persistent_path(place))
        self.location, self.path = self.storage.location, self.storage.path
        self.checkpoints, self.requests = self.storage.checkpoints, self.storage.requests
        self.config_path = self.path / "config.yaml"
        self.status_file = StatusFile(self.path)
        self.report_path = self.status_file.report_path
        self.tensorboard_path = self.path / "tensorboard"

    @property
    def metrics(self) -> JsonLines:
        """The log that has a row for each update."""
        return JsonLines(self.storage.fetch("metrics.jsonl"))

    @property
    def events(self) -> JsonLines:
        """The log of warnings, notes and recoveries."""
        return JsonLines(self.storage.fetch("events.jsonl"))

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> Self:
        """Open a run that must exist. A run with stages stands for its last stage to begin."""
        folder = cls(path)
        if not folder.has_begun() and paths.is_in_job_folder(path):
            folder = cls(DiskStorage(Path(path).absolute()))  # It may have come with the job.
        if folder.has_begun() and (stages := list(map(folder.stage, folder.stage_names()))):
            folder = next((stage for stage in stages[::-1] if stage.has_begun()), stages[0])
            path = folder.location
        if not folder.has_begun() and has_live_state(folder.read_status()):
            raise BadInput(f"{path} is still starting. Try again once it has begun to train.")
        if not folder.has_begun():
            raise BadInput(f"{path} is not a run folder: it has no config.yaml.")
        return folder

    def stage_names(self) -> list[str]:
        """Return the names of the run's stages in order, or none if it has no stages."""
        return list(self.read_origin().get("stages", ())) if self.has_begun() else []

    def stage_name(self) -> str | None:
        """Return the name of this run, if it is one of the stages of the run around it."""
        with suppress(BadInput):  # The folder around it may hold anything.
            stages = read_versioned(self.path.parent / "run.json", FORMAT).get("stages")
            if isinstance(stages, list) and self.path.name in stages:
                return self.path.name
        return None

    def stage(self, name: str) -> Self:
        """Return the folder of one stage, or of another run that lies within this one."""
        return type(self)(self.storage.below(name))

    @classmethod
    def unused(cls, name: str) -> Self:
        """Return runs/NAME, or the first of runs/NAME-2, runs/NAME-3, ... that is free."""
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        folders = (paths.persistent_path(f"runs/{candidate}") for candidate in names)
        return cls(next(folder for folder in folders if not folder.exists()))

    def has_begun(self) -> bool:
        """Return whether the run has stored its config."""
        return self.storage.fetch("config.yaml").is_file()

    def read_config(self) -> dict[str, Any]:
        """Return the stored config. To act on it, pass it through `approved_config` first."""
        config = paths.relocate_paths(read_yaml(self.storage.fetch("config.yaml")))
        if not isinstance(config, dict):
            raise BadInput(f"The config.yaml of {self.location} is damaged: it holds no keys.")
        return config

    def read_origin(self) -> dict[str, Any]:
        """Return the recipe and the overrides that the config came from."""
        return dict(paths.relocate_paths(read_versioned(self.storage.fetch("run.json"), FORMAT)))

    def write_config(
        self, config: Mapping[str, Any], origin: Mapping[str, Any], *, is_copy: bool = False
    ) -> None:
        """Store the config and its origin, and approve the programs that they name.

        The origin of a copy may be somebody else's, so it is not approved.
        """
        approvals.remember(programs_in(config) | programs_in_origin({} if is_copy else origin))
        config, origin = paths.without_passwords(config), paths.without_passwords(origin)
        write_atomically(self.path / "run.json", to_json({**origin, "format": FORMAT}, indent=1))
        write_atomically(self.config_path, to_yaml(config))

    def keep(self, name: str, text: str) -> None:
        """Store a copy of a YAML file that the run trains with, since the original may change."""
        write_atomically(self.path / f"{name}.yaml", text)

    def kept(self, name: str) -> Path | None:
        """Return the path of the copy that `keep` stored, or None if there is none."""
        return path if (path := self.storage.fetch(f"{name}.yaml")).is_file() else None

    def fetch(self, name: str) -> Path:
        """Return the local path of one of the run's files, which is downloaded if it is on S3."""
        return self.storage.fetch(name)

    def beside(self, path: str) -> str:
        """Return where a stored path into a sibling stage leads, if the run has been moved."""
        is_there = "://" in path or os.path.exists(path)  # noqa: PTH110
        if is_there or not (isinstance(self.location, Path) and path.startswith("/")):
            return path
        run, parts = self.location.parent, Path(path).parts
        moved = (run.joinpath(*parts[-depth:]) for depth in (2, 1) if (run / "run.json").exists())
        return str(next(filter(os.path.exists, moved), path))

    def write_status(
        self, status: Mapping[str, Any], report: Callable[[], str] | None = None
    ) -> None:
        """Write status.json, and then report.html if there is a function that renders it."""
        self.status_file.write(status, report)

    def read_status(self) -> dict[str, Any]:
        """Return the status, which says that a run is live only if its driver is.

        It is empty where there is none. On S3, finding that a driver has gone takes 15 s.
        """
        status = read_status_file(self.storage.fetch("status.json"))
        if not has_live_state(status) or self.is_live():
            return status
        status = read_status_file(self.storage.fetch("status.json", again=True))  # It may be over.
        return mark_lost(status) if has_live_state(status) and not self.is_live() else status

    def write_answers(self, update: int, problems: Sequence[Mapping[str, Any]]) -> None:
        """Store some answers of the latest evaluation, for the report."""
        answers = {"format": FORMAT, "update": update, "problems": problems}
        write_atomically(self.path / "answers.json", to_json(answers, indent=1))

    def read_answers(self) -> dict[str, Any] | None:
        """Return what `write_answers` stored, or None."""
        return self._read_if_there("answers.json")

    def sample_writer(self, max_mb: float, last_update: int) -> SampleWriter:
        """Return the writer of the training samples, cut back to that update."""
        source = paths.join_location(self.location, SAMPLES_FILE)
        return SampleWriter(self.storage.fetch(SAMPLES_FILE), max_mb, last_update, source)

    def read_samples(self) -> SavedSamples | None:
        """Return the training samples that the run has saved, or None if it has none."""
        path = self.storage.fetch(SAMPLES_FILE)
        source = paths.join_location(self.location, SAMPLES_FILE)
        return SavedSamples(path, source) if path.exists() else None

    def write_route(self, update: int, route: Route) -> None:
        """Store the route of the best evaluation's first episode, for the report."""
        stored = {"format": FORMAT, "update": update, **route.to_json()}
        write_atomically(self.path / "route.json", to_json(stored))

    def read_route(self) -> dict[str, Any] | None:
        """Return what `write_route` stored, or None."""
        return self._read_if_there("route.json")

    def _read_if_there(self, name: str) -> dict[str, Any] | None:
        path = self.storage.fetch(name)
        return read_versioned(path, FORMAT) if path.exists() else None

    @contextmanager
    def claim(self, *, resume: bool, beside_other_files: bool = False) -> Iterator[None]:
        """Hold the folder for one live run. On leaving, all that was written is in its place."""
        try:
            self._check_claim(resume, beside_other_files)
        except OSError as error:
            raise BadInput(f"Cannot write to {self.location}: {error.strerror}.") from None
        with self.storage.held(), self.naming_disk_faults(), self.status_file.held():
            yield

    @contextmanager
    def naming_disk_faults(self) -> Iterator[None]:
        """Turn the error of a full or unwritable disk into `RunFailed`."""
        try:
            yield
        except OSError as error:
            is_ours = Path(str(error.filename or self.path)).is_relative_to(self.path)
            if error.errno in _FULL:  # It may be another disk, such as that of Ray's folder.
                full = self.path if is_ours else error.filename
                cause, remedy = f"There is no room left for {full}", "Make room"
            elif is_ours and error.errno in _UNWRITABLE:
                cause, remedy = f"Cannot write to {self.path}", "Make it writable"
            elif error.errno == errno.ENOENT and not self.path.exists():
                raise RunFailed(
                    f"{self.path} was moved or deleted while the run used it."
                ) from None
            else:
                raise
            again = f"{remedy}, and train again"
            if os.path.isfile(self.config_path):  # noqa: PTH113 - This one never raises.
                resuming = option(out=self.location, resume=True)
                again = f"Any checkpoint from before is whole. {again} with {resuming}"
            raise RunFailed(f"{cause}: {error.strerror}. {again}") from None

    def _check_claim(self, resume: bool, beside_other_files: bool) -> None:
        if self.is_live():
            raise in_use_error(self.location)
        if (entries := self.storage.entries()) is None:
            if resume:
                raise BadInput(f"There is no run to resume in {self.location}.")
        elif {"config.yaml", "run.json"} <= entries:
            if not resume:
                raise BadInput(
                    f"{self.location} already holds a run. Add {option(resume=True)} to go on with "
                    f"it or {option(overwrite=True)} to replace it, "
                    f"or give another {option('out')}."
                )
        elif _foreign_entries(entries) and not (beside_other_files or self.stage_name()):
            # A stage that has been overwritten may have left files of the user's.
            raise BadInput(
                f"{self.location} holds other files. Give a new or empty folder as {option('out')}."
            )

    def is_live(self) -> bool:
        """Return whether some driver holds the run at this moment."""
        return self.storage.is_live()


def _foreign_entries(entries: set[str]) -> set[str]:
    """Return the names that are not a run's. A status.json is a run's only beside a claim."""
    others = set(itertools.filterfalse(_DATA_COPY.fullmatch, entries))
    others -= _CLAIMS | _LEFT_BY_A_KILLED_START
    return others - _LEFT_BESIDE_A_CLAIM if entries & _CLAIMS else others
