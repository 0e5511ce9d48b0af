"""What a location stands for: an address, an RLlib checkpoint, or a path in a job's folder.

A job runs in a copy of the user's folder, which is deleted afterwards. So its results go elsewhere,
and the paths that it stored are mended when they are read.
"""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.runs.files import atomic_folder

RESULTS = "~/tiltyard_results"
OUTSIDE = ".tiltyard/outside"  # in a SageMaker job's folder: what lay outside the user's
# Ray unpacks a job's `working_dir` here, and each of its `py_modules` beside it.
_WORKING_DIR = re.compile(r"/[^\n]*?/runtime_resources/working_dir_files/[^/]+")
# A SageMaker job has its copy in /opt/ml/project.
_UNPACKED = re.compile(
    r"/[^\n]*?/runtime_resources/(working_dir|py_modules)_files/[^/]+"
    r"|(/[^\n]*?)?/opt/ml/project(?![^/])"
)
# RLlib's checkpoints are pickles, which run code as they load, so naming one takes a prefix.
RLLIB_PREFIX = "rllib:"
CONSTRUCTOR = "class_and_ctor_args.pkl"  # in the folder of each part of a checkpoint
STATES = ("algorithm_state.pkl", "policy_state.pkl")  # The old API stack has only these.

POSTGRES = ("postgresql://", "postgres://")


def is_url(place: str | os.PathLike[str]) -> bool:
    """Return whether a place is an address, such as s3://BUCKET/NAME, and not a local path."""
    return "://" in os.fspath(place) or os.fspath(place).lower().startswith("s3:/")


def join_location(location: Path | str, name: str) -> Path | str:
    """Add a name to a path or an address. An address keeps its options at the end."""
    if isinstance(location, Path):
        return location / name
    start, mark, options = location.partition("?")
    return f"{start}/{name}{mark}{options}"


def without_password(text: str) -> str:
    """Return the URL without its password, which PGPASSWORD or ~/.pgpass can then supply."""
    text = re.sub(r"(://[^:/]*):.*@", r"\1@", text)
    return re.sub(r"(?<=[?&])password=[^&]*&|[?&]password=[^&]*$", "", text)


def without_passwords(values: Any) -> Any:
    """Return nested values in which no PostgreSQL URL has its password."""
    if isinstance(values, Mapping):
        return {key: without_passwords(value) for key, value in values.items()}
    if isinstance(values, list):
        return list(map(without_passwords, values))
    is_postgres = isinstance(values, str) and values.lower().startswith(POSTGRES)
    return without_password(values) if is_postgres else values


def persistent_path(path: str | os.PathLike[str]) -> Path:
    """Return an absolute path. One in a job's folder moves to the same place below `RESULTS`."""
    absolute = Path(path).expanduser().absolute()
    if not (job := _WORKING_DIR.match(str(absolute))):
        return absolute
    return Path(os.path.normpath(Path(RESULTS).expanduser() / absolute.relative_to(job[0])))


def is_in_job_folder(path: str | os.PathLike[str]) -> bool:
    """Return whether a path lies in the copy of the user's folder that a Ray job runs in."""
    return not is_url(path) and persistent_path(path) != Path(path).expanduser().absolute()


def without_job_folder(text: str) -> str:
    """Return a text without the name of this job's folder, which differs from job to job."""
    job = _users_folder()
    return text.replace(str(job), "\0job") if is_in_job_folder(job) else text


def was_submitted(path: str | os.PathLike[str]) -> bool:
    """Return whether this process is a job's, and the path is in the folder sent with that job."""
    job = _users_folder()
    return is_in_job_folder(job) and Path(os.path.realpath(path)).is_relative_to(job.resolve())


def copy_out_of_job(run: str | os.PathLike[str], marker: str = "run.json") -> None:
    """Copy a run that was submitted with the job to its persistent path, if it is not there yet."""
    kept = persistent_path(run)
    if is_in_job_folder(run) and Path(run, marker).is_file() and not kept.exists():
        with atomic_folder(kept) as partial:
            shutil.copytree(run, partial)


def relocate_paths(stored: Any) -> Any:
    """Make stored paths into any job's folder lead into this job's, or into the current folder."""
    if isinstance(stored, dict):
        return {relocate_paths(key): relocate_paths(value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [relocate_paths(value) for value in stored]
    if isinstance(stored, str) and stored.startswith(f"{RLLIB_PREFIX}/"):
        return RLLIB_PREFIX + relocate_paths(stored.removeprefix(RLLIB_PREFIX))
    if isinstance(stored, str) and (job := _UNPACKED.match(stored)):
        copy = _users_folder() / (name := stored[job.end() :].lstrip("/"))
        is_back_home = name.startswith(f"{OUTSIDE}/") and not copy.exists()
        return name.removeprefix(OUTSIDE) if is_back_home else str(copy)
    return stored


def _users_folder() -> Path:
    # A job's program may have changed directory. Ray also puts the folder on PYTHONPATH.
    folders = [str(Path.cwd()), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return next((Path(job[0]) for job in map(_WORKING_DIR.match, folders) if job), Path.cwd())


def rllib_folder(name: str | os.PathLike[str]) -> Path | None:
    """Return the PATH of `rllib:PATH`, or None. Refuse an RLlib checkpoint without that prefix."""
    text = os.fspath(name)
    if not text.startswith(RLLIB_PREFIX):
        _refuse_pickles(text)
        return None
    if "://" in text or text == RLLIB_PREFIX:
        raise BadInput(
            f"{text} should name a folder on this machine, as in {RLLIB_PREFIX}checkpoint."
        )
    return Path(text.removeprefix(RLLIB_PREFIX)).expanduser().absolute()


def _refuse_pickles(text: str) -> None:
    path = os.path.expanduser(text)  # noqa: PTH111 - It may be no path at all.
    if any(os.path.isfile(f"{path}/{name}") for name in (CONSTRUCTOR, *STATES)):  # noqa: PTH113
        raise BadInput(
            f"{text} is an RLlib checkpoint. That is a pickle, which can run any code as it "
            f"loads. If you trust it, write {RLLIB_PREFIX}{text}"
        )
