"""`ppo-lagrangian`: a small policy learns to win a game while it keeps to its lore."""

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

from tiltyard.actors.command import CommandSpec
from tiltyard.core.errors import BadInput
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import Role
from tiltyard.monsters.game.adherence import behaviour_names
from tiltyard.monsters.policy.lagrangian import LagrangianConfig, LoreCollector, LoreEvaluator
from tiltyard.monsters.policy.multipliers import coef_setting
from tiltyard.monsters.workloads.control import GameWorkload
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.base import Machine
from tiltyard.workloads.control.plan import ControlPlan


class LagrangianWorkload(GameWorkload):
    """A run whose roles know the behaviours of `env.kwargs.lore`."""

    def plan(self, resumed: Checkpoint | None, machine: Machine) -> ControlPlan:
        if not self.config.env.kwargs.get("lore"):
            raise BadInput(
                "ppo-lagrangian keeps a monster to its lore: give the behaviours as "
                "env.kwargs.lore=FILE, such as the lore.yaml of an earlier run."
            )
        if keys := self.config.lineup_keys:
            raise BadInput(f"ppo-lagrangian plays one side of a game alone: drop {keys[0]}.")
        return _LagrangianPlan(**vars(super().plan(resumed, machine)))


@dataclass(frozen=True, kw_only=True)
class _LagrangianPlan(ControlPlan):
    def collector(self, index: int, counters: Counters) -> Role:
        role = super().collector(index, counters)
        assert isinstance(role.build, partial)
        return replace(role, build=partial(LoreCollector, *role.build.args))

    def evaluator(self) -> Role:
        role, policy = super().evaluator(), self.config.policy
        assert isinstance(role.build, partial)
        assert isinstance(policy, LagrangianConfig)
        return replace(role, build=partial(LoreEvaluator, policy.lore_target, *role.build.args))

    def _command_spec(self) -> CommandSpec:
        spec, lore = super()._command_spec(), self.environment.source.kwargs["lore"]
        return spec._replace(
            config=SimpleNamespace(**vars(spec.config)),  # The config's class would import torch.
            learn_settings=(*spec.learn_settings, *map(coef_setting, behaviour_names(lore))),
        )
