"""The problems of a text run: those that its policy can use, and that its model has room for."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, TokenSequence
from tiltyard.core.start_up import track_rows
from tiltyard.policies.lm.base import encode_sequences
from tiltyard.policies.lm.blueprint import ModelSpec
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

_Lengths = list[int | None]  # for each problem of a row: its tokens, or None if they are too many


@dataclass
class FilteredProblems:
    """The problems that fit the model, and those that are too long for it."""

    fitting: list[Problem] = field(default_factory=list)
    over_long: list[Problem] = field(default_factory=list)
    longest: int = 0  # tokens that one fitting problem sends through the model together
    notes: list[str] = field(default_factory=list)  # on what was left out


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
        kept = {id(problem.example): problem.example for problem in filtered.fitting}
        for problem in filtered.over_long:
            kept.pop(id(problem.example), None)
        if not kept:
            raise BadInput(f"No held-out problem is whole. {filtered.notes[-1]}")
        return list(kept.values())[:most], filtered

    def _filter(
        self, examples: Sequence[Example], dataset_type: DatasetType, kind: str
    ) -> FilteredProblems:
        usable, notes = self._usable(examples, dataset_type, kind)
        samples = self.spec.policy.collect_mode.samples or dataset_type == "outcome"
        rows, shapes, sizes = [], [], []
        for example in track_rows(usable, f"Sizing the {kind} rows", len(usable)):
            rows.append(self.task.problems([example], dataset_type))
            texts = self._longest_texts(rows[-1], samples)
            shapes.append(_shape(texts, example))
            sizes.append(max(map(_bytes, texts)))
        firsts: dict[Hashable, int] = {}
        first_of_shape = [firsts.setdefault(shape, index) for index, shape in enumerate(shapes)]
        notes += self._warn_of_ignored_fields([rows[index] for index in firsts.values()], samples)
        filtered = FilteredProblems(notes=notes)
        measured = self._measure_some(rows, sizes, first_of_shape, samples)
        for index, row in enumerate(rows):
            for problem, tokens in zip(row, measured.get(index, [0] * len(row)), strict=True):
                (filtered.over_long if tokens is None else filtered.fitting).append(problem)
                filtered.longest = max(filtered.longest, tokens or 0)
        if filtered.over_long:
            fault = "leave no room to answer" if samples else "do not end"
            filtered.notes.append(self._over_long_note(filtered, f"{kind} prompts", fault))
        return filtered

    def _longest_texts(self, row: list[Problem], samples: bool) -> list[PromptCompletion]:
        """Return a row's texts, without the earlier turns of a conversation that its last has."""
        if samples:
            return [(self.task.prompt(row[-1]), "")]
        together = self.spec.config.steps_per_problem
        shown = (self.spec.policy.training_texts(problem, self.task) for problem in row)
        return [text for texts in shown for text in texts[-together:]]

    def _measure_some(
        self, rows: list[list[Problem]], sizes: list[int], first_of_shape: list[int], samples: bool
    ) -> dict[int, _Lengths]:
        """Tokenise only the rows that might be too long, or be the longest. Collectors do the rest.

        `sizes` are the rows' bytes, and `first_of_shape` has the index of the first row that is
        shaped like each. A token is at least a byte, and that first row has all that the template
        adds. So a row has at most that row's tokens and its own bytes. The longest row is judged by
        the highest rate of tokens to bytes that is seen, since it only sizes the batches.
        """
        measured: dict[int, _Lengths] = {}
        tokens = np.zeros(len(rows), int)  # 0 until it is measured
        size = np.array(sizes)
        limit = self.longest_prompt if samples else self.spec.chat.max_tokens

        def measure(indices: Sequence[int]) -> None:
            each = iter(track_rows(indices, "Tokenising", len(indices)))
            while batch := list(islice(each, _ROWS_AT_ONCE)):
                lengths = self._measure([rows[index] for index in batch], samples)
                for index, (of_problems, most) in zip(batch, lengths, strict=True):
                    measured[index], tokens[index] = of_problems, max(1, most)

        def unmeasured(wanted: Array) -> list[int]:
            return list(np.flatnonzero(wanted & (tokens == 0)))

        spread = range(0, len(rows), -(-len(rows) // _ROWS_ALWAYS_MEASURED))
        largest = np.argsort(-size)[:_ROWS_ALWAYS_MEASURED].tolist()
        measure(sorted({*first_of_shape, *spread, *largest}))
        measure(unmeasured(tokens[first_of_shape] + size > limit))
        fitting = tokens[tokens <= limit].max(initial=0)
        large = (tokens > 0) & (size >= np.median(size))  # The template's tokens swamp a small row.
        rate = (tokens[large] / np.maximum(size[large], 1)).max(initial=1 / 8)
        measure(unmeasured(size * rate > fitting))
        return measured

    def _measure(self, rows: list[list[Problem]], samples: bool) -> list[tuple[_Lengths, int]]:
        """Return each row's sizes, and the tokens of its longest text. A refusal names its row."""
        try:
            return list(self._measure_prompts(rows) if samples else self._measure_texts(rows))
        except BadInput as error:
            if len(rows) == 1:
                raise BadInput(f"{rows[0][0].example.place}: {error}") from None
        return [lengths for row in rows for lengths in self._measure([row], samples)]

    def _warn_of_ignored_fields(self, rows: list[list[Problem]], samples: bool) -> list[str]:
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

    def _usable(
        self, examples: Sequence[Example], dataset_type: DatasetType, kind: str
    ) -> tuple[list[Example], list[str]]:
        lacks = [self.task.missing(example, dataset_type) for example in examples]
        usable = [example for example, lack in zip(examples, lacks, strict=True) if not lack]
        if len(usable) == len(examples):
            return usable, []
        first, lack = next(pair for pair in zip(examples, lacks, strict=True) if pair[1])
        cause = f"{first.place}: {self.spec.config.name} needs {lack}."
        share = f"{len(examples) - len(usable):,} of {len(examples):,} {kind} rows"
        if not usable:
            raise BadInput(f"{cause} `tiltyard data check` shows how a file is understood.")
        if not self.task.config.skip_unusable:
            raise BadInput(f"{cause} task.skip_unusable=true leaves out such rows: {share}.")
        return usable, [f"{share} are left out, such as {cause}"]

    def _measure_prompts(self, rows: list[list[Problem]]) -> Iterator[tuple[_Lengths, int]]:
        """A row's prompts grow step by step, so its last says how many tokens any may reach."""
        most, new = self.spec.chat.max_tokens, self.spec.config.max_new_tokens
        new = most if self.task.config.reply else new
        for row, last in zip(rows, self._prompt_lengths([row[-1] for row in rows]), strict=True):
            fitting = len(row)
            if last > self.longest_prompt:
                fitting = bisect_left(
                    row, self.longest_prompt + 1, key=lambda one: self._prompt_lengths([one])[0]
                )
            yield [min(most, last + new)] * fitting + [None] * (len(row) - fitting), last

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
            yield [together * n if n <= chat.max_tokens else None for n in sizes], max(sizes)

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

    def _over_long_note(self, filtered: FilteredProblems, what: str, fault: str) -> str:
        most, first = self.spec.chat.max_tokens, filtered.over_long[0].example.place
        key = "policy.max_tokens" if most == self.spec.config.max_tokens else "the model's limit"
        cause = f"{fault} within {most:,} tokens ({key}). The first is at {first}."
        if not filtered.fitting:
            raise BadInput(f"All {what} {cause}")
        lost, kept = len(filtered.over_long), len(filtered.fitting)
        return f"{lost:,} of {lost + kept:,} {what} are left out, since they {cause}"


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
