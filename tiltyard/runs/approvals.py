"""The programs that this user has trained with or approved, which are kept outside any run."""

import hashlib
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from tiltyard.core.machine import config_folder
from tiltyard.runs.paths import without_job_folder
from tiltyard.runs.programs import Program

# Those that came from the driver of this process, or that could not be written down.
_in_this_process: set[str] = set()


def approvals_folder() -> Path:
    """Return the folder that has a file for each approved program, named by its digest."""
    return config_folder() / "approved"


def digest_of(programs: Iterable[Program]) -> str:
    texts = sorted(without_job_folder("\n".join(one.lines())) for one in programs)
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def is_approved(program: Program) -> bool:
    digest = digest_of([program])
    return digest in _in_this_process or os.path.isfile(approvals_folder() / digest)  # noqa: PTH113


def remember(programs: Iterable[Program]) -> None:
    """Approve these. With no home to write to, the approval lasts as long as this process."""
    folder = approvals_folder()
    for program in (one for one in programs if not is_approved(one)):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / digest_of([program])).write_text("\n".join(program.lines()) + "\n")
        except OSError as error:
            _in_this_process.add(digest_of([program]))
            warnings.warn(
                f"Cannot write to {folder}: {error.strerror}. This run's code is approved only "
                "until this program ends. XDG_CONFIG_HOME chooses another folder.",
                stacklevel=1,
            )


def forget(programs: Iterable[Program]) -> None:
    for digest in (digest_of([one]) for one in programs):
        _in_this_process.discard(digest)
        (approvals_folder() / digest).unlink(missing_ok=True)


def approved_digests() -> frozenset[str]:
    """Return all approvals, for `adopt` in a process that works for this one on another node."""
    return frozenset(_in_this_process | {path.name for path in approvals_folder().glob("*")})


def adopt(digests: Iterable[str]) -> None:
    _in_this_process.update(digests)
