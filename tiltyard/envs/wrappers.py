"""Looks through an environment's wrappers, whoever put them there, for masks and rewards.

A policy learns from what the outermost wrapper pays, but returns are counted from the environment's
own rewards, which a meter notes before wrappers clip, scale or shape them.

Gymnasium's Normalize wrappers keep statistics in each environment, where no checkpoint, evaluation
or export has them. So they are set to pass values through, and the policy's normaliser takes over.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import (
    AsyncVectorEnv,
    SyncVectorEnv,
    VectorObservationWrapper,
    VectorRewardWrapper,
)

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces.layouts import MASK_KEY

MASK_METHOD = "action_masks"

_REWARD_WRAPPERS = (
    *(gymnasium.RewardWrapper, wrappers.NormalizeReward),
    *(VectorRewardWrapper, wrappers.vector.NormalizeReward),
)

# These move values or add one, which is the same before and after normalising.
_REARRANGING = (
    *("FlattenObservation", "ReshapeObservation", "DtypeObservation", "DelayObservation"),
    "TimeAwareObservation",
)
_LARGE_VALUE = 1e4
_TRIAL_VALUES = (-_LARGE_VALUE, -0.5, 0.0, 0.25, _LARGE_VALUE)


def layers_of(env: Any) -> list[Any]:
    """Return the bare environment and then each wrapper, from the innermost to `env` itself."""
    layers = [env]
    while hasattr(inner := getattr(layers[0], "__dict__", {}).get("env"), "step"):
        if any(inner is layer for layer in layers):
            break
        layers.insert(0, inner)
    return layers


def _sub_envs(bare: Any) -> list[Any]:
    """Return the single environments that a vector environment steps in this process."""
    return list(bare.envs) if isinstance(bare, SyncVectorEnv) else []


def flattened_fields(env: Any) -> list[str]:
    """Return the names of the Dict fields that a FlattenObservation joins, in its order."""
    layers = layers_of(env)
    members = _sub_envs(layers[0])
    for layer in layers + (layers_of(members[0]) if members else []):
        if isinstance(layer, wrappers.FlattenObservation):
            return _field_names(layer.env.observation_space)
        if isinstance(layer, wrappers.vector.FlattenObservation):
            return _field_names(layer.env.single_observation_space)
    return []


def _field_names(space: Any) -> list[str]:
    if isinstance(space, spaces.Tuple):
        return [name for part in space.spaces for name in _field_names(part)]
    parts = space.items() if isinstance(space, spaces.Dict) else ()
    return [name for key, part in parts for name in (str(key), *_field_names(part))]


def _has_hidden_layer(bare: Any, classes: tuple[type, ...]) -> bool:
    """Return whether a wrapper of these classes runs in a process of an AsyncVectorEnv."""
    if not isinstance(bare, AsyncVectorEnv):
        return False
    # Only its text can be had from there, which names each wrapper: <Outer<Inner<Env>>>.
    named = set(re.findall(r"<(\w+)", "".join(bare.call("__str__"))))
    return any(kind.__name__ in named for root in classes for kind in _with_subclasses(root))


def _with_subclasses(root: type[Any]) -> Iterator[type]:
    yield root
    for subclass in root.__subclasses__():
        yield from _with_subclasses(subclass)


def is_pettingzoo(env: Any) -> bool:
    """Return whether an environment has PettingZoo's interface, without importing PettingZoo."""
    homes = (kind.__module__.partition(".")[0] for kind in type(env).__mro__)
    return "pettingzoo" in homes or hasattr(env, "possible_agents")


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Return `action_masks` of the outermost wrapper that has it, or of the environment."""
    methods = (getattr(layer, MASK_METHOD, None) for layer in reversed(layers_of(env)))
    return next(filter(callable, methods), None)


def find_mask(observation: Any, info: Any, method: Callable[[], Any] | None = None) -> Any:
    """Return the mask in the observation, in the info or from the method, or else None."""
    for source in (observation, info):
        if isinstance(source, Mapping) and source.get(MASK_KEY) is not None:
            return source[MASK_KEY]
    return method() if method else None


def vector_mask_method(env: Any) -> Callable[[], Any] | None:
    """Do as `mask_method` does, but also ask the members of a Sync- or AsyncVectorEnv."""
    inner = env.unwrapped
    if (method := mask_method(env)) or not hasattr(inner, "call"):
        return method
    if not all(inner.call("has_wrapper_attr", MASK_METHOD)):
        return None
    return lambda: np.fromiter(inner.call(MASK_METHOD), object)


class _RewardMeter:
    """A stand-in for one layer's `step`, which notes the rewards that pass.

    It is no wrapper, since a user's wrapper may rely on what lies directly beneath it.
    """

    def __init__(self, layer: Any) -> None:
        self.layer = layer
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
        if not self._noted or not all(_is_like(reward, paid) for reward in self._noted):
            return paid
        if not isinstance(paid, Mapping):
            return sum(self._noted)
        return {agent: sum(reward.get(agent, 0) for reward in self._noted) for agent in paid}


class _MemberMeters:
    """The meters of the single environments inside a SyncVectorEnv."""

    def __init__(self, members: list[Any]) -> None:
        self._meters = [_RewardMeter(_metered_layer(member, is_wrapped=True)) for member in members]

    def clear(self) -> None:
        for meter in self._meters:
            meter.clear()

    def take(self, paid: Any) -> Any:
        pairs = zip(self._meters, paid, strict=True)
        return np.array([meter.take(reward) for meter, reward in pairs])


Meter = _RewardMeter | _MemberMeters


def install_meter(env: Any, *, is_wrapped: bool) -> Meter | None:
    """Meter an environment's rewards, or return None if no wrapper can change them.

    `is_wrapped` says that more wrappers are to come.
    """
    bare = layers_of(env)[0]
    if _has_hidden_layer(bare, _REWARD_WRAPPERS):
        raise BadInput(
            "A wrapper changes the rewards in a process of an AsyncVectorEnv, where the "
            "environment's own return cannot be counted. Give that wrapper in env.wrappers."
        )
    members = _sub_envs(bare)
    if any(_metered_layer(member, is_wrapped=False) is not None for member in members):
        return _MemberMeters(members)
    layer = _metered_layer(env, is_wrapped=is_wrapped)
    return _RewardMeter(layer) if hasattr(layer, "step") else None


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
    beneath = (layer.env for layer in layers_of(env) if isinstance(layer, _REWARD_WRAPPERS))
    return next(beneath, env if is_wrapped else None)


def _is_like(noted: Any, paid: Any) -> bool:
    if isinstance(noted, Mapping) and isinstance(paid, Mapping):
        return not noted.keys().isdisjoint(paid) and set(map(np.size, noted.values())) == {1}
    is_either_a_mapping = isinstance(noted, Mapping) or isinstance(paid, Mapping)
    return not is_either_a_mapping and noted.dtype != object and noted.size == np.size(paid)


@dataclass(frozen=True)
class Normaliser:
    """One kind of Gymnasium's Normalize wrappers, and the policy's key that replaces it."""

    key: str  # of the policy's config
    classes: tuple[type, ...]  # for one environment, and for a vector
    statistics: str  # the wrapper's attribute
    transformers: dict[type, str]  # wrappers of the same values, and the method of each

    @property
    def name(self) -> str:
        """The name of the wrapper's class."""
        return self.classes[0].__name__

    def is_among(self, names: Iterable[str]) -> bool:
        """Return whether one of these names of wrappers is this kind's."""
        return any(name.lower().endswith(self.name.lower()) for name in names)


NORMALISERS = (
    Normaliser(
        "normalise_observations",
        (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
        "obs_rms",
        {gymnasium.ObservationWrapper: "observation", VectorObservationWrapper: "observations"},
    ),
    Normaliser(
        "normalise_rewards",
        (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
        "return_rms",
        {gymnasium.RewardWrapper: "reward", VectorRewardWrapper: "rewards"},
    ),
)


def find_normalisers(env: Any) -> list[Normaliser]:
    """Return the kinds of wrapper round `env` that gather statistics."""
    return [kind for kind in NORMALISERS if _active_wrappers(kind, env)]


def disable_normalisers(env: Any) -> list[Normaliser]:
    """Make those wrappers pass values through, and return their kinds."""
    kinds = find_normalisers(env)
    for kind in kinds:
        for wrapper, outer_layers in _active_wrappers(kind, env):
            _disable(kind, wrapper)
            for layer in outer_layers:
                _disable_clipping(kind, layer)
    return kinds


def check_outer_wrappers(
    env: Any, kinds: Iterable[Normaliser], play: Callable[[], tuple[Any, Any]]
) -> None:
    """Refuse a wrapper of the user's that would cut or squash what is no longer normalised.

    `play` takes one step, and returns the features and the reward. It leaves `env` spoilt.
    """
    layers = _chains(env)[0]
    for kind in kinds:
        position = NORMALISERS.index(kind)  # also that of its value in the answer of `step`
        depth = next(depth for depth, layer in enumerate(layers) if isinstance(layer, kind.classes))
        inner, *outer = layers[depth:]
        custom = [layer for layer in outer if not type(layer).__module__.startswith("gymnasium.")]
        if not custom:
            continue
        inner.step = partial(_with_large_value, inner.step, position)
        if np.abs(play()[position]).max() < _LARGE_VALUE / 2:
            raise BadInput(
                f"{' or '.join(type(layer).__name__ for layer in custom)} changes the values that "
                f"{kind.name} has normalised. The policy keeps those statistics, and clips at 10 "
                f"itself: leave out a clip, or put {kind.name} outside that wrapper."
            )


def _with_large_value(step: Callable[[Any], Any], position: int, action: Any) -> tuple[Any, ...]:
    answer = list(step(action))
    answer[position] = answer[position] * 0 + _LARGE_VALUE
    return tuple(answer)


def _chains(env: Any) -> list[list[Any]]:
    """Return the layers from each single environment outwards."""
    layers = layers_of(env)
    return [[*layers_of(member), *layers] for member in _sub_envs(layers[0])] or [layers]


def _active_wrappers(kind: Normaliser, env: Any) -> list[tuple[Any, list[Any]]]:
    """Return each such wrapper with the layers outside it. A frozen one is a fixed function."""
    layers = layers_of(env)
    if _has_hidden_layer(layers[0], kind.classes) and any(layers[0].call("update_running_mean")):
        raise BadInput(
            f"{kind.name} keeps its statistics in a process of an AsyncVectorEnv, where they "
            f"cannot be saved. Leave it out, and give policy.{kind.key}=true."
        )
    return [
        (layer, chain[depth + 1 :])
        for chain in _chains(env)
        for depth, layer in enumerate(chain)
        if isinstance(layer, kind.classes) and layer.update_running_mean  # type: ignore[attr-defined]
    ]


def _disable(kind: Normaliser, wrapper: Any) -> None:
    wrapper.update_running_mean, wrapper.epsilon = False, 0.0
    statistics = getattr(wrapper, kind.statistics)
    statistics.mean, statistics.var = np.zeros_like(statistics.mean), np.ones_like(statistics.var)


def _disable_clipping(kind: Normaliser, layer: Any) -> None:
    """A clip that was meant for normalised values would cut raw ones. The policy clips its own."""
    methods = (name for base, name in kind.transformers.items() if isinstance(layer, base))
    method = next(methods, None)
    if method is None or isinstance(layer, kind.classes) or type(layer).__name__ in _REARRANGING:
        return
    if not _only_clips(getattr(layer, method), _shape_given(layer, method)):
        raise BadInput(
            f"{type(layer).__name__} changes the values that {kind.name} has normalised. The "
            f"policy keeps those statistics, so put {kind.name} outside it."
        )
    setattr(layer, method, _unchanged)


def _shape_given(layer: Any, method: str) -> tuple[int, ...]:
    if method.startswith("observation"):
        return tuple(layer.env.observation_space.shape or ())
    return (layer.num_envs,) if method == "rewards" else ()


def _only_clips(transform: Any, shape: tuple[int, ...]) -> bool:
    try:
        answers = [np.array(transform(np.full(shape, value)), float) for value in _TRIAL_VALUES]
    except Exception:  # It may expect anything, and then it is no clip.
        return False
    bound = answers[-1]
    return all(
        answer.shape == shape and np.allclose(answer, np.clip(value, -bound, bound))
        for value, answer in zip(_TRIAL_VALUES, answers, strict=True)
    ) and bool((bound >= 1).all())


def _unchanged(value: Any) -> Any:
    return value
