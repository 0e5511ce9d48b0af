"""Environments that were registered with `ray.tune.register_env`."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import VectorEnv

from tiltyard.core.errors import BadInput
from tiltyard.envs.source import Env, EnvConfig, EnvSource


@dataclass(frozen=True)
class TuneSource(EnvSource):
    """Its maker takes one argument, the `env_config`."""

    count: int

    @property
    def is_registered(self) -> bool:
        return True

    @property
    def is_vector(self) -> bool:
        return False

    def _make_bare(self, index: int, **extra: Any) -> Env:
        from ray.rllib.env import EnvContext, MultiAgentEnv

        # Each is a worker of its own, so any port that is worked out from the two indices is free.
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
    tune = _tune_registry()
    if not (tune and config.id.isascii()):
        return None
    if not tune._global_registry.contains(tune.ENV_CREATOR, config.id):
        return None
    creator = tune._global_registry.get(tune.ENV_CREATOR, config.id)
    return TuneSource(config.id, creator, dict(config.kwargs), config.count)


def _tune_registry() -> Any:
    """None where nothing has imported it, and so nothing is registered."""
    return sys.modules.get("ray.tune.registry")


@contextmanager
def keeping_registrations() -> Iterator[None]:
    """Tune moves them into a Ray as it connects, and they would end with that connection."""
    tune = _tune_registry()
    kept = dict(tune._global_registry._to_flush) if tune else {}
    try:
        yield
    finally:
        if tune:
            tune._global_registry._to_flush = kept | tune._global_registry._to_flush
            tune._global_registry._prefix = None  # the id of the job that has ended
