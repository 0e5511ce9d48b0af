"""A trained language model in use: in the user's own program, and behind a server."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Weights
from tiltyard.core.tables import Row
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.examples import Columns, read_example
from tiltyard.tasks.interface import Messages, Problem
from tiltyard.tasks.task import PromptBuilder, ToolRunner
from tiltyard.workloads.base import choose_device
from tiltyard.workloads.serving import RequestBody, ServingModel, require_route
from tiltyard.workloads.text.config import TextRun


class _TrainedModel:
    """A model with a checkpoint's weights, ready to generate."""

    def __init__(self, config: TextRun, spec: ModelSpec, weights: Weights, source: str) -> None:
        self.device = inference_device(config)
        weights = spec.prepare_weights(weights, source)
        network = spec.blueprint(self.device, 1, training=False).network()
        write_weights(network, weights)
        self._generator = TextGenerator(network, spec.chat, config.policy)
        self._tool_runner = ToolRunner(config.task)
        self._prompts = PromptBuilder(config.task.model_copy(update={"tools": None}))

    def _task_of(self, problem: Problem) -> PromptBuilder:
        """A request that lists its own tools gets their calls back, and nothing is run."""
        return self._tool_runner if problem.example.columns["tools"] is None else self._prompts

    def _complete(
        self, problems: Sequence[Problem], temperature: float, seed: int | None
    ) -> list[list[str]]:
        """Return each problem's steps, or its last reply. A prompt that is too long has none."""
        rng, texts = np.random.default_rng(seed), {}
        for task in dict.fromkeys(map(self._task_of, problems)):
            batch = [problem for problem in problems if self._task_of(problem) is task]
            for (played,) in self._generator.generate(task, batch, [temperature], rng):
                replies = played.episode.replies[0 if task.stepwise else -1 :]
                texts[id(played.episode.problem)] = [reply.text for reply in replies]
        return [texts[id(problem)] for problem in problems]

    def _no_room(self) -> BadInput:
        most = self._generator.chat.max_tokens
        return BadInput(f"The prompt leaves no room for an answer within {most:,} tokens.")


class TextAgent(_TrainedModel):
    """A trained language model, with the run's own system prompt and chat template."""

    def __init__(self, config: TextRun, weights: Weights, source: str) -> None:
        super().__init__(config, ModelSpec.of(config.policy, config.seed), weights, source)

    def generate(
        self,
        prompt: str | Messages,
        *,
        tools: Sequence[Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        temperature: float = 0,
        seed: int | None = None,
    ) -> str:
        """Return the model's answer, greedily by default. A stepwise task goes step by step.

        The run's `task.tools` are shown to the model, and its calls are run. Given `tools` are only
        shown, in their place. `chat_template_kwargs` go to the chat template.
        """
        if not 0 <= temperature <= 100:
            raise BadInput(f"The temperature should be from 0 to 100, not {temperature}.")
        problem = make_problem(prompt, tools, chat_template_kwargs)
        (replies,) = self._complete([problem], temperature, seed)
        if not replies:
            raise self._no_room()
        return "\n".join(replies)


class ServingLanguageModel(_TrainedModel, ServingModel):
    """A language model behind a server, which answers each prompt greedily."""

    def read(self, route: str, body: RequestBody) -> Any:
        require_route("generate", route)
        if not isinstance(prompt := body.get("prompt"), str | list):
            raise BadInput("prompt should be a text, or a list of messages.")
        problem = make_problem(prompt, body.get("tools"), body.get("chat_template_kwargs"))
        (tokens,) = self._generator.chat.encode_prompts([self._task_of(problem).prompt(problem)])
        if len(tokens) >= self._generator.chat.max_tokens:
            raise self._no_room()
        return problem

    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        return [{"text": "\n".join(replies)} for replies in self._complete(requests, 0, 0)]


def make_problem(prompt: str | Messages, tools: Any = None, template_kwargs: Any = None) -> Problem:
    """Read a prompt just as a row of the data is read."""
    row = Row({"prompt": prompt, "tools": tools, "kwargs": template_kwargs}, "generate")
    columns: Columns = {"prompt": "prompt", "tools": "tools", "chat_template_kwargs": "kwargs"}
    return Problem(read_example(row, columns, TaskConfig(data="")))


def inference_device(config: TextRun) -> str:
    """Return the device for a trained model. One that trained on a GPU opens without one."""
    return choose_device(
        config.changed("learner", device="auto"), prefers_cpu=config.learner.device == "cpu"
    )
