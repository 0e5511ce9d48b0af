"""A few numbers about each example, so that no later choice has to read the data again."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiltyard.core.mapped import concatenate, select
from tiltyard.core.payloads import Array
from tiltyard.tasks.examples import get_column
from tiltyard.tasks.interface import Example

NO_NUMBER = frozenset({"NA", "None", "TBD", "-", "--", "?"})
_NUMBER = re.compile(r"[-+$]?[\d.,/]+(e[-+]?\d+)?%?")
_MATHEMATICS = re.compile(r"[\d\\]")
_FACTS = np.dtype(
    [
        ("key", "u8"),  # a hash of the prompt, which is the same in every process and release
        ("split", "i8"),  # a hash of the column `split`
        ("steps", "i4"),
        ("characters", "u4"),  # in the prompt and the solution
        ("has_tools", "?"),  # It lists tools, or has a call of one.
        ("has_answer", "?"),
        ("is_mathematics", "?"),  # This and the rest describe the answer.
        ("is_number", "?"),
        ("is_placeholder", "?"),
    ]
)


@dataclass(frozen=True, eq=False)
class Examples(Sequence[Example]):
    """Examples that may be on the disk, with a record of facts about each that is in memory."""

    items: Sequence[Example]
    facts: Array

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Examples":
        """Return the examples with their facts, which are gathered unless they have them."""
        return examples if isinstance(examples, Examples) else cls(examples, gather_facts(examples))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __iter__(self) -> Iterator[Example]:
        return iter(self.items)

    def __add__(self, other: "Examples") -> "Examples":
        facts = np.concatenate([self.facts, other.facts])
        return Examples(concatenate([self.items, other.items]), facts)

    def at(self, indices: Array) -> "Examples":
        """Return the examples at these indices."""
        return Examples(select(self.items, indices), self.facts[indices])

    def where(self, wanted: Array) -> "Examples":
        """Return the examples for which `wanted` is true."""
        return self.at(np.flatnonzero(wanted))


def gather_facts(examples: Iterable[Example]) -> Array:
    """Return a record for each example, in one pass."""
    return np.fromiter(map(_facts, examples), _FACTS)


def split_name(example: Example) -> str:
    """Return the text of an example's column `split`."""
    return str(get_column(example.columns, "split"))


def default_reward(examples: Examples) -> str | None:
    """Choose a reward for the answers. Words get `exact`, as math-verify reads them as products."""
    answers = examples.facts["has_answer"].sum()
    if not answers or 2 * answers < len(examples):
        return None
    return "math" if 2 * examples.facts["is_mathematics"].sum() > answers else "exact"


def _has_tools(example: Example) -> bool:
    prompt = () if isinstance(example.prompt, str) else example.prompt
    turns = (*prompt, example.completion, example.chosen, example.rejected)
    calls = (turn for turn in turns if isinstance(turn, dict) and "tool_calls" in turn)
    return "tools" in example.template_arguments or any(calls)


def _facts(example: Example) -> tuple[int, ...]:
    prompt, answer = example.identity or example.prompt, example.answer or ""
    texts = [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]
    digest = hashlib.sha256(json.dumps([text.split() for text in texts]).encode()).digest()
    solution = example.completion or example.chosen or "".join(step.text for step in example.steps)
    return (
        int.from_bytes(digest[:8], "big"),
        hash(split_name(example)),
        len(example.steps),
        len(str(prompt)) + len(str(solution)),
        _has_tools(example),
        example.answer is not None,
        bool(_MATHEMATICS.search(answer)),
        bool(_NUMBER.fullmatch(answer)),
        answer in NO_NUMBER,
    )
