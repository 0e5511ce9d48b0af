"""The configs of `generate` and `curate`."""

from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.envs.source import EnvConfig
from tiltyard.loop.config import StageConfig
from tiltyard.monsters.lore.dossier import LoreConfig
from tiltyard.monsters.rules.file import RulesConfig
from tiltyard.monsters.teachers.curation import CurateConfig
from tiltyard.monsters.teachers.questions import TeachersConfig
from tiltyard.monsters.workloads.config import GameConfig


class GenerateConfig(Section):
    """The keys `generate.*`."""

    scenarios: int = Field(100, ge=1, le=1_000_000)
    variants: int = Field(3, ge=1, le=64)
    revisions: int = Field(3, ge=0, le=100)
    most_steps: int | None = Field(None, ge=1)  # of a fight
    practice: int = Field(12_000_000, ge=0, le=10**10)  # ticks, for the search's first guesses
    actors: int | None = Field(None, ge=1, le=1024)


class PlannerEvalConfig(Section):
    """The keys `eval.*` of the stage `generate`."""

    episodes: int = Field(128, ge=1, le=1_000_000)


class GenerateRun(GameConfig, StageConfig):
    """The config of the stage `generate`."""

    seed: int = Field(0, ge=0, lt=2**63)
    lore: LoreConfig
    teachers: TeachersConfig
    generate: GenerateConfig
    eval: PlannerEvalConfig

    @property
    def references(self) -> list[str]:
        return self.game_references


class CurateRun(StageConfig):
    """The config of the stage `curate`. It names a game only to hand it to the next stage."""

    curate: CurateConfig
    env: EnvConfig | None = None
    rules: RulesConfig
