"""The keys `eval.env.*`, which give evaluation an environment of its own."""

from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import Field, JsonValue, field_validator

from tiltyard.actors.evaluator import EvalConfig
from tiltyard.core.config import Section
from tiltyard.envs.source import EnvConfig, WrapperConfig


class EvalEnvConfig(Section):
    """The keys `eval.env.*`. Each that is not given is that of `env`."""

    id: str | None = Field(None, min_length=1)
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    wrappers: tuple[WrapperConfig, ...] | None = Field(None, max_length=64)
    module: str | None = None

    @field_validator("wrappers", mode="before")
    @classmethod
    def _as_list(cls, written: Any) -> Any:
        return [written] if isinstance(written, str | Mapping) else written

    def over(self, env: EnvConfig) -> EnvConfig:
        """Return the environment of evaluation, which is `env` itself if nothing differs."""
        values = env.model_dump()
        if (merged := evaluation_values(values, self.model_dump())) == values:
            return env
        is_other = merged["id"] != env.id
        inherited = env.kwargs.keys() - self.kwargs.keys() if is_other else set()
        return EnvConfig.model_validate(merged).with_optional(inherited)

    def yielding_to(self, overrides: Collection[str]) -> "EvalEnvConfig":
        """Return it without the stored keys whose counterparts under `env` are overridden now."""

        def yields(key: str) -> bool:
            is_given = (
                any(f"{given}.".startswith(f"{prefix}.{key}.") for given in overrides)
                for prefix in ("env", "eval.env")
            )
            return tuple(is_given) == (True, False)

        changes: dict[str, Any] = {key: None for key in ("id", "wrappers", "module") if yields(key)}
        if "id" in changes and "eval.env.module" not in overrides:
            changes["module"] = None
        kwargs = {
            name: value for name, value in self.kwargs.items() if not yields(f"kwargs.{name}")
        }
        return self.model_copy(update=changes | {"kwargs": kwargs})


class ControlEvalConfig(EvalConfig):
    """The `eval.*` keys of a control run."""

    env: EvalEnvConfig = EvalEnvConfig()

    @classmethod
    def read(cls, values: object, section: str) -> Self:
        if isinstance(values, Mapping) and "env" in values:  # This names a misspelt key there.
            values = {**values, "env": EvalEnvConfig.read(values["env"], f"{section}.env")}
        return super().read(values, section)


def evaluation_values(env: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `env` under those of `eval.env`, both as a config stores them."""
    given = {key: value for key, value in own.items() if value is not None}
    other = {"module": None} if given.get("id", env["id"]) != env["id"] else {}
    return {**env, **other, **given, "kwargs": env["kwargs"] | given.get("kwargs", {})}
