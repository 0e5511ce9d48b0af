"""The three places in which an environment may say which actions are allowed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tiltyard.core.spaces.actions import MASK_KEY
from tiltyard.envs.layers import layers_of

METHOD = "action_masks"


def mask_method(env: Any) -> Callable[[], Any] | None:
    """`action_masks` of the environment, or of the outermost wrapper that has it."""
    methods = (getattr(layer, METHOD, None) for layer in reversed(layers_of(env)))
    return next(filter(callable, methods), None)


def find_mask(observation: Any, info: Any, method: Callable[[], Any] | None = None) -> Any:
    """The mask as the environment gave it, or None where it gave none."""
    for place in (observation, info):
        if isinstance(place, Mapping) and place.get(MASK_KEY) is not None:
            return place[MASK_KEY]
    return method() if method else None


def vector_mask_method(env: Any) -> Callable[[], Any] | None:
    """Also asks the environments inside one of Gymnasium's SyncVectorEnv or AsyncVectorEnv."""
    inner = env.unwrapped
    if (own := mask_method(env)) or not hasattr(inner, "call"):
        return own
    if not all(inner.call("has_wrapper_attr", METHOD)):
        return None
    return lambda: np.fromiter(inner.call(METHOD), object)
