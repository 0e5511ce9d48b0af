"""The rewards that an environment pays before wrappers clip, scale or shape them.

A policy learns from what the outermost wrapper pays. Returns are counted from these.
"""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import VectorRewardWrapper

from tiltyard.core.errors import BadInput
from tiltyard.envs.layers import has_hidden_layer, layers_of, sub_envs

_REWARD_WRAPPERS = (
    *(gymnasium.RewardWrapper, wrappers.NormalizeReward),
    *(VectorRewardWrapper, wrappers.vector.NormalizeReward),
)


class RewardMeter:
    """A stand-in for one layer's `step`, which notes the rewards that pass.

    It is no wrapper, since a user's wrapper may rely on what lies directly beneath it.
    """

    def __init__(self, layer: Any) -> None:
        self._step: Callable[..., Any] = layer.step
        self._noted: list[Any] = []
        layer.step = self

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        answer = self._step(*arguments, **options)
        if isinstance(answer, tuple):
            paid = answer[1]  # It is copied, since a wrapper may change it in place.
            self._noted.append(dict(paid) if isinstance(paid, Mapping) else np.array(paid))
        return answer

    def clear(self) -> None:
        """Forget the steps that a wrapper took within a reset."""
        self._noted.clear()

    def take(self, paid: Any) -> Any:
        """Return the sum since `clear`, since a wrapper that skips frames takes several steps.

        Where a wrapper has made rewards of another form, as from several objectives, its own
        reward `paid` is the only one that there is to count.
        """
        if not self._noted or not all(_is_like(one, paid) for one in self._noted):
            return paid
        if not isinstance(paid, Mapping):
            return sum(self._noted)
        return {agent: sum(one.get(agent, 0) for one in self._noted) for agent in paid}


class _MemberMeters:
    """The meters of the single environments inside a SyncVectorEnv."""

    def __init__(self, members: list[Any]) -> None:
        self._meters = [RewardMeter(_metered_layer(one, is_wrapped=True)) for one in members]

    def clear(self) -> None:
        for meter in self._meters:
            meter.clear()

    def take(self, paid: Any) -> Any:
        return np.array([meter.take(one) for meter, one in zip(self._meters, paid, strict=True)])


Meter = RewardMeter | _MemberMeters


def install_meter(env: Any, *, is_wrapped: bool) -> Meter | None:
    """Meter an environment's rewards, or return None if no wrapper can change them.

    `is_wrapped` says that more wrappers are to come.
    """
    bare = layers_of(env)[0]
    if has_hidden_layer(bare, _REWARD_WRAPPERS):
        raise BadInput(
            "A wrapper changes the rewards in a process of an AsyncVectorEnv, where the "
            "environment's own return cannot be counted. Give that wrapper in env.wrappers."
        )
    members = sub_envs(bare)
    if any(_metered_layer(one, is_wrapped=False) is not None for one in members):
        return _MemberMeters(members)
    layer = _metered_layer(env, is_wrapped=is_wrapped)
    return RewardMeter(layer) if hasattr(layer, "step") else None


def metered_step(env: Any, meter: Meter | None, action: Any) -> tuple[Any, Any]:
    """Return the answer of `env.step`, and the environment's own reward."""
    if meter is None:
        answer = env.step(action)
        return answer, answer[1]
    meter.clear()
    answer = env.step(action)
    return answer, meter.take(answer[1])


def _metered_layer(env: Any, *, is_wrapped: bool) -> Any:
    """Other wrappers that a factory applies are part of the environment, and may set its task."""
    beneath = (one.env for one in layers_of(env) if isinstance(one, _REWARD_WRAPPERS))
    return next(beneath, env if is_wrapped else None)


def _is_like(own: Any, paid: Any) -> bool:
    if isinstance(own, Mapping) and isinstance(paid, Mapping):
        return not own.keys().isdisjoint(paid) and all(np.size(one) == 1 for one in own.values())
    is_either_a_mapping = isinstance(own, Mapping) or isinstance(paid, Mapping)
    return not is_either_a_mapping and own.dtype != object and own.size == np.size(paid)
