"""A trajectory, as one line of `trajectories.jsonl`, and what a set of them scores."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, pstdev, pvariance
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tiltyard.core.payloads import Metrics

FORMAT = 1
FILE = "trajectories.jsonl"


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class TrajectoryStep(_Record):
    prompt: str = Field(min_length=1)
    reply: str
    trial: bool = False  # a departure from the planner's own best guess
    worse: bool = False  # clearly so, by the verifier
    revisions: int = 0


class Trajectory(_Record):
    """Its steps are those that the verifier accepted."""

    format: Literal[1]
    game: str
    species: str
    family: str
    scenario: str
    seed: int = Field(ge=0, lt=2**31)
    settings: dict[str, float]
    variant: int
    made_by: dict[str, Any]
    lore: str | None = None  # the behaviours that it kept to, as a rule file
    won: bool = False
    reward: float = 0.0
    game_return: float = 0.0
    lore_adherence: float | None = None
    rejections: list[str] = Field(default_factory=list)  # the kind of each fault
    repairs: int = 0
    gave_up: str | None = None  # why its last step was rejected for good
    steps: list[TrajectoryStep] = Field(default_factory=list)


def scores(made: Sequence[Trajectory]) -> Metrics:
    """As an evaluation has them. A violation is a proposal that could not be played."""
    rewards = [one.reward for one in made]
    steps = [step for one in made for step in one.steps]
    faults = Counter(fault for one in made for fault in one.rejections)
    proposals = len(steps) + faults.total()
    wanted = len(steps) + sum(bool(one.gave_up) for one in made)
    revised = sum(step.revisions > 0 for step in steps)
    for one in made:  # a step that it gave up on was revised too, if it was rejected twice
        revised += len(one.rejections) - sum(step.revisions for step in one.steps) > 1
    shown = [one.lore_adherence for one in made if one.lore_adherence is not None]
    return {
        "mean_return": fmean(rewards),
        "std_return": pstdev(rewards),
        "mean_length": len(steps) / len(made),
        "episodes": len(made),
        "capped_episodes": 0,
        "similarity": None,  # it is what the others are compared with
        "success_rate": fmean(one.won for one in made),
        "violation_rate": (faults["schema"] + faults["rules"]) / max(proposals, 1),
        "reward_variance": pvariance(rewards),
        "worse_rate": sum(step.worse for step in steps) / max(len(steps), 1),
        "lore_adherence": fmean(shown) if shown else None,
        "acceptance_rate": len(steps) / max(proposals, 1),
        "revision_rate": revised / max(wanted, 1),
        "repair_rate": sum(one.repairs for one in made) / max(proposals, 1),
        "given_up_rate": fmean(bool(one.gave_up) for one in made),
    }
