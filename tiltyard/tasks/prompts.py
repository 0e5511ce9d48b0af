"""The prompts of a text task: for a whole problem, or for the step after some others."""

import re
from collections.abc import Sequence

from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.examples import is_learned
from tiltyard.tasks.interface import (
    Episode,
    Example,
    Messages,
    Problem,
    PromptCompletion,
    PromptSource,
    SolutionStep,
    as_message,
    attach_arguments,
    turn_text,
)
from tiltyard.tasks.solutions import CLOSE, OPEN, find_answer, strip_thoughts

_STEP_REQUEST = (
    "{problem}\n\nThe steps so far:\n{steps}\n"
    "Give the next step only. Reply in exactly this form:\n<think>what to work out next</think>\n"
)
_STEP_PROMPTS = {
    "similarity": _STEP_REQUEST + "the next step",
    "composite": _STEP_REQUEST + "<action>the next step, as JSON</action>",
}


class PromptBuilder(PromptSource):
    """Builds prompts and demonstrations. It needs no dataset or reward, so serving uses it too."""

    def __init__(self, config: TaskConfig) -> None:
        self.config, self.stepwise = config, config.stepwise
        self._template = config.step_prompt or _STEP_PROMPTS[config.step_reward or "similarity"]

    def expert_steps(self, example: Example) -> tuple[SolutionStep, ...]:
        """Return the steps to learn. In a stepwise task, the last one must give the answer."""
        steps, config = example.steps, self.config
        if not (config.stepwise and steps and example.answer) or config.step_reward == "composite":
            return steps
        if find_answer(steps[-1].text, config.answer):
            return steps
        last_line = turn_text(example.completion).strip().rpartition("\n")[2]
        marked = find_answer(last_line, config.answer)
        return (*steps, SolutionStep(last_line if marked else f"#### {example.answer}"))

    def initial_messages(self, example: Example) -> Messages:
        """Return a row's prompt as messages. Its own system message overrides `task.system`."""
        prompt, system = example.prompt, self.config.system
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        has_own = messages[0]["role"] == "system"
        added = [{"role": "system", "content": system}] * bool(system and not has_own)
        return attach_arguments(added + messages, example.template_arguments)

    def prompt(self, problem: Problem) -> Messages:
        """Return the first turn's prompt. A step's prompt lists the expert's earlier steps."""
        if problem.step is None and not self.config.stepwise:
            return self.initial_messages(problem.example)
        earlier = problem.example.steps[: problem.step or 0]
        return self._step_prompt(problem.example, [step.text for step in earlier])

    def _step_prompt(self, example: Example, steps: Sequence[str]) -> Messages:
        *before, last = self.initial_messages(example)
        parts = {"{problem}": last["content"], "{steps}": "".join(f"{step}\n" for step in steps)}
        # One pass fills both, so that braces in the user's text stay text.
        content = re.sub(r"\{problem}|\{steps}", lambda found: parts[found[0]], self._template)
        prefill = [{"role": "assistant", "content": self.config.step_prefill}]
        return [*before, last | {"content": content}, *prefill * bool(self.config.step_prefill)]

    def next_prompts(self, episodes: Sequence[Episode]) -> list[Messages | None]:
        return list(map(self._next_prompt, episodes))

    def _next_prompt(self, episode: Episode) -> Messages | None:
        """A stepwise episode ends at an answer, or at a step that is empty or cut off."""
        example, replies = episode.problem.example, episode.replies
        if episode.problem.step is not None or not self.stepwise:
            return None
        steps = [strip_thoughts(reply.text) for reply in replies]
        if replies[-1].cut_off or not steps[-1] or find_answer(steps[-1], self.config.answer):
            return None
        return self._step_prompt(example, steps) if len(steps) < self.config.max_turns else None

    def demonstration(self, problem: Problem) -> list[PromptCompletion]:
        """Return the expert's completion of a problem, with its prompt, for each turn."""
        example = problem.example
        if problem.step is not None:
            step = self.expert_steps(example)[problem.step]
            return [(self.prompt(problem), f"{OPEN}{step.thought}{CLOSE}{step.text}")]
        messages, last = self.initial_messages(example), example.completion or example.chosen
        if not example.whole_conversation:
            return [(messages, last or "")]
        # Each is given as a message, so that it is a turn of its own even after the assistant's.
        before = len(messages) - len(example.prompt)
        pairs: list[PromptCompletion] = [
            (messages[: before + index], messages[before + index])
            for index in learned_turns(example)
        ]
        return [*pairs, (messages, as_message(last))] if last else pairs


def learned_turns(example: Example) -> list[int]:
    """Return the indices of the assistant's turns in a prompt that are trained on."""
    if not example.whole_conversation or isinstance(example.prompt, str):
        return []
    turns = enumerate(example.prompt[1:], 1)
    return [index for index, turn in turns if turn["role"] == "assistant" and is_learned(turn)]
