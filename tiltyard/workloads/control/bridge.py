"""Another framework's environments, models and checkpoints. Its code lies above the loop."""

from typing import Any

from tiltyard.envs.source import EnvConfig, EnvSource
from tiltyard.policies.base import PolicyConfig
from tiltyard.runs.checkpoints import Checkpoint


class Bridge:
    """This one leads nowhere."""

    def find_env(self, config: EnvConfig) -> EnvSource | None:
        return None

    def adapt_model(self, model: Any, config: PolicyConfig) -> Any:
        """What `policy.model` names, in a form that a blueprint can build."""
        return model

    def read_checkpoint(self, name: str) -> Checkpoint | None:
        return None


NO_BRIDGE = Bridge()
