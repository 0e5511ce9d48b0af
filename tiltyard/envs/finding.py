"""From `env.id` to its source: a registered id, a module's id, or a factory."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator

from tiltyard.core.errors import BadInput, install_line, suggest
from tiltyard.core.references import import_module, is_registered_object, is_unimportable, resolve
from tiltyard.envs.source import EnvConfig, EnvSource
from tiltyard.envs.wrappers import Wrapper

Registry = Callable[[EnvConfig], EnvSource | None]  # another framework's, which comes first

_EXTRAS = ("box2d", "mujoco")  # ours, named as Gymnasium's packages are


def find_source(config: EnvConfig, registry: Registry | None = None) -> EnvSource:
    registered = registry or (lambda _: None)
    is_marked = is_unimportable(config.module)
    if config.module and not (is_marked or _is_users_id(config.id) or registered(config)):
        import_module(config.module, "env.module")
    found = registered(config)
    source = found or EnvSource(config.id, _find_maker(config.id), dict(config.kwargs))
    if config.wrappers:
        source = source.one_by_one()  # most wrappers have no vector form
    source = replace(source, registered_by=source.find_registering_module())
    if is_marked and not source.is_marked_as(str(config.module)):
        raise BadInput(
            f"The {config.id} that this program has registered differs from the one that this run "
            "was trained on. To use it all the same, give env.module=null."
        )
    if not found:
        source.check_arguments()
    wrappers = tuple(Wrapper.find(one, for_vector=source.is_vector) for one in config.wrappers)
    return replace(source, kwargs=source.built_in.read_files(source.kwargs), wrappers=wrappers)


def _is_users_id(name: str) -> bool:
    """One of Gymnasium's own does not count: a module may register another in its place."""
    spec = gymnasium.registry.get(name)
    return spec is not None and not str(spec.entry_point).startswith("gymnasium.")


def _find_maker(reference: str) -> EnvSpec | Callable[..., Any]:
    module_name, _, name = reference.rpartition(":")
    if not module_name:
        return _find_spec(name)
    if not is_registered_object(reference) and not is_unimportable(reference):
        # As in Gymnasium, `module:Name-v0` imports a module for the ids that it registers.
        module = import_module(module_name, "env.id")
        if not name.isidentifier() or (name in gymnasium.registry and not hasattr(module, name)):
            return _find_spec(name)
    factory: Callable[..., Any] = resolve(reference, "env.id")
    if not callable(factory):
        raise BadInput("env.id should be an id, or a class or function that makes an environment.")
    return factory


def _find_spec(name: str) -> EnvSpec:
    namespace, _, bare = name.rpartition("/")
    newest = find_highest_version(namespace or None, bare)
    found = gymnasium.registry.get(name) or gymnasium.registry.get(f"{name}-v{newest}")
    if found is None:
        hint = suggest(name, gymnasium.registry) or (
            " Give a Gymnasium id, module:Id-v0 if a module registers it, or module:factory."
            " For a name from ray.tune.register_env, give the module that calls it as env.module."
        )
        raise BadInput(f"Unknown environment {name}.{hint}")
    spec = copy.copy(found)
    try:
        for entry in ("entry_point", "vector_entry_point"):
            if isinstance(getattr(spec, entry), str):
                setattr(spec, entry, load_env_creator(getattr(spec, entry)))
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        if extra := next((one for one in _EXTRAS if f".{one}." in str(found.entry_point)), None):
            raise BadInput(
                f"{name} needs a package that is missing. {install_line(extra)}"
            ) from None
        raise BadInput(f"{name} needs a package that is missing: {error}") from None
    return spec
