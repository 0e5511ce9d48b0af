"""A language model's run, opened for use."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tiltyard.actors.text_evaluator import TextEvaluation, TextEvaluator
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Broadcast, Weights
from tiltyard.core.tables import Row
from tiltyard.loop.backend import Role
from tiltyard.loop.config import TextRun
from tiltyard.loop.local import call_once
from tiltyard.loop.plan import choose_device, choose_threads, starting_point
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.runs.folder import RunFolder
from tiltyard.tasks.columns import Columns
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.dataset import load_eval_examples
from tiltyard.tasks.examples import read_example
from tiltyard.tasks.interface import Messages, Problem
from tiltyard.tasks.prompts import PromptBuilder
from tiltyard.tasks.task import TextTask
from tiltyard.workloads.text.plan import reference_weights
from tiltyard.workloads.text.problems import Sizer

SAMPLES = 4  # for pass@k, unless eval.samples says


class TextAgent:
    """A trained language model, with the run's own system prompt and chat template."""

    def __init__(self, config: TextRun, weights: Weights, source: str) -> None:
        outline = ModelSpec.of(config.policy, config.seed)
        self._writer = trained_writer(config, outline, weights, source)
        self._dialogue = PromptBuilder(config.task)

    def generate(
        self,
        prompt: str | Messages,
        *,
        tools: Sequence[Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        temperature: float = 0,
        seed: int | None = None,
    ) -> str:
        """Write the likeliest tokens by default. A stepwise task is answered step by step.

        `tools` and `chat_template_kwargs` go to the chat template, as those columns of the data do.
        """
        if not 0 <= temperature <= 100:
            raise BadInput(f"The temperature should be from 0 to 100, not {temperature}.")
        problem, rng = problem_of(prompt, tools, chat_template_kwargs), np.random.default_rng(seed)
        ((played,),) = self._writer.generate(self._dialogue, [problem], [temperature], rng)
        if not played.episode.replies:
            most = self._writer.chat.max_tokens
            raise BadInput(f"The prompt leaves no room for an answer within {most:,} tokens.")
        return "\n".join(reply.text for reply in played.episode.replies)


def trained_writer(
    config: TextRun, outline: ModelSpec, weights: Weights, source: str
) -> TextGenerator:
    weights = outline.prepare_weights(weights, source)
    network = outline.blueprint(device_for(config), 1, training=False).network()
    write_weights(network, weights)
    return TextGenerator(network, outline.chat, config.policy)


def problem_of(prompt: str | Messages, tools: Any = None, template_kwargs: Any = None) -> Problem:
    row = Row({"prompt": prompt, "tools": tools, "kwargs": template_kwargs}, "generate")
    columns: Columns = {"prompt": "prompt", "tools": "tools", "chat_template_kwargs": "kwargs"}
    return Problem(read_example(row, columns, TaskConfig(data="")))


def evaluate_text(config: TextRun, weights: Weights | None, source: str) -> TextEvaluation:
    """With no weights, the untouched model."""
    if config.eval.samples is None:
        config = config.changed("eval", samples=SAMPLES)
    task = TextTask(config.task)
    outline = ModelSpec.of(config.policy, config.seed)
    held = load_eval_examples(config.task, named_splits=bool(config.task.digest))
    examples, sized = Sizer(outline, task).held_out(held, config.eval.episodes)
    for note in sized.notes:
        warnings.warn(note, stacklevel=3)
    broadcast = None if weights is None else Broadcast(0, outline.prepare_weights(weights, source))
    blueprint = outline.blueprint(device_for(config), sized.longest, training=False)
    reference = _reference(config, outline, source)
    build = partial(
        TextEvaluator, task, examples, outline.chat, blueprint, config.eval, config.seed, reference
    )
    threads = choose_threads(config, outline.model, busy_cores=0)
    role = Role("evaluator", build, 0, threads)
    evaluation: TextEvaluation = call_once(role, "evaluate", broadcast)
    return evaluation


def _reference(config: TextRun, outline: ModelSpec, run: str) -> Weights:
    if not outline.policy.eval_mode.uses_reference:
        return {}
    if last := RunFolder.existing(run).checkpoints.newest("last", with_state=True):
        return reference_weights(last.state, None)
    start, source = starting_point(config, None)
    return outline.prepare_weights(start.weights, source) if start else {}


def device_for(config: TextRun) -> str:
    """A run that was trained on a GPU opens without one."""
    return choose_device(
        config.changed("learner", device="auto"), prefers_cpu=config.learner.device == "cpu"
    )
