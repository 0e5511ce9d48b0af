"""Environments that were registered with `ray.tune.register_env`."""

import copy
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import VectorEnv

from tiltyard.cluster.ray_internals import registered_env_creator
from tiltyard.core.errors import BadInput
from tiltyard.envs.source import Env, EnvConfig, EnvSource


@dataclass(frozen=True)
class TuneSource(EnvSource):
    """An environment from Tune's registry, whose creator takes one argument: the `env_config`."""

    count: int

    @property
    def is_registered(self) -> bool:
        return True

    @property
    def is_vector(self) -> bool:
        return False

    def _make_bare(self, index: int, **extra: Any) -> Env:
        from ray.rllib.env import EnvContext, MultiAgentEnv

        # Each gets its own `worker_index`, since simulators often work out a port from it.
        config = copy.deepcopy(self.kwargs) | extra
        env: Env = self._creator(EnvContext(config, worker_index=index + 1, num_workers=self.count))
        if isinstance(getattr(env, "unwrapped", env), MultiAgentEnv | VectorEnv):
            env.close()
            raise BadInput(
                f"{self.name} makes a multi-agent or a vector environment. "
                "Its creator should return one environment for one agent."
            )
        return env


def find_registered(config: EnvConfig) -> TuneSource | None:
    """Return the environment that `ray.tune.register_env` has under `env.id`, if any."""
    if (creator := registered_env_creator(config.id)) is None:
        return None
    return TuneSource(config.id, creator, dict(config.kwargs), config.count)
