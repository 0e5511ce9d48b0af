"""Which files and rows are for training, where their names say so."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar

Item = TypeVar("Item")
Split = Literal["train", "validation", "test"]

_NAMES: dict[Split, str] = {
    "train": "train|training",
    "validation": "validation|valid|val|dev",
    "test": "tests?|testing|eval|evaluation|holdout|held.?out",
}
_GROUPS = "|".join(f"(?P<{split}>{names})" for split, names in _NAMES.items())
_WORD = re.compile(rf"(?<![a-z])(?:{_GROUPS})(?:set|data)?(?![a-z])")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True)
class Splits(Generic[Item]):
    training: list[Item]
    held_out: list[Item]
    unused: list[Item]  # A test split is kept for a last score where there is a validation split.


def split_named(name: str) -> str | None:
    """Return the first split that a name such as `test-00001-of-00002.parquet` has as a word."""
    found = _WORD.search(_CAMEL_CASE.sub(" ", name).lower())
    return found.lastgroup if found else None


def by_name(items: Sequence[Item], name_of: Callable[[Item], str]) -> Splits[Item]:
    """Sort items by their names. If that leaves none to train on, the names mean nothing."""
    names = list(map(name_of, items))
    splits = {name: split_named(name) or "train" for name in set(names)}
    if "train" not in splits.values():
        return Splits(list(items), [], [])
    training, validation, test = (
        [item for item, name in zip(items, names, strict=True) if splits[name] == split]
        for split in _NAMES
    )
    return Splits(training, validation or test, test if validation else [])


def split_files(files: Sequence[Path], folder: Path) -> Splits[Path]:
    """Sort a folder's files by their paths inside it."""
    return by_name(files, lambda file: file.relative_to(folder).as_posix())
