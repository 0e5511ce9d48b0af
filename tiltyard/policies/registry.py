"""Policies by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.references import reference_to, resolve
from tiltyard.policies.base import Algorithm, Policy, PolicyConfig

_SHIPPED = {
    name: f"tiltyard.policies.{name}:{name.upper()}"
    for name in ("ppo", "dqn", "srl", "rlvr", "dpo", "sft")
} | {"distil": "tiltyard.monsters.policy.distil:DISTIL"}
_registered: dict[str, str] = {}


def register_policy(name: str, policy: type[Policy[Any]]) -> None:
    """Lets `policy.name=NAME` mean this class."""
    if name.lower() in _SHIPPED or ":" in name:
        raise BadInput(f"A policy cannot be registered as {name}: choose another name.")
    _registered[name.lower()] = reference_to(_checked(policy, name))


def find_policy(name: str) -> type[Algorithm]:
    known = _SHIPPED | _registered
    if ":" not in name and name.lower() not in known:
        raise unknown_name("policy", name, known)
    return _checked(resolve(known.get(name.lower(), name), "policy.name"), name)


def registered_policies() -> dict[str, type[Any]]:
    return {name: find_policy(name) for name in _registered}


def is_policy(name: str) -> bool:
    return name in _SHIPPED or name in _registered


def stored_name(name: str) -> str:
    """A run stores a registered policy as module:Class, which other programs can find too."""
    return name if ":" in name else _registered.get(name.lower(), name.lower())


def policy_config_type(values: object) -> type[PolicyConfig]:
    """Of the policy that `policy.*` names."""
    if not isinstance(values, Mapping):
        return PolicyConfig
    return find_policy(str(values.get("name", "ppo"))).config_type


def read_policy_config(values: object) -> PolicyConfig:
    if isinstance(values, Mapping):
        return policy_config_type(values).read(
            {**values, "name": stored_name(str(values.get("name", "ppo")))}, "policy"
        )
    return PolicyConfig.read(values, "policy")


def _checked(policy: object, name: str) -> type[Algorithm]:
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
