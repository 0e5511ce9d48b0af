"""Loading of a user's dataset, and its split into training and held-out examples.

Files or rows that are named as a validation or test split are held out. Otherwise the hash of each
prompt decides, so that no seed or order of rows changes the split.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import tee
from operator import add
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from tiltyard.core.errors import BadInput, count_noun, wrap_user_errors
from tiltyard.core.large_tables import Table, open_table
from tiltyard.core.mapped import Mapped
from tiltyard.core.references import HUB_PREFIX, KEPT_DATASET, is_dataset, is_reference, resolve
from tiltyard.core.start_up import cached_in_scope, track_rows
from tiltyard.core.tables import Row, table_files
from tiltyard.tasks import arrow
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.examples import Columns, detect_columns, expected_names, read_example
from tiltyard.tasks.facts import NO_NUMBER, Examples, gather_facts, split_name
from tiltyard.tasks.hub import HubAddress
from tiltyard.tasks.interface import Example

_MAX_HELD_OUT = 1000  # problems, where they are split from the training data
_FILES_NAMED = 3
_SHAPING_KEYS = {"data", "eval_data", "eval_share", "columns", "steps", "answer", "env"}
_Item = TypeVar("_Item")
_SplitName = Literal["train", "validation", "test"]
_SPLIT_WORDS: dict[_SplitName, str] = {
    "train": "train|training",
    "validation": "validation|valid|val|dev",
    "test": "tests?|testing|eval|evaluation|holdout|held.?out",
}
_GROUPS = "|".join(f"(?P<{split}>{names})" for split, names in _SPLIT_WORDS.items())
_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{_GROUPS})(?:set|data)?(?![a-z])")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True)
class Dataset:
    """The examples of one source, with the columns that were recognised and notes for the user."""

    columns: Columns
    examples: Examples
    # The data itself sets these apart.
    held_out: Examples = field(default_factory=lambda: Examples.of([]))
    notes: list[str] = field(default_factory=list)


class TrainEvalSplit(NamedTuple):
    """The examples to train on and to evaluate on, with notes for the user."""

    training: Examples
    held_out: Examples
    notes: list[str]


@dataclass(frozen=True)
class _NamedSplits(Generic[_Item]):
    training: list[_Item]
    held_out: list[_Item]
    unused: list[_Item]  # A test split is kept for a last score where there is a validation split.


def load_splits(config: TaskConfig, *, named_splits: bool = True) -> TrainEvalSplit:
    """Return the training and the held-out examples.

    A run that began without `named_splits` must go on so: it has trained on the test files, and
    only the problems that it held out by their hash can judge it.
    """
    inputs = config.model_dump(include=_SHAPING_KEYS), named_splits, _file_stamps(config)
    return cached_in_scope(inputs, lambda: _load_splits(config, named_splits))


def load_eval_examples(config: TaskConfig, *, named_splits: bool = True) -> Examples:
    """Return the held-out examples. With `eval_data`, that needs no training data."""
    examples = _load_eval_data(config, named_splits)
    return examples or load_splits(config, named_splits=named_splits).held_out


def load_dataset(
    source: str, config: TaskConfig, key: str = "task.data", *, named_splits: bool = True
) -> Dataset:
    """Read a source. Files or rows that are named as a test or validation split are set apart."""
    data = _read_source(source, config, key, named_splits)
    examples, hashes = data.examples, data.examples.facts["split"]
    firsts = np.unique(hashes, return_index=True)[1].tolist()  # one row of each name
    rows = _split_by_name(firsts, lambda index: split_name(examples[index]))
    if not (named_splits and rows.held_out):
        return data
    training, held = (
        examples.where(np.isin(hashes, hashes[part])) for part in (rows.training, rows.held_out)
    )
    apart = count_noun(len(examples) - len(training), "row")
    note = f"By the column split, {source} has {apart} that are not for training."
    return Dataset(data.columns, training, data.held_out + held, [*data.notes, note])


def has_named_splits(source: str) -> bool:
    """Say whether the source is a folder with files that are named as a held-out split."""
    path = Path(source)
    is_files = path.is_dir() and not arrow.is_saved(path)
    return is_files and bool(_split_files(table_files(path), path).held_out)


def short_name(source: str) -> str:
    """Return a source's name in a word or two, for messages."""
    if source.startswith(HUB_PREFIX):
        return HubAddress.parse(source).name
    return "the Dataset" if KEPT_DATASET.fullmatch(name := Path(source).name) else name


def dataset_digest(examples: Sequence[Example], stored: str | None = None) -> str:
    """Return a hash that tells these rows from any others, whatever form they are stored in.

    An older run's hash also counted nulls and the types of numbers. If that is the `stored` one,
    it stands, so that the run's scores stay comparable.
    """
    plain, exact = hashlib.sha256(), hashlib.sha256()
    for example in examples:
        plain.update(repr(_comparable(example.columns, is_exact=False)).encode())
        exact.update(repr(_comparable(example.columns, is_exact=True)).encode())
    return stored if stored == exact.hexdigest()[:16] else plain.hexdigest()[:16]


def _load_splits(config: TaskConfig, named_splits: bool) -> TrainEvalSplit:
    data = load_dataset(config.data, config, named_splits=named_splits)
    if not (held := _load_eval_data(config, named_splits) or data.held_out):
        if config.env and len(np.unique(data.examples.facts["key"])) == 1:
            note = f"The rows of {config.data} are all the same, so evaluation plays them too."
            return TrainEvalSplit(data.examples, data.examples, [*data.notes, note])
        return TrainEvalSplit(*_split_by_hash(data.examples, config), data.notes)
    keys = data.examples.facts["key"]
    is_held = np.isin(keys, held.facts["key"])
    if (twice := int(is_held.sum())) == 0:
        return TrainEvalSplit(data.examples, held, data.notes)
    if twice < len(keys) and named_splits:
        rows = count_noun(twice, "row")
        note = f"Training leaves out {rows} with the prompt of a held-out problem."
        return TrainEvalSplit(data.examples.where(~is_held), held, [*data.notes, note])
    shared = len(np.unique(keys[is_held]))
    note = f"{shared:,} of the held-out problems are in the training data too."
    return TrainEvalSplit(data.examples, held, [*data.notes, note])


def _split_by_hash(examples: Examples, config: TaskConfig) -> tuple[Examples, Examples]:
    keys = examples.facts["key"]
    if len(problems := np.unique(keys)) < 2:
        raise BadInput(
            f"{config.data} has one problem, so none can be held out. Give task.eval_data too."
        )
    count = min(max(1, round(config.eval_share * len(problems))), _MAX_HELD_OUT, len(problems) - 1)
    held = np.flatnonzero(keys < problems[count])
    in_order = held[np.argsort(keys[held], kind="stable")]
    return examples.where(keys >= problems[count]), examples.at(in_order)


def _load_eval_data(config: TaskConfig, named_splits: bool) -> Examples | None:
    if not config.eval_data:
        return None
    data = load_dataset(config.eval_data, config, "task.eval_data", named_splits=named_splits)
    return data.held_out or data.examples


def _file_stamps(config: TaskConfig) -> list[tuple[Path, int, int]]:
    files: list[Path] = []
    for source in filter(None, (config.data, config.eval_data)):
        if not (is_reference(source) or source.startswith(HUB_PREFIX)):
            path = Path(source)
            files += sorted(path.rglob("*.arrow")) if arrow.is_saved(path) else table_files(path)
    stats = ((file, file.stat()) for file in files if file.exists())
    return [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]


def _read_source(source: str, config: TaskConfig, key: str, named_splits: bool) -> Dataset:
    given = f"the Dataset of {key}"
    if source.startswith(HUB_PREFIX):
        address = HubAddress.parse(source)
        return _read_splits(address.open(), str(address.unpinned), config, key)
    if is_reference(source):
        if is_dataset(named := resolve(source, key)):
            return _read_splits(arrow.splits_of(named, given), given, config, key)
        return _from_table(Table.of(_call_row_function(named, source, key)), source, config)
    if arrow.is_saved(path := Path(source)):
        return _read_splits(arrow.open_saved(path), source if path.is_dir() else given, config, key)
    if not arrow.has_saved(path):
        return _read_files(path, config, key, named_splits)
    note = (
        f"{path} is read by its plain files, such as {table_files(path)[0].relative_to(path)}. "
        "To read what save_to_disk wrote there, move them out."
    )
    try:
        data = _read_files(path, config, key, named_splits)
    except BadInput as error:
        raise BadInput(f"{error} {note}") from None
    return replace(data, notes=[*data.notes, note])


def _read_splits(splits: arrow.Splits, source: str, config: TaskConfig, key: str) -> Dataset:
    """Choose among a data set's splits as among a folder's files, but train on only one."""

    def read(name: str) -> Dataset:
        where = f"{source}, split {name}" if name else source
        return _from_table(arrow.as_table(splits[name], where), where, config)

    if not (names := [name for name, split in splits.items() if len(split)]):
        raise BadInput(f"{source} has no rows.")
    named = _split_by_name(names, str)
    if key != "task.data" and named.held_out:
        parts = list(map(read, named.held_out))
        return replace(parts[0], examples=reduce(add, (part.examples for part in parts)))
    training = ["train"] if "train" in names else named.training or names
    if len(training) > 1:
        raise BadInput(
            f"{source} has the splits {', '.join(names):.300}, and none is called train. Give one "
            "of them: data[NAME] in Python, FOLDER/NAME, or hf://...?split=NAME"
        )
    data, others = read(training[0]), [name for name in names if name not in training]
    notes = [f"Training leaves out {', '.join(others)} in {source}."] if others else []
    if config.eval_data or not named.held_out:
        return replace(data, notes=notes)
    held = reduce(add, (read(name).examples for name in named.held_out))
    note = f"{notes[0]} Evaluation uses {', '.join(named.held_out)}."
    return replace(data, held_out=held, notes=[note])


def _read_files(path: Path, config: TaskConfig, key: str, named_splits: bool) -> Dataset:
    def read(files: Sequence[Path]) -> Dataset:
        return _from_table(open_table(path, expected_names(config), files), str(path), config)

    if not (named_splits and path.is_dir()):
        return read(())
    files = table_files(path)
    is_for_training = key == "task.data"
    if is_for_training and config.eval_data:
        eval_path = Path(config.eval_data).resolve()  # It may be a file or folder inside this one.
        files = [file for file in files if not file.resolve().is_relative_to(eval_path)] or files
    splits = _split_files(files, path)
    if not splits.held_out:
        return read(files)
    if not is_for_training:
        return read(splits.held_out)
    held = Examples.of([]) if config.eval_data else read(splits.held_out).examples
    note = _describe_splits(splits, path, is_evaluated=bool(held))
    return replace(read(splits.training), held_out=held, notes=[note])


def _describe_splits(splits: _NamedSplits[Path], folder: Path, *, is_evaluated: bool) -> str:
    def named(files: Sequence[Path]) -> str:
        names = [str(file.relative_to(folder)) for file in files[:_FILES_NAMED]]
        return ", ".join(names) + (", ..." if len(files) > _FILES_NAMED else "")

    note = f"Training leaves out {named(splits.held_out + splits.unused)} in {folder}."
    return f"{note} Evaluation uses {named(splits.held_out)}." if is_evaluated else note


def _call_row_function(function: Any, reference: str, key: str) -> list[Row]:
    with wrap_user_errors(f"function {reference}"):
        rows = list(track_rows(function(), f"Calling {reference}"))
    if not all(isinstance(row, Mapping) for row in rows):
        raise BadInput(f"{key}={reference} should return rows, each a dict of columns.")
    return [Row(dict(row), f"{reference}, row {number}") for number, row in enumerate(rows, 1)]


def _from_table(table: Table, source: str, config: TaskConfig) -> Dataset:
    """Check every row, in the one pass that gathers their facts."""
    if not (rows := table.rows):
        raise BadInput(f"{source} has no rows.")
    columns = detect_columns(rows, config, source, table.names)
    read = partial(read_example, columns=columns, config=config)
    each: Iterator[Example] = map(
        read, track_rows(rows, f"Checking {Path(source).name}", len(rows))
    )
    if isinstance(rows, Mapped):
        examples = Examples(rows.map(read), gather_facts(each))
    else:
        each, kept = tee(each)
        facts = gather_facts(each)
        examples = Examples(list(kept), facts)
    return Dataset(columns, _drop_placeholders(examples))


def _drop_placeholders(examples: Examples) -> Examples:
    """Among answers that are all numbers, a few such as R's `NA` stand for a missing one."""
    facts, items = examples.facts, examples.items
    answers, numbers = facts["has_answer"].sum(), facts["is_number"].sum()
    if not answers > numbers > answers / 2 or numbers + facts["is_placeholder"].sum() < answers:
        return examples

    def drop(example: Example) -> Example:
        return replace(example, answer=None) if example.answer in NO_NUMBER else example

    facts["has_answer"] = facts["is_number"]
    return Examples(items.map(drop) if isinstance(items, Mapped) else list(map(drop, items)), facts)


def _comparable(value: Any, *, is_exact: bool) -> Any:
    """A user's object counts by its type, since its text may hold an address.

    Arrow fills absent fields with nulls, and makes 1.0 of a 1 in a column that has fractions.
    """
    if isinstance(value, Mapping):
        keys = [key for key in sorted(value, key=str) if is_exact or value[key] is not None]
        return [(str(key), _comparable(value[key], is_exact=is_exact)) for key in keys]
    if isinstance(value, list | tuple):
        return [_comparable(item, is_exact=is_exact) for item in value]
    if isinstance(value, float) and value.is_integer() and not is_exact:
        return int(value)
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def _split_by_name(items: Sequence[_Item], name_of: Callable[[_Item], str]) -> _NamedSplits[_Item]:
    """Sort items by their names. Where none is for training, the validation split serves."""
    names = list(map(name_of, items))
    splits = _classify_names(set(names))
    training, validation, test = (
        [item for item, name in zip(items, names, strict=True) if splits[name] == split]
        for split in _SPLIT_WORDS
    )
    if not training:
        training, validation = validation, []
    return _NamedSplits(training, validation or test, test if validation else [])


def _classify_names(names: set[str]) -> dict[str, str]:
    """Give each name the first split that it has as a word, such as `test` in `test-00001.csv`.

    A word that all the names have tells nothing, as in `code_eval_train` and `code_eval_test`.
    """
    matches = {name: _SPLIT_WORD.finditer(_CAMEL_CASE.sub(" ", name).lower()) for name in names}
    words = {name: [str(match.lastgroup) for match in matches[name]] for name in names}
    for split in _SPLIT_WORDS:
        while words and all(split in splits for splits in words.values()):
            for splits in words.values():
                splits.remove(split)
    return {name: splits[0] if splits else "train" for name, splits in words.items()}


def _split_files(files: Sequence[Path], folder: Path) -> _NamedSplits[Path]:
    return _split_by_name(files, lambda file: file.relative_to(folder).as_posix())
