"""Paths in a job, which runs in a copy of the user's folder that is deleted afterwards."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from tiltyard.runs.rllib_paths import RLLIB_PREFIX as RLLIB
from tiltyard.runs.s3.bucket import is_url

RESULTS = "~/tiltyard_results"
OUTSIDE = ".tiltyard/outside"  # in a SageMaker job's folder: what lay outside the user's
# Where Ray unpacks a job's `working_dir`, and each of its `py_modules`.
_WORKING_DIR = re.compile(r"/[^\n]*?/runtime_resources/working_dir_files/[^/]+")
# A SageMaker job has its copy in /opt/ml/project.
_UNPACKED = re.compile(
    r"/[^\n]*?/runtime_resources/(working_dir|py_modules)_files/[^/]+"
    r"|(/[^\n]*?)?/opt/ml/project(?![^/])"
)


def persistent_path(path: str | os.PathLike[str]) -> Path:
    """Absolute. A place in a job's folder becomes the same place below `RESULTS`."""
    absolute = Path(path).expanduser().absolute()
    if not (job := _WORKING_DIR.match(str(absolute))):
        return absolute
    return Path(os.path.normpath(Path(RESULTS).expanduser() / absolute.relative_to(job[0])))


def is_in_job_folder(path: str | os.PathLike[str]) -> bool:
    return not is_url(path) and persistent_path(path) != Path(path).expanduser().absolute()


def without_job_folder(text: str) -> str:
    """Return a text without the name of this job's folder, which differs from job to job."""
    job = _users_folder()
    return text.replace(str(job), "\0job") if is_in_job_folder(job) else text


def was_submitted(path: str | os.PathLike[str]) -> bool:
    """Return whether this process is a job's, and the path is in the folder sent with that job."""
    job = _users_folder()
    return is_in_job_folder(job) and Path(os.path.realpath(path)).is_relative_to(job.resolve())


def copy_out_of_job(run: str | os.PathLike[str], known_by: str = "run.json") -> None:
    """A run that was submitted with the job goes on in a lasting copy, unless there is one."""
    kept = persistent_path(run)
    if is_in_job_folder(run) and Path(run, known_by).is_file() and not kept.exists():
        partial = kept.with_name(f".{kept.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(run, partial)
        partial.rename(kept)


def relocate_paths(stored: Any) -> Any:
    """Paths into any job's folder now lead into this job's, or else into the current folder."""
    if isinstance(stored, dict):
        return {key: relocate_paths(value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [relocate_paths(value) for value in stored]
    if isinstance(stored, str) and stored.startswith(f"{RLLIB}/"):
        return RLLIB + relocate_paths(stored.removeprefix(RLLIB))
    if isinstance(stored, str) and (job := _UNPACKED.match(stored)):
        copy = _users_folder() / (name := stored[job.end() :].lstrip("/"))
        is_back_home = name.startswith(f"{OUTSIDE}/") and not copy.exists()
        return name.removeprefix(OUTSIDE) if is_back_home else str(copy)
    return stored


def _users_folder() -> Path:
    # A job's program may have changed directory. Ray also puts the folder on PYTHONPATH.
    folders = [str(Path.cwd()), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return next((Path(job[0]) for job in map(_WORKING_DIR.match, folders) if job), Path.cwd())
