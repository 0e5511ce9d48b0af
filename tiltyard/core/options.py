"""Names an option in a message as its reader gives it: a flag in a command, else an argument.

A message that Python's users can meet spells no flag itself. tests/core/test_options.py checks.
"""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

_is_command_line = False  # It is no context variable, since a command's threads must see it too.


@contextmanager
def naming_flags() -> Iterator[None]:
    """Make `option` name the command line's flags within the block."""
    global _is_command_line
    before, _is_command_line = _is_command_line, True
    try:
        yield
    finally:
        _is_command_line = before


def option(name: str = "", /, **values: bool | str | os.PathLike[str]) -> str:
    """Return an option's name, or several options with their values.

    `option("out")` is --out or `out`. `option(out="a", resume=True)` is --out a --resume, or
    out='a', resume=True.
    """
    if name:
        return _flag(name, True) if _is_command_line else f"`{name}`"
    plain = {key: value if value is True else str(value) for key, value in values.items()}
    if _is_command_line:
        return " ".join(_flag(key, value) for key, value in plain.items())
    return ", ".join(f"{key}={value!r}" for key, value in plain.items())


def _flag(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    return flag if value is True else f"{flag} {shlex.quote(str(value))}"
