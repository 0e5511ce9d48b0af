"""The reading of one row of a user's dataset into an `Example`."""

import os
import re
import reprlib
from collections.abc import Mapping
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.tables import Row
from tiltyard.tasks.columns import (
    BadCell,
    Columns,
    as_json,
    as_messages,
    as_reply,
    as_text,
    as_tools,
    drop_nulls,
    get_column,
    is_empty,
    parse_cell,
)
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.interface import (
    AssistantTurn,
    Example,
    Messages,
    SolutionStep,
    as_message,
    turn_text,
)
from tiltyard.tasks.solutions import (
    CLOSE,
    OPEN,
    find_answer,
    split_steps,
    split_thought,
    strip_point_zero,
)

_LONGEST_BARE_ANSWER = 100  # A completion of one line this short is its own answer.
_LABELS = ("label", "labels")
# What pandas, databases and people write for a missing value. `None` and `NA` may be answers.
_NO_ANSWER = re.compile(r"[nN]/[aA]\.?|-?nan|NaN|NAN|null|NULL|<NA>|NaT|\\N")
_SENTENCE = re.compile(r"[a-z]{2,} [a-z]{2,} ")  # It goes on from "The answer is".

_Cells = Mapping[str, Any]  # by our names, and None where a cell is empty


def read_example(row: Row, columns: Columns, config: TaskConfig) -> Example:
    """Read a row's prompt, solution, answer and preferences. A bad row is named by its line."""
    found = {ours: get_column(row.values, theirs) for ours, theirs in columns.items()}
    found = drop_nulls(found) if row.is_padded else found
    cells: _Cells = {ours: None if is_empty(cell) else cell for ours, cell in found.items()}
    try:
        cells = {**cells, **_from_conversation(cells), **_from_pair(cells)}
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
        )
    except BadCell as error:
        raise BadInput(f"{row.place}: {error}.") from None
    return _drop_padded_arguments(example) if "tools" in arguments else example


def is_marked_wrong(values: Mapping[str, Any]) -> bool:
    """Say whether a row is labelled false, as in TRL's unpaired and stepwise datasets."""
    cells = [parse_cell(cell) for name, cell in values.items() if str(name).lower() in _LABELS]
    marks = (mark for cell in cells for mark in (cell if isinstance(cell, list) else [cell]))
    return any(str(mark).lower() == "false" for mark in marks)


def _template_arguments(cells: _Cells) -> dict[str, Any]:
    given = parse_cell(cells.get("chat_template_kwargs")) or {}
    if not isinstance(given, Mapping):
        raise BadCell(f"chat_template_kwargs should be an object, not {reprlib.repr(given)}")
    tools = as_tools(cells["tools"]) if cells.get("tools") is not None else None
    return {key: value for key, value in given.items() if value is not None} | (
        {"tools": tools} if tools else {}
    )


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
    messages = as_messages(cells["messages"], "messages")
    if messages is None:
        raise BadCell("messages should be a list of {role, content}")
    if messages[-1]["role"] != "assistant":
        return {"prompt": messages}
    return {"prompt": messages[:-1] or None, "completion": cells.get("completion") or messages[-1:]}


def _from_pair(cells: _Cells) -> _Cells:
    """Split off the prompt, where it is the start that chosen and rejected share."""
    if cells.get("chosen") is None or cells.get("rejected") is None:
        return {}
    chosen, rejected = (as_messages(cells[name], name) for name in ("chosen", "rejected"))
    if chosen and rejected and len(chosen) > 1:
        if chosen[:-1] != rejected[:-1]:
            raise BadCell("chosen and rejected should differ only in their last message")
        given = as_messages(cells.get("prompt"), "prompt") or []
        before = given if chosen[: len(given)] != given else []
        sides = {"chosen": chosen[-1:], "rejected": rejected[-1:]}
        follows_own = chosen[-2]["role"] == "assistant"
        return {"prompt": before + chosen[:-1], "follows_own_turn": follows_own, **sides}
    if chosen or cells.get("prompt") is not None:
        return {}
    first, second = as_text(cells["chosen"], "chosen"), as_text(cells["rejected"], "rejected")
    shared = os.path.commonprefix([first, second])  # noqa: RUF071 - these are no paths
    cut = max(shared.rfind(" "), shared.rfind("\n"), 0)
    return {"prompt": first[:cut] or None, "chosen": first[cut:], "rejected": second[cut:]}


def _pair_side(cells: _Cells, name: str) -> AssistantTurn | None:
    """After a turn of the assistant's, only a whole message begins another."""
    turn = as_reply(cells.get(name), name)
    return as_message(turn) if turn and cells.get("follows_own_turn") else turn


def _prompt(cells: _Cells) -> str | Messages:
    if cells.get("prompt") is None:
        raise BadCell("there is no prompt")
    messages = as_messages(cells["prompt"], "prompt")
    if messages is None:
        parts = (
            as_text(cells[name], name)
            for name in ("prompt", "context")
            if cells.get(name) is not None
        )
        messages = [{"role": "user", "content": "\n\n".join(parts)}]
        if cells.get("system") is None:
            return str(messages[0]["content"])
    if cells.get("system") is None or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": as_text(cells["system"], "system")}, *messages]


def _solution(
    cells: _Cells, config: TaskConfig
) -> tuple[AssistantTurn | None, tuple[SolutionStep, ...]]:
    """Return the solution as one text and as steps. Either may be made from the other."""
    given = cells.get("completion")
    listed = parse_cell(cells.get("steps"))
    if listed is None and not as_messages(given, "completion"):
        is_list = isinstance(given, list) or config.steps == "list"
        given, listed = (None, parse_cell(given)) if is_list else (given, None)
    completion = as_reply(given, "completion")
    if listed is None or (isinstance(listed, str) and config.steps != "list"):
        return completion or listed, split_steps(listed or _solution_text(completion), config.steps)
    if not isinstance(listed, list):
        raise BadCell(f"the steps should be a list, not {reprlib.repr(listed)}")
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
        return split_thought(as_text(item, "each step"))
    is_wrapped = isinstance(item.get("action"), Mapping)
    action, thought = (item["action"], item.get("think")) if is_wrapped else (item, None)
    return SolutionStep(f"<action>{as_json(action)}</action>", str(thought or ""))


def _answer(
    cell: Any, completion: AssistantTurn | None, config: TaskConfig, has_column: bool
) -> str | None:
    """Read the row's answer. Only a final answer that the solution marks fills an empty cell."""
    if isinstance(cell, Mapping | list | bool):
        return as_json(cell)
    if cell is not None and not _is_no_answer(text := as_text(cell, "answer").strip()):
        answer = find_answer(text, config.answer) or text
    else:
        text = _solution_text(completion).strip()
        is_short = config.answer is None and "\n" not in text and len(text) <= _LONGEST_BARE_ANSWER
        answer = find_answer(text, config.answer) or (text if is_short and not has_column else "")
        if has_column and config.answer is None and _SENTENCE.match(answer):
            return None
    return None if _is_no_answer(answer) else strip_point_zero(answer)


def _is_no_answer(text: str) -> bool:
    return is_empty(text) or bool(_NO_ANSWER.fullmatch(text))
