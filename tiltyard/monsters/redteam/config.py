"""The keys `redteam.*`."""

from pydantic import Field

from tiltyard.core import seeds
from tiltyard.core.config import Section


class RedTeamConfig(Section):
    seed: int = Field(0, ge=0)
    side: str | None = None  # the players': the first other than the monster's
    fights: int = Field(256, ge=16, le=10_000)  # that a win rate is measured on, and odd ones
    rounds: int = Field(12, ge=0, le=1000)  # of the search
    tactics: int = Field(64, ge=4, le=1024)  # in a round
    steps: int = Field(1_000_000, ge=0)  # that the exploiter trains for
    margin: float = Field(0.15, gt=0, le=1)  # over the script's win rate, to be an exploit
    stalls: float = Field(0.05, ge=0, le=1)  # of the odd fights, that may be stuck or loop

    def held_out(self, use: str) -> range:
        """Seeds that no search and no training has."""
        first = seeds.TRAINING_SEEDS + int(seeds.generator(self.seed, use).integers(2**29))
        return range(first, first + self.fights)
