"""The configs of `generate` and `curate`."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.references import extend_import_path
from tiltyard.envs.source import EnvConfig
from tiltyard.loop.config import InAnEnvironment, import_path_of, without_aws
from tiltyard.monsters.rules.file import RulesConfig
from tiltyard.monsters.teachers.curation import CurateConfig
from tiltyard.monsters.teachers.questions import TeachersConfig


class LoreConfig(Section):
    store: str | None = None  # or files of lore. By default, what the game comes with
    species: str | None = None  # as the lore calls it
    reader: str | None = None  # an entailment model, or `none`
    readings: str | None = None  # the designer's decisions. By default they lie beside the store.


class GenerateConfig(Section):
    scenarios: int = Field(100, ge=1, le=1_000_000)
    variants: int = Field(3, ge=1, le=64)
    revisions: int = Field(3, ge=0, le=100)
    most_steps: int | None = Field(None, ge=1)  # of a fight
    practice: int = Field(12_000_000, ge=0, le=10**10)  # ticks, for the search's first guesses
    actors: int | None = Field(None, ge=1, le=1024)


class PlannerEvalConfig(Section):
    episodes: int = Field(128, ge=1, le=1_000_000)


class FunctionRun(Section):
    python_path: tuple[str, ...] = ()

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> Self:
        extend_import_path(import_path_of(values))
        sections = {
            name: kind.read(values.get(name, {}), name)
            for name, field in cls.model_fields.items()
            if isinstance(kind := field.annotation, type) and issubclass(kind, Section)
        }
        return cls.read(without_aws(values) | sections, "")

    def to_values(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class GenerateRun(InAnEnvironment, FunctionRun):
    seed: int = Field(0, ge=0, lt=2**63)
    lore: LoreConfig
    teachers: TeachersConfig
    generate: GenerateConfig
    eval: PlannerEvalConfig


class CurateRun(FunctionRun):
    """It plays no game, but tells the next stage which one its data is of."""

    curate: CurateConfig
    env: EnvConfig | None = None
    rules: RulesConfig
