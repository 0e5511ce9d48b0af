"""Hand-written YAML files, validated into typed parts with errors that name the line."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, ValidationError, model_validator

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.text_files import locate, parse_yaml
from tiltyard.runs.files import check_format

YamlPath = Sequence[str | int]  # the keys and indices that lead to a value


def is_name(name: object) -> bool:
    """Say whether a value can name a feature, an action or a setting."""
    return isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= 40


def _check_name(name: str) -> str:
    if not is_name(name):
        raise ValueError("should be a name of up to 40 letters, digits and _, with no space")
    return name


Identifier = Annotated[str, AfterValidator(_check_name)]


class DocumentPart(Section):
    """A group of keys. Keys may be in any letter case, and an empty one counts as left out."""

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        tidied = {str(key).strip().lower(): value for key, value in values.items()}
        if len(tidied) < len(values):
            raise ValueError("has a key twice, in different letter case")
        for key in (key for key in tidied if key not in cls.key_names()):
            raise _UnknownKey(key, cls.key_names())
        return {key: value for key, value in tidied.items() if value is not None}


class _UnknownKey(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        hint = suggest(key, known) or f" Valid: {', '.join(known)}."
        super().__init__(f"unknown key {reprlib.repr(key)}.{hint}")
        self.key = key


Format = Annotated[Literal[1], BeforeValidator(lambda given: 1 if given == "1" else given)]
_Part = TypeVar("_Part", bound=DocumentPart)


@dataclass(frozen=True)
class Document:
    """The text of a YAML file, which can tell the line of any value in it."""

    text: str
    source: str  # Messages call the file by this name.

    def read(self, kind: type[_Part], newest_format: int) -> _Part:
        """Validate the text as `kind`, and raise `BadInput` with the line of the first mistake."""
        values = parse_yaml(self._spaced, self.source)
        if not isinstance(values, Mapping):
            raise BadInput(f"{self.source} should hold the keys {', '.join(kind.key_names())}.")
        written = next((value for key, value in values.items() if str(key).lower() == "format"), 1)
        if isinstance(written, int):
            check_format(written, newest_format, self.source)
        try:
            return kind.model_validate(values)
        except ValidationError as error:
            raise self._explain(error.errors()[0]) from None

    @property
    def _spaced(self) -> str:
        return self.text.replace("\N{NO-BREAK SPACE}", " ")

    def line(self, path: YamlPath) -> int:
        """Return the number of the line that holds a value."""
        return locate(self._spaced, path)[0]

    def as_written(self, path: YamlPath) -> str | None:
        """Return a scalar's text before YAML gives it a type, so that 1.10 is not 1.1."""
        return locate(self._spaced, path)[1]

    def problem(self, path: YamlPath, what: str) -> BadInput:
        """Return an error that names the file and the line of a value."""
        return BadInput(f"{self.source}, line {self.line(path)}: {what}")

    @contextmanager
    def errors_at(self, *path: str | int) -> Iterator[None]:
        """Make a `BadInput` from the block name the file and the line of a value."""
        try:
            yield
        except BadInput as error:
            raise self.problem(path, str(error)) from None

    def _explain(self, problem: Any) -> BadInput:
        path = problem["loc"]
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, _UnknownKey):
            return self.problem([*path, cause.key], str(cause))
        keys = [step for step in path if isinstance(step, str) and step != "[key]"]
        key = keys[-1] if keys else "it"
        if problem["type"] == "missing":
            return self.problem(path, f"{key} is missing.")
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if reason.endswith((".", "?")):  # It is in whole sentences already.
            return self.problem(path, f"{key} {reason}")
        if problem["type"] in ("model_type", "dict_type"):
            reason = "should be a group of keys"
        elif problem["type"] == "tuple_type":
            reason = "should be a list"
        if isinstance(problem["input"], Mapping) or "[key]" in path:
            return self.problem(path, f"{key} {reason}.")
        return self.problem(path, f"{key}: {reprlib.repr(problem['input'])} {reason}.")
