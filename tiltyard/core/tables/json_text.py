"""Walks JSON text with the standard decoder, to learn the line on which each value begins."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.tables.limits import too_deep
from tiltyard.core.tables.rows import refuse_repeats

_SPACE = re.compile(r"[\s\ufeff]*")  # joining files leaves their byte order marks inside


class JsonCursor:
    """A cursor that only moves forward, so that counting lines takes linear time."""

    def __init__(self, text: str, path: Path) -> None:
        self._text, self._path = text, path
        self._position, self._line = 0, 1
        self._decoder = json.JSONDecoder(object_pairs_hook=self._object)
        self._move(0)

    @property
    def place(self) -> str:
        return f"{self._path}, line {self._line}"

    @property
    def next_character(self) -> str:
        return self._text[self._position : self._position + 1]

    def rows(self) -> Iterator[tuple[Any, str]]:
        """Each value up to the end of the text, and its place. An array stands for its items."""
        while self.next_character:
            if self.next_character == "[":
                yield from self.items()
            else:
                yield self._take()

    def items(self) -> Iterator[tuple[Any, str]]:
        self._expect("[")
        if self.next_character != "]":
            yield self._take()
        while self.next_character != "]":
            self._expect(",")
            yield self._take()
        self._expect("]")

    def enter(self, key: str) -> None:
        """Moves to the value of a key in the object that begins here."""
        self._expect("{")
        while self._take()[0] != key:
            self._expect(":")
            self._take()
            self._expect(",")
        self._expect(":")

    def _take(self) -> tuple[Any, str]:
        place = self.place
        try:
            value, end = self._decoder.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            raise self._broken(_describe(error)) from None
        except RecursionError:
            raise too_deep(place) from None
        except BadInput:
            raise
        except ValueError:
            raise self._broken("a number has too many digits") from None
        self._move(end)
        return value, place

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if len(values) < len(pairs):
            refuse_repeats((key for key, _ in pairs), self.place)
        return values

    def _expect(self, character: str) -> None:
        if self.next_character != character:
            cut_off = not self.next_character
            raise self._broken("the file ends early" if cut_off else f"Expecting {character!r}")
        self._move(self._position + 1)

    def _move(self, end: int) -> None:
        space = _SPACE.match(self._text, end)
        assert space
        self._line += self._text.count("\n", self._position, space.end())
        self._position = space.end()

    def _broken(self, problem: str) -> BadInput:
        return BadInput(f"Broken JSON in {self.place}: {problem}.")


def _describe(error: json.JSONDecodeError) -> str:
    """Gives the error's own line too: an unclosed row only fails on the line below it."""
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    where = f"line {error.lineno}, column {error.colno}"
    return f"{error.msg.removesuffix(' at')} at {where}" + (f", before {found!r}" if found else "")
