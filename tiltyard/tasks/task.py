"""The text task: the prompts for a problem or for its next step, and the rewards of the replies."""

import copy
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from tiltyard.tasks.config import ENV_REWARD, MAX_TURNS, TaskConfig
from tiltyard.tasks.conversations import Conversations, LostProblems, Progress, worker_pool
from tiltyard.tasks.environment import EnvironmentClass
from tiltyard.tasks.examples import is_learned, is_marked_wrong
from tiltyard.tasks.facts import Examples, default_reward
from tiltyard.tasks.interface import (
    ConversationSource,
    DatasetType,
    Episode,
    Example,
    Messages,
    Problem,
    PromptCompletion,
    PromptSource,
    Reply,
    Score,
    SolutionStep,
    Task,
    Turns,
    as_message,
    attach_arguments,
    split_arguments,
    turn_text,
)
from tiltyard.tasks.outcome_rewards import OutcomeRewards, RewardContext
from tiltyard.tasks.reward_config import JUDGE, is_reward_model
from tiltyard.tasks.reward_log import TrainerState
from tiltyard.tasks.reward_model import pin_commits
from tiltyard.tasks.reward_process import RewardInput, RewardProcess, UserFunction
from tiltyard.tasks.solutions import CLOSE, OPEN, find_answer, split_steps, strip_thoughts
from tiltyard.tasks.step_prompts import FORMAT_1_PROMPTS, default_step_prompt
from tiltyard.tasks.step_rewards import StepRewards, default_step_reward, find_action
from tiltyard.tasks.tools import load_tools, with_schemas
from tiltyard.tasks.workers import WorkerPool


class PromptBuilder(PromptSource):
    """Builds prompts and demonstrations. It needs no dataset or reward, so serving uses it too."""

    def __init__(self, config: TaskConfig) -> None:
        self.config, self.stepwise = config, config.stepwise
        self.tools = load_tools(config.tools or ())
        prompt = config.step_prompt or FORMAT_1_PROMPTS[config.step_reward or "similarity"]
        self._worked_examples = [] if isinstance(prompt, str) else prompt[:-1]
        self._template = prompt if isinstance(prompt, str) else prompt[-1]["content"]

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
        arguments = with_schemas(example.template_arguments, self.tools)
        return attach_arguments(added + messages, arguments)

    def prompt(self, problem: Problem) -> Messages:
        """Return the first turn's prompt. A step's prompt lists the expert's earlier steps."""
        if problem.step is None and not self.config.stepwise:
            return self.initial_messages(problem.example)
        earlier = problem.example.steps[: problem.step or 0]
        return self._step_prompt(problem.example, [step.text for step in earlier])

    def _step_prompt(self, example: Example, steps: Sequence[str]) -> Messages:
        *before, last = self.initial_messages(example)
        # The worked examples go after the system message, and before the row's own conversation.
        turns = (index for index, message in enumerate(before) if message["role"] == "user")
        first_turn = next(turns, len(before))
        before[first_turn:first_turn] = self._worked_examples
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
            for index in _learned_turns(example)
        ]
        return [*pairs, (messages, as_message(last))] if last else pairs


def _learned_turns(example: Example) -> list[int]:
    """Return the indices of the assistant's turns in a prompt that are trained on."""
    if not example.whole_conversation or isinstance(example.prompt, str):
        return []
    turns = enumerate(example.prompt[1:], 1)
    return [index for index, turn in turns if turn["role"] == "assistant" and is_learned(turn)]


class ToolRunner(PromptBuilder, ConversationSource):
    """The task of a trained model in use. Its tools are run, and the user does the rest."""

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config.model_copy(update={"env": None, "reply": None}))
        self._pool = worker_pool(config, self.tools, None)
        weakref.finalize(self, self._pool.close)

    def converses(self, problem: Problem) -> bool:
        return bool(self.tools)

    def converse(self, episodes: Sequence[Episode]) -> Turns:
        return Conversations(episodes, self.config, self._pool, LostProblems(), None, lambda: False)


class TextTask(PromptBuilder, Task, ConversationSource):
    """A task made from a dataset. The driver builds it, and each role opens its own copy."""

    _process: RewardProcess
    _pool: WorkerPool
    _lost: LostProblems

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config := _with_env_reward(config))
        self._environment = EnvironmentClass.load(config.env) if config.env else None
        self._outcomes, self._steps = OutcomeRewards(config), StepRewards(config)
        self.has_reward = bool(config.reward)
        self.has_built_in_rewards_only = self._outcomes.is_built_in
        self.reward_models = self._outcomes.models
        self.trainer_state, self._device = TrainerState(), "cpu"  # A plan gives the run's length.
        self._replier = UserFunction.load(config.reply, "task.reply") if config.reply else None

    def open(self, cancelled: Callable[[], bool] = lambda: False) -> "TextTask":
        functions = self._outcomes.functions | self._steps.functions
        if self._replier:
            functions[f"function {self._replier.name}"] = self._replier.reply
        opened = copy.copy(self)
        opened._outcomes = self._outcomes.open()
        opened._process = RewardProcess(functions, self.config.timeout, cancelled)
        opened._pool = worker_pool(self.config, self.tools, self._environment)
        opened._lost = LostProblems()
        return opened

    def close(self) -> None:
        self._pool.close()
        self._process.close()
        self._outcomes.close()

    def set_context(self, update: int, steps: int, device: str) -> None:
        self.trainer_state = replace(self.trainer_state, global_step=update, steps=steps)
        self._device = device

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
        if dataset_type == "completion" and not (has_text or _learned_turns(example)):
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

    def converses(self, problem: Problem) -> bool:
        return self.config.converses and problem.step is None

    def converse(self, episodes: Sequence[Episode]) -> Turns:
        replier = self._ask_replier if self._replier else None
        cancelled = self._process.cancelled
        return Conversations(episodes, self.config, self._pool, self._lost, replier, cancelled)

    def _ask_replier(self, episode: Episode) -> Any:
        messages = [*split_arguments(episode.first_prompt)[0], *episode.messages]
        return self._process.call(
            f"function {self.config.reply}", episode.problem.example, messages
        )

    def metric_names(self, dataset_type: DatasetType) -> list[str]:
        if dataset_type == "steps":
            return self._steps.metric_names
        if dataset_type == "prompt":
            return []
        return [*self._outcomes.metric_names, "step_reward", *Progress.metric_names(self.config)]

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
        return self.score_batches([episodes])

    def score_batches(self, batches: Sequence[Sequence[Episode]]) -> list[Score]:
        """Score all the episodes, with one call of a user's reward function for each batch."""
        inputs = [list(map(self._reward_input, filter(_is_whole, batch))) for batch in batches]
        context = RewardContext(self._process, self.trainer_state, self._device)
        scores = iter(self._outcomes.score(list(filter(None, inputs)), context))
        failed = Score(None, {"success_rate": None if self.config.success_bar is None else 0.0})
        return [
            self._add_progress(
                self._mix_in_steps(next(scores), one) if _is_whole(one) else failed, one
            )
            for batch in batches
            for one in batch
        ]

    def _add_progress(self, score: Score, episode: Episode) -> Score:
        if not isinstance(episode.progress, Progress):
            return score
        counts = episode.progress.metrics(self.config, len(episode.replies))
        return replace(score, metrics={**score.metrics, **counts})

    def _reward_input(self, episode: Episode) -> RewardInput:
        example, replies = episode.problem.example, episode.replies
        by_step = self.config.stepwise
        text = "\n".join(reply.text for reply in replies) if by_step else replies[-1].text
        prompt, env_reward = self.initial_messages(example), None
        if self.config.env and episode.progress:  # Its first message has replaced the row's.
            prompt, env_reward = episode.first_prompt, sum(episode.progress.rewards)
            is_text = isinstance(example.prompt, str)
            asked = prompt[-1]["content"] if is_text else split_arguments(prompt)[0]
            example = replace(example, prompt=asked)
        said = list(dropwhile(lambda one: one["role"] != "assistant", reversed(episode.messages)))
        ids = [token for reply in replies for token in reply.ids]
        messages = said[::-1] or [as_message(text)]
        return RewardInput(example, text, messages, ids, split_arguments(prompt)[0], env_reward)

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
        if not self.config.converses:
            texts = [step.text for step in split_steps(texts[0], self.config.steps)]
        return [Reply(f"{OPEN}{CLOSE}{text}") for text in texts]


def _is_whole(episode: Episode) -> bool:
    """Say whether an episode can be scored. One whose environment was lost cannot."""
    return bool(episode.replies) and not (episode.progress and episode.progress.failure)


def _with_env_reward(config: TaskConfig) -> TaskConfig:
    """An environment's reward comes first, with a weight of 1, unless `task.reward` places it."""
    rewards = config.reward or ({JUDGE: 1.0} if config.judge.url else {})
    if not config.env or ENV_REWARD in map(str.lower, rewards):
        return config
    return config.model_copy(update={"reward": {ENV_REWARD: 1.0, **rewards}})


def resolve_task_defaults(config: TaskConfig, examples: Sequence[Example]) -> TaskConfig:
    """Fill in the rewards and the step prompt that the data calls for, and the turns it needs."""
    examples = Examples.of(examples)
    steps = examples.facts["steps"]
    if config.env and not config.reward:
        config = _with_env_reward(config)
    name = None if config.reward else JUDGE if config.judge.url else default_reward(examples)
    step_reward = config.step_reward or default_step_reward(examples.where(steps > 0))
    reward = {name: 1.0} if name else config.reward
    defaults: dict[str, Any] = {"reward": reward, "step_reward": step_reward}
    defaults["reward_model"] = pin_commits(reward or (), config.reward_model)
    first = next(iter(_with_env_reward(config).reward or reward or ()), "")
    if is_reward_model(first) and "success" not in config.model_fields_set:
        defaults["success"] = None  # No score of a reward model means that an answer is right.
    if config.judge.url and JUDGE not in map(str.lower, reward or ()):
        warnings.warn(
            "task.judge is not used, since task.reward does not list judge.", stacklevel=1
        )
    has_steps = config.stepwise or steps.any()
    if has_steps and "step_prompt" not in config.model_fields_set:
        thinks = config.step_prefill != OPEN + CLOSE
        defaults["step_prompt"] = default_step_prompt(step_reward, thinks=thinks)
    if config.stepwise and "max_turns" not in config.model_fields_set:
        needed = int(steps.max()) + 1  # The last marks the answer.
        defaults["max_turns"] = min(max(config.max_turns, needed), MAX_TURNS)
    return config.model_copy(update=defaults)
