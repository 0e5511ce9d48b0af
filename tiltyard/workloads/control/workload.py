"""The control workload: a shipped policy or a user's own in an environment."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from tiltyard.actors.evaluator import EVAL_METRICS, Evaluation
from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.options import option
from tiltyard.core.payloads import Broadcast, Weights
from tiltyard.envs.probe import Environment
from tiltyard.envs.source import EnvSource
from tiltyard.loop.backend import Role
from tiltyard.loop.local import Globals, call_once
from tiltyard.policies.blueprint import Blueprint, check_weights
from tiltyard.policies.random_policy import RandomPolicy
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.base import (
    EvaluateOptions,
    ExportOptions,
    Machine,
    StoredRun,
    Workload,
    find_start,
)
from tiltyard.workloads.control import rllib
from tiltyard.workloads.control.agent import Agent, ServingPolicy, load_eval_mode
from tiltyard.workloads.control.clone_start import is_clone, take_over
from tiltyard.workloads.control.config import ControlRun, default_policy_keys
from tiltyard.workloads.control.multi_agent import needs_lineup, plan_lineup, with_contest_keys
from tiltyard.workloads.control.multi_agent_eval import prepare_games
from tiltyard.workloads.control.named_policies import (
    choose_policy,
    learner_names,
    select_policy,
    select_start,
)
from tiltyard.workloads.control.plan import (
    ControlPlan,
    array_bytes,
    enable_normalisers,
    evaluator_role,
    find_environment,
    with_evaluation,
)
from tiltyard.workloads.control.video import record_episode
from tiltyard.workloads.estimate import PROCESS_BYTES, Demand, Estimate, Host, TrainingEstimate

_TEST_EPISODES = 4  # times `eval.episodes`
_STEPS_PER_SECOND = 5000  # a guess, for estimates

ControlRunT = TypeVar("ControlRunT", bound=ControlRun)


class ControlWorkload(Workload[ControlRunT]):
    """A run in a Gymnasium or PettingZoo environment."""

    config_type: Any = ControlRun
    default_keys = staticmethod(default_policy_keys)

    def plan(self, resumed: Checkpoint | None, machine: Machine) -> ControlPlan:
        start, source = self._find_start(resumed)
        environment = find_environment(self.config, start, source, self._prepare_source)
        config = self.config if resumed else with_contest_keys(self.config, environment)
        environment = with_evaluation(config, environment, self._prepare_source)
        if needs_lineup(config, environment, resumed):
            return plan_lineup(config, environment, start, source, machine, resumed)
        return ControlPlan.make(config, environment, start, source, machine, resumed=resumed)

    def policy_names(self, run: StoredRun) -> list[str]:
        return names if len(names := learner_names(run.checkpoint)) > 1 else [""]

    def one_policy(self, run: StoredRun, name: str | None) -> tuple[Workload[Any], StoredRun]:
        saved = run.checkpoint
        chosen = choose_policy(saved, name, run.source, option(policy="NAME"))
        if "policies" not in saved.spaces:
            return self, run
        alone = select_policy(replace(saved, config=self.config.to_values()), chosen)
        return type(self)(self.config_type.build(alone.config)), replace(run, checkpoint=alone)

    def load(self, run: StoredRun) -> Agent:
        return Agent(load_eval_mode(self.config, run.checkpoint, run.source), run)

    def evaluate(self, run: StoredRun, options: EvaluateOptions) -> Evaluation:
        with ExitStack() as recording:
            role, weights = self._prepare_evaluation(run, options, recording)
            broadcast = Broadcast(run.checkpoint.update, weights)
            evaluation: Evaluation = call_once(role, "evaluate", broadcast)
        return evaluation

    def _prepare_evaluation(
        self, run: StoredRun, options: EvaluateOptions, recording: ExitStack
    ) -> tuple[Role, Weights]:
        config = self.config.for_evaluation(run.overrides)
        saved, baseline = run.checkpoint, options.baseline
        if options.untouched:
            raise BadInput("Only a language model has an untouched checkpoint. Give best or last.")
        if config.env.id == rllib.NO_ENV:
            raise BadInput(
                f"{run.source} names no environment that can be made here: give env.id=..."
            )
        with Globals().in_use():
            untimed, start = config.changed("collect", timeout=None), None if baseline else saved
            environment = find_environment(untimed, start, run.source, self._prepare_source)
            environment = self._evaluation_environment(environment, baseline)
            if needs_lineup(config, environment, saved):
                return prepare_games(config, environment, run, options, recording)
            weights = {} if baseline else saved.weights
            if baseline:
                blueprint = Blueprint(RandomPolicy(config.policy, environment.spaces), None)
            else:
                blueprint = Blueprint.of(config.policy, environment.spaces, rllib.adapt_model)
                check_weights(blueprint.network(), weights, run.source)
            if options.video is not None:
                record_episode(config, environment, blueprint, weights, options.video)
            if options.record is not None:
                from tiltyard.workloads.control.recording import recorded  # It loads pyarrow.

                environment = recording.enter_context(recorded(config, environment, options.record))
            return self._evaluator(environment, blueprint, baseline), weights

    def export(self, run: StoredRun, folder: Path, options: ExportOptions) -> None:
        if options.format == "huggingface":
            raise BadInput(
                f"{run.source} is a {self.config.policy.name} run. Only language models are "
                f"written for Hugging Face: give {option(format='onnx')}, ml-agents or rllib."
            )
        if options.merge:
            raise BadInput(f"{option(merge=True)} is for a language model's adapter.")
        if options.key is not None:
            raise BadInput(
                f"{option('key')} signs a bundle, which is a monster's in the format onnx."
            )
        mode = load_eval_mode(self.config, run.checkpoint, run.source)
        if options.format == "rllib":
            return rllib.export_module(mode, folder)
        require_extra("onnx", "onnx", "onnxruntime")
        from tiltyard.export import onnx  # It needs the extra.

        graph = onnx.OnnxGraph(mode) if options.format == "onnx" else onnx.MlAgentsGraph(mode)
        return onnx.write_onnx(graph, folder / onnx.MODEL)

    def unused_keys(self) -> dict[str, str]:
        policy = self.config.policy  # A user's own policy may read any of its keys.
        model, unused = (policy.model or "").lower(), dict[str, str]()
        shaping = "it shapes the default model, and yours takes policy.model_kwargs"
        if policy.name in ("ppo", "bc", "dqn") and model not in ("", "lstm"):
            names = {"hidden", "activation", "duelling"} & set(policy.key_names())
            unused |= dict.fromkeys(sorted(names), shaping)
        if policy.name == "ppo" and model != "lstm":
            unused |= dict.fromkeys(("memory", "sequence"), "it is for policy.model=lstm")
        if policy.name == "dqn" and getattr(policy, "target_tau", None):
            unused["target_every"] = "policy.target_tau updates the target at every gradient step"
        if policy.name == "sac" and getattr(policy, "entropy_coef", None) != "auto":
            learning = "it is for policy.entropy_coef=auto"
            unused |= dict.fromkeys(("initial_entropy_coef", "target_entropy"), learning)
        return unused

    def estimate(self, earlier: Sequence[Estimate], *, reads_init: bool) -> "ControlEstimate":
        start, source = self._find_start(None) if reads_init else (None, "")
        environment = find_environment(self.config, start, source, self._prepare_source)
        config = with_contest_keys(self.config, environment)
        environment = with_evaluation(config, environment, self._prepare_source)
        if needs_lineup(config, environment, None):
            on_cpu = config.changed("learner", device="cpu")
            plan = plan_lineup(on_cpu, environment, start, source, Machine(is_elsewhere=True), None)
            needed = sum(plan.memory.values())
            return ControlEstimate(config=config, metrics=plan.evaluation_names, array_bytes=needed)
        config = enable_normalisers(self.config, environment, start, is_resumed=False)
        network = Blueprint.of(config.policy, environment.spaces, rllib.adapt_model).network()
        if start:
            check_weights(network, start.weights, source)
        return ControlEstimate(
            config=config,
            metrics=[*EVAL_METRICS, *environment.evaluated.metric_names],
            array_bytes=sum(array_bytes(config, environment).values()),
        )

    def serve(self, run: StoredRun) -> ServingPolicy:
        return ServingPolicy(load_eval_mode(self.config, run.checkpoint, run.source))

    def test_keys(self) -> dict[str, Any]:
        config = self.config
        return {"seed": config.seed ^ 1, "eval.episodes": _TEST_EPISODES * config.eval.episodes}

    def _find_start(self, resumed: Checkpoint | None) -> tuple[Checkpoint | None, str]:
        init = self.config.init
        if init and not resumed and (imported := rllib.import_checkpoint(init)):
            return imported.checkpoint, f"init={init}"
        start, source = find_start(self.config, resumed)
        if start and not (resumed or self.config.agents):
            start = select_start(start, self.config.init_policy, source)
        if start and is_clone(start.config) and not is_clone(self.config.to_values()):
            start = take_over(start, self.config.policy, self.config.seed, source)
        return start, source

    def _prepare_source(self, source: EnvSource) -> EnvSource:
        """Return the environment's source with any arguments that other sections give it."""
        return source

    def _evaluation_environment(
        self, environment: Environment, baseline: str | None
    ) -> Environment:
        if baseline == "script":
            raise BadInput(f"Only a game has a script, and {environment.source.name} is none.")
        return environment

    def _evaluator(
        self, environment: Environment, blueprint: Blueprint, baseline: str | None
    ) -> Role:
        return evaluator_role(self.config, environment, blueprint)


@dataclass(frozen=True, kw_only=True)
class ControlEstimate(TrainingEstimate):
    """The needs of a control run. Any `models` are teachers that each collector loads."""

    array_bytes: int  # that each learner holds

    def training_demand(self, hosts: int, host: Host) -> Demand:
        collect, on_gpu = self.config.collect, self.config.learner.device == "cuda"
        collectors, learners = self._roles_per_host(hosts)
        teachers = self._inference_demand(collectors, on_gpu=bool(collect.gpus))
        return Demand(
            memory=teachers.memory + learners * (PROCESS_BYTES + self.array_bytes),
            cpus=collect.cpus * collectors,
            gpus=math.ceil(collect.gpus * collectors) + learners * on_gpu,
            gpu_memory=teachers.gpu_memory / min(1, collect.gpus or 1),
            busy_cpus=collectors * max(1, collect.cpus) + learners + 1,
        )

    def _guess_step_seconds(self, gpus: int) -> float:
        return 1 / _STEPS_PER_SECOND + self._forward_seconds(gpus)

    def _asked_steps(self, stored: Mapping[str, Any]) -> int:
        return int(stored["collect"]["steps"] * stored["env"]["count"])
