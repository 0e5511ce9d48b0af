"""The plan of a text run. It reads data and the model's shapes, but no weights."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from tiltyard.actors.evaluator import EVAL_METRICS
from tiltyard.actors.feed import FedCollector, ProblemFeed
from tiltyard.actors.samples import GROUP_METRICS, THOUGHT_METRICS
from tiltyard.actors.text import (
    DataShard,
    PackedProblems,
    TextCollector,
    TextEvaluator,
    metric_names,
)
from tiltyard.core import seeds
from tiltyard.core.machine import cap_threads
from tiltyard.core.mapped import Mapped
from tiltyard.core.schedules import Counters
from tiltyard.core.start_up import cached_in_scope, report
from tiltyard.learner.health import TEXT_CHECKS
from tiltyard.loop.backend import Role
from tiltyard.loop.plan import Plan
from tiltyard.loop.stopping import Epoch
from tiltyard.policies.lm.blueprint import ModelSpec, TextBlueprint, trained_shapes
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.given_adapter import resolve_adapter
from tiltyard.policies.lm.reward_memory import reward_model_sizes
from tiltyard.policies.lm.server.sampler import SamplingServer
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.tasks.dataset import dataset_digest, has_named_splits, load_splits, short_name
from tiltyard.tasks.interface import Example, Problem
from tiltyard.tasks.reward_log import TrainerState
from tiltyard.tasks.task import TextTask, resolve_task_defaults
from tiltyard.workloads.base import GPUProbe, choose_device, choose_threads
from tiltyard.workloads.text.config import TextRun, with_tool_fallback
from tiltyard.workloads.text.placement import (
    choose_batch,
    collector_gpu_blueprint,
    count_backbones,
    count_scorers,
    is_shared,
)
from tiltyard.workloads.text.problems import ProblemFilter
from tiltyard.workloads.text.server import comparing_with, find_server
from tiltyard.workloads.text.start import (
    check_start,
    find_checkpoint,
    first_weights,
    pin_base_weights,
    reference_weights,
)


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
        return replace(plan, spaces={"run_length": asdict(task.trainer_state)})

    def _trainer_state(self) -> TrainerState:
        return TrainerState(
            stop_updates=self.stop.updates,
            stop_steps=self.stop.steps,
            steps_per_update=self.config.collect.steps,
            steps_per_epoch=self.epoch.steps_in(1),
        )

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
        config, spec = pin_base_weights(config, spec, start)
        prepared = spec.policy.prepare(spec.config, spec.chat)
        # Only the changes are stored, since a game gives the model arguments that no config holds.
        changes = {key: value for key, value in prepared if value != getattr(spec.config, key)}
        config, spec = config.changed("policy", **changes), replace(spec, config=prepared)
        device = choose_device(config, probe_gpu=probe_gpu)
        shared = is_shared(config, spec, device)
        backbones = count_backbones(config, spec, device, shared)
        gpu = probe_gpu(1) if probe_gpu and device == "cuda" else None
        spec = replace(spec, reward_models=reward_model_sizes(work["task"]))
        scorers = count_scorers(config, spec, device, shared)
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
        config = choose_batch(config, spec, blueprint.memory, longest)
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
        role = Role("evaluator", build, seed, cancellable=True, takes_steps=True)
        return self._beside_learner(role, 0) if self.shared or self.device == "cuda" else role

    def collector(self, index: int, counters: Counters) -> Role:
        collect, each = self.config.collect, self.config.policy.steps_per_problem
        actors, first = collect.actors, self.first_counters.steps // each
        begun = first + (counters.steps // each - first) // actors * actors  # It keeps to its own.
        groups = len(range(index, collect.steps // each, actors))
        saved = len(range(index, self.config.samples.groups, actors))
        share = DataShard(index, actors, groups, begun, saved)
        feed = self._feed(share)
        collector, problems = self._collector_maker(has_feed=bool(feed))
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
            takes_steps=True,
            feed=feed,
        )
        return self._beside_learner(role, index) if self.shared else role

    def _collector_maker(self, *, has_feed: bool) -> tuple[Any, Sequence[Problem]]:
        """Return the collector's class, and the problems that it is given at the start."""
        return (FedCollector, ()) if has_feed else (TextCollector, self._packed)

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


def _training_names(spec: ModelSpec, task: Any) -> list[str]:
    if not spec.policy.collect_mode.samples:
        return []
    if not spec.policy.collect_mode.uses_rewards:
        return ["cut_off", *THOUGHT_METRICS]
    rewards = task.metric_names(spec.policy.dataset_type(spec.config, task))
    return [*rewards, "cut_off", "unscored", "dropped_groups", *GROUP_METRICS]
