"""The Ray back end. `trainable` and `application` are its two public names."""

import importlib
from typing import Any

# Both belong to integrations, which lie above this folder. Users look for them here, with Ray.
_MODULES = {
    "trainable": "tiltyard.integrations.tune.tuner",
    "application": "tiltyard.integrations.serve.application",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tiltyard.cluster' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
