"""The text workload: a language model that learns from a task by SFT, DPO, SRL or RLVR."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from tiltyard.actors.evaluator import EVAL_METRICS, Evaluation
from tiltyard.actors.text import TextEvaluator, metric_names
from tiltyard.core.errors import BadInput
from tiltyard.core.options import option
from tiltyard.core.payloads import Broadcast, Weights
from tiltyard.core.references import is_reference, resolve
from tiltyard.export.hugging_face import write_model
from tiltyard.loop.backend import Role
from tiltyard.loop.local import Globals, call_once
from tiltyard.loop.stopping import Epoch
from tiltyard.policies.lm.base import TextPolicy
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.given_adapter import resolve_adapter
from tiltyard.policies.lm.memory import MemoryEstimate, resolve_dtype
from tiltyard.policies.lm.reward_memory import (
    RewardModelSize,
    reward_model_sizes,
    with_reward_models,
)
from tiltyard.policies.lm.source import CausalLM, known_meta_model
from tiltyard.policies.networks.models import parameter_count
from tiltyard.policies.registry import policy_of
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.tasks.dataset import load_eval_examples, load_splits
from tiltyard.tasks.reward_log import TrainerState
from tiltyard.tasks.task import TextTask, resolve_task_defaults
from tiltyard.workloads.base import (
    EvaluateOptions,
    ExportOptions,
    Machine,
    StoredRun,
    Workload,
    choose_threads,
)
from tiltyard.workloads.estimate import RAY_BYTES, Demand, Estimate, Host, TrainingEstimate
from tiltyard.workloads.text.agent import ServingLanguageModel, TextAgent, inference_device
from tiltyard.workloads.text.config import TextRun
from tiltyard.workloads.text.plan import TextPlan
from tiltyard.workloads.text.problems import ProblemFilter
from tiltyard.workloads.text.start import (
    find_checkpoint,
    first_weights,
    inherited_keys,
    reference_weights,
)

_PASS_AT_K_SAMPLES = 4  # unless eval.samples says
_CHARACTERS_PER_TOKEN = 3  # rather too few, so that an estimate is on the safe side

TextRunT = TypeVar("TextRunT", bound=TextRun)


class TextWorkload(Workload[TextRunT]):
    """A run of a language model."""

    config_type: Any = TextRun
    has_epochs = True
    export_format = "huggingface"
    default_keys = staticmethod(inherited_keys)

    def plan(self, resumed: Checkpoint | None, machine: Machine) -> TextPlan:
        return TextPlan.make(self.config, resumed, machine.probe_gpu)

    def load(self, run: StoredRun) -> TextAgent:
        with Globals().in_use():
            return TextAgent(self.config, run.checkpoint.weights, run.source)

    def evaluate(self, run: StoredRun, options: EvaluateOptions) -> Evaluation:
        if options.baseline:
            raise BadInput(f"A language model's baseline is {option(checkpoint='untouched')}.")
        if options.record is not None:
            raise BadInput("Only the steps of a control policy can be recorded as demonstrations.")
        if options.video is not None:
            raise BadInput("A text task has no video. Its report shows some answers.")
        with Globals().in_use():
            spec, build = self._evaluator(run)
            saved = None if options.untouched else run.checkpoint
            weights = first_weights(spec, saved, run.source)
            broadcast = Broadcast(saved.update if saved else 0, weights) if weights else None
            steps = saved.steps if saved else 0
            threads = choose_threads(self.config, spec.model, busy_cores=0)
            role = Role("evaluator", build, 0, threads)
            evaluation: Evaluation = call_once(role, "evaluate", broadcast, steps)
        return evaluation

    def export(self, run: StoredRun, folder: Path, options: ExportOptions) -> None:
        if options.format != "huggingface":
            raise BadInput(
                f"{run.source} is a language model, and {option(format=options.format)} is for "
                "control policies."
            )
        config = self.config
        if "policy.dtype" not in run.overrides:  # bfloat16 would round small changes away.
            config = config.changed("policy", dtype="float32")
        spec = ModelSpec.of(config.policy, config.seed)
        weights = spec.prepare_weights(run.checkpoint.weights, run.source)
        write_model(spec, weights, folder, task=config.task, merge=options.merge)

    def estimate(self, earlier: Sequence[Estimate], *, reads_init: bool) -> "TextEstimate":
        config, policy = self.config, self.config.policy
        if reads_init:
            find_checkpoint(config, None)
        training = load_splits(config.task)[0]
        for reference in filter(is_reference, config.task.references):
            resolve(reference, "task")
        task = TextTask(resolve_task_defaults(config.task, training))
        algorithm = policy_of(policy)
        assert issubclass(algorithm, TextPolicy)
        characters, steps = int(training.facts["characters"].max()), training.facts["steps"]
        by_step = algorithm.dataset_type(policy, task) == "steps"
        problems = int(steps.sum()) if by_step else len(training)
        tokens = characters // _CHARACTERS_PER_TOKEN + policy.max_new_tokens
        if not (shapes := known_meta_model(policy.model)):
            policy = resolve_adapter(policy, config.seed)
            shapes = ModelSpec.of(policy, config.seed).model
        tokens = policy.max_tokens if config.task.converses else min(policy.max_tokens, tokens)
        others = algorithm.frozen_models(policy)
        frozen = [LanguageModelSize(one.config, one.shapes, tokens) for one in others]
        return TextEstimate(
            config=config,
            epoch=Epoch(problems, policy.steps_per_problem),
            models=[LanguageModelSize(policy, shapes, tokens, reward_model_sizes(task)), *frozen],
            metrics=[*EVAL_METRICS, *metric_names(algorithm, task, config.eval)],
        )

    def serve(self, run: StoredRun) -> ServingLanguageModel:
        spec = ModelSpec.of(self.config.policy, self.config.seed)
        return ServingLanguageModel(self.config, spec, run.checkpoint.weights, run.source)

    def _evaluator(self, run: StoredRun) -> tuple[ModelSpec, Callable[..., Any]]:
        """Return the model, and the function that builds an evaluator of it."""
        config = self.config
        if config.eval.samples is None:
            config = config.changed("eval", samples=_PASS_AT_K_SAMPLES)
        task, spec = TextTask(config.task), ModelSpec.of(config.policy, config.seed)
        length = run.checkpoint.spaces.get("run_length")  # An older checkpoint has none.
        task.trainer_state = TrainerState(**length or {"stop_updates": config.stop.updates})
        held_out = load_eval_examples(config.task, named_splits=bool(config.task.digest))
        examples, filtered = ProblemFilter(spec, task).held_out(held_out, config.eval.episodes)
        for note in filtered.notes:
            warnings.warn(note, stacklevel=4)
        spec = replace(spec, reward_models=reward_model_sizes(task))
        spec.policy.prepare(spec.config, spec.chat)
        device = inference_device(config)
        blueprint = spec.blueprint(device, filtered.longest, training=False, frozen_copies=1)
        arguments = task, examples, spec.chat, blueprint, config.eval, config.seed
        return spec, partial(TextEvaluator, *arguments, self._reference_weights(spec, run.source))

    def _reference_weights(self, spec: ModelSpec, run: str) -> Weights:
        if not spec.policy.eval_mode.uses_reference:
            return {}
        if last := RunFolder.existing(run).checkpoints.newest("last", with_state=True):
            return reference_weights(last.state, None)
        return first_weights(spec, *find_checkpoint(self.config, None)) or {}


@dataclass(frozen=True)
class LanguageModelSize:
    """The size of a language model, from its shapes alone."""

    config: TextConfig
    shapes: CausalLM
    tokens: int
    reward_models: Sequence[RewardModelSize] = ()  # These run beside it.

    @property
    def parameters(self) -> int:
        """The number of its parameters."""
        return parameter_count(self.shapes)

    def weight_bytes(self, device: str) -> int:
        """Return the size of its weights on that device."""
        return self.parameters * resolve_dtype(device, self.config).itemsize

    def min_bytes(self, device: str, *, training: bool, backbones: int = 1) -> float:
        """Return the least memory in which it can work."""
        memory = MemoryEstimate.of(self.shapes, self.config, device, backbones, training=training)
        memory = with_reward_models(memory, self.reward_models, backbones, device)
        return memory.min_free_bytes(self.config, self.tokens)


@dataclass(frozen=True, kw_only=True)
class TextEstimate(TrainingEstimate):
    """The needs of a language model's run."""

    config: TextRun
    turns: int = 1  # that the model writes in each of the run's steps

    def training_demand(self, hosts: int, host: Host) -> Demand:
        collect, (model, *frozen) = self.config.collect, self.models
        collectors, learners = self._roles_per_host(hosts)
        if self._uses_gpu(host):
            gpus = learners + math.ceil(collect.gpus * collectors)
            # Each model passes through the host's memory, one at a time.
            loading = gpus * max(one.weight_bytes("cuda") for one in self.models)
            each = model.min_bytes("cuda", training=True)
            each += sum(one.weight_bytes("cuda") for one in frozen)
            return Demand(RAY_BYTES + loading, collect.cpus * collectors, gpus, each, gpus + 1)
        take_turns = collect.shared or (collectors <= learners and not collect.max_lag)
        sampling = 0 if collect.sampler.url else collectors
        backbones = learners + (0 if take_turns else sampling + 1)
        memory = RAY_BYTES + model.min_bytes("cpu", training=True, backbones=backbones)
        memory += (learners + (not take_turns)) * sum(one.weight_bytes("cpu") for one in frozen)
        return Demand(memory, collect.cpus * collectors, busy_cpus=8)

    def evaluation_demand(self, host: Host) -> Demand:
        return self._inference_demand(1, on_gpu=self._uses_gpu(host))

    def spread(self, gpus: int) -> tuple[Self, dict[str, int]]:
        """Put a learner on each GPU that can have a problem of its own. Updates stay the same."""
        config = self.config
        count = min(gpus, config.collect.steps // config.policy.steps_per_problem or gpus)
        if count < 2 or config.collect.reserved:
            return self, {}
        config = config.changed("learner", count=count).changed("collect", actors=count)
        return replace(self, config=config), {"learner.count": count, "collect.actors": count}

    def _uses_gpu(self, host: Host) -> bool:
        device = self.config.learner.device
        return super()._uses_gpu(host) if device == "auto" else device == "cuda"

    def _guess_step_seconds(self, gpus: int) -> float:
        passes = 4  # one to generate, one forward, and two for the backward pass
        return passes * self._forward_seconds(gpus) * self.turns
