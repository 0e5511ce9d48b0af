"""What the model is asked: for a whole problem, or for one step after some others."""

import re
from collections.abc import Sequence

from tiltyard.tasks.cells import is_learned
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.interface import (
    Episode,
    Example,
    Messages,
    Problem,
    PromptCompletion,
    SolutionStep,
    as_message,
    attach_arguments,
    turn_text,
)
from tiltyard.tasks.solutions import CLOSE, OPEN, find_answer, strip_thoughts

_ASKING = (
    "{problem}\n\nThe steps so far:\n{steps}\n"
    "Give the next step only. Reply in exactly this form:\n<think>what to work out next</think>\n"
)
STEP_PROMPTS = {
    "similarity": _ASKING + "the next step",
    "composite": _ASKING + "<action>the next step, as JSON</action>",
}


class PromptBuilder:
    """Needs no data and no reward, so a stored run can use it anywhere."""

    def __init__(self, config: TaskConfig) -> None:
        self.config = config
        self._template = config.step_prompt or STEP_PROMPTS[config.step_reward or "similarity"]

    @property
    def stepwise(self) -> bool:
        return self.config.stepwise

    def expert_steps(self, example: Example) -> tuple[SolutionStep, ...]:
        """A model that solves step by step must learn to end with the answer."""
        steps, config = example.steps, self.config
        if not (config.stepwise and steps and example.answer) or config.step_reward == "composite":
            return steps
        if find_answer(steps[-1].text, config.answer):
            return steps
        last_line = turn_text(example.completion).strip().rpartition("\n")[2]
        marked = find_answer(last_line, config.answer)
        return (*steps, SolutionStep(last_line if marked else f"#### {example.answer}"))

    def initial_messages(self, example: Example) -> Messages:
        """A row's own system message beats `task.system`."""
        prompt, system = example.prompt, self.config.system
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        has_own = messages[0]["role"] == "system"
        added = [{"role": "system", "content": system}] * bool(system and not has_own)
        return attach_arguments(added + messages, example.template_arguments)

    def prompt(self, problem: Problem) -> Messages:
        if problem.step is None and not self.config.stepwise:
            return self.initial_messages(problem.example)
        earlier = problem.example.steps[: problem.step or 0]
        return self._step_prompt(problem.example, [step.text for step in earlier])

    def _step_prompt(self, example: Example, steps: Sequence[str]) -> Messages:
        *before, last = self.initial_messages(example)
        parts = {"{problem}": last["content"], "{steps}": "".join(f"{step}\n" for step in steps)}
        # In one pass, so that braces in the user's text stay text.
        content = re.sub(r"\{problem}|\{steps}", lambda found: parts[found[0]], self._template)
        begun = [{"role": "assistant", "content": self.config.step_prefill}]
        return [*before, last | {"content": content}, *begun * bool(self.config.step_prefill)]

    def next_prompts(self, episodes: Sequence[Episode]) -> list[Messages | None]:
        return list(map(self._next_prompt, episodes))

    def _next_prompt(self, episode: Episode) -> Messages | None:
        """A stepwise attempt ends at an answer, or at a step that fails."""
        example, replies = episode.problem.example, episode.replies
        if episode.problem.step is not None or not self.stepwise:
            return None
        steps = [strip_thoughts(reply.text) for reply in replies]
        if replies[-1].cut_off or not steps[-1] or find_answer(steps[-1], self.config.answer):
            return None
        return self._step_prompt(example, steps) if len(steps) < self.config.max_turns else None

    def demonstration(self, problem: Problem) -> list[PromptCompletion]:
        example = problem.example
        if problem.step is not None:
            step = self.expert_steps(example)[problem.step]
            return [(self.prompt(problem), f"{OPEN}{step.thought}{CLOSE}{step.text}")]
        messages, last = self.initial_messages(example), example.completion or example.chosen
        if not example.whole_conversation:
            return [(messages, last or "")]
        # Each is given as a message, so that it is a turn of its own even after the assistant's.
        before = len(messages) - len(example.prompt)
        exchanges: list[PromptCompletion] = [
            (messages[: before + place], messages[before + place])
            for place in learned_turns(example)
        ]
        return [*exchanges, (messages, as_message(last))] if last else exchanges


def learned_turns(example: Example) -> list[int]:
    """Return the places in a conversation's prompt of the assistant's turns that are learned."""
    if not example.whole_conversation or isinstance(example.prompt, str):
        return []
    turns = enumerate(example.prompt[1:], 1)
    return [place for place, one in turns if one["role"] == "assistant" and is_learned(one)]
