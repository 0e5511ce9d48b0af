"""The arguments of the user's environment, wrappers and model, which reach them as written.

Only what has the form of a path is changed, to an absolute one. What is on the disk decides no
value, but it may bring a warning.
"""

import os
import warnings
from pathlib import Path

from tiltyard.core.config import parse_bool_word
from tiltyard.core.errors import BadInput
from tiltyard.core.path_forms import has_file_suffix, is_relative_path
from tiltyard.core.plugins import declared
from tiltyard.training.recipe_yaml import Text, Word

STORED = Path(os.devnull)  # as a folder: the paths of these keys have been resolved already


def absolute(text: str, folder: Path) -> str:
    """Return the absolute path of `text`, which was written in `folder`."""
    if "\0" in text:
        raise BadInput(f"{text!r:.80} is no path: it has a null character.")
    if Path(text).is_absolute():
        return text
    return os.path.realpath(folder / os.path.expanduser(text))  # noqa: PTH111 - it never raises


def read_argument(key: str, text: str, folder: Path, *, is_listed: bool) -> str | bool:
    """Return what the user's code gets for `text`, which was written in `folder`."""
    if isinstance(text, Word):
        return _read_word(key, text)
    if isinstance(text, Text) or text.startswith("/") or "\0" in text:
        return text
    is_program = key in declared("commands") and not is_listed
    # A user's environment may have an argument with the same name as one of ours.
    is_file = key in declared("paths") and has_file_suffix(text)
    if not (_is_program(text, folder) if is_program else is_file or is_relative_path(text)):
        _warn_of_file(key, text, folder)
        return text
    if folder == STORED:
        return Text(text)
    path = absolute(text, folder)
    if not (is_program or is_file or text[0] in ".~" or "*" in text or os.path.exists(path)):  # noqa: PTH110
        warnings.warn(
            f"{key}: {text} is passed as the path {path}, where there is no file. "
            f"Write ./{text} if that is meant, or !!str {text} to pass the text.",
            stacklevel=1,
        )
    return path


def _is_program(text: str, folder: Path) -> bool:
    """Text with a space is a program and its arguments, unless a file has that whole name."""
    if " " in text:
        return "/" in text and os.path.isfile(folder / text)  # noqa: PTH113 - it never raises
    return has_file_suffix(text) or ("/" in text and "://" not in text and bool(text.strip("./")))


def _read_word(key: str, word: Word) -> str | bool:
    truth: bool = parse_bool_word(word)
    if key in declared("flags"):
        return truth
    warnings.warn(
        f"{key}: {word} is passed as text, unless it is given to a parameter that is a bool. "
        f'Write {str(truth).lower()}, or "{word}" in quotes, to say which you mean.',
        stacklevel=1,
    )
    return str(word)


def _warn_of_file(key: str, text: str, folder: Path) -> None:
    could_be_one = ("/" in text or Path(text).suffix[1:2].isalpha()) and text.strip("./")
    if could_be_one and os.path.exists(folder / text):  # noqa: PTH110 - it never raises
        warnings.warn(
            f"{key}: {text} is passed as that text. If you mean the path {absolute(text, folder)}, "
            f"write ./{text}, which is found from any folder.",
            stacklevel=1,
        )
