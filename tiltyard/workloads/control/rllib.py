"""Notices RLlib's environments, modules and checkpoints, and only then loads the integration."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import load_plugin
from tiltyard.core.references import is_reference, is_unimportable, resolve
from tiltyard.envs.source import EnvConfig, EnvSource
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.ppo import PPOConfig
from tiltyard.policies.registry import policy_config_type
from tiltyard.runs.paths import RLLIB_PREFIX, rllib_folder

NO_ENV = "(none)"  # An RLlib checkpoint need not name one, and only evaluation needs it.


def find_env(config: EnvConfig) -> EnvSource | None:
    """Return the environment if it was registered with `ray.tune.register_env`."""
    if "ray.tune.registry" not in sys.modules:  # Nothing can have been registered.
        return None
    find = load_plugin("tiltyard.integrations.rllib.registry:find_registered")
    return cast(EnvSource | None, find(config))


def adapt_model(model: Any, config: PolicyConfig) -> Any:
    """Return what `policy.model` names in a form that a blueprint can build."""
    if "ray.rllib" not in sys.modules:  # No RLModule can exist yet.
        return model
    return load_plugin("tiltyard.integrations.rllib.model:adapt_module")(model, config)


def import_checkpoint(name: str) -> Any:
    """Return the imported checkpoint of `rllib:PATH`, or None. This is the only way to a pickle."""
    if not (folder := rllib_folder(name)):
        return None
    return load_plugin("tiltyard.integrations.rllib.importing:ImportedCheckpoint").read(folder)


def export_module(mode: Any, folder: Path) -> None:
    """Write a policy's eval mode as the checkpoint of an RLModule."""
    load_plugin("tiltyard.integrations.rllib.exporting:write_module")(mode, folder)


def implied_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that follow from a new run's `init` or `policy.model`, if that is RLlib's."""
    init, policy = values.get("init"), values["policy"]
    is_ppo = issubclass(policy_config_type(values), PPOConfig)
    if isinstance(init, str) and rllib_folder(init):
        if not is_ppo:
            raise BadInput(f"Only ppo can start from an RLlib checkpoint, such as init={init}.")
        return dict(import_checkpoint(init).keys_to_train(values))
    if not (is_ppo and isinstance(name := policy.get("model"), str)):
        return {}
    if rllib_folder(name):
        raise BadInput(f"policy.model takes no checkpoint. Give it as init={RLLIB_PREFIX}PATH.")
    model = resolve(name, "policy.model") if is_reference(name) or is_unimportable(name) else None
    if "ray.rllib" not in sys.modules:
        return {}
    return dict(load_plugin("tiltyard.integrations.rllib.model:module_keys")(model, policy))
