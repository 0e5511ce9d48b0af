"""The programs that this user has trained with or approved, which are kept outside any run."""

import hashlib
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from tiltyard.core.machine import config_folder
from tiltyard.runs.paths import without_job_folder
from tiltyard.runs.programs import Program

# These approvals came from the driver of this process, or could not be written down.
_in_this_process: set[str] = set()


def approvals_folder() -> Path:
    """Return the folder that has a file for each approved program, named by its digest."""
    return config_folder() / "approved"


def digest_of(programs: Iterable[Program]) -> str:
    """Return a digest of the programs that is the same in any order, and in any job."""
    texts = sorted(without_job_folder("\n".join(one.lines())) for one in programs)
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def is_approved(program: Program) -> bool:
    """Return whether this user has trained with a program or approved it."""
    digest = digest_of([program])
    return digest in _in_this_process or os.path.isfile(approvals_folder() / digest)  # noqa: PTH113


def remember(programs: Iterable[Program]) -> None:
    """Approve programs. With no home to write to, the approval lasts as long as this process."""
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
    """Withdraw the approval of programs."""
    for digest in (digest_of([one]) for one in programs):
        _in_this_process.discard(digest)
        (approvals_folder() / digest).unlink(missing_ok=True)


def approved_digests() -> frozenset[str]:
    """Return all approvals, for `adopt` in a process that works for this one on another node."""
    return frozenset(_in_this_process | {path.name for path in approvals_folder().glob("*")})


def adopt(digests: Iterable[str]) -> None:
    """Accept another process's approvals for as long as this one lives."""
    _in_this_process.update(digests)
