"""Overrides that another key would leave without any effect."""

from collections.abc import Collection, Sequence

from tiltyard.core.errors import BadInput
from tiltyard.loop.config import RunConfig
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.dqn import DQNConfig
from tiltyard.policies.ppo import PPOConfig


def refuse_idle_keys(configs: Sequence[RunConfig], given: Collection[str]) -> None:
    """Refuse a `given` key that is off its default, and that none of the configs would use."""
    policies = [config.policy for config in configs]
    for name, why in _idle(policies[0]).items():
        if f"policy.{name}" in given and all(name in _idle(one) for one in policies):
            default = type(policies[0]).model_fields[name].default
            if any(getattr(one, name) != default for one in policies):
                raise BadInput(f"policy.{name} would have no effect: {why}. Leave it out.")


def _idle(policy: PolicyConfig) -> dict[str, str]:
    """Return the reason for each unused key. A user's own policy may read any of its keys."""
    model, idle = (policy.model or "").lower(), dict[str, str]()
    shaping = "it shapes the default model, and yours takes policy.model_kwargs"
    if policy.name in ("ppo", "dqn") and model not in ("", "lstm"):
        names = {"hidden", "activation", "duelling"} & set(policy.key_names())
        idle |= dict.fromkeys(sorted(names), shaping)
    if type(policy) is PPOConfig and policy.name == "ppo" and model != "lstm":
        idle |= dict.fromkeys(("memory", "sequence"), "it is for policy.model=lstm")
    if type(policy) is DQNConfig and policy.name == "dqn" and policy.target_tau:
        idle["target_every"] = "policy.target_tau updates the target at every gradient step"
    return idle
