"""Finds out which of a dataset's columns is which, and reads each row into an `Example`.

The column names of TRL, verl and GSM8K are known, as are the conversation formats of TRL, ShareGPT,
HH-RLHF and OpenAI.
"""

import ast
import hashlib
import json
import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.tables import Row
from tiltyard.tasks import solutions
from tiltyard.tasks.config import Column, TaskConfig
from tiltyard.tasks.interface import (
    PARTS,
    AssistantTurn,
    Example,
    Message,
    Messages,
    SolutionStep,
    as_message,
    turn_text,
)
from tiltyard.tasks.solutions import CLOSE, OPEN, find_answer, split_steps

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

_LONGEST_BARE_ANSWER = 100  # A completion of one line this short is its own answer.
_LABELS = ("label", "labels")
# What pandas, databases and people write for a missing value. `None` and `NA` may be answers.
_NO_ANSWER = re.compile(r"[nN]/[aA]\.?|-?nan|NaN|NAN|null|NULL|<NA>|NaT|\\N")
_SENTENCE = re.compile(r"[a-z]{2,} [a-z]{2,} ")  # It goes on from "The answer is".
# These are the names of ShareGPT, HH-RLHF and OpenAI's first form of function calls.
_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function": "tool"}
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")
_SHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|(VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!)|Err:5\d\d")
_BESIDE_CONTENT = ("tool_calls", "reasoning_content", "reasoning", "thinking")
_LARGEST_WHOLE_FLOAT = 2**53
_NO_PROMPT = "(the environment's first message)"
_WITHOUT_PROMPT = ("system", "answer", "tools", "chat_template_kwargs")  # are read in such a row
_READ_IN_ANY_FORM = ("answer", "tools", "chat_template_kwargs")

_Cells = Mapping[str, Any]  # by our names, and None where a cell is empty


def detect_columns(
    rows: Sequence[Row], config: TaskConfig, source: str, names: Sequence[str] = ()
) -> Columns:
    """Match the dataset's columns to ours, by `task.columns` and then by their known names.

    Given the `names` of all the columns, it need not read every row to find them.
    """
    sample = list(rows[:: max(1, len(rows) // _SAMPLED_ROWS)])
    names = names or list(dict.fromkeys(name for row in rows for name in row.values))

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
        if ours not in columns and (match := next(filter(is_there, free), None)):
            columns[ours] = match
    if "tools" in columns and "tools" not in config.columns:
        cells = (get_column(row.values, columns["tools"]) for row in rows)
        if not any(map(_holds_schemas, cells)):  # It may list a workshop's tools, for a reward.
            del columns["tools"]
    for name in _MAY_HOLD_SOLUTIONS:
        is_free = "completion" not in columns and name not in taken
        if is_free and _are_worked_solutions(filled(name), config):
            columns = {ours: theirs for ours, theirs in columns.items() if theirs != name}
            columns["completion"] = name
    for ours in [name for name in columns if config.env and name not in config.columns]:
        # To an environment, `steps` is likely a limit, and `input` or `solution` may be a grid.
        is_text = ours in _READ_IN_ANY_FORM or all(map(_is_text_or_messages, filled(columns[ours])))
        if ours == "steps" or not is_text:
            del columns[ours]
    if not (config.env or columns.keys() & {"prompt", "messages", "chosen"}):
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


def _is_text_or_messages(cell: Any) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else cell
    is_message = isinstance(first, Mapping) and not first.keys().isdisjoint(("role", "from"))
    return is_message or type(cell) in (str, int, float) or _is_empty(cell)


def _are_worked_solutions(values: Sequence[Any], config: TaskConfig) -> bool:
    """GSM8K's `answer` is a whole solution, and others' is the answer alone."""
    texts = [value.strip() for value in values if isinstance(value, str)]
    worked = [text for text in texts if "\n" in text or find_answer(text, config.answer)]
    return 2 * len(worked) > len(values)


def _list_names(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:20]) + (", ..." if len(names) > 20 else "")


def read_example(row: Row, columns: Columns, config: TaskConfig) -> Example:
    """Read a row's prompt, solution, answer and preferences. A bad row is named by its line."""
    raw = {ours: get_column(row.values, theirs) for ours, theirs in columns.items()}
    raw = _drop_nulls(raw) if row.is_padded else raw
    cells: _Cells = {ours: None if _is_empty(cell) else cell for ours, cell in raw.items()}
    try:
        cells = {**cells, **_from_conversation(cells), **_from_pair(cells)}
        if config.env and cells.get("prompt") is None:
            cells = {"prompt": _NO_PROMPT, **{name: cells.get(name) for name in _WITHOUT_PROMPT}}
        is_wrong, arguments = is_marked_wrong(row.values), _template_arguments(cells)
        completion, steps = (None, ()) if is_wrong else _solution(cells, config)
        example = Example(
            prompt=_prompt(cells),
            completion=completion,
            steps=steps,
            answer=_answer(cells.get("answer"), completion, config, "answer" in columns),
            chosen=_pair_side(cells, "chosen"),
            rejected=_pair_side(cells, "rejected"),
            whole_conversation=cells.get("messages") is not None and not is_wrong,
            columns=row.values,
            place=row.place,
            template_arguments=arguments,
            identity=_identity(row) if config.env else "",
        )
    except _BadCell as error:
        raise BadInput(f"{row.place}: {error}.") from None
    return _drop_padded_arguments(example) if "tools" in arguments else example


def _identity(row: Row) -> str:
    """An environment makes its problem from the whole row."""
    cells = sorted((str(name), cell) for name, cell in row.values.items() if name != "split")
    return hashlib.sha256(_as_json(cells).encode(errors="replace")).hexdigest()


def is_marked_wrong(values: Mapping[str, Any]) -> bool:
    """Say whether a row is labelled false, as in TRL's unpaired and stepwise datasets."""
    cells = [parse_cell(cell) for name, cell in values.items() if str(name).lower() in _LABELS]
    marks = (mark for cell in cells for mark in (cell if isinstance(cell, list) else [cell]))
    return any(str(mark).lower() == "false" for mark in marks)


def _template_arguments(cells: _Cells) -> dict[str, Any]:
    given = parse_cell(cells.get("chat_template_kwargs")) or {}
    if not isinstance(given, Mapping):
        raise _BadCell(f"chat_template_kwargs should be an object, not {reprlib.repr(given)}")
    tools = _as_tools(cells["tools"]) if cells.get("tools") is not None else None
    arguments = {key: value for key, value in given.items() if value is not None}
    return arguments | {"tools": tools} if tools else arguments


def _drop_padded_arguments(example: Example) -> Example:
    """JSON that was saved from a table gives each call the arguments of all functions, as nulls."""
    tools = [schema for schema in example.template_arguments["tools"] if isinstance(schema, dict)]
    functions = [schema for tool in tools if isinstance(schema := tool.get("function", tool), dict)]
    declared = {
        str(schema.get("name")): get_column(schema, "parameters.properties") or {}
        for schema in functions
    }
    prompt = [] if isinstance(example.prompt, str) else example.prompt
    for turn in (*prompt, example.completion, example.chosen, example.rejected):
        for call in turn.get("tool_calls", ()) if isinstance(turn, dict) else ():
            function = call["function"]  # This is the reader's own copy, which no reward sees.
            if isinstance(function["arguments"], dict) and function["name"] in declared:
                known, given = declared[function["name"]], function["arguments"].items()
                function["arguments"] = {k: v for k, v in given if v is not None or k in known}
    return example


def _from_conversation(cells: _Cells) -> _Cells:
    if cells.get("messages") is None:
        return {}
    messages = _as_messages(cells["messages"], "messages")
    if messages is None:
        raise _BadCell("messages should be a list of {role, content}")
    if messages[-1]["role"] != "assistant":
        return {"prompt": messages}
    return {"prompt": messages[:-1] or None, "completion": cells.get("completion") or messages[-1:]}


def _from_pair(cells: _Cells) -> _Cells:
    """Split off the prompt, where it is the start that chosen and rejected share."""
    if cells.get("chosen") is None or cells.get("rejected") is None:
        return {}
    chosen, rejected = (_as_messages(cells[name], name) for name in ("chosen", "rejected"))
    if chosen and rejected and len(chosen) > 1:
        if chosen[:-1] != rejected[:-1]:
            raise _BadCell("chosen and rejected should differ only in their last message")
        given = _as_messages(cells.get("prompt"), "prompt") or []
        before = given if chosen[: len(given)] != given else []
        sides = {"chosen": chosen[-1:], "rejected": rejected[-1:]}
        follows_own = chosen[-2]["role"] == "assistant"
        return {"prompt": before + chosen[:-1], "follows_own_turn": follows_own, **sides}
    if chosen or cells.get("prompt") is not None:
        return {}
    first, second = _as_text(cells["chosen"], "chosen"), _as_text(cells["rejected"], "rejected")
    shared = os.path.commonprefix([first, second])  # noqa: RUF071 - these are no paths
    cut = max(shared.rfind(" "), shared.rfind("\n"), 0)
    return {"prompt": first[:cut] or None, "chosen": first[cut:], "rejected": second[cut:]}


def _pair_side(cells: _Cells, name: str) -> AssistantTurn | None:
    """A new turn after one of the assistant's must be given as a whole message."""
    turn = _as_reply(cells.get(name), name)
    return as_message(turn) if turn and cells.get("follows_own_turn") else turn


def _prompt(cells: _Cells) -> str | Messages:
    if cells.get("prompt") is None:
        raise _BadCell("there is no prompt")
    messages = _as_messages(cells["prompt"], "prompt")
    if messages is None:
        filled = [name for name in ("prompt", "context") if cells.get(name) is not None]
        parts = [_as_text(cells[name], name) for name in filled]
        messages = [{"role": "user", "content": "\n\n".join(parts)}]
        if cells.get("system") is None:
            return str(messages[0]["content"])
    if cells.get("system") is None or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": _as_text(cells["system"], "system")}, *messages]


def _solution(
    cells: _Cells, config: TaskConfig
) -> tuple[AssistantTurn | None, tuple[SolutionStep, ...]]:
    """Return the solution as one text and as steps. Either may be made from the other."""
    given = cells.get("completion")
    listed = parse_cell(cells.get("steps"))
    if listed is None and not _as_messages(given, "completion"):
        is_list = isinstance(given, list) or config.steps == "list"
        given, listed = (None, parse_cell(given)) if is_list else (given, None)
    completion = _as_reply(given, "completion")
    if listed is None or (isinstance(listed, str) and config.steps != "list"):
        return completion or listed, split_steps(listed or _solution_text(completion), config.steps)
    if not isinstance(listed, list):
        raise _BadCell(f"the steps should be a list, not {reprlib.repr(listed)}")
    steps = tuple(step for step in map(_step, listed) if step.text)
    texts = [
        f"{OPEN}{step.thought}{CLOSE}{step.text}" if step.thought else step.text for step in steps
    ]
    if config.steps not in ("auto", "list"):
        steps = split_steps("\n\n".join(texts), config.steps)
    return completion or "\n".join(texts) or None, steps


def _solution_text(completion: AssistantTurn | None) -> str:
    """The text before a tool call is no solution."""
    return "" if "tool_calls" in as_message(completion or "") else turn_text(completion)


def _step(item: Any) -> SolutionStep:
    if not isinstance(item, Mapping):
        return solutions.split_thought(_as_text(item, "each step"))
    is_wrapped = isinstance(item.get("action"), Mapping)
    action, thought = (item["action"], item.get("think")) if is_wrapped else (item, None)
    return SolutionStep(f"<action>{_as_json(action)}</action>", str(thought or ""))


def _answer(
    cell: Any, completion: AssistantTurn | None, config: TaskConfig, has_column: bool
) -> str | None:
    """Read the row's answer. Only a final answer that the solution marks fills an empty cell."""
    if isinstance(cell, Mapping | list | bool):
        return _as_json(cell)
    if cell is not None and not _is_no_answer(text := _as_text(cell, "answer").strip()):
        answer = find_answer(text, config.answer) or text
    else:
        text = _solution_text(completion).strip()
        is_short = config.answer is None and "\n" not in text and len(text) <= _LONGEST_BARE_ANSWER
        answer = find_answer(text, config.answer) or (text if is_short and not has_column else "")
        if has_column and config.answer is None and _SENTENCE.match(answer):
            return None
    return None if _is_no_answer(answer) else solutions.strip_point_zero(answer)


def _is_no_answer(text: str) -> bool:
    return _is_empty(text) or bool(_NO_ANSWER.fullmatch(text))


class _BadCell(ValueError):
    """A cell cannot be read. Whoever catches this adds the row's place to the message."""


def _is_empty(cell: Any) -> bool:
    """Say whether a cell holds nothing, or only a spreadsheet's error such as `#DIV/0!`."""
    if isinstance(cell, str):
        return not (text := cell.strip()) or bool(_SHEET_ERROR.fullmatch(text))
    is_nan = cell != cell
    return cell is None or cell == [] or is_nan


def _drop_nulls(cell: Any, spared: tuple[str, ...] = ()) -> Any:
    """Drop the keys whose value is null, at any depth, but for what the `spared` keys hold."""
    if isinstance(cell, list):
        return [_drop_nulls(item, spared) for item in cell]
    if not isinstance(cell, Mapping):
        return cell
    return {
        key: value if key in spared else _drop_nulls(value, spared)
        for key, value in cell.items()
        if value is not None or key in spared
    }


def _as_text(cell: Any, name: str) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        raise _BadCell(f"{name} should be text, not {reprlib.repr(cell)}")
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) <= _LARGEST_WHOLE_FLOAT
    return str(int(cell) if is_whole else cell)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _as_messages(cell: Any, name: str) -> Messages | None:
    """Read a cell as a conversation, or return None if it is not one."""
    if cell is None:
        return None
    if isinstance(cell, str) and _SPEAKER.match(cell):
        parts = _SPEAKER.split(cell)[1:]
        turns = zip(parts[::2], parts[1::2], strict=True)
        cell = [{"from": speaker, "value": text} for speaker, text in turns]
    listed = parse_cell(cell)
    if name != "prompt" and isinstance(listed, dict) and _is_assistant_message(listed):
        listed = [listed]
    if not (isinstance(listed, list) and listed and isinstance(listed[0], Mapping)):
        return None
    if not listed[0].keys() & {"role", "from"} and (isinstance(cell, str) or name == "completion"):
        return None  # This is text that happens to be JSON, or a list of actions.
    return [_parse_message(message, name) for message in listed]


def _is_assistant_message(lone: Mapping[str, Any]) -> bool:
    """Tell one message from a JSON answer that happens to have a key `role`."""
    if lone.get("from") in ("gpt", "function_call"):
        return "value" in lone
    return lone.get("role") == "assistant" and not lone.keys().isdisjoint(("content", "tool_calls"))


def _parse_message(given: Any, name: str) -> Message:
    # A table gives every message the keys of all, as nulls or as empty lists.
    fields = given.items() if isinstance(given, Mapping) else ()
    message = {key: value for key, value in fields if value is not None}
    role = message.pop("from", message.get("role"))
    content = message.pop("value", message.get("content"))
    if not isinstance(role, str):
        raise _BadCell(f"each message in {name} should have a role and a content")
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if role == "function_call":  # ShareGPT writes calls so.
        role, content, calls = "assistant", None, content
    role = _ROLES.get(role.lower(), role.lower())
    if calls := _parse_tool_calls(calls, name):
        message["tool_calls"] = calls
    if content is None and any(message.get(key) for key in _BESIDE_CONTENT):
        content = ""
    if role == "tool" and isinstance(content, Mapping | list | bool) and not _is_parts(content):
        content = _as_json(content)
    parts = content if isinstance(content, list) else [content]
    texts = [_text_of_part(part, name) for part in parts]
    if len(texts) > 1:
        message[PARTS] = [{"type": "text", "text": text} for text in texts]
    return message | {"role": role, "content": "".join(texts)}


def _is_parts(content: Any) -> bool:
    if not (isinstance(content, list) and content):
        return False
    return all(isinstance(part, Mapping) and part.get("type") == "text" for part in content)


def _text_of_part(part: Any, name: str) -> str:
    if isinstance(part, Mapping) and part.get("text") is None and "type" in part:
        raise _BadCell(f"a message in {name} has a part of type {part['type']!r}, which is no text")
    text = part.get("text") if isinstance(part, Mapping) else part
    return _as_text(text, f"the content of a message in {name}")


def _parse_objects(cell: Any) -> list[Any]:
    """Read a list of objects, or a lone one. The list, or each object, may be JSON text."""
    listed = None if _is_empty(cell) else parse_cell(cell)
    listed = list(listed) if isinstance(listed, list | tuple) else [listed] * (listed is not None)
    return list(map(parse_cell, listed))


def _parse_tool_calls(cell: Any, name: str) -> list[dict[str, Any]]:
    """Give calls the form that chat templates read. A null inside `arguments` is an argument."""
    calls = []
    for given in _parse_objects(cell):
        call = _drop_nulls(given, spared=("arguments",))
        function = parse_cell(call.get("function", call)) if isinstance(call, Mapping) else None
        if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
            raise _BadCell(f"each tool call in {name} should have a function with a name")
        if "function" not in call:
            call = {"type": "function"} | {key: call[key] for key in ("id",) if key in call}
            function = {key: value for key, value in function.items() if key not in call}
        arguments = {} if _is_empty(function.get("arguments")) else function["arguments"]
        calls.append(call | {"function": {**function, "arguments": arguments}})
    return calls


def _as_tools(cell: Any) -> list[Any]:
    """Read JSON schemas of functions. From Python they may be the functions themselves."""
    tools = _drop_nulls(_parse_objects(cell), spared=("default", "const"))
    if not all(isinstance(tool, Mapping) or callable(tool) for tool in tools):
        raise _BadCell(f"tools should be a list of JSON schemas, not {reprlib.repr(cell)}")
    return list(map(_parse_parameters, tools))


def _parse_parameters(tool: Any) -> Any:
    if not isinstance(tool, dict):
        return tool
    inner = (key for key in ("function", "parameters") if key in tool)
    return tool | {key: _parse_parameters(parse_cell(tool[key])) for key in inner}


def _as_reply(cell: Any, name: str) -> AssistantTurn | None:
    """Read the assistant's turn: its text, or its whole message where that has other fields."""
    if messages := _as_messages(cell, name):
        if len(messages) > 1:
            raise _BadCell(f"{name} holds several messages. A conversation goes in messages")
        (message,) = messages
        if not is_learned(message):
            return None
        if message.keys() == {"role", "content"}:
            return str(message["content"])
        return message | {"role": "assistant"}
    if cell is None:
        return None
    return _as_json(cell) if isinstance(cell, Mapping) else _as_text(cell, name)


def is_learned(message: Message) -> bool:
    """Say whether a turn has something to learn. In OpenAI's format a weight of 0 skips it."""
    has_something = any(message.get(key) for key in ("content", *_BESIDE_CONTENT))
    return has_something and message.get("weight") != 0
