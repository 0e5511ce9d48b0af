"""What the commands share: their common options, and how they print a result."""

import ctypes
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer

Fields = Mapping[str, Any]  # a result, as `--json` prints it

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
LocalOption = Annotated[bool, typer.Option("--local", help="Run in one process, without Ray.")]
SignAnywayOption = Annotated[bool, typer.Option("--force", help="Sign rules that have problems.")]
OutOption = Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder.")]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as policy.lr=1e-3.")
]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's folder, or its s3:// address.")
]
TrustedKeyOption = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="Refuse any other signer: a .pub file, or 64 hex digits."),
]


def printable(text: str) -> str:
    """Return text without the control characters that a user's file may hold."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def show(result: Fields, as_json: bool, lines: Iterable[str]) -> None:
    """Print a command's result, as one JSON object or as lines of text."""
    print(json.dumps(result, default=str) if as_json else "\n".join(map(printable, lines)))


def format_table(rows: Sequence[Sequence[str]], sides: str = "") -> Iterator[str]:
    """Yield the rows in columns. `sides` has `<` or `>` for each column, and `<` is the default."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, sides.ljust(len(row), "<"), widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


@contextmanager
def reserve_stdout(is_wanted: bool = True) -> Iterator[None]:
    """Send what the block prints to standard error, so that the result stands alone."""
    if not is_wanted:
        yield
        return
    kept = os.dup(1)
    os.dup2(2, 1)  # A simulator may print from C.
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
