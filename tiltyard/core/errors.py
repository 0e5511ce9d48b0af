"""The ways in which a run ends early, and the wording that their messages share."""

import difflib
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path

_LIBRARY_PATHS = (
    f"{Path(__file__).parents[1]}/",
    "<frozen",
    f"{sys.prefix}/lib",
    f"{sys.base_prefix}/lib",
)


class BadInput(ValueError):
    """Something that the user gave cannot be used. The message names it; the exit code is 2."""


class RunFailed(RuntimeError):
    """Training could not go on. The message has the cause; the exit code is 1."""


class ActorLost(RunFailed):
    """A role died or hung. Unlike a user's exception, that may well not happen again."""


class ResultLost(ActorLost):
    """The result of a call has gone with the node that held it."""


class RayDied(RunFailed):
    """The raylet or the GCS has gone, so no role can be replaced."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, which saved a checkpoint first."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number, self.exit_code = number, 128 + number


class Cancelled(Exception):
    """A role gave up a long call, because the run is ending."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def count_noun(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 row` or `2,000 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unknown_name(kind: str, word: str, known: Iterable[str]) -> BadInput:
    """Return the error for a word that is none of the known ones, which it lists."""
    choices = sorted(known)
    listed = ", ".join(choices) or "none"
    return BadInput(f"Unknown {kind} {word}.{suggest(word, choices)} Valid: {listed}.")


def is_user_frame(frame: traceback.FrameSummary) -> bool:
    """Return whether a frame is in the user's code, and not in Tiltyard or a library."""
    return not frame.filename.startswith(_LIBRARY_PATHS)


@contextmanager
def wrap_user_errors(where: str, kind: type[RunFailed] = RunFailed) -> Iterator[None]:
    """Turn an exception in a user's code into `RunFailed`, with their part of the traceback."""
    try:
        yield
    except (BadInput, RunFailed, Cancelled):
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        theirs = list(dropwhile(lambda frame: not is_user_frame(frame), report.stack))
        report.stack = traceback.StackSummary.from_list(theirs or report.stack)
        text = "".join(report.format()).rstrip()
        raise kind(f"The {where} raised an exception:\n\n{text}") from error


def require_extra(extra: str, *modules: str) -> None:
    """Raise `BadInput`, with the line that installs the extra, if any module is missing."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise BadInput(f"This needs {' and '.join(missing)}. {install_line(extra)}")


def install_line(extra: str) -> str:
    """Return the sentence that says how to install one of Tiltyard's extras."""
    return f'Install the {extra} extra: pip install ".[{extra}]" in a clone, or "WHEEL[{extra}]".'
