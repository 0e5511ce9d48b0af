"""A trajectory, which is one line of `trajectories.jsonl`, and the scores of a set of them."""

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
    """A prompt, and the planner's reply that the verifier accepted."""

    prompt: str = Field(min_length=1)
    reply: str
    trial: bool = False  # a departure from the planner's own best guess
    worse: bool = False  # whether the verifier found a clearly better move
    revisions: int = 0


class Trajectory(_Record):
    """One variant of one scenario, as the planner played it."""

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


def scores(fights: Sequence[Trajectory]) -> Metrics:
    """Return an evaluation's metrics. A violation is a proposal that could not be played."""
    rewards = [fight.reward for fight in fights]
    steps = [step for fight in fights for step in fight.steps]
    faults = Counter(fault for fight in fights for fault in fight.rejections)
    proposals = len(steps) + faults.total()
    wanted = len(steps) + sum(bool(fight.gave_up) for fight in fights)
    revised = sum(step.revisions > 0 for step in steps)
    for fight in fights:  # A step that was given up was revised too, if it was rejected twice.
        revised += len(fight.rejections) - sum(step.revisions for step in fight.steps) > 1
    shown = [fight.lore_adherence for fight in fights if fight.lore_adherence is not None]
    return {
        "mean_return": fmean(rewards),
        "std_return": pstdev(rewards),
        "mean_length": len(steps) / len(fights),
        "episodes": len(fights),
        "capped_episodes": 0,
        "similarity": None,  # The planner is what the other stages are compared with.
        "success_rate": fmean(fight.won for fight in fights),
        "violation_rate": (faults["schema"] + faults["rules"]) / max(proposals, 1),
        "reward_variance": pvariance(rewards),
        "worse_rate": sum(step.worse for step in steps) / max(len(steps), 1),
        "lore_adherence": fmean(shown) if shown else None,
        "acceptance_rate": len(steps) / max(proposals, 1),
        "revision_rate": revised / max(wanted, 1),
        "repair_rate": sum(fight.repairs for fight in fights) / max(proposals, 1),
        "given_up_rate": fmean(bool(fight.gave_up) for fight in fights),
    }
