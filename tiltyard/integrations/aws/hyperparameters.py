"""Converts between keys and SageMaker's hyperparameters, each of which is text."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import parse_yaml
from tiltyard.runs.paths import relocate_paths
from tiltyard.training.keys import Keys, read_overrides
from tiltyard.training.recipe_yaml import Text

_MAX_COUNT, _MAX_KEY_LENGTH, _MAX_VALUE_LENGTH = 100, 256, 2500
_RESERVED_PREFIXES = ("sagemaker_", "_tuning_")


def write(keys: Keys) -> dict[str, str]:
    """Return the keys as hyperparameters, and refuse what SageMaker would not take."""
    written = {key: _as_text(value) for key, value in keys.items()}
    advice = "Put it in a recipe file."
    if len(written) > _MAX_COUNT:
        raise BadInput(
            f"A job takes {_MAX_COUNT} keys at most. Put the overrides in a recipe file."
        )
    for key, text in written.items():
        if len(key) > _MAX_KEY_LENGTH or len(text) > _MAX_VALUE_LENGTH:
            raise BadInput(f"{key[:80]} is too long for a job's hyperparameter. {advice}")
        if key.endswith(".$"):
            raise BadInput(f"Step Functions would take {key} for a path. {advice}")
    return written


def _as_text(value: object) -> str:
    """Return a value as text. Ambiguous text is quoted, and quoted again as the SDK does."""
    if isinstance(value, Text) or not isinstance(value, str):
        return _as_json(value)
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]*", value) and value not in ("NaN", "Infinity")
    if is_plain and parse_yaml(value, value) == value:
        return value
    return json.dumps(json.dumps(value))


def _as_json(value: object) -> str:
    """Return JSON, with YAML's tag before a text that the job would otherwise take for a path."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        pairs = (f"{json.dumps(str(key))}: {_as_json(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return ("!!str " if isinstance(value, Text) else "") + json.dumps(value)


def read(hyperparameters: Mapping[str, Any]) -> Keys:
    """Return the keys in hyperparameters, whether written as JSON or as on a command line."""
    keys: Keys = {}
    for key, value in hyperparameters.items():
        if not key.startswith(_RESERVED_PREFIXES):
            keys |= _read_one(key, _unquoted(value))
    return dict(relocate_paths(keys))


def _read_one(key: str, value: Any) -> Keys:
    if isinstance(value, str) and not (value.startswith('"') and _unquoted(value) != value):
        return read_overrides(f"{key}={value}")
    return read_overrides({key: _unquoted(value)})


def _unquoted(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value
