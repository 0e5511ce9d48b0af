"""The keys `env.*`, and what makes their environments in any process."""

import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec
from pydantic import Field, JsonValue

from tiltyard.core.config import Section, parse_bool_arguments
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.references import (
    fingerprint_suffix,
    registered_objects,
    script_mentions,
    script_name,
)
from tiltyard.envs.built_in import BuiltIn
from tiltyard.envs.normalising import Normaliser, disable_normalisers, find_normalisers
from tiltyard.envs.own_rewards import Meter, install_meter
from tiltyard.envs.wrappers import Wrapper, WrapperConfigs

Env = gymnasium.Env[Any, Any]


class EnvConfig(Section):
    id: str = Field(min_length=1)
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    wrappers: WrapperConfigs = ()
    module: str | None = None  # imported if the id is not registered yet
    files: dict[str, str] | None = None  # filled in by the run: digests of those that it keeps
    count: int = Field(8, ge=1, le=2**20)


class Made(NamedTuple):
    env: Any  # with all its wrappers
    meter: Meter | None  # of its own rewards, where a wrapper may change them
    normalisers: list[Normaliser]  # the kinds of Normalize wrapper that it has


@dataclass(frozen=True)
class EnvSource:
    """Holds the spec or factory itself, so that one from the user's script reaches the workers."""

    name: str
    maker: EnvSpec | Callable[..., Any]
    kwargs: dict[str, Any]
    wrappers: tuple[Wrapper, ...] = field(default=(), kw_only=True)
    registered_by: str | None = field(default=None, kw_only=True)  # the module, for a run to note
    # Weights that learned from what a Normalize wrapper gave them need that wrapper at work.
    keeps_normalisers: bool = field(default=False, kw_only=True)

    @property
    def built_in(self) -> type[BuiltIn]:
        creator = self._creator
        return creator if isinstance(creator, type) and issubclass(creator, BuiltIn) else BuiltIn

    @property
    def goal(self) -> float | None:
        return self.maker.reward_threshold if isinstance(self.maker, EnvSpec) else None

    @property
    def is_registered(self) -> bool:
        """Whether its name is known only once some code has run."""
        return isinstance(self.maker, EnvSpec) and ":" not in self.name

    def find_registering_module(self) -> str | None:
        """For an id that the user's program registered: the module that most likely did."""
        if not self.is_registered:
            return None
        module: str = getattr(self._creator, "__module__", "__main__")
        if module.partition(".")[0] in ("gymnasium", "tiltyard"):
            return None
        if script_mentions(self.name):
            return script_name()
        if module != "__main__":
            return module
        marked = module + fingerprint_suffix((self._creator, getattr(self.maker, "kwargs", None)))
        registered_objects()[marked] = self._creator
        return marked

    def is_marked_as(self, module: str) -> bool:
        """Within one program identity counts, since playing may change what the mark digests."""
        return (
            self.registered_by in (None, module)
            or registered_objects().get(module) is self._creator
        )

    @property
    def step_limit(self) -> int | None:
        limits = [one.kwargs.get("max_episode_steps") for one in self.wrappers]
        if isinstance(self.maker, EnvSpec):
            limits.append(self.kwargs.get("max_episode_steps", self.maker.max_episode_steps))
        return min(filter(None, limits), default=None)

    @property
    def is_vector(self) -> bool:
        if not isinstance(self.maker, EnvSpec):
            return "num_envs" in _parameters(self.maker)
        return self.maker.vector_entry_point is not None and not self.maker.additional_wrappers

    def cautions(self) -> Iterator[str]:
        spec = gymnasium.registry.get(self.maker.id) if isinstance(self.maker, EnvSpec) else None
        if self.wrappers and spec and spec.vector_entry_point and not self.is_vector:
            yield f"With env.wrappers, {self.name} is stepped one at a time, which is slower."

    def one_by_one(self) -> Self:
        """Without its vector entry point, if it has another."""
        if not isinstance(self.maker, EnvSpec) or self.maker.entry_point is None:
            return self
        return replace(self, maker=replace(self.maker, vector_entry_point=None))

    def make_one(self, index: int, **extra: Any) -> Made:
        return self._wrapped(self._make_bare(index, **extra))

    def _make_bare(self, index: int, **extra: Any) -> Env:
        kwargs = self._arguments(index) | extra
        if not isinstance(self.maker, EnvSpec):
            env: Env = self.maker(**kwargs)
            return env
        # Tiltyard checks what it relies on, and has clearer words for it than the checker.
        return gymnasium.make(self.maker, **{"disable_env_checker": True} | kwargs)

    def make_vector(self, count: int, first_index: int, **extra: Any) -> Made:
        kwargs = self._arguments(first_index) | extra
        return self._wrapped(
            gymnasium.make_vec(self.maker, count, "vector_entry_point", **kwargs)
            if isinstance(self.maker, EnvSpec)
            else self.maker(num_envs=count, **kwargs)
        )

    def _wrapped(self, env: Any) -> Made:
        try:
            meter = install_meter(env, is_wrapped=bool(self.wrappers))
            for wrapper in self.wrappers:
                env = wrapper.around(env)
            treat = find_normalisers if self.keeps_normalisers else disable_normalisers
            return Made(env, meter, treat(env))
        except BaseException:
            getattr(env, "close", lambda: None)()
            raise

    @property
    def _creator(self) -> Any:
        if not isinstance(self.maker, EnvSpec):
            return self.maker
        return self.maker.vector_entry_point if self.is_vector else self.maker.entry_point

    def _arguments(self, index: int) -> dict[str, Any]:
        parameter = _parameters(self._creator).get("index")
        # A default of text, such as a market's name, shows that the word means something else.
        asked = {"index": index} if parameter and not isinstance(parameter.default, str) else {}
        return asked | parse_bool_arguments(copy.deepcopy(self.kwargs), _parameters(self._creator))

    def check_arguments(self) -> None:
        parameters = _parameters(self._creator)
        named = [name for name, one in parameters.items() if one.kind is not one.VAR_KEYWORD]
        given = {"index", "num_envs", *self.kwargs}
        if isinstance(self.maker, EnvSpec):
            named += ["max_episode_steps", "disable_env_checker"]
            given |= set(self.maker.kwargs)
        if all(one.kind is not one.VAR_KEYWORD for one in parameters.values()):
            for key in self.kwargs.keys() - named:
                raise BadInput(f"{self.name} takes no env.kwargs.{key}.{suggest(key, named)}")
        for name, one in parameters.items():
            variable = one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
            if one.default is one.empty and not variable and name not in given:
                raise BadInput(f"{self.name} needs env.kwargs.{name}.")


def _parameters(creator: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    # For a class, `signature` may answer for the `__new__` of Generic, which takes anything.
    if isinstance(creator, type):
        if creator.__init__ is object.__init__:  # type: ignore[misc]
            return {}
        return dict(list(inspect.signature(creator.__init__).parameters.items())[1:])  # type: ignore[misc]
    return dict(inspect.signature(creator).parameters)
