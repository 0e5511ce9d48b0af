"""`env.wrappers`: from the list that a user writes to the wrappers themselves."""

import copy
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import gymnasium
import numpy as np
from gymnasium.error import DependencyNotInstalled
from pydantic import BeforeValidator, Field, JsonValue, model_validator

from tiltyard.core.config import Section, parse_bool_arguments
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.references import resolve
from tiltyard.core.spaces.actions import MASK_KEY
from tiltyard.envs.layers import MASK_METHOD, is_pettingzoo


class WrapperConfig(Section):
    """One entry of `env.wrappers`: a wrapper's name and its arguments."""

    name: str = Field(min_length=1)
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, written: Any) -> Any:
        match written:
            case str():
                return {"name": written}
            case {"name": name, **rest} | {"id": name, **rest}:
                return {"name": name, **(rest if "kwargs" in rest else {"kwargs": rest})}
            case Mapping() if len(written) == 1:
                [(name, kwargs)] = written.items()
                return {"name": name, "kwargs": kwargs or {}}
        raise ValueError("should be a wrapper's name, or {Name: {argument: value}}")

    @property
    def references(self) -> list[str]:
        """The names in it that may have to be imported."""
        function = self.kwargs.get("func")
        return [_as_reference(self.name), *([function] if isinstance(function, str) else [])]


def _listed(written: Any) -> Any:
    return [written] if isinstance(written, str | Mapping) else written or []


WrapperConfigs = Annotated[
    tuple[WrapperConfig, ...], BeforeValidator(_listed), Field(max_length=64)
]


@dataclass(frozen=True)
class WrapperSpec:
    """A wrapper's class and arguments, so that one from the user's script reaches the workers."""

    name: str
    maker: Callable[..., Any]
    kwargs: dict[str, Any]

    @classmethod
    def find(cls, config: WrapperConfig, *, for_vector: bool) -> Self:
        """Look up the wrapper that an entry names, and check its arguments."""
        maker = _find_maker(config.name, for_vector)
        kwargs = dict(config.kwargs)
        if _is_gymnasiums(maker):
            kwargs = {name: _for_gymnasium(name, value) for name, value in kwargs.items()}
        signature = inspect.signature(maker.__init__ if isinstance(maker, type) else maker)  # type: ignore[misc]
        given = [None] * (2 if isinstance(maker, type) else 1)
        try:
            signature.bind_partial(*given, **kwargs)  # This reports a misspelt name first.
            signature.bind(*given, **kwargs)
        except TypeError as error:
            takes = ", ".join(list(signature.parameters)[len(given) :]) or "no arguments"
            raise BadInput(f"env.wrappers: {config.name} takes {takes}: {error}.") from None
        return cls(config.name, maker, parse_bool_arguments(kwargs, signature.parameters))

    def wrap(self, env: Any) -> Any:
        """Return the environment inside a new wrapper of this kind."""
        if not _is_gymnasiums(self.maker):
            return self.maker(env, **copy.deepcopy(self.kwargs))
        if is_pettingzoo(env):
            raise BadInput(
                f"env.wrappers: {self.name} is for one agent. Several need a wrapper that is made "
                "for PettingZoo, given as module:name."
            )
        try:
            wrapped = self.maker(env, **copy.deepcopy(self.kwargs))
        except (AssertionError, TypeError, ValueError, DependencyNotInstalled) as error:
            cause = str(error) or "it does not suit these arguments, or this environment's spaces"
            raise BadInput(f"env.wrappers: {self.name} refuses: {cause.rstrip('.')}.") from None
        if _mask_size(env) not in (None, _mask_size(wrapped)):
            raise BadInput(
                f"env.wrappers: {self.name} would hide the observation's {MASK_KEY}. Give the "
                f"mask in info, or by a method {MASK_METHOD}(), and not in the observation."
            )
        return wrapped


def _is_gymnasiums(maker: object) -> bool:
    return getattr(maker, "__module__", "").startswith("gymnasium.")


def _mask_size(env: Any) -> int | None:
    space = env.observation_space
    has_mask = isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces
    return gymnasium.spaces.flatdim(space[MASK_KEY]) if has_mask else None


def _for_gymnasium(name: str, value: Any) -> Any:
    """Convert what YAML can say to the types that Gymnasium insists on."""
    match value:
        case str() if name == "func":
            return resolve(value, "env.wrappers: func")
        case str() if name == "dtype":
            if value not in np.sctypeDict:
                raise BadInput(f"env.wrappers: NumPy has no dtype {value}.")
            return np.sctypeDict[value]
        case list():
            return np.array(value, np.float32) if name[:4] in ("min_", "max_") else tuple(value)
        case float() if name == "max_episode_steps" and value.is_integer():
            return int(value)
    return value


def _as_reference(name: str) -> str:
    """Turn `module.Class` into `module:Class`. Gymnasium's own names stay as they are."""
    is_plain = ":" in name or "." not in name.removeprefix("gymnasium.wrappers.")
    return name if is_plain else ":".join(name.rsplit(".", 1))


def _find_maker(name: str, for_vector: bool) -> Callable[..., Any]:
    if ":" in (reference := _as_reference(name)):
        maker: Callable[..., Any] = resolve(reference, "env.wrappers")
    else:
        package = "gymnasium.wrappers.vector" if for_vector else "gymnasium.wrappers"
        maker = _find_gymnasiums(name.rpartition(".")[2], pkgutil.resolve_name(package))
    if not callable(maker):
        raise BadInput(f"env.wrappers: {name} should be a class or a function.")
    return maker


def _find_gymnasiums(name: str, package: Any) -> Any:
    known = {one.lower(): one for one in package.__all__ if one[0].isupper()}
    if name.lower() not in known:
        raise BadInput(
            f"env.wrappers: {package.__name__} has no {name}.{suggest(name, known.values())} "
            "Give your own as module:Class."
        )
    try:
        return getattr(package, known[name.lower()])
    except DependencyNotInstalled as error:
        raise BadInput(f"env.wrappers: {name} needs a package that is missing: {error}") from None
