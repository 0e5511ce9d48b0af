"""The imitation workload: a control run whose steps come from demonstrations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np

from tiltyard.core import seeds, start_up
from tiltyard.core.errors import BadInput, count_noun
from tiltyard.core.payloads import Array, Weights
from tiltyard.core.schedules import Counters
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import Packing
from tiltyard.loop.backend import Role
from tiltyard.loop.stopping import Epoch
from tiltyard.policies.bc import SCORES, BCConfig, Examples
from tiltyard.policies.blueprint import read_weights
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.base import InitRun, Machine
from tiltyard.workloads.control.clone_start import new_network
from tiltyard.workloads.control.config import ControlRun, default_policy_keys
from tiltyard.workloads.control.multi_agent import MultiAgentPlan
from tiltyard.workloads.control.plan import ControlPlan
from tiltyard.workloads.control.workload import ControlEstimate, ControlWorkload
from tiltyard.workloads.estimate import Estimate
from tiltyard.workloads.imitation.demonstrations import (
    Teacher,
    TeacherRecording,
    default_environment,
    open_demonstrations,
)
from tiltyard.workloads.imitation.roles import ExampleCollector, ValidatingEvaluator
from tiltyard.workloads.imitation.store import ExampleFeed, ExampleStore

# A sample for validation, or for the observations' statistics, has at most so many steps and bytes.
_SAMPLE_STEPS, _SAMPLE_BYTES = 20_000, 2**25
_CONSTANT = 1e-10  # A feature with less variance is left unscaled.
_MISSING = "Give demonstrations=..., which is a Parquet file, a Minari data set or a run."


class ImitationRun(ControlRun):
    """The config of a policy that learns from demonstrations, and is evaluated by playing."""

    demonstrations: str | None = None

    def _resolved(self) -> Self:
        return super()._resolved().changed("collect", actors=1)  # It only passes rows on.


@dataclass(frozen=True, kw_only=True)
class ImitationPlan(ControlPlan):
    """The roles of a run whose driver reads the examples, and whose evaluator alone plays."""

    store: ExampleStore
    trained_steps: Array
    held_out: Examples
    playing: Role  # This is the evaluator that a control run would have.

    health_checks = {}  # noqa: RUF012 - it is a class variable of the base
    stall_advice = "A smaller collect.steps gives updates sooner."

    @property
    def epoch(self) -> Epoch:
        return Epoch(len(self.trained_steps), 1)

    def collector(self, index: int, counters: Counters) -> Role:
        examples, size = (self.store, self.trained_steps), self.max_steps_per_update
        feed = ExampleFeed(
            *examples, self.config.seed, first=counters.steps, size=size, end=self.stop.steps
        )
        return Role("collector", ExampleCollector, 0, number=index + 1, feed=feed)

    def evaluator(self) -> Role:
        role = self.playing
        build = partial(ValidatingEvaluator, role.build, self.blueprint, self.held_out)
        return replace(role, build=build)


class ImitationWorkload(ControlWorkload[ImitationRun]):
    """Behaviour cloning. Once it is trained, a clone needs its demonstrations no more."""

    config_type = ImitationRun
    has_epochs = True

    @staticmethod
    def default_keys(
        values: Mapping[str, Any], given: Mapping[str, Any], init: InitRun | None
    ) -> dict[str, Any]:
        name, env = values.get("demonstrations"), values.get("env", {})
        keys = default_policy_keys(values, given, init)
        if not (isinstance(name, str | None) and isinstance(env, Mapping)):
            return keys  # Validation will name the fault.
        env_id = env.get("id") or keys.get("env.id")
        if not (name or env_id):
            raise BadInput(_MISSING)
        return (default_environment(name, env_id) if name else {}) | keys

    def plan(self, resumed: Checkpoint | None, machine: Machine) -> ImitationPlan:
        if not self.config.demonstrations:
            raise BadInput(_MISSING)
        plan = super().plan(resumed, machine)
        if plan.self_play or (isinstance(plan, MultiAgentPlan) and len(plan.lineup.learners) > 1):
            raise BadInput(
                "bc trains one policy, and has no self_play. Keep those for a later run."
            )
        store, origin = self._read(plan.config, plan.environment.spaces)
        trained, held = store.split(self._policy.eval_share, self.config.seed)
        held_episodes = len(np.unique(store.episodes[held]))
        summary = (
            f"The demonstrations have {count_noun(len(store.episodes), 'step')} in "
            f"{count_noun(len(np.unique(store.episodes)), 'episode')}, with {held_episodes:,} of "
            f"those held out.{origin}"
        )
        changes: dict[str, Any] = {
            "weights": plan.weights or self._first_weights(plan, self._sample(store, trained)),
            "kind_of_weights": None,  # Other policies take them over in a form of their own.
            "max_steps_per_update": self.config.steps_per_update,
            "evaluation_names": [*plan.evaluation_names, *SCORES],
            "training_names": (),
            "progress_metric": "loss",
            "curriculum": None,
            "events": (*plan.events, ("note", summary)),
        }
        held_out = self._sample(store, held)
        common = {field.name: getattr(plan, field.name) for field in fields(ControlPlan)}
        own: dict[str, Any] = {"store": store, "trained_steps": trained, "held_out": held_out}
        return ImitationPlan(**common | changes | own, playing=plan.evaluator())

    def unused_keys(self) -> dict[str, str]:
        name = self.config.demonstrations
        unused = super().unused_keys()
        if name and not isinstance(open_demonstrations(name), Teacher):
            unused["teacher_episodes"] = "it is for demonstrations that are a run"
        return unused

    def estimate(self, earlier: Sequence[Estimate], *, reads_init: bool) -> ControlEstimate:
        estimate = super().estimate(earlier, reads_init=reads_init)
        epoch = self.plan(None, Machine()).epoch if self.config.stop.epochs else None
        return replace(estimate, metrics=[*estimate.metrics, *SCORES], epoch=epoch)

    @property
    def _policy(self) -> BCConfig:
        assert isinstance(self.config.policy, BCConfig)
        return self.config.policy

    def _read(self, config: ControlRun, spaces: Spaces) -> tuple[ExampleStore, str]:
        """Return the examples, and a sentence on the teacher if there is one."""
        name, policy = str(self.config.demonstrations), self._policy

        def read() -> tuple[ExampleStore, str]:
            source = open_demonstrations(name)
            if isinstance(source, Teacher):
                source = source.play(config, policy.teacher_episodes)
            store = ExampleStore(source, name, spaces, clip_actions=policy.clip_actions)
            if isinstance(source, TeacherRecording):
                return store, f" The teacher's mean return in them is {source.mean_return:,.6g}."
            return store, ""

        how = policy.teacher_episodes, policy.clip_actions, config.seed, config.eval.max_steps
        return start_up.cached_in_scope((name, config.env, spaces.to_json(), how), read)

    def _sample(self, store: ExampleStore, steps: Array) -> Examples:
        count = min(len(steps), _SAMPLE_STEPS, max(1, _SAMPLE_BYTES // store.row_bytes))
        chosen = seeds.generator(self.config.seed, "sample").choice(steps, count, replace=False)
        return store.take(np.sort(chosen))

    def _first_weights(self, plan: ControlPlan, sample: Examples) -> Weights:
        """Return new weights, with the statistics of the observations, which then stay fixed."""
        network = new_network(plan.blueprint, self.config.seed)
        if (moments := network.normaliser.moments) is not None:
            packing = Packing(plan.environment.spaces.observation)
            for rows in packing.in_chunks(sample.observations):
                moments.add(rows)
            # Otherwise the first change in such a feature would look enormous.
            moments.variance[moments.variance < _CONSTANT] = 1
        return read_weights(network)
