"""The sections that every run's config has. A workload adds its own."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, SerializeAsAny, field_validator

from tiltyard.actors.collector import CollectConfig
from tiltyard.actors.evaluator import BaseEvalConfig
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.references import check_not_shadowed, extend_import_path
from tiltyard.learner.learner import LearnerConfig
from tiltyard.loop.stopping import StopConfig
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.registry import policy_config_type, read_policy_config
from tiltyard.runs.checkpoints import CheckpointConfig
from tiltyard.runs.targets import Target
from tiltyard.runs.trackers import TRACKERS

OBSERVER_KEYS = ("callbacks", "track")  # These matter only while a run trains.


def import_path_of(values: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the validated `python_path`, which is needed before the other keys can be read."""
    return _ImportPath.read({"python_path": values.get("python_path", ())}, "").python_path


class _ImportPath(Section):
    python_path: tuple[str, ...] = ()


class StageConfig(Section):
    """The typed config of anything that writes a run folder, whether or not it trains."""

    python_path: tuple[str, ...] = ()  # folders that hold the user's own modules

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> Self:
        """Validate nested keys. `aws.*` is left out, since it only says where the run goes."""
        extend_import_path(import_path_of(values))
        return cls._validate({key: value for key, value in values.items() if key != "aws"})

    @classmethod
    def _validate(cls, values: Mapping[str, Any]) -> Self:
        sections = cls._sections().items()
        read = {name: section.read(values.get(name, {}), name) for name, section in sections}
        return cls.read({**values, **read}, "")

    @classmethod
    def _sections(cls) -> dict[str, type[Section]]:
        return {
            name: section
            for name, info in cls.model_fields.items()
            if isinstance(section := info.annotation, type)
            and issubclass(section, Section)
            and not issubclass(section, PolicyConfig)
        }

    @property
    def references(self) -> list[str]:
        """The values that may name the user's own code."""
        return []

    def to_values(self) -> dict[str, Any]:
        """Return the nested keys, as `config.yaml` stores them."""
        return self.model_dump(mode="json", by_alias=True)


class RunConfig(StageConfig):
    """The config of a run that trains a policy on the loop."""

    seed: int = Field(0, ge=0, lt=2**63)
    init: str | None = None
    policy: SerializeAsAny[PolicyConfig]
    collect: CollectConfig
    learner: LearnerConfig
    eval: BaseEvalConfig
    checkpoint: CheckpointConfig
    stop: StopConfig
    targets: dict[str, Target | None] = Field({})
    callbacks: tuple[str, ...] = ()  # Each is a `module:Class`, which only training imports.
    track: tuple[str, ...] = ()

    main_section: ClassVar[str]  # This section says what is to be learned.
    prefers_gpu: ClassVar[bool] = False  # `learner.device=auto` takes a GPU whatever the model

    @field_validator(*OBSERVER_KEYS, mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [] if value is None else [value] if isinstance(value, str) else value

    @field_validator("track")
    @classmethod
    def _known_trackers(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(name.lower() for name in given))
        for name in (name for name in names if name not in TRACKERS):
            always = " Every run writes TensorBoard's files." * (name == "tensorboard")
            hint = always or suggest(name, TRACKERS)
            raise ValueError(f"{name} is not a tracker.{hint} Valid: {', '.join(TRACKERS)}")
        return names

    @classmethod
    def _validate(cls, values: Mapping[str, Any]) -> Self:
        cls._refuse_misplaced_keys(values)
        policy = read_policy_config(values)
        config = super()._validate({**values, "policy": policy})._resolved()
        check_not_shadowed(config.references, config.python_path)
        return config

    @classmethod
    def _refuse_misplaced_keys(cls, values: Mapping[str, Any]) -> None:
        """Refuse an unknown top-level key, and point one such as `lr` to `policy.lr`."""
        sections = cls._sections() | {"policy": policy_config_type(values)}
        unknown = {key: value for key, value in values.items() if key not in cls.key_names()}
        misnamed = {
            f"{name}.{key}": value
            for name, section in sections.items()
            if isinstance(given := values.get(name), Mapping)
            for key, value in given.items()
            if key not in section.key_names()
        }
        cls._refuse_foreign_keys(unknown | misnamed)
        for key in unknown:
            if key in ("env", "task"):
                raise BadInput(
                    f"This policy takes {cls.main_section}.*, not {key}.*. ppo, dqn, sac and td3 "
                    "play an environment; srl, rlvr, sft and dpo learn from a task's data."
                )
            homes = [f"{name}.{key}" for name, kind in sections.items() if key in kind.model_fields]
            if homes:
                raise BadInput(f"Unknown key {key}. Did you mean {' or '.join(homes)}?")
            raise cls._unknown_key(key, "")

    @classmethod
    def _refuse_foreign_keys(cls, unknown: Mapping[str, Any]) -> None:
        """Answer those of the unknown keys that belong to this kind of run in another library."""

    def _resolved(self) -> Self:
        """Return the config with the values that follow from several sections together."""
        return self

    @classmethod
    def scoring_keys(cls, values: Mapping[str, Any]) -> list[Any]:
        """Return what two stored configs must share for their evaluations to be compared."""
        return [values[cls.main_section], values["eval"]["episodes"]]

    @classmethod
    def has_model_of(cls, values: Mapping[str, Any]) -> bool:
        """Return whether a run with the stored config `values` trains the same kind of model."""
        return cls.main_section in values

    @property
    def steps_per_update(self) -> int:
        """The steps that the keys ask for in each update."""
        return self.collect.steps

    @property
    def references(self) -> list[str]:
        return [self.policy.name, self.policy.model or "", *self.callbacks]

    def to_values(self) -> dict[str, Any]:
        values = super().to_values()
        first = "seed", "init", "python_path", self.main_section
        return {key: values[key] for key in first} | values
