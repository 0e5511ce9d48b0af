"""Finds the policy that `policy.name` means: a shipped one, a registered one, or module:Class."""

import inspect
from collections.abc import Mapping
from typing import Any

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.plugins import declared_table
from tiltyard.core.references import reference_to, resolve
from tiltyard.policies.base import Algorithm, Policy, PolicyConfig

_registered: dict[str, str] = {}


def register_policy(name: str, policy: type[Policy[Any]]) -> None:
    """Let `policy.name=NAME` mean this class."""
    if name.lower() in declared_table("policies") or ":" in name:
        raise BadInput(f"A policy cannot be registered as {name}: choose another name.")
    _registered[name.lower()] = reference_to(_check_policy(policy, name))


def find_policy(name: str) -> type[Algorithm]:
    """Import and return the policy class of that name."""
    known = declared_table("policies") | _registered
    if ":" not in name and name.lower() not in known:
        raise unknown_name("policy", name, known)
    return _check_policy(resolve(known.get(name.lower(), name), "policy.name"), name)


def registered_policies() -> dict[str, type[Any]]:
    """Return the classes that this program has registered, by name."""
    return {name: find_policy(name) for name in _registered}


def is_policy(name: str) -> bool:
    """Return whether `name` is that of a shipped or registered policy."""
    return name in declared_table("policies") or name in _registered


def stored_name(name: str) -> str:
    """Return the name that a run stores. A registered one becomes module:Class, found anywhere."""
    return name if ":" in name else _registered.get(name.lower(), name.lower())


def policy_config_type(values: object) -> type[PolicyConfig]:
    """Return the config class of the policy that the keys `policy.*` name."""
    if not isinstance(values, Mapping):
        return PolicyConfig
    return find_policy(str(values.get("name", "ppo"))).config_type


def read_policy_config(values: object) -> PolicyConfig:
    """Validate the keys `policy.*` by the config class of the policy that they name."""
    config_type = policy_config_type(values)
    if isinstance(values, Mapping):
        values = {**values, "name": stored_name(str(values.get("name", "ppo")))}
    return config_type.read(values, "policy")


def _check_policy(policy: object, name: str) -> type[Algorithm]:
    if not (isinstance(policy, type) and issubclass(policy, Algorithm)):
        raise BadInput(f"The policy {name} should be a subclass of tiltyard.Policy.")
    parts = ("config_type", "learn_mode", "collect_mode", "eval_mode")
    missing = [part for part in parts if not hasattr(policy, part)]
    if missing or inspect.isabstract(policy):
        raise BadInput(f"The policy {name} has no {', '.join(missing) or 'default_model'}.")
    for setting in policy.settings():
        if policy.config_type.range_of(setting) is None:
            raise BadInput(
                f"The policy {name} declares the setting {setting}, so its config needs that key, "
                "as a tiltyard.NonNegative or a tiltyard.Probability."
            )
    return policy
