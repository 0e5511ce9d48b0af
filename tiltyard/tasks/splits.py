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


def by_name(items: Sequence[Item], name_of: Callable[[Item], str]) -> Splits[Item]:
    """Sort items by their names. Where none is for training, the validation split serves."""
    names = list(map(name_of, items))
    splits = _splits_of(set(names))
    training, validation, test = (
        [item for item, name in zip(items, names, strict=True) if splits[name] == split]
        for split in _NAMES
    )
    if not training:
        training, validation = validation, []
    return Splits(training, validation or test, test if validation else [])


def _splits_of(names: set[str]) -> dict[str, str]:
    """Give each name the first split that it has as a word, such as `test` in `test-00001.csv`.

    A word that all the names have tells nothing, as in `code_eval_train` and `code_eval_test`.
    """
    words = {
        name: [str(one.lastgroup) for one in _WORD.finditer(_CAMEL_CASE.sub(" ", name).lower())]
        for name in names
    }
    for split in _NAMES:
        while words and all(split in own for own in words.values()):
            for own in words.values():
                own.remove(split)
    return {name: own[0] if own else "train" for name, own in words.items()}


def split_files(files: Sequence[Path], folder: Path) -> Splits[Path]:
    """Sort a folder's files by their paths inside it."""
    return by_name(files, lambda file: file.relative_to(folder).as_posix())
