"""Policies by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from tiltyard.core.errors import BadInput, unknown
from tiltyard.core.references import name_of, resolve
from tiltyard.policies.base import Policy, PolicyConfig

_SHIPPED = {"ppo": "tiltyard.policies.ppo:PPO", "dqn": "tiltyard.policies.dqn:DQN"}
_registered: dict[str, str] = {}


def register_policy(name: str, policy: type[Policy[Any]]) -> None:
    """Lets `policy.name=NAME` mean this class."""
    if name.lower() in _SHIPPED or ":" in name:
        raise BadInput(f"A policy cannot be registered as {name}: choose another name.")
    _registered[name.lower()] = name_of(_checked(policy, name))


def find_policy(name: str) -> type[Policy[Any]]:
    known = _SHIPPED | _registered
    if ":" not in name and name.lower() not in known:
        raise unknown("policy", name, known)
    return _checked(resolve(known.get(name.lower(), name), "policy.name"), name)


def stored_name(name: str) -> str:
    """A run stores a registered policy as module:Class, which other programs can find too."""
    return name if ":" in name else _registered.get(name.lower(), name.lower())


def read_policy_config(values: object) -> PolicyConfig:
    """Validates `policy.*` against the config of the policy that it names."""
    if not isinstance(values, Mapping):
        return PolicyConfig.read(values, "policy")
    name = str(values.get("name", "ppo"))
    return find_policy(name).config_type.read({**values, "name": stored_name(name)}, "policy")


def _checked(policy: object, name: str) -> type[Policy[Any]]:
    if not (isinstance(policy, type) and issubclass(policy, Policy)):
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
