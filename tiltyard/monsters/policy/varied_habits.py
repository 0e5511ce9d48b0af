"""Made-up habits in the planner's steps, which give a model a reason to read its prompt.

A model that has seen only one lore can learn its habits from the state alone. Here a step gets one
more line of lore, which nothing in the state foretells, and a move that keeps it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.policy.prompt_lines import PromptLines, PromptReader
from tiltyard.monsters.policy.prompts import QUESTION, GamePrompter, write_reply
from tiltyard.monsters.rules.file import SOFT_VERBS
from tiltyard.tasks.interface import Example
from tiltyard.tasks.solutions import split_thought
from tiltyard.tasks.step_rewards import find_action

_DECISIVE = 0.7  # This share of the habits that avoid something bar the planner's own move.


def vary_habits(
    prompter: GamePrompter, steps: Sequence[Example], share: float, rng: np.random.Generator
) -> list[Example]:
    """Return the steps, about this share of them with a made-up habit."""
    actions = [find_action(step.steps[0].text) or {} for step in steps]
    planned = [prompter.moves.read(action)[0] for action in actions]
    habits, reader = _HabitMaker(prompter, planned, rng), PromptReader(prompter)
    varied = list(steps)
    for index in np.flatnonzero(rng.random(len(steps)) < share).tolist():
        prompt = str(steps[index].prompt)
        if not (drawn := habits.draw(reader.read(prompt), planned[index])):
            continue
        habit, move = drawn
        reply = write_reply(prompter.moves, move, ("lore", habit), actions[index]["expected"])
        prompt = _with_line(prompt, f"Lore: {habit}\n", rng)
        varied[index] = replace(steps[index], prompt=prompt, steps=(split_thought(reply),))
    return varied


def _with_line(prompt: str, line: str, rng: np.random.Generator) -> str:
    """Put the line anywhere among those of the lore, which come last."""
    lines = prompt.removesuffix(QUESTION).splitlines(keepends=True)
    of_lore = sum(each.startswith("Lore: ") for each in lines)
    lines.insert(len(lines) - int(rng.integers(of_lore + 1)), line)
    return "".join([*lines, QUESTION])


class _HabitMaker:
    """Draws a habit that a state leaves room for, and the move that keeps it."""

    def __init__(
        self, prompter: GamePrompter, planned: Sequence[int], rng: np.random.Generator
    ) -> None:
        self._moves, self._rng = prompter.moves, rng
        self._names = prompter.spec.outline.tree.names
        paths = self._moves.paths
        self._has = np.array([[name in path for path in paths] for name in self._names])
        self._usage = np.bincount(planned, minlength=len(self._moves)) / (len(planned) + 1)

    def draw(self, state: PromptLines, planned: int) -> tuple[str, int] | None:
        """Return a habit and its move, or None if a real rule or habit has the say here."""
        moves, rng = self._moves, self._rng
        if any(line.verb == "prefer" for line in state.advice):
            return None
        avoided = [line.name for line in state.advice if line.verb == "avoid"]
        free = state.mask & ~self._has[np.isin(self._names, avoided)].any(0)
        (now,) = moves.actions(np.array([planned]), state.mask[None])
        is_planned = self._has[:, [now, moves.first[planned]]]
        is_choice = (self._has & free).any(1) & (~self._has & free).any(1)
        verb = SOFT_VERBS[rng.integers(len(SOFT_VERBS))]
        if verb == "avoid" and rng.random() < _DECISIVE:
            is_choice &= is_planned.any(1)
        if not is_choice.any():
            return None
        name = rng.choice(np.flatnonzero(is_choice))
        is_kept = is_planned[name, 0] if verb == "prefer" else not is_planned[name].any()
        keeping = free & (self._has[name] == (verb == "prefer"))
        return f"{verb} {self._names[name]}", planned if is_kept else self._nearest(
            planned, keeping
        )

    def _nearest(self, planned: int, actions: Array) -> int:
        """Of the moves that begin with these actions, choose the most alike, then the commonest."""
        moves = self._moves
        likeness = moves.parts[:, planned] @ moves.parts + self._usage
        return int(np.where(actions[moves.first], likeness, -1).argmax())
