"""The Ray back end: the only folder that imports Ray. It has two public names."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """Both open whole runs, so they are made in `api/`. Users look for them here, with Ray."""
    homes = {"trainable": "trials.template", "application": "serving"}
    if name not in homes:
        raise AttributeError(f"module 'tiltyard.cluster' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tiltyard.api.{homes[name]}"), name)
