"""The plan of a run on a text task. It reads the data and the model's shapes, but no weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from tiltyard.actors.evaluator import EVAL_METRICS
from tiltyard.actors.text_collector import DataShard, PackedProblems, TextCollector
from tiltyard.actors.text_evaluator import TextEvaluator, metric_names
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Weights
from tiltyard.core.progress import report
from tiltyard.core.schedules import Counters
from tiltyard.core.scoped_cache import cached_in_scope
from tiltyard.core.threads import cap_threads
from tiltyard.learner.health import TEXT_CHECKS
from tiltyard.loop.backend import Role
from tiltyard.loop.config import TextRun
from tiltyard.loop.plan import FarGPU, Plan, choose_device, choose_threads, starting_point
from tiltyard.policies.lm.blueprint import ModelSpec, TextBlueprint, trained_shapes
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.memory import MemoryPlan
from tiltyard.policies.lm.source import ModelSource
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.tasks.dataset import dataset_digest, has_named_splits, load_splits
from tiltyard.tasks.interface import Example, Problem
from tiltyard.tasks.task import TextTask, resolve_task_defaults
from tiltyard.workloads.text.problems import Sizer
from tiltyard.workloads.text.sizing import size_blueprints

_MOST_COMPLETIONS = {"cpu": 16, "cuda": 256}  # in an update, unless the user says


@dataclass(frozen=True, kw_only=True)
class TextPlan(Plan):
    config: TextRun
    blueprint: TextBlueprint
    collector_blueprint: TextBlueprint
    task: Any  # a `TextTask`, or a `GameTask`
    chat: ChatTokenizer
    problems: list[Problem]
    held_out: list[Example]

    signs = TEXT_CHECKS
    stall_advice = "A smaller collect.steps or policy.max_new_tokens gives updates sooner."

    @classmethod
    def make(cls, config: TextRun, resumed: Checkpoint | None, far_gpu: FarGPU = None) -> Self:
        # A run that began with no digest set no split apart by name, and its scores rest on that.
        is_noted = not resumed or bool(resumed.config["task"].get("digest"))
        training, held, notes = load_splits(config.task, named_splits=is_noted)
        if not is_noted and has_named_splits(config.task.data):
            notes = [
                *notes,
                f"This run goes on as it began, with every file in {config.task.data}.",
            ]
        config = config.model_copy(update={"task": resolve_task_defaults(config.task, training)})
        config = config.changed("task", digest=dataset_digest(held) if is_noted else None)
        task = TextTask(config.task)
        report(f"Loading the tokenizer of {config.policy.model}")
        outline = ModelSpec.of(config.policy, config.seed)
        sizer = Sizer(outline, task)
        sized = cached_in_scope(
            (id(training), config.task, config.policy), lambda: sizer.training(training)
        )
        held_out, held_sized = sizer.held_out(held, config.eval.episodes)
        notes = list(dict.fromkeys([*notes, *sized.notes, *held_sized.notes]))
        return cls.sized(
            config,
            outline,
            sized.longest,
            resumed,
            far_gpu,
            notes,
            task=task,
            problems=sized.fitting,
            held_out=held_out,
            subject=Path(config.task.data).name,
            evaluation_names=[*EVAL_METRICS, *metric_names(outline.policy, task, config.eval)],
        )

    @classmethod
    def sized(
        cls,
        config: TextRun,
        outline: ModelSpec,
        longest: int,
        resumed: Checkpoint | None,
        far_gpu: FarGPU,
        notes: Sequence[str] = (),
        **work: Any,
    ) -> Self:
        """For problems of up to `longest` tokens. `work` has the fields that say what they are."""
        start, source = starting_point(config, resumed)
        config, outline = _pinned(config, outline, start)
        device = choose_device(config, far_gpu=far_gpu)
        shared = _is_shared(config, outline, device)
        backbones = _backbones(config, outline, device, shared)
        blueprint, sampler = size_blueprints(config, outline, device, longest, backbones, far_gpu)
        config = _with_batch(config, outline, blueprint.memory, longest)
        of_start = _check_start(config.policy, start.config["policy"], source) if start else []
        busy = config.collect.actors if config.collect.max_lag and not shared else 0
        return cls(
            config=config,
            blueprint=blueprint,
            collector_blueprint=sampler,
            chat=outline.chat,
            device=device,
            learner_threads=choose_threads(config, outline.model, busy_cores=busy),
            kind_of_weights=(
                trained_shapes(outline.model, config.policy),
                config.policy.lora_alpha,
            ),
            weights=outline.prepare_weights(start.weights, source) if start else None,
            state=resumed.state if resumed else {},
            spaces={},
            goal=config.stop.goal,
            most_steps_per_update=config.collect.steps * config.policy.rounds,
            notes=(*notes, *of_start),
            shared=shared,
            **work,
        )

    def evaluator(self) -> Role:
        given = self.task, self.held_out, self.chat, self.blueprint, self.config.eval
        uses_reference = self.blueprint.policy.eval_mode.uses_reference
        reference = reference_weights(self.state, self.weights) if uses_reference else {}
        build = partial(TextEvaluator, *given, self.config.seed, reference)
        role = Role(
            "evaluator", build, seeds.first_evaluation_seed(self.config.seed), cancellable=True
        )
        return self._beside_learner(role, 0) if self.shared or self.device == "cuda" else role

    def collector(self, place: int, counters: Counters) -> Role:
        collect, each = self.config.collect, self.config.policy.steps_per_problem
        actors, first = collect.actors, self.first_counters.steps // each
        begun = first + (counters.steps // each - first) // actors * actors  # keeps to its own
        share = DataShard(place, actors, len(range(place, collect.steps // each, actors)), begun)
        given = self.task, self._packed, self.chat, self.collector_blueprint, share
        spare_threads = 1 if collect.max_lag else self.learner_threads // actors
        role = Role(
            "collector",
            partial(TextCollector, *given, self.config.seed),
            self._seed("collector", counters, place),
            threads=max(1, cap_threads(int(collect.cpus)) or spare_threads),
            cancellable=True,
            resources=collect.reserved,
            number=place + 1,
        )
        return self._beside_learner(role, place) if self.shared else role

    @cached_property
    def _packed(self) -> PackedProblems:
        return PackedProblems(self.problems)

    def _beside_learner(self, role: Role, place: int) -> Role:
        host = self.learners()[place % self.learner_count]
        return replace(role, threads=host.threads, beside=host.title, resources={})


def reference_weights(state: Mapping[str, Any], start: Weights | None) -> Weights:
    """Return a stage's first weights: those in a checkpoint's state, or else its start."""
    return state.get("learner", {}).get("mode", {}).get("reference") or start or {}


def _pinned(
    config: TextRun, outline: ModelSpec, start: Checkpoint | None
) -> tuple[TextRun, ModelSpec]:
    """Hold the run to one set of base weights: those of its start, unless the user names others."""
    if outline.source.factory:
        return config, outline
    policy = config.policy
    before = (
        start.config["policy"] if start and start.config["policy"]["model"] == policy.model else {}
    )
    if (revision := _revision(before)) and not policy.model_kwargs.get("revision"):
        policy = policy.model_copy(
            update={"model_kwargs": {**policy.model_kwargs, "revision": revision}}
        )
        outline = ModelSpec.of(policy, config.seed)
    if before.get("fingerprint") and "fingerprint" not in policy.model_fields_set:
        policy = policy.model_copy(update={"fingerprint": before["fingerprint"]})
    policy = ModelSource.of(policy, config.seed).pin_weights(policy)
    outline = replace(outline, config=policy, source=ModelSource.of(policy, config.seed))
    return config.model_copy(update={"policy": policy}), outline


def _revision(policy: Mapping[str, Any]) -> Any:
    return policy.get("model_kwargs", {}).get("revision")


def _check_start(config: TextConfig, before: dict[str, Any], source: str) -> list[str]:
    if config.lora_rank and before["lora_alpha"] != config.lora_alpha:
        raise BadInput(
            f"The weights of {source} were trained at policy.lora_alpha={before['lora_alpha']:g}. "
            "Another would scale all that they have learned."
        )
    if before["model"] != config.model:
        return [f"The weights of {source} were trained on {before['model']}, not on this model."]
    if _revision(before) in (None, config.model_kwargs.get("revision")):
        return []
    return [f"The weights of {source} were trained on the revision {_revision(before)}, not this."]


def _is_shared(config: TextRun, outline: ModelSpec, device: str) -> bool:
    """Roles that take turns gain nothing from processes that would each load the model."""
    collect = config.collect
    if collect.shared and collect.reserved:
        raise BadInput(
            "With collect.shared=true the collectors are in the learner's process, and can "
            "reserve nothing: leave out collect.cpus, collect.gpus and collect.resources."
        )
    samples = outline.policy.collect_mode.samples
    apart = collect.shared is False or bool(collect.reserved)
    if apart and samples and device == "cuda" and not collect.gpus:
        raise BadInput(
            "Collectors that do not share the learner's GPU need one: give collect.gpus=1."
        )
    take_turns = collect.actors <= config.learner.count and not (collect.max_lag and samples)
    return not apart and (collect.shared or take_turns or device == "cuda")


def _backbones(config: TextRun, outline: ModelSpec, device: str, shared: bool) -> int:
    """On one device. Collectors that reserve something may well be on other machines."""
    if device == "cuda":
        return 1
    sampling = outline.policy.collect_mode.samples and not config.collect.reserved
    return config.learner.count + (0 if shared else 1 + config.collect.actors * sampling)


def _with_batch(config: TextRun, outline: ModelSpec, fit: MemoryPlan, longest: int) -> TextRun:
    collect, each = config.collect, config.policy.steps_per_problem
    samples = outline.policy.collect_mode.samples
    if collect.steps % each:
        raise BadInput(
            f"collect.steps={collect.steps} counts an update's completions, which come in groups "
            f"of {each}. Give a multiple of {each}."
        )
    fitting = min(_MOST_COMPLETIONS[fit.device], fit.cache_tokens // longest if samples else 32)
    steps = collect.steps or each * max(collect.actors, fitting // each)
    actors = min(collect.actors, steps // each)
    return config.changed("collect", steps=steps, actors=actors, max_lag=collect.max_lag * samples)
