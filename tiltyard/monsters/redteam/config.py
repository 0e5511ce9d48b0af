"""The `redteam.*` keys."""

from pydantic import Field

from tiltyard.core import seeds
from tiltyard.core.config import Section


class RedTeamConfig(Section):
    """How hard the red team searches, and what it counts as an exploit."""

    seed: int = Field(0, ge=0)
    side: str | None = None  # The players' side is by default the first that is not the monster's.
    fights: int = Field(256, ge=16, le=10_000)  # for each win rate, and for the odd fights
    rounds: int = Field(12, ge=0, le=1000)  # rounds of the tactic search
    tactics: int = Field(64, ge=4, le=1024)  # tactics in a round
    steps: int = Field(1_000_000, ge=0)  # training steps of the exploiter
    margin: float = Field(0.15, gt=0, le=1)  # An exploit beats the script's win rate by this.
    stalls: float = Field(0.05, ge=0, le=1)  # This share of the odd fights may stall.

    def held_out(self, use: str) -> range:
        """Return seeds that no search or training uses. Each `use` gets other seeds."""
        first = seeds.TRAINING_SEEDS + int(seeds.generator(self.seed, use).integers(2**29))
        return range(first, first + self.fights)
