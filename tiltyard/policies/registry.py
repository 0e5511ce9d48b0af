"""Finds the policy that `policy.name` means: a shipped one, a registered one, or module:Class.

Two kinds of run may each have a policy of one name, as games and text both have `distil`. The keys
of a run say which is meant, and from then on the type of its config does.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.plugins import Manifest, declared_table, manifests
from tiltyard.core.references import reference_to, resolve
from tiltyard.policies.base import Algorithm, PolicyConfig

_registered: dict[str, str] = {}
# Programs could register these names before they were shipped, so a user's own policy keeps them.
_REPLACEABLE = ("sac", "td3", "bc")


def register_policy(name: str, policy: type[Algorithm]) -> None:
    """Let `policy.name=NAME` mean this class."""
    if name.lower() in declared_table("policies").keys() - _REPLACEABLE or ":" in name:
        raise BadInput(f"A policy cannot be registered as {name}: choose another name.")
    _registered[name.lower()] = reference_to(_check_policy(policy, name))


def find_policy(name: str, run: Mapping[str, Any] | None = None) -> type[Algorithm]:
    """Import and return the policy that the name means in a run with the nested keys `run`."""
    return _import_policy(name, [each for each in manifests() if each.claims_run(run or {})])


def policy_of(config: PolicyConfig) -> type[Algorithm]:
    """Import and return the policy whose config this is."""
    offering = [each for each in manifests() if config.workload in each.workloads]
    return _import_policy(config.name, offering[::-1])  # The earlier ones only extend the last.


def _import_policy(name: str, preferred: Sequence[Manifest]) -> type[Algorithm]:
    known = dict(declared_table("policies"))
    for manifest in reversed(preferred):
        known |= manifest.policies
    known |= _registered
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


def policy_config_type(run: Mapping[str, Any]) -> type[PolicyConfig]:
    """Return the config class of the policy that a run's nested keys name."""
    if not isinstance(values := run.get("policy", {}), Mapping):
        return PolicyConfig
    return find_policy(str(values.get("name", "ppo")), run).config_type


def read_policy_config(run: Mapping[str, Any]) -> PolicyConfig:
    """Validate a run's keys `policy.*` by the config class of the policy that they name."""
    config_type, values = policy_config_type(run), run.get("policy", {})
    if isinstance(values, Mapping):
        values = {**values, "name": stored_name(str(values.get("name", "ppo")))}
    return config_type.read(values, "policy")


def _check_policy(policy: object, name: str) -> type[Algorithm]:
    if not (isinstance(policy, type) and issubclass(policy, Algorithm)):
        raise BadInput(
            f"The policy {name} should be a subclass of tiltyard.Policy or tiltyard.TextPolicy."
        )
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
