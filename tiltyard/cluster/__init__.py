"""The Ray back end: the only folder that imports Ray. Its one public name is `trainable`."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """`trainable` is a whole run, so it is made in `api/`. Users look for it here, with Ray."""
    if name != "trainable":
        raise AttributeError(f"module 'tiltyard.cluster' has no attribute {name!r}")
    return importlib.import_module("tiltyard.api.trials.template").trainable
