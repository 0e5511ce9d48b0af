"""The keys `env.*`, and the way from them to what makes wrapped environments in any process."""

import copy
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator
from gymnasium.error import DependencyNotInstalled
from pydantic import Field, JsonValue, field_validator, model_validator

from tiltyard.core import references
from tiltyard.core.config import Section, parse_bool_arguments
from tiltyard.core.errors import BadInput, install_line, suggest
from tiltyard.core.payloads import Route
from tiltyard.core.spaces import SpaceOutline
from tiltyard.core.spaces.layouts import MASK_KEY
from tiltyard.envs import atari, pools, suites
from tiltyard.envs.instances import Copier, is_instance
from tiltyard.envs.minigrid import with_grid_observations
from tiltyard.envs.wrappers import (
    MASK_METHOD,
    Meter,
    Normaliser,
    disable_normalisers,
    find_normalisers,
    install_meter,
    is_pettingzoo,
)

Env = gymnasium.Env[Any, Any]
_EXTRAS = ("box2d", "mujoco")  # Our extras have the names of Gymnasium's packages.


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


class EnvConfig(Section):
    """The keys `env.*`, which say which environment is played, and how many of it."""

    id: str = Field(min_length=1)
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    wrappers: tuple[WrapperConfig, ...] = Field((), max_length=64)
    module: str | None = None  # imported if the id is not registered yet
    files: dict[str, str] | None = None  # filled in by the run: digests of those that it keeps
    count: int = Field(8, ge=1, le=2**20)
    info_mean: tuple[str, ...] = Field((), max_length=32)
    info_sum: tuple[str, ...] = Field((), max_length=32)

    _optional: frozenset[str] = frozenset()

    @field_validator("wrappers", "info_mean", "info_sum", mode="before")
    @classmethod
    def _as_list(cls, written: Any) -> Any:
        return [written] if isinstance(written, str | Mapping) else written or []

    @field_validator("info_mean", "info_sum")
    @classmethod
    def _check_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(0 < len(name) <= 100 and name.isprintable() for name in names):
            raise ValueError("should be keys of info, each of 1 to 100 printable characters")
        return tuple(dict.fromkeys(names))

    def with_optional(self, names: Iterable[str]) -> Self:
        """Return a copy that passes these `kwargs` only if the environment takes them."""
        changed = self.model_copy()
        changed._optional = frozenset(names)
        return changed


EnvRegistry = Callable[[EnvConfig], "EnvSource | None"]  # Another framework's is asked first.


class BuiltIn:
    """The base of Tiltyard's own environments, which may declare metrics and read files."""

    metrics: Mapping[str, str] = {}  # from keys of `info` to the metrics that they become
    outline: SpaceOutline | None = None
    most_envs: int | None = None  # One batch can have no more.

    @classmethod
    def read_files(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments with their files read, so that no worker needs those files."""
        return kwargs

    @staticmethod
    def refuse_others(kwargs: Mapping[str, Any], known: Sequence[str]) -> None:
        """Raise `BadInput` for any argument that is not among the known ones."""
        for key in (key for key in kwargs if key not in known):
            hint = suggest(key, known) or f" Valid: {', '.join(known)}."
            raise BadInput(f"This environment takes no env.kwargs.{key}.{hint}")

    def route(self) -> Route | None:
        """Return the route of the first environment's episode so far, if it records one."""
        return None

    def rest(self) -> None:
        """Take note that a rollout or an evaluation is over, and no step will come for a while."""


@dataclass(frozen=True)
class _WrapperSpec:
    """A wrapper's class and arguments, so that one from the user's script reaches the workers."""

    name: str
    maker: Callable[..., Any]
    kwargs: dict[str, Any]

    @classmethod
    def find(cls, config: WrapperConfig, *, for_vector: bool) -> Self:
        """Look up the wrapper that an entry names, and check its arguments."""
        maker = _find_wrapper(config.name, for_vector)
        kwargs = dict(config.kwargs)
        if _is_from_gymnasium(maker):
            kwargs = {name: _for_gymnasium(name, value) for name, value in kwargs.items()}
        signature = inspect.signature(maker.__init__ if isinstance(maker, type) else maker)  # type: ignore[misc]
        leading = [None] * (2 if isinstance(maker, type) else 1)
        try:
            signature.bind_partial(*leading, **kwargs)  # This reports a misspelt name first.
            signature.bind(*leading, **kwargs)
        except TypeError as error:
            takes = ", ".join(list(signature.parameters)[len(leading) :]) or "no arguments"
            raise BadInput(f"env.wrappers: {config.name} takes {takes}: {error}.") from None
        return cls(config.name, maker, parse_bool_arguments(kwargs, signature.parameters))

    def wrap(self, env: Any) -> Any:
        """Return the environment inside a new wrapper of this kind."""
        if not _is_from_gymnasium(self.maker):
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


class MadeEnv(NamedTuple):
    """An environment that has just been made, with what was found among its wrappers."""

    env: Any  # with all its wrappers
    meter: Meter | None  # of its own rewards, where a wrapper may change them
    normalisers: list[Normaliser]  # the kinds of Normalize wrapper that it has


@dataclass(frozen=True)
class EnvSource:
    """All that is needed to make an environment.

    It holds the spec or factory itself, so that one from the user's script reaches the workers.
    """

    name: str
    maker: EnvSpec | Callable[..., Any]
    kwargs: dict[str, Any]
    wrappers: tuple[_WrapperSpec, ...] = field(default=(), kw_only=True)
    registered_by: str | None = field(default=None, kw_only=True)  # the module, for a run to note
    # Weights that learned from what a Normalize wrapper gave them need that wrapper at work.
    keeps_normalisers: bool = field(default=False, kw_only=True)
    # Likewise, weights that learned from MiniGrid's cells as pixels need them so.
    keeps_pixels: bool = field(default=False, kw_only=True)

    @property
    def built_in(self) -> type[BuiltIn]:
        """The environment's class if it is one of Tiltyard's own, or else `BuiltIn` itself."""
        creator = self._creator
        return creator if isinstance(creator, type) and issubclass(creator, BuiltIn) else BuiltIn

    @property
    def goal(self) -> float | None:
        """The return at which its Gymnasium spec counts it as solved, if any."""
        return self._spec.reward_threshold if self._spec else None

    @property
    def _spec(self) -> EnvSpec | None:
        spec = self.maker.spec if isinstance(self.maker, Copier) else self.maker
        return spec if isinstance(spec, EnvSpec) else None

    @property
    def is_registered(self) -> bool:
        """Whether its name is known only once some code has run."""
        return isinstance(self.maker, EnvSpec) and ":" not in self.name

    def find_registering_module(self) -> str | None:
        """Return the module that most likely registered the id, if the user's program did."""
        if not self.is_registered:
            return None
        module: str = getattr(self._creator, "__module__", "__main__")
        if module.partition(".")[0] in ("gymnasium", "tiltyard"):
            return None
        if suites.is_from_suite(self.name, module) and not references.script_mentions("register("):
            return None
        if references.script_mentions(self.name):
            return references.script_name()
        if module != "__main__":
            return module
        definition = self._creator, getattr(self.maker, "kwargs", None)
        marked = module + references.fingerprint_suffix(definition)
        references.registered_objects()[marked] = self._creator
        return marked

    def is_marked_as(self, module: str) -> bool:
        """Return whether it is the environment that a stored fingerprint stands for.

        Within one program identity counts, since playing may change what the fingerprint digests.
        """
        return (
            self.registered_by in (None, module)
            or references.registered_objects().get(module) is self._creator
        )

    @property
    def step_limit(self) -> int | None:
        """The lowest limit on an episode's steps that its spec or a wrapper sets, if any."""
        limits = [wrapper.kwargs.get("max_episode_steps") for wrapper in self.wrappers]
        if self._spec:
            limits.append(self.kwargs.get("max_episode_steps", self._spec.max_episode_steps))
        return min(filter(None, limits), default=None)

    @property
    def is_vector(self) -> bool:
        """Whether it makes one vector environment, and not many single ones."""
        if not isinstance(self.maker, EnvSpec):
            return "num_envs" in _parameters(self.maker)
        return self.maker.vector_entry_point is not None and not self.maker.additional_wrappers

    def cautions(self) -> Iterator[str]:
        """Yield warnings for the user about how it will be run."""
        if isinstance(self.maker, Copier):
            yield from self.maker.cautions()
        spec = gymnasium.registry.get(self.maker.id) if isinstance(self.maker, EnvSpec) else None
        if self.wrappers and spec and spec.vector_entry_point and not self.is_vector:
            yield f"With env.wrappers, {self.name} is stepped one at a time, which is slower."

    def one_by_one(self) -> Self:
        """Return it without its vector entry point, if it has another."""
        if not isinstance(self.maker, EnvSpec) or self.maker.entry_point is None:
            return self
        return replace(self, maker=replace(self.maker, vector_entry_point=None))

    def make_one(self, index: int, **extra: Any) -> MadeEnv:
        """Make a single environment. `index` is its number among all of the run's."""
        return self._wrap(self._make_bare(index, **extra))

    def _make_bare(self, index: int, **extra: Any) -> Env:
        kwargs = self._arguments(index) | extra
        if not isinstance(self.maker, EnvSpec):
            env: Env = self.maker(**kwargs)
            return env
        # Tiltyard checks what it relies on, and has clearer words for it than the checker.
        return gymnasium.make(self.maker, **{"disable_env_checker": True} | kwargs)

    def make_vector(self, count: int, first_index: int, **extra: Any) -> MadeEnv:
        """Make a vector environment whose members are numbered from `first_index`."""
        kwargs = self._arguments(first_index) | extra

        def make() -> Any:
            if isinstance(self.maker, EnvSpec):
                return gymnasium.make_vec(self.maker, count, "vector_entry_point", **kwargs)
            return pools.with_seeds(self.maker(num_envs=count, **kwargs))

        return self._wrap(atari.with_whole_games(make))

    def _wrap(self, env: Any) -> MadeEnv:
        try:
            meter = install_meter(env, is_wrapped=bool(self.wrappers))
            for wrapper in self.wrappers:
                env = wrapper.wrap(env)
            env = with_grid_observations(env, keeps_pixels=self.keeps_pixels)
            treat = find_normalisers if self.keeps_normalisers else disable_normalisers
            return MadeEnv(env, meter, treat(env))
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

    def with_checked_arguments(self, optional: frozenset[str]) -> Self:
        """Refuse an unknown argument or a missing one. An unknown `optional` one is dropped."""
        parameters = _parameters(self._creator)
        named = [name for name in parameters if parameters[name].kind is not Parameter.VAR_KEYWORD]
        takes_any = len(named) < len(parameters)
        given = {"index", "num_envs", *self.kwargs}
        if isinstance(self.maker, EnvSpec):
            named += ["max_episode_steps", "disable_env_checker"]
            given |= set(self.maker.kwargs)
        unknown = set() if takes_any else self.kwargs.keys() - named
        for key in unknown - optional:
            raise BadInput(f"{self.name} takes no env.kwargs.{key}.{suggest(key, named)}")
        for name, parameter in parameters.items():
            variable = parameter.kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)
            if parameter.default is Parameter.empty and not variable and name not in given:
                raise BadInput(f"{self.name} needs env.kwargs.{name}.")
        return replace(self, kwargs={k: v for k, v in self.kwargs.items() if k not in unknown})


def find_source(config: EnvConfig, registry: EnvRegistry | None = None) -> EnvSource:
    """Return the source for `env.id`, which is a registered id, a module's id or a factory."""
    registered = registry or (lambda _: None)
    is_marked = references.is_unimportable(config.module)
    if config.module and not (is_marked or _is_users_id(config.id) or registered(config)):
        references.import_module(config.module, "env.module")
    foreign = registered(config)
    source = foreign or EnvSource(config.id, _find_maker(config), dict(config.kwargs))
    if config.wrappers:
        source = source.one_by_one()  # Most wrappers have no vector form.
    source = replace(source, registered_by=source.find_registering_module())
    if is_marked and not source.is_marked_as(str(config.module)):
        raise BadInput(
            f"The {config.id} that this program has registered differs from the one that this run "
            "was trained on. To use it all the same, give env.module=null."
        )
    if isinstance(spec := source.maker, EnvSpec):
        spec = atari.on_vector_env(spec, config.kwargs, is_wrapped=bool(config.wrappers))
        source = replace(source, maker=spec)
    if not foreign:
        source = source.with_checked_arguments(config._optional)
    wrappers = tuple(
        _WrapperSpec.find(entry, for_vector=source.is_vector) for entry in config.wrappers
    )
    return replace(source, kwargs=source.built_in.read_files(source.kwargs), wrappers=wrappers)


def _is_users_id(name: str) -> bool:
    """One of Gymnasium's own ids does not count, since a module may register another there."""
    spec = gymnasium.registry.get(name)
    return spec is not None and not str(spec.entry_point).startswith("gymnasium.")


def _find_maker(config: EnvConfig) -> EnvSpec | Callable[..., Any]:
    suites.register_suite(reference := config.id)
    module_name, _, name = reference.rpartition(":")
    if not module_name:
        return _find_spec(name)
    if module_name == pools.PACKAGE:
        return pools.find_pool(name, config.kwargs)
    if not references.is_registered_object(reference) and not references.is_unimportable(reference):
        # As in Gymnasium, `module:Name-v0` imports a module for the ids that it registers.
        module = references.import_module(module_name, "env.id")
        if not name.isidentifier() or (name in gymnasium.registry and not hasattr(module, name)):
            return _find_spec(name)
    factory: Callable[..., Any] = references.resolve(reference, "env.id")
    if is_instance(factory):
        return Copier(factory)
    if inspect.ismodule(factory):
        raise BadInput(
            f"env.id names a module. Name its factory too, as in {module_name}.{name}:env."
        )
    if not callable(factory):
        raise BadInput("env.id should be an id, or a class or function that makes an environment.")
    return factory


def _find_spec(name: str) -> EnvSpec:
    namespace, _, bare = name.rpartition("/")
    newest = find_highest_version(namespace or None, bare)
    registered = gymnasium.registry.get(name) or gymnasium.registry.get(f"{name}-v{newest}")
    if registered is None:
        hint = suggest(name, gymnasium.registry) or (
            " Give a Gymnasium id, module:Id-v0 if a module registers it, or module:factory."
            " For a name from ray.tune.register_env, give the module that calls it as env.module."
        )
        if re.fullmatch(r"(\w+\.)+\w+", name):  # PettingZoo's games are modules.
            hint = f" If that is a module, name its factory too, as in {name}:env."
        raise BadInput(f"Unknown environment {name}.{hint}")
    spec = copy.copy(registered)
    try:
        for entry in ("entry_point", "vector_entry_point"):
            if isinstance(getattr(spec, entry), str):
                setattr(spec, entry, load_env_creator(getattr(spec, entry)))
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        extras = [extra for extra in _EXTRAS if f".{extra}." in str(registered.entry_point)]
        remedy = f". {install_line(extras[0])}" if extras else f": {error}"
        raise BadInput(f"{name} needs a package that is missing{remedy}") from None
    return spec


def _parameters(creator: Callable[..., Any]) -> dict[str, Parameter]:
    # For a class, `signature` may answer for the `__new__` of Generic, which takes anything.
    if isinstance(creator, type):
        if creator.__init__ is object.__init__:  # type: ignore[misc]
            return {}
        return dict(list(inspect.signature(creator.__init__).parameters.items())[1:])  # type: ignore[misc]
    return dict(inspect.signature(creator).parameters)


def _is_from_gymnasium(maker: object) -> bool:
    return getattr(maker, "__module__", "").startswith("gymnasium.")


def _mask_size(env: Any) -> int | None:
    space = env.observation_space
    has_mask = isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces
    return gymnasium.spaces.flatdim(space[MASK_KEY]) if has_mask else None


def _for_gymnasium(name: str, value: Any) -> Any:
    """Convert what YAML can say to the types that Gymnasium insists on."""
    match value:
        case str() if name == "func":
            return references.resolve(value, "env.wrappers: func")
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


def _find_wrapper(name: str, for_vector: bool) -> Callable[..., Any]:
    if ":" in (reference := _as_reference(name)):
        maker: Callable[..., Any] = references.resolve(reference, "env.wrappers")
    else:
        package = "gymnasium.wrappers.vector" if for_vector else "gymnasium.wrappers"
        maker = _find_gymnasium_wrapper(name.rpartition(".")[2], pkgutil.resolve_name(package))
    if not callable(maker):
        raise BadInput(f"env.wrappers: {name} should be a class or a function.")
    return maker


def _find_gymnasium_wrapper(name: str, package: Any) -> Any:
    known = {wrapper.lower(): wrapper for wrapper in package.__all__ if wrapper[0].isupper()}
    if name.lower() not in known:
        raise BadInput(
            f"env.wrappers: {package.__name__} has no {name}.{suggest(name, known.values())} "
            "Give your own as module:Class."
        )
    try:
        return getattr(package, known[name.lower()])
    except DependencyNotInstalled as error:
        raise BadInput(f"env.wrappers: {name} needs a package that is missing: {error}") from None
