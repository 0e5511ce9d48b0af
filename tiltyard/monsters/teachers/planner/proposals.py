"""What a planner is asked for, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tiltyard.monsters.policy.fight_batch import FightBatch
from tiltyard.monsters.policy.verifier import StepCheck


@dataclass
class Turn:
    """One step that is wanted, in one fight."""

    row: int
    variant: int
    number: int  # of the step, from 0
    prompt: str
    rejected: list[tuple[str, StepCheck]] = field(default_factory=list)


class Proposal(NamedTuple):
    reply: str
    is_trial: bool = False  # a departure from its own best guess, which is not to be imitated
    is_worse: bool | None = None  # known to one that has looked ahead


class Planner(Protocol):
    def propose(self, fights: FightBatch, turns: Sequence[Turn]) -> list[Proposal]: ...
