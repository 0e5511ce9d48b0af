"""Lets an RLModule, its class or its spec be `policy.model`."""

from collections.abc import Mapping
from typing import Any

from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModule, RLModuleSpec

from tiltyard.core.errors import BadInput
from tiltyard.integrations.rllib.model import RLModuleFactory, refuse_unknown_options
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.ppo import PPOConfig


def adapt_module(model: Any, config: PolicyConfig) -> Any:
    """Return a factory for an RLModule, and any other model as it is."""
    if not _is_module(model):
        return model
    if not isinstance(config, PPOConfig):
        raise BadInput(f"An RLModule can be the model of ppo, but not of {config.name}.")
    return RLModuleFactory.of(model, config)


def module_keys(model: Any, policy: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that an RLModule implies. It expects observations as RLlib gives them."""
    if not _is_module(model):
        return {}
    if isinstance(kwargs := policy.get("model_kwargs"), Mapping):
        refuse_unknown_options(model, kwargs)
    return {"policy.normalise_observations": False}


def _is_module(model: object) -> bool:
    kind = model if isinstance(model, type) else type(model)
    return issubclass(kind, RLModule) or isinstance(model, RLModuleSpec | MultiRLModuleSpec)
