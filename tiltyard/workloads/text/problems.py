"""The problems of a text run: those that its policy can use, and that its model has room for.

The examples may be on the disk, so only numbers are kept for each.
"""

from array import array
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.mapped import Mapped, select
from tiltyard.core.payloads import Array, TokenSequence
from tiltyard.core.start_up import track_rows
from tiltyard.policies.lm.base import encode_sequences
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.tasks.facts import Examples
from tiltyard.tasks.interface import (
    DatasetType,
    Example,
    Message,
    Problem,
    PromptCompletion,
    as_message,
)
from tiltyard.tasks.task import TextTask

_ROWS_AT_ONCE = 128
_ROWS_ALWAYS_MEASURED = 1024  # spread over the data, and so all of a small task
_MOST_RIVALS = 20_000  # the largest rows, which are measured in case one is the longest
_TOO_LONG = -1

_Lengths = list[int]  # for each problem of a row: its tokens, or `_TOO_LONG`


class FilteredProblems(NamedTuple):
    """The problems that fit the model, and the examples whose problems all do."""

    fitting: Sequence[Problem]
    whole: Sequence[Example]
    longest: int  # tokens that one fitting problem sends through the model together
    notes: list[str]  # on what was left out


class _Sizes(NamedTuple):
    """The examples that a policy can use, and what is known of each before it is tokenised."""

    examples: Sequence[Example]
    dataset_type: DatasetType
    starts: Array  # the number of problems before each row, and then of all
    size: Array  # in bytes
    first_of_shape: Array  # the index of the first row that is shaped like this one


@dataclass(frozen=True)
class ProblemFilter:
    """Turns examples into problems, without those that the policy or the model cannot use."""

    spec: ModelSpec
    task: TextTask

    @property
    def longest_prompt(self) -> int:
        """The most tokens in a prompt. It leaves room for an answer, though not for the longest."""
        most = self.spec.chat.max_tokens
        return most - max(1, min(self.spec.config.max_new_tokens, most // 4))

    @property
    def _dataset_type(self) -> DatasetType:
        return self.spec.policy.dataset_type(self.spec.config, self.task)

    def training(self, examples: Sequence[Example]) -> FilteredProblems:
        """Return the problems to train on."""
        return self._filter(examples, self._dataset_type, "training")

    def held_out(
        self, examples: Sequence[Example], most: int
    ) -> tuple[list[Example], FilteredProblems]:
        """Return up to `most` examples to evaluate on, and what was left out.

        Answers alone will do for any policy. A row with one step too long is left out whole.
        """
        dataset_type = self._dataset_type
        has_none = all(self.task.missing(example, dataset_type) for example in examples)
        if has_none and self.task.has_reward:
            dataset_type = "outcome"
        filtered = self._filter(examples, dataset_type, "held-out")
        if not filtered.whole:
            raise BadInput(f"No held-out problem is whole. {filtered.notes[-1]}")
        return list(filtered.whole[:most]), filtered

    def _filter(
        self, examples: Sequence[Example], dataset_type: DatasetType, kind: str
    ) -> FilteredProblems:
        samples = self.spec.policy.collect_mode.samples or dataset_type == "outcome"
        sizes, notes = self._size(examples, dataset_type, kind, samples)
        usable, starts = sizes.examples, sizes.starts
        firsts = self._rows(sizes, np.unique(sizes.first_of_shape))
        notes += self._warn_of_ignored_fields(firsts, samples)
        lengths = self._measure_some(sizes, samples)
        fits = lengths != _TOO_LONG
        is_whole = np.logical_and.reduceat(fits, starts[:-1])
        if not fits.all():
            fault = "leave no room to answer" if samples else "do not end"
            first = usable[int(is_whole.argmin())].place
            notes.append(self._over_long_note(fits, first, f"{kind} prompts", fault))

        def read(numbers: Array) -> list[Problem]:
            rows = np.searchsorted(starts, numbers, side="right") - 1
            by_step = dataset_type == "steps"
            steps = (numbers - starts[rows]).tolist() if by_step else [None] * len(rows)
            return list(map(Problem, select(usable, rows), steps))

        numbers = np.flatnonzero(fits)
        fitting = Mapped(read, numbers) if isinstance(usable, Mapped) else read(numbers)
        whole = select(usable, np.flatnonzero(is_whole))
        return FilteredProblems(fitting, whole, int(lengths.max()), notes)

    def _size(
        self, examples: Sequence[Example], dataset_type: DatasetType, kind: str, samples: bool
    ) -> tuple[_Sizes, list[str]]:
        """Size each row that the policy can use, in one pass, and say which it cannot."""
        usable, starts, sizes, shapes = array("q"), array("q", [0]), array("q"), array("q")
        cause = None
        each = track_rows(examples, f"Sizing the {kind} rows", len(examples))
        for index, example in enumerate(each):
            if lack := self.task.missing(example, dataset_type):
                cause = cause or f"{example.place}: {self.spec.config.name} needs {lack}."
                continue
            row = self.task.problems([example], dataset_type)
            texts = self._longest_texts(row, samples)
            usable.append(index)
            starts.append(starts[-1] + len(row))
            sizes.append(max(map(_bytes, texts)))
            shapes.append(hash(_shape(texts, example)))
        notes = [self._unusable_note(cause, len(usable), len(examples), kind)] if cause else []
        _, firsts, shape_of = np.unique(shapes, return_index=True, return_inverse=True)
        kept = select(Examples.of(examples).items, np.asarray(usable))
        numbers = np.asarray(starts), np.asarray(sizes), firsts[shape_of]
        return _Sizes(kept, dataset_type, *numbers), notes

    def _rows(self, sizes: _Sizes, indices: Array) -> Iterator[list[Problem]]:
        examples = select(sizes.examples, indices)
        return (self.task.problems([example], sizes.dataset_type) for example in examples)

    def _longest_texts(self, row: list[Problem], samples: bool) -> list[PromptCompletion]:
        """Return a row's texts, without the earlier turns of a conversation that its last has."""
        if samples:
            return [(self.task.prompt(row[-1]), "")]
        together = self.spec.config.steps_per_problem
        shown = (self.spec.policy.training_texts(problem, self.task) for problem in row)
        return [text for texts in shown for text in texts[-together:]]

    def _measure_some(self, sizes: _Sizes, samples: bool) -> Array:
        """Return each problem's tokens, or 0 if it surely fits. Collectors tokenise those.

        A token is at least a byte, and the first row of a shape has all that the template adds. So
        a row has at most that row's tokens and its own bytes. The longest row is judged by the
        highest rate of tokens to bytes that is seen, since it only sizes the batches.
        """
        size, starts = sizes.size, sizes.starts
        lengths = np.zeros(starts[-1], np.int32)
        tokens = np.zeros(len(size), np.int32)  # of each row, and 0 until it is measured
        limit = self.longest_prompt if samples else self.spec.chat.max_tokens

        def measure(indices: Array) -> None:
            rows = track_rows(self._rows(sizes, indices), "Tokenising", len(indices))
            each = iter(indices)
            while batch := list(islice(rows, _ROWS_AT_ONCE)):
                for of_problems, most in self._measure(batch, samples):
                    index = next(each)
                    lengths[starts[index] : starts[index + 1]] = of_problems
                    tokens[index] = max(1, most)

        def unmeasured(wanted: Array) -> Array:
            return np.flatnonzero(wanted & (tokens == 0))

        spread = np.arange(0, len(size), -(-len(size) // _ROWS_ALWAYS_MEASURED))
        largest = np.argsort(-size)[:_ROWS_ALWAYS_MEASURED]
        measure(np.unique(np.concatenate([sizes.first_of_shape, spread, largest])))
        measure(unmeasured(tokens[sizes.first_of_shape] + size > limit))
        fitting = tokens[tokens <= limit].max(initial=0)
        large = (tokens > 0) & (size >= np.median(size))  # The template's tokens swamp a small row.
        rate = (tokens[large] / np.maximum(size[large], 1)).max(initial=1 / 8)
        rivals = unmeasured(size * rate > fitting)
        measure(np.sort(rivals[np.argsort(-size[rivals], kind="stable")[:_MOST_RIVALS]]))
        return lengths

    def _measure(self, rows: list[list[Problem]], samples: bool) -> list[tuple[_Lengths, int]]:
        """Return each row's sizes, and the tokens of its longest text. A refusal names its row."""
        try:
            return list(self._measure_prompts(rows) if samples else self._measure_texts(rows))
        except BadInput as error:
            if len(rows) == 1:
                raise BadInput(f"{rows[0][0].example.place}: {error}") from None
        return [lengths for row in rows for lengths in self._measure([row], samples)]

    def _warn_of_ignored_fields(self, rows: Iterable[list[Problem]], samples: bool) -> list[str]:
        """Warn of what the data has and the model will not see, once for each kind."""
        places: dict[str, str] = {}
        for row in rows:
            prompt, turn = self._longest_texts(row, samples)[0]
            with suppress(BadInput):  # Measuring the row will raise it, with the row's place.
                for name in self.spec.chat.template.ignored_fields(prompt, turn or None):
                    places.setdefault(name, row[0].example.place)
        model = self.spec.config.model
        return [
            f"{place} has {name}, which no chat template in use shows to {model}."
            for name, place in places.items()
        ]

    def _unusable_note(self, cause: str, usable: int, rows: int, kind: str) -> str:
        share = f"{rows - usable:,} of {rows:,} {kind} rows"
        if not usable:
            raise BadInput(f"{cause} `tiltyard data check` shows how a file is understood.")
        if not self.task.config.skip_unusable:
            raise BadInput(f"{cause} task.skip_unusable=true leaves out such rows: {share}.")
        return f"{share} are left out, such as {cause}"

    def _measure_prompts(self, rows: list[list[Problem]]) -> Iterator[tuple[_Lengths, int]]:
        """A row's prompts grow step by step, so its last says how many tokens any may reach."""
        most, new = self.spec.chat.max_tokens, self.spec.config.max_new_tokens
        new = most if self.task.config.converses else new
        for row, last in zip(rows, self._prompt_lengths([row[-1] for row in rows]), strict=True):
            fitting = len(row)
            if last > self.longest_prompt:
                fitting = bisect_left(
                    row, self.longest_prompt + 1, key=lambda one: self._prompt_lengths([one])[0]
                )
            yield [min(most, last + new)] * fitting + [_TOO_LONG] * (len(row) - fitting), last

    def _prompt_lengths(self, problems: list[Problem]) -> list[int]:
        return list(map(len, self.spec.chat.encode_prompts(list(map(self.task.prompt, problems)))))

    def _measure_texts(self, rows: list[list[Problem]]) -> Iterator[tuple[_Lengths, int]]:
        policy, chat = self.spec.policy, self.spec.chat
        shown = [policy.training_texts(problem, self.task) for row in rows for problem in row]
        groups, together = encode_sequences(chat, shown), self.spec.config.steps_per_problem
        if self._dataset_type == "pair":
            for texts, group in zip(shown, groups, strict=True):
                self._refuse_alike(texts, group)
        lengths = (max(len(text.prompt) + len(text.tokens) for text in group) for group in groups)
        for row in rows:
            sizes = list(islice(lengths, len(row)))
            yield [together * n if n <= chat.max_tokens else _TOO_LONG for n in sizes], max(sizes)

    def _refuse_alike(self, texts: list[PromptCompletion], pair: list[TokenSequence]) -> None:
        """A pair whose only difference the template hides would give no gradient."""
        chosen, rejected = (as_message(turn) for _, turn in texts)
        differing = sorted(key for key in chosen | rejected if chosen.get(key) != rejected.get(key))
        is_hidden = differing and "content" not in differing
        if is_hidden and np.array_equal(pair[0].tokens, pair[1].tokens):
            raise BadInput(
                f"chosen and rejected differ only in {', '.join(differing)}, and are the same in "
                f"the chat template of {self.spec.config.model}."
            )

    def _over_long_note(self, fits: Array, first: str, what: str, fault: str) -> str:
        most, kept = self.spec.chat.max_tokens, int(fits.sum())
        key = "policy.max_tokens" if most == self.spec.config.max_tokens else "the model's limit"
        cause = f"{fault} within {most:,} tokens ({key}). The first is at {first}."
        if not kept:
            raise BadInput(f"All {what} {cause}")
        return f"{len(fits) - kept:,} of {len(fits):,} {what} are left out, since they {cause}"


def _shape(texts: list[PromptCompletion], example: Example) -> Hashable:
    """Rows of one shape differ only in their words, so a template treats them alike."""
    prompt, turns = texts[-1][0], [as_message(turn) for _, turn in texts[-2:]]
    fields = tuple((one["role"], *one, len(one.get("tool_calls", ()))) for one in (*prompt, *turns))
    others = {key: value for key, value in example.template_arguments.items() if key != "tools"}
    return fields, repr(others), turns[0]["content"] == turns[-1]["content"]


def _bytes(text: PromptCompletion) -> int:
    prompt, turn = text
    return sum(len(_as_text(one).encode(errors="replace")) for one in (*prompt, as_message(turn)))


def _as_text(message: Message) -> str:
    """Tools and calls count twice, since templates spread them out."""
    others = (repr(value) for key, value in message.items() if key not in ("role", "content"))
    content = message["content"]
    return str(content if len(message) == 2 else content + 2 * "".join(others))
