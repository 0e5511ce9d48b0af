"""Takes passwords, keys and tokens out of what goes to a tracker, and of what a tracker says."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from markupsafe import escape

HIDDEN = "***"

# A secret's name ends so. A `sort_key` and an `eos_token` are none.
_ENDING = (
    r"(?:passw(?:or)?d|passphrase|pwd|secret|auth|authorization|credentials?|cookie|signature|sig"
    r"|(?<![eb]os_)(?<!pad_)token|(?:api|access|private|secret|auth|licen[cs]e)[_-]?key"
    r"|(?<![a-z_-])key)"
)
_SECRET_NAME = re.compile(rf"(?<![a-z]){_ENDING}$|secret|password", re.IGNORECASE)
_LONG_KEY = re.compile(r"[_-]key=[\w+/=.-]{20,}$", re.IGNORECASE)  # as an `openai_key` has
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_USER_IN_ADDRESS = re.compile(r"(?<=://)[^\s/<>\"'\\]+(?=@)")
# This finds the options of an address or a command, and a key in the event of a resume.
_ASSIGNMENT = re.compile(rf"({_ENDING}=|\bBearer )([^\s&<>\"'\\]+)", re.IGNORECASE)
# On a page, this finds a quoted value in an event, a dict, or a traceback's line of code.
_QUOTED = re.compile(rf"({_ENDING}(?:&#3[49];)? ?[=:] ?)(&#3[49];).{{0,4096}}?\2", re.IGNORECASE)
_OPTION = re.compile(rf"(?<![\w-])(--[\w-]{{0,40}}{_ENDING} +)(\S+)", re.IGNORECASE)
_MIN_LENGTH = 6  # A shorter text would be found all over a page by chance.


class Redactor:
    """A config without its secrets, and a filter that takes the same secrets out of any text."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._variables = {
            value
            for name, value in os.environ.items()
            if name != "PWD" and _is_secret(name, value) and len(value) >= _MIN_LENGTH
        }
        self._secrets = set(self._variables)
        self.config: dict[str, Any] = self._hide(config, is_secret=False)

    def _hide(self, value: Any, *, is_secret: bool) -> Any:
        if isinstance(value, Mapping):
            return {
                name: self._hide(item, is_secret=is_secret or _is_secret(name, item))
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):  # In a command, a value follows its option.
            follows = [False, *(str(item)[:2] == "--" and _is_secret(item) for item in value)]
            pairs = zip(value, follows, strict=False)
            return [self._hide(item, is_secret=is_secret or after) for item, after in pairs]
        is_secret |= isinstance(value, str) and value in self._variables
        if is_secret and isinstance(value, str | int) and not isinstance(value, bool):
            self._secrets.add(str(value))
            return HIDDEN
        if not isinstance(value, str):
            return value
        self._secrets.update(_USER_IN_ADDRESS.findall(value))
        for pattern in (_ASSIGNMENT, _OPTION):
            self._secrets.update(secret for _, secret in pattern.findall(value))
        return _OPTION.sub(rf"\1{HIDDEN}", _hide_by_form(value))

    def clean(self, text: str) -> str:
        """Return a message or a page without the secrets, however it has quoted them."""
        long_enough = (secret for secret in self._secrets if len(secret) >= _MIN_LENGTH)
        for secret in sorted(long_enough, key=len, reverse=True):
            for quoted in (secret, json.dumps(secret)[1:-1]):
                text = text.replace(quoted, HIDDEN).replace(escape(quoted), HIDDEN)
        return _QUOTED.sub(rf"\1{HIDDEN}", _hide_by_form(text))


def _is_secret(name: object, value: object = "") -> bool:
    words = _CAMEL_HUMP.sub("_", str(name))
    is_long_key = isinstance(value, str) and _LONG_KEY.search(f"{words}={value}")
    return bool(is_long_key or _SECRET_NAME.search(words))


def _hide_by_form(text: str) -> str:
    return _ASSIGNMENT.sub(rf"\1{HIDDEN}", _USER_IN_ADDRESS.sub(HIDDEN, text))
