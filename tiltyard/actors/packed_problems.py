"""A task's problems as plain values, which travel to a collector many times faster than objects."""

from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from tiltyard.tasks.interface import Example, Problem, SolutionStep

_NAMES = [one.name for one in fields(Example) if one.name != "steps"]


class PackedProblems(Sequence[Problem]):
    """Each problem is built again when it is asked for."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        examples = {id(one.example): one.example for one in problems}
        numbers = {key: number for number, key in enumerate(examples)}
        values_of, step_of = attrgetter(*_NAMES), attrgetter("text", "thought")
        self._values = list(map(values_of, examples.values()))
        self._expert_steps = [tuple(map(step_of, one.steps)) for one in examples.values()]
        self._examples = [numbers[id(one.example)] for one in problems]
        self._steps = [one.step for one in problems]

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, place: Any) -> Any:
        number = self._examples[place]
        steps = tuple(SolutionStep(*step) for step in self._expert_steps[number])
        values = dict(zip(_NAMES, self._values[number], strict=True))
        return Problem(Example(**values, steps=steps), self._steps[place])
