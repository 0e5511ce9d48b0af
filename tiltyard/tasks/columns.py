"""Detection of a dataset's columns. The names that TRL, verl and GSM8K use are known."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.tables import Row
from tiltyard.tasks.config import Column, TaskConfig
from tiltyard.tasks.solutions import find_answer

Columns = dict[Column, str]  # from our name to the file's, which has dots if it is nested
_KNOWN_NAMES: dict[Column, tuple[str, ...]] = {
    "prompt": ("prompt", "question", "problem", "instruction", "input"),
    "context": ("input", "context"),
    "system": ("system", "system_prompt"),
    "completion": ("completion", "solution", "response", "output"),
    "steps": ("steps", "completions"),
    "answer": ("reward_model.ground_truth", "ground_truth", "answer"),
    "chosen": ("chosen",),
    "rejected": ("rejected",),
    "messages": ("messages", "conversations"),
    "tools": ("tools", "functions"),
    "chat_template_kwargs": ("chat_template_kwargs",),
}
_MAY_HOLD_SOLUTIONS = ("answer", "extra_info.answer")
_SCHEMA_KEYS = frozenset({"function", "name"})
_SAMPLED_ROWS = 200
_LONGEST_LITERAL = 1_000_000  # characters


def detect_columns(rows: Sequence[Row], config: TaskConfig, source: str) -> Columns:
    """Match the dataset's columns to ours, by `task.columns` and then by their known names."""
    sample = rows[:: max(1, len(rows) // _SAMPLED_ROWS)]
    names = list(dict.fromkeys(name for row in rows for name in row.values))

    def filled(name: str) -> list[Any]:
        return [value for row in sample if (value := get_column(row.values, name)) is not None]

    def is_there(name: str) -> bool:
        return name.lower() in map(str.lower, names) or bool(filled(name))

    for ours, theirs in config.columns.items():
        if not is_there(theirs):
            raise BadInput(
                f"task.columns.{ours}={theirs}, but {source} has no such column."
                f"{suggest(theirs, names)} It has: {_list_names(names)}."
            )
    columns = dict(config.columns)
    taken = set(map(str.lower, config.columns.values()))
    for ours, known in _KNOWN_NAMES.items():
        free = (name for name in known if name not in taken and name not in columns.values())
        if ours not in columns and (found := next(filter(is_there, free), None)):
            columns[ours] = found
    if "tools" in columns and "tools" not in config.columns:
        cells = (get_column(row.values, columns["tools"]) for row in rows)
        if not any(map(_holds_schemas, cells)):  # It may list a workshop's tools, for a reward.
            del columns["tools"]
    for name in _MAY_HOLD_SOLUTIONS:
        if (
            "completion" not in columns
            and name not in taken
            and _are_worked_solutions(filled(name), config)
        ):
            columns = {ours: theirs for ours, theirs in columns.items() if theirs != name}
            columns["completion"] = name
    if not columns.keys() & {"prompt", "messages", "chosen"}:
        raise BadInput(
            f"{source} has no column that is known to hold prompts. It has: {_list_names(names)}. "
            "Say which is which, as in task.columns.prompt=NAME task.columns.completion=NAME."
        )
    return {ours: columns[ours] for ours in _KNOWN_NAMES if ours in columns}


def expected_names(config: TaskConfig) -> set[str]:
    """Return the lower-case names that a header may have, for the table reader."""
    known = (name for names in _KNOWN_NAMES.values() for name in names)
    return {name.lower() for name in (*known, *config.columns.values())}


def get_column(values: Any, name: str) -> Any:
    """Return a row's value in any letter case. `a.b` is such a column, or `b` inside `a`."""
    if not isinstance(values, dict) and not isinstance(values := parse_cell(values), Mapping):
        return None
    if name in values:
        return values[name]
    lowered = {str(key).lower(): value for key, value in values.items()}
    outer, dot, inner = name.lower().partition(".")
    if name.lower() in lowered or not dot:
        return lowered.get(name.lower())
    return get_column(lowered.get(outer), inner)


def parse_cell(cell: Any) -> Any:
    """Parse a list or mapping that a CSV cell holds as JSON or as Python, and nothing else."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        if len(cell) <= _LONGEST_LITERAL:
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return ast.literal_eval(cell.strip())
    return cell


def _holds_schemas(cell: Any) -> bool:
    tools = parse_cell(cell)
    first = parse_cell(tools[0]) if isinstance(tools, list) and tools else tools
    return callable(first) or (isinstance(first, Mapping) and not _SCHEMA_KEYS.isdisjoint(first))


def _are_worked_solutions(values: Sequence[Any], config: TaskConfig) -> bool:
    """GSM8K's `answer` is a whole solution, and others' is the answer alone."""
    texts = [value.strip() for value in values if isinstance(value, str)]
    worked = [text for text in texts if "\n" in text or find_answer(text, config.answer)]
    return 2 * len(worked) > len(values)


def _list_names(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:20]) + (", ..." if len(names) > 20 else "")
