"""The text task, which puts a dataset's prompts and its rewards together."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tiltyard.tasks.config import MAX_TURNS, TaskConfig
from tiltyard.tasks.examples import is_marked_wrong
from tiltyard.tasks.interface import (
    DatasetType,
    Episode,
    Example,
    Messages,
    Problem,
    Reply,
    Score,
    Task,
    split_arguments,
)
from tiltyard.tasks.prompts import PromptBuilder, learned_turns
from tiltyard.tasks.reward_process import RewardProcess
from tiltyard.tasks.rewards import OutcomeRewards, default_reward
from tiltyard.tasks.solutions import CLOSE, OPEN, split_steps, strip_thoughts
from tiltyard.tasks.step_rewards import StepRewards, default_step_reward, find_action
from tiltyard.tasks.user_functions import RewardInput, UserFunction


class TextTask(PromptBuilder, Task):
    """A task made from a dataset. The driver builds it, and each role opens its own copy."""

    _process: RewardProcess

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        self._outcomes, self._steps = OutcomeRewards(config), StepRewards(config)
        self.has_reward = bool(config.reward)
        self.has_built_in_rewards_only = self._outcomes.is_built_in
        self._replier = UserFunction.load(config.reply, "task.reply") if config.reply else None

    def open(self, cancelled: Callable[[], bool] = lambda: False) -> "TextTask":
        functions = self._outcomes.functions | self._steps.functions
        if self._replier:
            functions[f"function {self._replier.name}"] = self._replier.reply
        opened = copy.copy(self)
        opened._process = RewardProcess(functions, self.config.timeout, cancelled)
        return opened

    def close(self) -> None:
        self._process.close()

    def missing(self, example: Example, dataset_type: DatasetType) -> str | None:
        """Describe what the example lacks for this type of dataset, or return None."""
        if dataset_type == "steps" and not example.steps:
            return "a worked solution with steps (a column solution or steps; see task.steps)"
        if dataset_type == "steps" and self._steps.is_composite:
            all_json = all(find_action(step.text) is not None for step in example.steps)
            return None if all_json else "a JSON object in each step, for the composite reward"
        unanswered = self._outcomes.needs_answers and example.answer is None
        if dataset_type == "outcome" and (unanswered or not self.has_reward):
            return "a final answer (a column answer; see task.answer) or a task.reward of yours"
        has_text = example.completion or example.chosen
        if dataset_type == "completion" and not (has_text or learned_turns(example)):
            if is_marked_wrong(example.columns):
                return "a completion that is not labelled false"
            return "a completion, or messages with a turn of the assistant's"
        if dataset_type == "pair" and not (example.chosen and example.rejected):
            return "both chosen and rejected"
        return None

    def problems(self, examples: Iterable[Example], dataset_type: DatasetType) -> list[Problem]:
        if dataset_type != "steps":
            return list(map(Problem, examples))
        return [
            Problem(example, step)
            for example in examples
            for step in range(len(self.expert_steps(example)))
        ]

    def _next_prompt(self, episode: Episode) -> Messages | None:
        example, last = episode.problem.example, episode.replies[-1]
        if episode.problem.step is not None or not self._replier:
            return super()._next_prompt(episode)
        if last.cut_off or len(episode.replies) >= self.config.max_turns:
            return None
        messages = [*episode.prompt, {"role": "assistant", "content": last.text}]
        response = self._process.call(
            f"function {self._replier.name}", example, split_arguments(messages)[0]
        )
        return None if response is None else [*messages, {"role": "user", "content": response}]

    def metric_names(self, dataset_type: DatasetType) -> list[str]:
        if dataset_type == "steps":
            return self._steps.metric_names
        return [*self._outcomes.metric_names, "step_reward"]

    def score_steps(self, episodes: Sequence[Episode]) -> list[Score]:
        scores = []
        for episode in episodes:
            example, index = episode.problem.example, episode.problem.step or 0
            expert = [step.text for step in self.expert_steps(example)]
            reply, earlier = episode.replies[0], expert[:index]
            scores.append(self._steps.score(reply, expert[index], example, earlier, self._process))
        return scores

    def score_outcomes(self, episodes: Sequence[Episode]) -> list[Score]:
        """Score whole episodes. `task.step_weight` mixes in the mean step reward."""
        scores = self._outcomes.score(list(map(self._reward_input, episodes)), self._process)
        return [self._mix_in_steps(*pair) for pair in zip(scores, episodes, strict=True)]

    def _reward_input(self, episode: Episode) -> RewardInput:
        example, replies = episode.problem.example, episode.replies
        by_step = self.config.stepwise
        text = "\n".join(reply.text for reply in replies) if by_step else replies[-1].text
        between = [] if by_step else episode.prompt[len(self.initial_messages(example)) :]
        ids = [token for reply in replies for token in reply.ids]
        return RewardInput(example, text, [*between, {"role": "assistant", "content": text}], ids)

    def _mix_in_steps(self, outcome: Score, episode: Episode) -> Score:
        example, weight = episode.problem.example, self.config.step_weight
        expert = [step.text for step in self.expert_steps(example)] if weight else []
        if not expert or outcome.reward is None:
            return outcome
        replies = self._model_steps(episode)
        texts = [strip_thoughts(reply.text) for reply in replies]
        rewards = [
            self._steps.score(reply, wanted, example, texts[:index], self._process).reward or 0.0
            for index, (reply, wanted) in enumerate(zip(replies, expert, strict=False))
        ]
        mean = sum(rewards) / max(len(replies), len(expert))  # A missing or extra step earns 0.
        mixed = (1 - weight) * outcome.reward + weight * mean
        return replace(outcome, reward=mixed, metrics={**outcome.metrics, "step_reward": mean})

    def _model_steps(self, episode: Episode) -> list[Reply]:
        """Recast a solution as replies to step prompts, with no fault for a missing thought."""
        if self.config.stepwise:
            return episode.replies
        texts = [strip_thoughts(reply.text) for reply in episode.replies]
        if not self._replier:
            texts = [step.text for step in split_steps(texts[0], self.config.steps)]
        return [Reply(f"{OPEN}{CLOSE}{text}") for text in texts]


def resolve_task_defaults(config: TaskConfig, examples: Sequence[Example]) -> TaskConfig:
    """Fill in the rewards that the data calls for, and the turns that its solutions need."""
    name = None if config.reward else default_reward(examples)
    step_reward = config.step_reward or default_step_reward(examples)
    reward = {name: 1.0} if name else config.reward
    defaults: dict[str, Any] = {"reward": reward, "step_reward": step_reward}
    if config.stepwise and "max_turns" not in config.model_fields_set:
        needed = max(len(example.steps) for example in examples) + 1  # The last marks the answer.
        defaults["max_turns"] = min(max(config.max_turns, needed), MAX_TURNS)
    return config.model_copy(update=defaults)
