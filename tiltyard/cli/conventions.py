"""What every command does alike: `--json`, overrides, and the exit codes that errors become."""

import ctypes
import json
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Annotated, Any

import typer

from tiltyard.core.errors import BadInput, RunFailed, Stopped

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
OutOption = Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder.")]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as policy.lr=1e-3.")
]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's folder, or its s3:// address.")
]


def printable(text: str) -> str:
    """Return text without the control characters that a user's file may hold."""
    return "".join(item if item.isprintable() or item == "\n" else " " for item in text)


def show(found: Mapping[str, Any], as_json: bool, lines: Iterable[str]) -> None:
    """Print a command's result, as one JSON object or as lines of text."""
    print(json.dumps(found) if as_json else "\n".join(map(printable, lines)))


@contextmanager
def exit_codes(*, reserve_stdout: bool = False) -> Iterator[None]:
    """Turn errors into a message and an exit code.

    With `reserve_stdout`, what the block prints goes to standard error, apart from the result.
    """
    try:
        with _stdout_to_stderr() if reserve_stdout else nullcontext():
            yield
    except (BadInput, RunFailed, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, BadInput) else 1) from None
    except KeyboardInterrupt as error:
        raise typer.Exit(
            error.exit_code if isinstance(error, Stopped) else 128 + signal.SIGINT
        ) from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect the descriptor too, since a simulator may print from C."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
