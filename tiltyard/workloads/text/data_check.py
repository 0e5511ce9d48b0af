"""`tiltyard data check`: how a file is understood, and what the reward makes of its solutions."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from statistics import median
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.mapped import select
from tiltyard.core.payloads import Tally
from tiltyard.core.references import extend_import_path
from tiltyard.core.start_up import track_rows
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.dataset import load_dataset
from tiltyard.tasks.examples import Columns
from tiltyard.tasks.interface import (
    PARTS,
    DatasetType,
    Episode,
    Example,
    Message,
    Problem,
    Reply,
    as_message,
    turn_text,
)
from tiltyard.tasks.task import TextTask, resolve_task_defaults

_DATASET_TYPES: dict[str, DatasetType] = {
    "sft": "completion",
    "srl": "steps",
    "rlvr": "outcome",
    "dpo": "pair",
}
_MAX_SCORED = 1000  # rows, spread over the file, where a user's function may be slow or cost money
_MAX_JUDGED = 50  # rows, where each is a request to a judge
_PLACES_SHOWN = 5
_ROWS_AT_ONCE = 256
_ROUGH_TOKEN = re.compile(r"[A-Za-z]{1,8}|\S")


def check_data(values: dict[str, Any]) -> dict[str, Any]:
    """Describe the file that the nested keys `values` give as `task.data`."""
    if others := values.keys() - {"task", "policy", "python_path"}:
        raise BadInput(f"data check takes task.* and policy.* keys, not {min(others)}.")
    extend_import_path(values.get("python_path", ()))
    config = TaskConfig.read(values["task"], "task")
    data = load_dataset(config.data, config)
    examples, steps = data.examples, data.examples.facts["steps"]
    config = resolve_task_defaults(config, examples).model_copy(update={"step_weight": 0})
    every = (examples + data.held_out).items
    with closing(TextTask(config).open()) as task:
        lacks = {policy: _first_lack(task, every, need) for policy, need in _DATASET_TYPES.items()}
        return {
            "rows": len(examples),
            "held_out_rows": len(data.held_out),
            "notes": data.notes,
            "columns": data.columns,
            "other_columns": _other_columns(examples[0], data.columns),
            "steps_per_row": _spread(steps[steps > 0].tolist()),
            "policies": [policy for policy, lack in lacks.items() if not lack],
            "unsuited": {policy: lack for policy, lack in lacks.items() if lack},
            "first": _as_understood(examples[0]),
            "tokens": _token_lengths(task, examples, values),
            "reward": _score_solutions(task, every),
            "step_reward": None if lacks["srl"] else _score_solution_steps(task, examples),
        }


def _other_columns(example: Example, columns: Columns) -> list[str]:
    """Return the columns that only a user's own reward function sees."""
    read = {part.lower() for name in columns.values() for part in (name, name.partition(".")[0])}
    return [name for name in example.columns if name.lower() not in read]


def _first_lack(task: TextTask, examples: Sequence[Example], need: DatasetType) -> str | None:
    lacks = ((example.place, task.missing(example, need)) for example in examples)
    return next((f"{place} needs {lack}" for place, lack in lacks if lack), None)


def _as_understood(example: Example) -> dict[str, Any]:
    prompt = example.prompt
    if not isinstance(prompt, str) and [message["role"] for message in prompt] == ["user"]:
        prompt = prompt[0]["content"]
    texts = {name: getattr(example, name) for name in ("completion", "chosen", "rejected")}
    return {
        "prompt": prompt,
        **{name: text for name, text in texts.items() if text is not None},
        "steps": [step.text for step in example.steps],
        "answer": example.answer,
    }


def _token_lengths(
    task: TextTask, examples: Sequence[Example], values: dict[str, Any]
) -> dict[str, Any]:
    """Count by the model's tokenizer, or roughly where no model is given."""
    if "policy" in values:
        lengths, limit = _count_tokens(task, examples, values)
    else:
        each = track_rows(examples, "Estimating tokens", len(examples))
        lengths = [_estimate_lengths(task, row) for row in each]
        limit = None
    over_long = [index for index, (length, _) in enumerate(lengths) if limit and length > limit]
    return {
        "tokenizer": values["policy"]["model"] if limit else None,
        "prompt": _spread([length for length, _ in lengths]),
        "completion": _spread([length for _, length in lengths if length]),
        "prompt_limit": limit,
        "over_long": len(over_long) if limit else None,
        "over_long_at": [examples[index].place for index in over_long[:_PLACES_SHOWN]],
    }


def _estimate_lengths(task: TextTask, row: Example) -> tuple[int, int]:
    turn = as_message(row.completion or row.chosen or "")
    return _estimate_tokens(*task.initial_messages(row)), _estimate_tokens(turn)


def _estimate_tokens(*messages: Message) -> int:
    fields = (field for message in messages for field in message.items())
    texts = (str(value) for key, value in fields if key not in ("role", PARTS))
    return sum(len(_ROUGH_TOKEN.findall(text)) for text in texts)


def _batches(examples: Sequence[Example], doing: str, size: int) -> Iterator[list[Example]]:
    each = track_rows(examples, doing, len(examples))
    while batch := list(islice(each, size)):
        yield batch


def _count_tokens(
    task: TextTask, examples: Sequence[Example], values: dict[str, Any]
) -> tuple[list[tuple[int, int]], int]:
    from tiltyard.policies.lm.blueprint import ModelSpec  # These bring in torch.
    from tiltyard.policies.lm.config import TextConfig
    from tiltyard.policies.lm.given_adapter import resolve_adapter
    from tiltyard.policies.registry import policy_config_type
    from tiltyard.workloads.text.config import TextRun, with_tool_fallback
    from tiltyard.workloads.text.problems import ProblemFilter

    if isinstance(policy := values["policy"], dict):
        policy = {"name": "rlvr"} | policy
    if not issubclass(policy_config_type(values | {"policy": policy}), TextConfig):
        raise BadInput(
            "data check is for a language model's policy: sft, dpo, srl, rlvr or distil."
        )
    config = with_tool_fallback(TextRun.build(values | {"policy": policy}), examples)
    spec = ModelSpec.of(resolve_adapter(config.policy, config.seed), config.seed)
    chat = spec.chat

    def count(rows: list[Example]) -> list[tuple[int, int]]:
        shown = [(task.initial_messages(row), row.completion or row.chosen) for row in rows]
        try:
            turns = iter(
                chat.encode_completions([(prompt, turn) for prompt, turn in shown if turn])
            )
            alone = iter(chat.encode_prompts([prompt for prompt, turn in shown if not turn]))
            pairs = (next(turns) if turn else (next(alone), ()) for _, turn in shown)
            return [(len(prompt), len(turn)) for prompt, turn in pairs]
        except BadInput as error:
            if len(rows) == 1:
                raise BadInput(f"{rows[0].place}: {error}") from None
        return [pair for row in rows for pair in count([row])]

    batches = _batches(examples, "Tokenising", _ROWS_AT_ONCE)
    lengths = [pair for batch in batches for pair in count(batch)]
    return lengths, ProblemFilter(spec, task).longest_prompt


def _spread(lengths: list[int]) -> dict[str, int] | None:
    if not lengths:
        return None
    return {"min": min(lengths), "median": round(median(lengths)), "max": max(lengths)}


def _sample(examples: Sequence[Example], most: int = _MAX_SCORED) -> Sequence[Example]:
    return examples[:: -(-len(examples) // most)] if examples else []


def _score_solutions(task: TextTask, examples: Sequence[Example]) -> dict[str, Any] | None:
    """A reward that fails the file's own solutions would teach the model something else."""
    if not task.has_reward:
        return None
    unanswered, indices = [], []
    for index, row in enumerate(examples):
        if task.missing(row, "outcome"):
            unanswered.append(row.place)
        elif turn_text(row.completion):
            indices.append(index)
    solved = select(examples, np.array(indices, int))
    most = _MAX_JUDGED if task.config.judge.url else _MAX_SCORED
    scored = solved if task.has_built_in_rewards_only else _sample(solved, most)
    tally, failed = Tally(["mean", "success_rate"]), []
    for batch in _batches(scored, "Scoring the solutions", _MAX_SCORED):
        replies = [[Reply(turn_text(row.completion))] for row in batch]
        prompts = map(task.initial_messages, batch)
        episodes = list(map(Episode, map(Problem, batch), prompts, replies))
        for example, score in zip(batch, task.score_outcomes(episodes), strict=True):
            tally.add({"mean": score.reward, **score.metrics})
            failed += [example.place] * (score.metrics["success_rate"] == 0)
    return {
        "weights": task.config.reward,
        "solutions": len(solved),
        "scored": len(scored),
        **tally.means(),
        "failed_at": failed,
        "unanswered_at": unanswered,
    }


def _score_solution_steps(task: TextTask, examples: Sequence[Example]) -> dict[str, Any]:
    problems = task.problems(_sample(examples), "steps")
    shown = [task.demonstration(problem)[0] for problem in problems]
    episodes = [
        Episode(problem, prompt, [Reply(turn_text(text))])
        for problem, (prompt, text) in zip(problems, shown, strict=True)
    ]
    tally, failed = Tally(), []
    for problem, score in zip(problems, task.score_steps(episodes), strict=True):
        tally.add({"mean": score.reward, **score.metrics})
        if not math.isclose(score.reward or 0, 1):
            failed.append(problem.example.place)
    return {
        "name": task.config.step_reward,
        "scored": len(episodes),
        **tally.means(),
        "failed_at": list(dict.fromkeys(failed)),
    }
