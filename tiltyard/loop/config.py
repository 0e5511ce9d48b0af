"""A whole run's config, put together from the sections that live beside each part."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, SerializeAsAny

from tiltyard.actors.collector import CollectConfig
from tiltyard.actors.evaluator import EvalConfig
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path
from tiltyard.core.runs.checkpoints import CheckpointConfig
from tiltyard.envs.source import EnvConfig
from tiltyard.learner.learner import LearnerConfig
from tiltyard.loop.stopping import StopConfig
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.registry import read_policy_config

_SECTIONS: dict[str, type[Section]] = {
    "collect": CollectConfig,
    "learner": LearnerConfig,
    "eval": EvalConfig,
    "checkpoint": CheckpointConfig,
    "stop": StopConfig,
    "env": EnvConfig,
}


class _ImportPath(Section):
    python_path: tuple[str, ...] = ()


def import_path_of(values: Mapping[str, Any]) -> tuple[str, ...]:
    return _ImportPath.read({"python_path": values.get("python_path", ())}, "").python_path


class RunConfig(Section):
    seed: int = Field(0, ge=0, lt=2**63)
    init: str | None = None
    python_path: tuple[str, ...] = ()  # folders that hold the user's own modules
    env: EnvConfig
    policy: SerializeAsAny[PolicyConfig]
    collect: CollectConfig
    learner: LearnerConfig
    eval: EvalConfig
    checkpoint: CheckpointConfig
    stop: StopConfig

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> Self:
        """Imports the policy that `values` names, since that says which `policy.*` keys exist."""
        cls._refuse_misplaced(values)
        extend_import_path(import_path_of(values))
        policy = read_policy_config(values.get("policy", {}))
        sections = {name: kind.read(values.get(name, {}), name) for name, kind in _SECTIONS.items()}
        config = cls.read({**values, **sections, "policy": policy}, "")
        # A collector with no environment would have nothing to do.
        actors = min(config.collect.actors, config.env.count)
        return config.model_copy(
            update={"collect": config.collect.model_copy(update={"actors": actors})}
        )

    @classmethod
    def _refuse_misplaced(cls, values: Mapping[str, Any]) -> None:
        """Points `lr=0.1` to `policy.lr`."""
        for key in values:
            if key in cls.key_names():
                continue
            sections = _SECTIONS | {"policy": type(read_policy_config(values.get("policy", {})))}
            homes = [f"{name}.{key}" for name, kind in sections.items() if key in kind.model_fields]
            if homes:
                raise BadInput(f"Unknown key {key}. Did you mean {' or '.join(homes)}?")
            raise cls._unknown_key(key, "")

    def to_values(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


def scoring_of(values: Mapping[str, Any]) -> list[Any]:
    """What two runs' stored configs must share for their evaluations to be compared."""
    return [values["env"]["kwargs"], values["eval"]["episodes"], values["eval"]["max_steps"]]
