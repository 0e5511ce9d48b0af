"""What a checkpoint holds as objects, as keys that a run's config can hold."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.core.rl_module import RLModuleSpec

from tiltyard.core.errors import BadInput
from tiltyard.core.references import is_unimportable, reference_to

# Their effect is all in the weights, so nothing is lost without them.
_SPENT = ("_initializer", "_initializer_kwargs", "log_std_clip_param")


def model_keys(
    spec: RLModuleSpec, options: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """`given` is the user's `policy.*`, which may name a class that the checkpoint cannot."""
    kwargs = {**options, "model_config": _model_config(spec.model_config)}
    own = given.get("model_kwargs")
    if spec.catalog_class and not (isinstance(own, Mapping) and own.get("catalog_class")):
        kwargs["catalog_class"] = _name(spec.catalog_class, "policy.model_kwargs.catalog_class")
    model = given.get("model") or _name(spec.module_class, "policy.model")
    return {"policy.model": model, "policy.model_kwargs": kwargs}


def _name(kind: Any, key: str) -> str:
    if is_unimportable(name := reference_to(kind)):
        raise BadInput(
            f"{kind.__name__} was defined inside the program that wrote this checkpoint, and a "
            f"run stores no code. Name it, as {key}=module:{kind.__name__}."
        )
    return name


def _model_config(values: Any) -> dict[str, Any]:
    for key, value in values.items():
        if not is_plain(value) and not key.endswith(_SPENT):
            raise BadInput(
                f"The checkpoint can be evaluated, but no run can start from it: its model_config "
                f"has {key}={reprlib.repr(value)}, and a run stores only numbers, text, lists and "
                "mappings."
            )
    return {key: plain(value) for key, value in values.items() if is_plain(value)}


def is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, float | np.floating):
        return math.isfinite(value)
    return isinstance(value, str | int | np.integer | np.bool_ | None)


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
