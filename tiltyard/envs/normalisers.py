"""Hands the work of Gymnasium's Normalize wrappers to the policy.

Such a wrapper keeps statistics in each environment, where no checkpoint, evaluation or export has
them. So it is set to pass values through, and the policy's own normaliser is turned on.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import VectorObservationWrapper, VectorRewardWrapper

from tiltyard.core.errors import BadInput
from tiltyard.envs.layers import has_hidden_layer, layers_of, sub_envs

# These move values or add one, which is the same before and after normalising.
_REARRANGING = (
    *("FlattenObservation", "ReshapeObservation", "DtypeObservation", "DelayObservation"),
    "TimeAwareObservation",
)
_LARGE = 1e4
_TRIAL_VALUES = (-_LARGE, -0.5, 0.0, 0.25, _LARGE)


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
    return [kind for kind in NORMALISERS if _places(kind, env)]


def disable_normalisers(env: Any) -> list[Normaliser]:
    """Make those wrappers pass values through, and return their kinds."""
    found = find_normalisers(env)
    for kind in found:
        for wrapper, outer_layers in _places(kind, env):
            _disable(kind, wrapper)
            for layer in outer_layers:
                _disable_clipping(kind, layer)
    return found


def check_outer_wrappers(
    env: Any, kinds: Iterable[Normaliser], play: Callable[[], tuple[Any, Any]]
) -> None:
    """Refuse a wrapper of the user's that would cut or squash what is no longer normalised.

    `play` takes one step, and returns the features and the reward. It leaves `env` spoilt.
    """
    layers = _chains(env)[0]
    for kind in kinds:
        position = NORMALISERS.index(kind)  # also that of its value in the answer of `step`
        place = next(place for place, one in enumerate(layers) if isinstance(one, kind.classes))
        inner, *outer = layers[place:]
        own = [one for one in outer if not type(one).__module__.startswith("gymnasium.")]
        if not own:
            continue
        inner.step = partial(_with_large_value, inner.step, position)
        if np.abs(play()[position]).max() < _LARGE / 2:
            raise BadInput(
                f"{' or '.join(type(one).__name__ for one in own)} changes the values that "
                f"{kind.name} has normalised. The policy keeps those statistics, and clips at 10 "
                f"itself: leave out a clip, or put {kind.name} outside that wrapper."
            )


def _with_large_value(step: Callable[[Any], Any], position: int, action: Any) -> tuple[Any, ...]:
    answer = list(step(action))
    answer[position] = answer[position] * 0 + _LARGE
    return tuple(answer)


def _chains(env: Any) -> list[list[Any]]:
    """Return the layers from each single environment outwards."""
    layers = layers_of(env)
    return [[*layers_of(member), *layers] for member in sub_envs(layers[0])] or [layers]


def _places(kind: Normaliser, env: Any) -> list[tuple[Any, list[Any]]]:
    """Return each such wrapper with the layers outside it. A frozen one is a fixed function."""
    layers = layers_of(env)
    if has_hidden_layer(layers[0], kind.classes) and any(layers[0].call("update_running_mean")):
        raise BadInput(
            f"{kind.name} keeps its statistics in a process of an AsyncVectorEnv, where they "
            f"cannot be saved. Leave it out, and give policy.{kind.key}=true."
        )
    return [
        (layer, chain[place + 1 :])
        for chain in _chains(env)
        for place, layer in enumerate(chain)
        if isinstance(layer, kind.classes) and layer.update_running_mean  # type: ignore[attr-defined]
    ]


def _disable(kind: Normaliser, wrapper: Any) -> None:
    wrapper.update_running_mean, wrapper.epsilon = False, 0.0
    statistics = getattr(wrapper, kind.statistics)
    statistics.mean, statistics.var = np.zeros_like(statistics.mean), np.ones_like(statistics.var)


def _disable_clipping(kind: Normaliser, layer: Any) -> None:
    """A clip that was meant for normalised values would cut raw ones. The policy clips its own."""
    method = next((name for one, name in kind.transformers.items() if isinstance(layer, one)), None)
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
