"""Loading of a user's dataset, and its split into training and held-out examples.

Files or rows that are named as a validation or test split are held out. Otherwise the hash of each
prompt decides, so that no seed or order of rows changes the split.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from tiltyard.core.errors import BadInput, count_noun, wrap_user_errors
from tiltyard.core.references import is_reference, resolve
from tiltyard.core.start_up import cached_in_scope, track_rows
from tiltyard.core.tables import Row, read_table, table_files
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.examples import (
    Columns,
    detect_columns,
    expected_names,
    get_column,
    read_example,
)
from tiltyard.tasks.interface import Example

_MAX_HELD_OUT = 1000  # problems, where they are split from the training data
_FILES_NAMED = 3
_NUMBER = re.compile(r"[-+$]?[\d.,/]+(e[-+]?\d+)?%?")
_NO_NUMBER = frozenset({"NA", "None", "TBD", "-", "--", "?"})
_SHAPING_KEYS = {"data", "eval_data", "eval_share", "columns", "steps", "answer"}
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
    examples: list[Example]
    held_out: list[Example] = field(default_factory=list)  # The data itself sets these apart.
    notes: list[str] = field(default_factory=list)


class TrainEvalSplit(NamedTuple):
    """The examples to train on and to evaluate on, with notes for the user."""

    training: list[Example]
    held_out: list[Example]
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


def load_eval_examples(config: TaskConfig, *, named_splits: bool = True) -> list[Example]:
    """Return the held-out examples. With `eval_data`, that needs no training data."""
    examples = _load_eval_data(config, named_splits)
    return examples or load_splits(config, named_splits=named_splits).held_out


def load_dataset(
    source: str, config: TaskConfig, key: str = "task.data", *, named_splits: bool = True
) -> Dataset:
    """Read a source. Files or rows that are named as a test or validation split are set apart."""
    if is_reference(source):
        data = _from_rows(_call_row_function(source, key), source, config)
    else:
        data = _read_files(Path(source), config, key, named_splits)
    names = {name for example in data.examples for name in example.columns}
    if not named_splits or "split" not in (str(name).lower() for name in names):
        return data
    rows = _split_by_name(data.examples, lambda example: str(get_column(example.columns, "split")))
    if not rows.held_out:
        return data
    apart = count_noun(len(rows.held_out) + len(rows.unused), "row")
    note = f"By the column split, {source} has {apart} that are not for training."
    return Dataset(data.columns, rows.training, data.held_out + rows.held_out, [*data.notes, note])


def has_named_splits(source: str) -> bool:
    """Say whether the source is a folder with files that are named as a held-out split."""
    path = Path(source)
    return path.is_dir() and bool(_split_files(table_files(path), path).held_out)


def dataset_digest(examples: Sequence[Example]) -> str:
    """Return a hash that tells these rows from any others, wherever their file lies."""
    digest = hashlib.sha256()
    for example in examples:
        digest.update(repr(_comparable(example.columns)).encode())
    return digest.hexdigest()[:16]


def _load_splits(config: TaskConfig, named_splits: bool) -> TrainEvalSplit:
    data = load_dataset(config.data, config, named_splits=named_splits)
    each = track_rows(data.examples, "Holding out problems", len(data.examples))
    keyed = [(_problem_key(example), example) for example in each]
    if not (held := _load_eval_data(config, named_splits) or data.held_out):
        return TrainEvalSplit(*_split_by_hash(keyed, config), data.notes)
    held_keys = set(map(_problem_key, held))
    unseen = [example for key, example in keyed if key not in held_keys]
    if (twice := len(keyed) - len(unseen)) == 0:
        return TrainEvalSplit(unseen, held, data.notes)
    if unseen and named_splits:
        rows = count_noun(twice, "row")
        note = f"Training leaves out {rows} with the prompt of a held-out problem."
        return TrainEvalSplit(unseen, held, [*data.notes, note])
    shared = len(held_keys.intersection(key for key, _ in keyed))
    note = f"{shared:,} of the held-out problems are in the training data too."
    return TrainEvalSplit(data.examples, held, [*data.notes, note])


def _split_by_hash(
    keyed: list[tuple[bytes, Example]], config: TaskConfig
) -> tuple[list[Example], list[Example]]:
    problems = sorted({key for key, _ in keyed})
    if len(problems) < 2:
        raise BadInput(
            f"{config.data} has one problem, so none can be held out. Give task.eval_data too."
        )
    count = min(max(1, round(config.eval_share * len(problems))), _MAX_HELD_OUT, len(problems) - 1)
    training = [example for key, example in keyed if key >= problems[count]]
    held = sorted((pair for pair in keyed if pair[0] < problems[count]), key=lambda pair: pair[0])
    return training, [example for _, example in held]


def _load_eval_data(config: TaskConfig, named_splits: bool) -> list[Example]:
    if not config.eval_data:
        return []
    data = load_dataset(config.eval_data, config, "task.eval_data", named_splits=named_splits)
    return data.held_out or data.examples


def _problem_key(example: Example) -> bytes:
    prompt = example.prompt
    texts = [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]
    return hashlib.sha256(json.dumps([text.split() for text in texts]).encode()).digest()


def _file_stamps(config: TaskConfig) -> list[tuple[Path, int, int]]:
    sources = [name for name in (config.data, config.eval_data) if name and not is_reference(name)]
    files = [file for source in sources for file in table_files(Path(source)) if file.exists()]
    return [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _read_files(path: Path, config: TaskConfig, key: str, named_splits: bool) -> Dataset:
    def read(files: Sequence[Path]) -> Dataset:
        return _from_rows(read_table(path, expected_names(config), files), str(path), config)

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
    held = [] if config.eval_data else read(splits.held_out).examples
    note = _describe_splits(splits, path, is_evaluated=bool(held))
    return replace(read(splits.training), held_out=held, notes=[note])


def _describe_splits(splits: _NamedSplits[Path], folder: Path, *, is_evaluated: bool) -> str:
    def named(files: Sequence[Path]) -> str:
        names = [str(file.relative_to(folder)) for file in files[:_FILES_NAMED]]
        return ", ".join(names) + (", ..." if len(files) > _FILES_NAMED else "")

    note = f"Training leaves out {named(splits.held_out + splits.unused)} in {folder}."
    return f"{note} Evaluation uses {named(splits.held_out)}." if is_evaluated else note


def _call_row_function(reference: str, key: str) -> list[Row]:
    function = resolve(reference, key)
    with wrap_user_errors(f"function {reference}"):
        rows = list(track_rows(function(), f"Calling {reference}"))
    if not all(isinstance(row, Mapping) for row in rows):
        raise BadInput(f"{key}={reference} should return rows, each a dict of columns.")
    return [Row(dict(row), f"{reference}, row {number}") for number, row in enumerate(rows, 1)]


def _from_rows(rows: list[Row], source: str, config: TaskConfig) -> Dataset:
    if not rows:
        raise BadInput(f"{source} has no rows.")
    columns = detect_columns(rows, config, source)
    each = track_rows(rows, f"Checking {Path(source).name}", len(rows))
    examples = [read_example(row, columns, config) for row in each]
    return Dataset(columns, _drop_placeholders(examples))


def _drop_placeholders(examples: list[Example]) -> list[Example]:
    """Among answers that are all numbers, a few such as R's `NA` stand for a missing one."""
    answers = [example.answer for example in examples if example.answer is not None]
    others = [answer for answer in answers if answer not in _NO_NUMBER]
    if not len(answers) > len(others) > len(answers) / 2 or not all(map(_NUMBER.fullmatch, others)):
        return examples
    return [replace(row, answer=None) if row.answer in _NO_NUMBER else row for row in examples]


def _comparable(value: Any) -> Any:
    """A user's object counts by its type, since its text may hold an address."""
    if isinstance(value, Mapping):
        return [(str(key), _comparable(value[key])) for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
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
