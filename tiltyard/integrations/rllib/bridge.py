"""Notices what is RLlib's, and imports RLlib only then: an ordinary run never pays for it."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path, is_reference, is_unimportable, resolve
from tiltyard.envs.source import EnvConfig, EnvSource
from tiltyard.integrations.rllib.registry import find_registered
from tiltyard.loop.config import import_path_of
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.ppo import PPOConfig
from tiltyard.policies.registry import policy_config_type
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.paths import RLLIB_PREFIX, rllib_folder
from tiltyard.workloads.control.bridge import Bridge

if TYPE_CHECKING:
    from tiltyard.integrations.rllib.importing import ImportedCheckpoint


class RllibBridge(Bridge):
    def find_env(self, config: EnvConfig) -> EnvSource | None:
        return find_registered(config)

    def adapt_model(self, model: Any, config: PolicyConfig) -> Any:
        if not _is_module(model):
            return model
        if not isinstance(config, PPOConfig):
            raise BadInput(f"An RLModule can be the model of ppo, but not of {config.name}.")
        from tiltyard.integrations.rllib.model import RLModuleFactory

        return RLModuleFactory.of(model, config)

    def read_checkpoint(self, name: str) -> Checkpoint | None:
        imported = import_checkpoint(name)
        return imported.checkpoint if imported else None


RLLIB = RllibBridge()


def import_checkpoint(name: str) -> "ImportedCheckpoint | None":
    """None unless `name` is `rllib:PATH`. This is the only way to a pickle."""
    folder = rllib_folder(name)
    if folder is None:
        return None
    from tiltyard.integrations.rllib.importing import ImportedCheckpoint

    return ImportedCheckpoint.read(folder)


def implied_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that follow from a new run's `init` or `policy.model`, where that is RLlib's."""
    init, policy = values.get("init"), values.get("policy", {})
    extend_import_path(import_path_of(values))
    is_ppo = issubclass(policy_config_type(policy), PPOConfig)
    if isinstance(init, str) and rllib_folder(init) and not is_ppo:
        raise BadInput(f"Only ppo can start from an RLlib checkpoint, such as init={init}.")
    if isinstance(init, str) and (imported := import_checkpoint(init)):
        return imported.keys_to_train(values)
    if is_ppo and _names_module(policy.get("model")):
        from tiltyard.integrations.rllib.model import refuse_unknown_options

        if isinstance(kwargs := policy.get("model_kwargs"), Mapping):
            refuse_unknown_options(resolve(policy["model"], "policy.model"), kwargs)
        return {"policy.normalise_observations": False}  # it expects them as RLlib gives them
    return {}


def _names_module(name: object) -> bool:
    if not isinstance(name, str):
        return False
    if rllib_folder(name):
        raise BadInput(f"policy.model takes no checkpoint. Give it as init={RLLIB_PREFIX}PATH.")
    is_code = is_reference(name) or is_unimportable(name)
    return is_code and _is_module(resolve(name, "policy.model"))


def _is_module(model: object) -> bool:
    """Whether it is an RLModule, its class or its spec. None exists before RLlib is imported."""
    if "ray.rllib" not in sys.modules:
        return False
    from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModule, RLModuleSpec

    kind = model if isinstance(model, type) else type(model)
    return issubclass(kind, RLModule) or isinstance(model, RLModuleSpec | MultiRLModuleSpec)
