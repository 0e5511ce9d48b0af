"""The config and the plan of a text run. It reads data and the model's shapes, but no weights."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from pydantic import SerializeAsAny

from tiltyard.actors.collector import CollectConfig
from tiltyard.actors.evaluator import EVAL_METRICS
from tiltyard.actors.feed import FedCollector, ProblemFeed
from tiltyard.actors.samples import GROUP_METRICS, THOUGHT_METRICS
from tiltyard.actors.text import (
    DataShard,
    PackedProblems,
    TextCollectConfig,
    TextCollector,
    TextEvalConfig,
    TextEvaluator,
    metric_names,
)
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.machine import cap_threads
from tiltyard.core.mapped import Mapped
from tiltyard.core.payloads import Weights
from tiltyard.core.references import is_reference
from tiltyard.core.schedules import Counters
from tiltyard.core.start_up import cached_in_scope, report
from tiltyard.learner.health import TEXT_CHECKS
from tiltyard.loop.backend import Role
from tiltyard.loop.config import RunConfig
from tiltyard.loop.plan import Plan
from tiltyard.loop.stopping import Epoch
from tiltyard.policies.lm.blueprint import ModelSpec, TextBlueprint, trained_shapes
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.given_adapter import resolve_adapter
from tiltyard.policies.lm.memory import MemoryPlan
from tiltyard.policies.lm.reward_memory import reward_model_sizes
from tiltyard.policies.lm.server.sampler import SamplingServer
from tiltyard.policies.lm.source import ModelSource
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.samples import SamplesConfig
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.dataset import dataset_digest, has_named_splits, load_splits, short_name
from tiltyard.tasks.facts import Examples
from tiltyard.tasks.interface import Example, Problem
from tiltyard.tasks.reward_config import with_scoring_options
from tiltyard.tasks.reward_log import TrainerState
from tiltyard.tasks.task import TextTask, resolve_task_defaults
from tiltyard.workloads.base import GPUProbe, choose_device, choose_threads
from tiltyard.workloads.text.foreign_keys import refuse_foreign_keys
from tiltyard.workloads.text.problems import ProblemFilter
from tiltyard.workloads.text.server import comparing_with, find_server
from tiltyard.workloads.text.start import check_start, find_checkpoint, first_weights, revision_of

_MAX_COMPLETIONS = {"cpu": 16, "cuda": 256}  # in an update, unless the user says
_STEP_COMPLETIONS = 16  # The default rate assumes a gradient of at least so many.


class TextRun(RunConfig):
    """The config of a language model that learns from a task's data."""

    task: TaskConfig
    policy: SerializeAsAny[TextConfig]
    collect: TextCollectConfig
    eval: TextEvalConfig
    samples: SamplesConfig

    main_section = "task"
    prefers_gpu = True

    @classmethod
    def _refuse_foreign_keys(cls, unknown: Mapping[str, Any]) -> None:
        refuse_foreign_keys(unknown)

    @classmethod
    def scoring_keys(cls, values: Mapping[str, Any]) -> list[Any]:
        # With a digest of the held-out rows, moved data is the same task and edited data is not.
        has_digest = values["task"].get("digest")
        ignored = ("timeout", "data", "eval_data") if has_digest else ("timeout", "digest")
        stored = with_scoring_options(values["task"])
        # A run from before these keys were added must not lose its best score.
        unused = [key for key in ("tools", "env") if not stored.get(key)]
        unused += ["concurrency", *["max_result_chars"] * (len(unused) == 2)]
        task = {key: value for key, value in stored.items() if key not in (*ignored, *unused)}
        return [task, values["eval"]["episodes"], values["policy"]["max_new_tokens"]]

    @property
    def references(self) -> list[str]:
        named = [value for _, value in self.policy if isinstance(value, str)]
        return [*self.task.references, *filter(is_reference, named)]


@dataclass(frozen=True, kw_only=True)
class TextPlan(Plan):
    """The roles of a language model's run, and the problems that they work on."""

    config: TextRun
    blueprint: TextBlueprint
    collector_blueprint: TextBlueprint
    task: Any  # a `TextTask`, or another workload's `Task`
    chat: ChatTokenizer
    problems: Sequence[Problem]  # They may be on the driver's disk.
    held_out: list[Example]
    server: SamplingServer | None  # The collectors sample from this, and load no model.

    step_noun = "completion"
    health_checks = TEXT_CHECKS
    stall_advice = "A smaller collect.steps or policy.max_new_tokens gives updates sooner."

    @classmethod
    def make(cls, config: TextRun, resumed: Checkpoint | None, probe_gpu: GPUProbe = None) -> Self:
        """Read the data and the model's shapes, and size the run to fit its device."""
        # A run that began with no digest set no split apart by name, and its scores rest on that.
        has_digest = not resumed or bool(resumed.config["task"].get("digest"))
        training, held, notes = load_splits(config.task, named_splits=has_digest)
        if not has_digest and has_named_splits(config.task.data):
            note = f"This run goes on as it began, with every file in {config.task.data}."
            notes = [*notes, note]
        config = config.model_copy(update={"task": resolve_task_defaults(config.task, training)})
        digest = dataset_digest(held, config.task.digest) if has_digest else None
        config = config.changed("task", digest=digest)
        task = TextTask(config.task)
        config = with_tool_fallback(config, *(() if resumed else (training, held)))
        report(f"Loading the tokenizer of {config.policy.model}")
        spec = ModelSpec.of(resolve_adapter(config.policy, config.seed), config.seed)
        if task.tools:
            _ = spec.chat.call_reader  # This refuses a template whose calls cannot be read.
        problem_filter = ProblemFilter(spec, task)
        filtered = cached_in_scope(
            (id(training), config.task, config.policy), lambda: problem_filter.training(training)
        )
        held_out, held_filtered = problem_filter.held_out(held, config.eval.episodes)
        notes = list(dict.fromkeys([*notes, *filtered.notes, *held_filtered.notes]))
        plan = cls.for_problems(
            config,
            spec,
            filtered.longest,
            resumed,
            probe_gpu,
            notes,
            task=task,
            problems=filtered.fitting,
            held_out=held_out,
            subject=short_name(config.task.data),
            evaluation_names=[*EVAL_METRICS, *metric_names(spec.policy, task, config.eval)],
        )
        task.trainer_state = plan._trainer_state()
        return replace(plan, spaces={"trainer_state": asdict(task.trainer_state)})

    def _trainer_state(self) -> TrainerState:
        """Count the updates that the limits allow if no group is refilled."""
        stop, steps = self.stop, self.config.collect.steps
        limits = stop.updates, stop.steps and math.ceil(stop.steps / steps)
        per_epoch = len(self.problems) * self.config.policy.steps_per_problem / steps
        return TrainerState(0, min(filter(None, limits), default=None), per_epoch)

    @classmethod
    def for_problems(
        cls,
        config: TextRun,
        spec: ModelSpec,
        longest: int,
        resumed: Checkpoint | None,
        probe_gpu: GPUProbe,
        notes: Sequence[str] = (),
        **work: Any,
    ) -> Self:
        """Plan for problems of up to `longest` tokens. `work` has the fields that describe them."""
        if spec.config.adapter:
            config = config.model_copy(update={"policy": spec.config})
        start, source = find_checkpoint(config, resumed)
        config, spec = _pin_base_weights(config, spec, start)
        spec = replace(spec, config=spec.policy.prepare(spec.config, spec.chat))
        config = config.model_copy(update={"policy": spec.config})
        device = choose_device(config, probe_gpu=probe_gpu)
        shared = _is_shared(config, spec, device)
        backbones = _count_backbones(config, spec, device, shared)
        gpu = probe_gpu(1) if probe_gpu and device == "cuda" else None
        spec = replace(spec, reward_models=reward_model_sizes(work["task"]))
        scorers = _count_scorers(config, spec, device, shared)
        frozen = 1 if device == "cuda" else config.learner.count + (not shared)
        blueprint = sampler = spec.blueprint(
            device, longest, backbones=backbones, gpu=gpu, scorers=scorers, frozen_copies=frozen
        )
        server = find_server(config.collect, spec, longest)
        if server and not shared:  # A reward model may still need a device.
            own = "cuda" if probe_gpu and config.collect.gpus else "cpu"
            sampler = replace(blueprint, memory=replace(blueprint.memory, device=own))
        elif probe_gpu and config.collect.gpus and spec.policy.collect_mode.samples:
            sampler = collector_gpu_blueprint(config.collect, spec, longest, probe_gpu)
        config = _choose_batch(config, spec, blueprint.memory, longest)
        start_notes = check_start(config.policy, start.config["policy"], source) if start else []
        busy = config.collect.actors if config.collect.max_lag and not (shared or server) else 0
        mode = spec.policy.collect_mode
        return cls(
            config=config,
            blueprint=blueprint,
            collector_blueprint=sampler,
            server=server,
            chat=spec.chat,
            device=device,
            learner_threads=choose_threads(config, spec.model, busy_cores=busy),
            kind_of_weights=(trained_shapes(spec.model, config.policy), config.policy.lora_alpha),
            weights=first_weights(spec, start, source),
            state=resumed.state if resumed else {},
            goal=config.stop.goal,
            max_steps_per_update=config.collect.steps * config.policy.rounds,
            notes=(*notes, *start_notes),
            shared=shared,
            samples_mb=config.samples.max_mb if spec.policy.collect_mode.samples else None,
            training_names=_training_names(spec, work["task"]),
            progress_metric="mean_return" if mode.samples and mode.uses_rewards else "loss",
            **work,
        )

    def in_use(self) -> AbstractContextManager[None]:
        return self.server.adapters.in_use() if self.server else super().in_use()

    @property
    def evaluator_blueprint(self) -> TextBlueprint:
        """The evaluator has the model and is idle at the start, so it checks a server's model."""
        if self.server is None:
            return self.blueprint
        question = self.problems[0].example.question
        return comparing_with(self.server, self.blueprint, self.chat, question)

    @property
    def epoch(self) -> Epoch:
        return Epoch(len(self.problems), self.config.policy.steps_per_problem)

    def evaluator(self) -> Role:
        arguments = self.task, self.held_out, self.chat, self.evaluator_blueprint, self.config.eval
        uses_reference = self.blueprint.policy.eval_mode.uses_reference
        reference = reference_weights(self.state, self.weights) if uses_reference else {}
        build = partial(TextEvaluator, *arguments, self.config.seed, reference)
        seed = seeds.first_evaluation_seed(self.config.seed)
        role = Role("evaluator", build, seed, cancellable=True)
        return self._beside_learner(role, 0) if self.shared or self.device == "cuda" else role

    def collector(self, index: int, counters: Counters) -> Role:
        collect, each = self.config.collect, self.config.policy.steps_per_problem
        actors, first = collect.actors, self.first_counters.steps // each
        begun = first + (counters.steps // each - first) // actors * actors  # It keeps to its own.
        groups = len(range(index, collect.steps // each, actors))
        saved = len(range(index, self.config.samples.groups, actors))
        share = DataShard(index, actors, groups, begun, saved)
        feed = self._feed(share)
        collector, problems = (FedCollector, ()) if feed else (TextCollector, self._packed)
        arguments = self.task, problems, self.chat, self.collector_blueprint, share
        spare_threads = 1 if collect.max_lag else self.learner_threads // actors
        role = Role(
            "collector",
            partial(collector, *arguments, self.config.seed, server=self.server),
            self.role_seed("collector", counters, index),
            threads=max(1, cap_threads(int(collect.cpus)) or spare_threads),
            cancellable=True,
            resources=collect.reserved,
            number=index + 1,
            feed=feed,
        )
        return self._beside_learner(role, index) if self.shared else role

    def _feed(self, share: DataShard) -> ProblemFeed | None:
        """Problems that stay on the disk are sent a few at a time, and others all at once."""
        if not isinstance(self.problems, Mapped):
            return None
        policy = self.config.policy
        order = share.stream(range(len(self.problems)), self.config.seed)
        most = share.groups * policy.rounds
        return ProblemFeed(self.problems, order, most, policy.steps_per_problem)

    @cached_property
    def _packed(self) -> PackedProblems:
        return PackedProblems(self.problems)

    def _beside_learner(self, role: Role, index: int) -> Role:
        host = self.learners()[index % self.learner_count]
        return replace(role, threads=host.threads, beside=host.title, resources={})


def with_tool_fallback(config: TextRun, *data: Sequence[Example]) -> TextRun:
    """Turn `policy.tool_fallback` on if the task or the data has tools, unless it is given."""
    in_data = (Examples.of(examples).facts["has_tools"].any() for examples in data)
    if config.policy.tool_fallback is None and (config.task.tools or any(in_data)):
        return config.changed("policy", tool_fallback=True)
    return config


def _training_names(spec: ModelSpec, task: Any) -> list[str]:
    if not spec.policy.collect_mode.samples:
        return []
    if not spec.policy.collect_mode.uses_rewards:
        return ["cut_off", *THOUGHT_METRICS]
    rewards = task.metric_names(spec.policy.dataset_type(spec.config, task))
    return [*rewards, "cut_off", "unscored", "dropped_groups", *GROUP_METRICS]


def reference_weights(state: Mapping[str, Any], start: Weights | None) -> Weights:
    """Return a stage's first weights: those in a checkpoint's state, or else its start."""
    return state.get("learner", {}).get("mode", {}).get("reference") or start or {}


def _pin_base_weights(
    config: TextRun, spec: ModelSpec, start: Checkpoint | None
) -> tuple[TextRun, ModelSpec]:
    """Hold the run to one set of base weights: those of its start, unless the user names others."""
    if spec.source.factory:
        return config, spec
    policy, before = config.policy, start.config["policy"] if start else {}
    if before.get("model") == policy.model:
        if (revision := revision_of(before)) and not policy.model_kwargs.get("revision"):
            kwargs = {**policy.model_kwargs, "revision": revision}
            policy = policy.model_copy(update={"model_kwargs": kwargs})
            spec = ModelSpec.of(policy, config.seed)
        if before.get("fingerprint") and "fingerprint" not in policy.model_fields_set:
            policy = policy.model_copy(update={"fingerprint": before["fingerprint"]})
    policy = ModelSource.of(policy, config.seed).pin_weights(policy)
    spec = replace(spec, config=policy, source=ModelSource.of(policy, config.seed))
    return config.model_copy(update={"policy": policy}), spec


def _is_shared(config: TextRun, spec: ModelSpec, device: str) -> bool:
    """Return whether the roles share a process. Those that take turns need one model only."""
    collect = config.collect
    if collect.shared and collect.reserved:
        raise BadInput(
            "With collect.shared=true the collectors are in the learner's process, and can "
            "reserve nothing: leave out collect.cpus, collect.gpus and collect.resources."
        )
    samples = spec.policy.collect_mode.samples
    apart = collect.shared is False or bool(collect.reserved)
    needs_gpu = device == "cuda" and not (samples and collect.sampler.url)
    if apart and samples and needs_gpu and not collect.gpus:
        raise BadInput(
            "Collectors that do not share the learner's GPU need one: give collect.gpus=1."
        )
    take_turns = collect.actors <= config.learner.count and not (collect.max_lag and samples)
    return not apart and (collect.shared or take_turns or needs_gpu)


def _count_backbones(config: TextRun, spec: ModelSpec, device: str, shared: bool) -> int:
    """Count the model's copies on one device. Collectors that reserve may well be elsewhere."""
    if device == "cuda":
        return 1
    collect = config.collect
    sampling = spec.policy.collect_mode.samples and not (collect.reserved or collect.sampler.url)
    return config.learner.count + (0 if shared else 1 + collect.actors * sampling)


def _count_scorers(config: TextRun, spec: ModelSpec, device: str, shared: bool) -> int:
    """Count the processes on one device that score completions, and so load any reward model."""
    if device == "cuda" or shared:
        return _count_backbones(config, spec, device, shared)
    mode, collect = spec.policy.collect_mode, config.collect
    return 1 + collect.actors * (mode.samples and mode.uses_rewards and not collect.reserved)


def _choose_batch(config: TextRun, spec: ModelSpec, memory: MemoryPlan, longest: int) -> TextRun:
    collect, each = config.collect, config.policy.steps_per_problem
    samples = spec.policy.collect_mode.samples
    if collect.steps % each:
        raise BadInput(
            f"collect.steps={collect.steps} counts an update's completions, which come in groups "
            f"of {each}. Give a multiple of {each}."
        )
    wanted = max(_MAX_COMPLETIONS[memory.device], _STEP_COMPLETIONS * config.policy.minibatch_count)
    room = wanted if collect.sampler.url else memory.cache_tokens // longest
    fitting = min(wanted, room if samples else 32)
    steps = collect.steps or each * max(collect.actors, fitting // each)
    actors = min(collect.actors, steps // each)
    return config.changed("collect", steps=steps, actors=actors, max_lag=collect.max_lag * samples)


def collector_gpu_blueprint(
    collect: CollectConfig, spec: ModelSpec, longest: int, probe_gpu: GPUProbe
) -> TextBlueprint:
    """Size a model that only samples for the share of a GPU that each collector reserves."""
    if probe_gpu is None:  # the collectors are in this process, and share one copy
        return spec.blueprint("cuda", longest, training=False)
    share = min(1.0, collect.gpus)
    gpu = probe_gpu(share).for_share(share, collect.actors)
    try:
        return spec.blueprint("cuda", longest, training=False, gpu=gpu, share=share)
    except BadInput as error:
        raise BadInput(f"In a collector with collect.gpus={collect.gpus:g}, {error}") from None
