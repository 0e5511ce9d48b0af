"""A control policy in a game, which trains under the designer's rules and ships as a bundle."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import count_noun
from tiltyard.envs.probe import Environment
from tiltyard.envs.source import EnvSource, find_source
from tiltyard.loop.fixed_opponents import FIXED_POOL_METRICS
from tiltyard.monsters.bundles.exporting import export_bundle, has_game_network
from tiltyard.monsters.bundles.game_setup import Origin
from tiltyard.monsters.game.env import game_class, with_rules
from tiltyard.monsters.policy.tree_ppo import TreePPO
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.workloads.config import GameRun, rules_events
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.base import EvaluateOptions, ExportOptions, Machine, StoredRun
from tiltyard.workloads.control.plan import ControlPlan
from tiltyard.workloads.control.workload import ControlEstimate, ControlWorkload
from tiltyard.workloads.estimate import Estimate


class GameWorkload(ControlWorkload[GameRun]):
    """PPO, DQN or a user's own policy, playing one side of a game."""

    config_type = GameRun

    def plan(self, resumed: Checkpoint | None, machine: Machine) -> ControlPlan:
        self.config.refuse_held_out()
        plan = super().plan(resumed, machine)
        most = plan.environment.most_envs
        if most and self.config.env.count > most * self.config.collect.actors:
            return self._plan_fewer_fights(most, resumed, machine)
        source = plan.environment.source
        rules, files = source.kwargs.get("rules"), game_class(source).files_to_keep(source.kwargs)
        assert isinstance(plan.config, GameRun)
        exploits = source.kwargs.get("exploits")
        return replace(
            plan,
            fixed_opponents=len(exploits.listed) if exploits else 0,
            training_names=[*plan.training_names, *(FIXED_POOL_METRICS if exploits else ())],
            config=plan.config.with_digests(files, rules),
            notes=(*plan.notes, *(_warn_of_rules(rules, plan) if rules else ())),
            events=rules_events(rules),
            port=source.kwargs["game"].port,
            files=files | ({"rules": rules.text} if rules else {}),
        )

    def _plan_fewer_fights(
        self, most: int, resumed: Checkpoint | None, machine: Machine
    ) -> ControlPlan:
        """Give no collector more fights than the game hosts, and keep the size of an update."""
        count = most * self.config.collect.actors
        steps = math.ceil(self.config.steps_per_update / count)
        config = self.config.changed("env", count=count).changed("collect", steps=steps)
        plan = GameWorkload(config).plan(resumed, machine)
        note = (
            f"The game hosts at most {count_noun(most, 'fight')} at once, so this run has "
            f"env.count={count} and collect.steps={steps}, which keeps the size of an update."
        )
        return replace(plan, notes=(*plan.notes, note))

    def evaluate(self, run: StoredRun, options: EvaluateOptions) -> Evaluation:
        config = self.config.with_kept_files(run.source, run.overrides)
        return ControlWorkload.evaluate(type(self)(config), run, options)

    def export(self, run: StoredRun, folder: Path, options: ExportOptions) -> None:
        is_bundle = options.format == "onnx" and has_game_network(self.config, run.checkpoint)
        if options.merge or not is_bundle:
            super().export(run, folder, options)
        else:
            config = self.config.with_kept_files(run.source, run.overrides)
            export_bundle(Origin.from_stored(run, config), folder, options.key)

    def estimate(self, earlier: Sequence[Estimate], *, reads_init: bool) -> ControlEstimate:
        estimate = super().estimate(earlier, reads_init=reads_init)
        rules = self._prepare_source(find_source(self.config.env)).kwargs["rules"]
        return replace(estimate, rules_version=rules and rules.version)

    def find_exploits(
        self, run: StoredRun, keys: Mapping[str, Any], threshold: float, out: Path
    ) -> list[str]:
        if not has_game_network(self.config, run.checkpoint):
            return []
        from tiltyard.monsters.redteam.commands import red_team  # Training never needs it.

        given = {key: run.overrides[key] for key in run.overrides if key.startswith("env.kwargs.")}
        given |= {f"redteam.{key}": value for key, value in keys.items()}
        exploits = red_team(run.source, given, threshold, str(out), print)["exploits"]
        return [f"{each['id']}: {each['why'].rstrip('.')}" for each in exploits if each["fails"]]

    def _prepare_source(self, source: EnvSource) -> EnvSource:
        return with_rules(source, self.config.rules)

    def _evaluation_environment(
        self, environment: Environment, baseline: str | None
    ) -> Environment:
        if baseline != "script":
            return environment
        kwargs = environment.source.kwargs | {"scripted": True}
        return replace(environment, source=replace(environment.source, kwargs=kwargs))


def _warn_of_rules(rules: RuleFile, plan: ControlPlan) -> Iterator[str]:
    if rules.is_altered:
        yield f"{rules.document.source} has been changed since it was signed."
    has_soft_rules = not all(rule.is_hard for rule in rules.rules)
    if has_soft_rules and not isinstance(plan.blueprint.policy, TreePPO):
        yield (
            "Soft rules steer only ppo's default model, on a game's own features and actions. "
            "This policy has to learn them from their penalties."
        )
