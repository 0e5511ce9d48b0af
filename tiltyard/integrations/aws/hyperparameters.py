"""Keys as SageMaker's hyperparameters, each of which is text, and back."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.yaml_text import parse_yaml
from tiltyard.runs.paths import relocate_paths
from tiltyard.training.keys import Keys, read_overrides
from tiltyard.training.recipe_yaml import Text

MOST, LONGEST_KEY, LONGEST_VALUE = 100, 256, 2500
_SAGEMAKERS_OWN = ("sagemaker_", "_tuning_")


def write(keys: Keys) -> dict[str, str]:
    written = {key: _as_text(value) for key, value in keys.items()}
    advice = "Put it in a recipe file."
    if len(written) > MOST:
        raise BadInput(f"A job takes {MOST} keys at most. Put the overrides in a recipe file.")
    for key, text in written.items():
        if len(key) > LONGEST_KEY or len(text) > LONGEST_VALUE:
            raise BadInput(f"{key[:80]} is too long for a job's hyperparameter. {advice}")
        if key.endswith(".$"):
            raise BadInput(f"Step Functions would take {key} for a path. {advice}")
    return written


def _as_text(value: object) -> str:
    """Text that could be read as something else is quoted, and quoted again as the SDK does."""
    if isinstance(value, Text) or not isinstance(value, str):
        return _as_json(value)
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]*", value) and value not in ("NaN", "Infinity")
    if is_plain and parse_yaml(value, value) == value:
        return value
    return json.dumps(json.dumps(value))


def _as_json(value: object) -> str:
    """With YAML's tag before a text that the job would otherwise take for a path."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        pairs = (f"{json.dumps(str(key))}: {_as_json(one)}" for key, one in value.items())
        return f"{{{', '.join(pairs)}}}"
    return ("!!str " if isinstance(value, Text) else "") + json.dumps(value)


def read(hyperparameters: Mapping[str, Any]) -> Keys:
    """SageMaker's Python SDK writes each as JSON. Other clients write it as on a command line."""
    keys: Keys = {}
    for key, value in hyperparameters.items():
        if not key.startswith(_SAGEMAKERS_OWN):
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
