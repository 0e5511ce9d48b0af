"""The roles of a language model's run in a game."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from tiltyard.actors.samples import GROUP_METRICS
from tiltyard.learner.learner import Learner
from tiltyard.loop.backend import Role
from tiltyard.monsters.policy import roles
from tiltyard.monsters.policy.expert_iteration import (
    PLAY_METRICS,
    ExpertIterationConfig,
)
from tiltyard.monsters.policy.expert_roles import (
    EXPERT_WINS,
    ExpertBlueprint,
    ExpertCollector,
    expert_part,
    first_expert_weights,
)
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.tasks.interface import Problem
from tiltyard.workloads.text.config import TextRun
from tiltyard.workloads.text.plan import TextPlan
from tiltyard.workloads.text.start import find_checkpoint

_MORE_SFT = "train the stage sft for longer"
_ONLY_PRACTICE = (
    "The expert practises alone for {:,} updates, so the language model will learn nothing in this "
    "stage. Raise stop.updates, or lower policy.head_start."
)
# A game refuses the keys of `task` that the usual advice names, and its problems are fights.
ADVICE = {
    "solved": "To gain more, give the monster harder fights.",
    "cut_off": f"Raise policy.max_new_tokens, or {_MORE_SFT}.",
    "step_cut_off": f"Raise policy.max_new_tokens, or {_MORE_SFT}.",
    "malformed": f"To teach that, {_MORE_SFT}.",
    "never_right": f"Give the monster easier fights, {_MORE_SFT}, or raise policy.temperature.",
    "echo": f"Such a thought cannot help. To teach the planner's thoughts, {_MORE_SFT}.",
}


@dataclass(frozen=True, kw_only=True)
class GameTextPlan(TextPlan):
    """A text plan whose evaluator plays whole fights."""

    alert_advice = ADVICE

    def evaluator(self) -> Role:
        role = super().evaluator()
        arguments = self.task, self.held_out, self.chat, self.evaluator_blueprint, self.config.eval
        return replace(role, build=partial(roles.GameEvaluator, *arguments, self.config.seed))


@dataclass(frozen=True, kw_only=True)
class ExpertPlan(GameTextPlan):
    """Expert iteration, whose learners and collectors also hold the expert."""

    @classmethod
    def for_problems(
        cls,
        config: TextRun,
        spec: ModelSpec,
        longest: int,
        resumed: Checkpoint | None,
        *arguments: Any,
        **work: Any,
    ) -> Self:
        plan = super().for_problems(config, spec, longest, resumed, *arguments, **work)
        names = [*PLAY_METRICS, EXPERT_WINS, "cut_off", *GROUP_METRICS]
        start, weights = find_checkpoint(config, resumed)[0], plan.weights
        expert = first_expert_weights(
            plan.task.prompter, start.weights if start else {}, config.seed
        )
        policy, practised = config.policy, int(expert_part(expert)["practised"])
        assert isinstance(policy, ExpertIterationConfig)
        waits = math.ceil((policy.head_start - practised) / policy.practice)
        notes = plan.notes
        if waits >= (config.stop.updates or math.inf) - plan.first_update > 0:
            notes += (_ONLY_PRACTICE.format(waits),)
        return replace(
            plan,
            weights=weights and {**weights, **expert},
            training_names=names,
            notes=notes,
            progress_metric="success_rate",
        )

    def _learner_maker(self) -> partial[Any]:
        return partial(Learner, ExpertBlueprint(self.blueprint, self.task.prompter))

    def _collector_maker(self, *, has_feed: bool) -> tuple[Any, Sequence[Problem]]:
        return ExpertCollector, ()  # It finds its problems by playing.
