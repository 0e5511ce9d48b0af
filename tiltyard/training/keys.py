"""Reads keys as users write them into flat mappings from dotted keys to values.

The arguments of the user's environment, wrappers and model reach them as written. Only what has the
form of a path is changed, to an absolute one. What is on the disk decides no argument's value, but
it may bring a warning.
"""

import copy
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.core.config import parse_bool_word
from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import declared, declared_table
from tiltyard.core.references import is_dataset, is_reference, reference_to
from tiltyard.core.text_files import MAX_DEPTH, has_file_suffix, is_relative_path
from tiltyard.loop.callbacks import Callback
from tiltyard.runs.paths import RLLIB_PREFIX as RLLIB
from tiltyard.runs.paths import is_url
from tiltyard.training.recipe_yaml import Blank, Text, Word, parse_value

Keys = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str] | None

MAX_STAGES = 32
STAGE_ORDER = "stages.*"  # the names in a list of stages
_TEMPLATE_ARGUMENTS = "policy.chat_template_kwargs"  # No text below it is a path.
# Below these, letter case counts.
_USERS_OWN = ("env.kwargs", "eval.env.kwargs", "policy.model_kwargs", _TEMPLATE_ARGUMENTS)
_WRAPPERS = "env.wrappers"
# Each workload's manifest adds its own keys to these. `core.plugins.Manifest` explains them.
_COMMON_SECTIONS = ("policy", "collect", "learner", "eval", "checkpoint", "stop", "targets")
_SECTIONS = (*_COMMON_SECTIONS, "aws", "aws.redteam", *declared("groups"))
_PATHS = ("aws.include", "aws.include.", *declared("paths"))
_MODELS = ("policy.model", *declared("models"))
_OBJECTS = ("policy.name", "policy.model", "callbacks", "callbacks.", *declared("objects"))
_NAMED_POLICY = re.compile(r"(policies\.[^.]+)(.*)", re.IGNORECASE | re.DOTALL)
TEXTS = declared("texts")
_STORED = Path(os.devnull)  # as a folder: the paths of these keys have been resolved already


def read_overrides(overrides: Overrides) -> Keys:
    """Read `key=value` texts, or a mapping with dotted keys or nested ones."""
    if overrides is None or isinstance(overrides, Mapping):
        return flatten(overrides or {}, Path.cwd())
    keys: Keys = {}
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"{text!r} should have the form key=value, with no spaces.")
        keys |= flatten({key: _parse_typed(key, value, text)}, Path.cwd())
    return keys


def flatten(values: Mapping[Any, Any], folder: Path, prefix: str = "") -> Keys:
    """Return dotted keys. Relative paths are resolved from `folder`, where they were written."""
    keys: Keys = {}
    for written, value in values.items():
        key = _canonical(prefix + str(written).strip())
        kind = _kind_of(key)
        if isinstance(value, Blank) and _may_be_blank(kind):
            value = None
        if key.partition(".")[0] == "stages":
            parsed = _flatten_stages(str(written).strip(), value, folder)
        elif _is_group(kind, value):
            parsed = flatten(value or {}, folder, f"{key}.")
        else:
            parsed = {key: _read_value(key if isinstance(value, Blank) else kind, value, folder)}
        for twice in parsed.keys() & keys.keys():
            raise BadInput(f"The key {twice} is given twice.")
        keys |= parsed
    return keys


def merge(*layers: Keys) -> Keys:
    """Lay each layer over the one before, as dotted keys. Their paths are resolved already."""
    return flatten(nest(*layers), _STORED)


def nest(*layers: Keys) -> dict[str, Any]:
    """Lay each layer over the one before, as nested values."""
    values: dict[str, Any] = {}
    for keys in layers:
        for key, value in keys.items():
            *route, last = key.split(".")
            group = values
            for name in route:
                if not isinstance(group.get(name), dict):
                    group[name] = {}
                group = group[name]
            group[last] = copy.deepcopy(value)
    return values


def key_head(key: str) -> str:
    """Return the key that holds a whole value: `policy.lr` for `policy.lr.end`."""
    return ".".join(key.split(".")[: 2 + ("kwargs." in key) + key.startswith("eval.env.")])


def _parse_typed(key: str, value: str, source: str) -> Any:
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    is_text = key.strip().lower().endswith(TEXTS) and value not in ("", "null") and not is_quoted
    parsed = value if is_text else parse_value(value, source)
    if isinstance(parsed, Blank) and not key.strip().lower().endswith(TEXTS):
        raise BadInput(f"{source.strip()} has no value. Give one, or null for none.")
    return None if isinstance(parsed, Blank) else parsed


def _may_be_blank(key: str) -> bool:
    """A group may be empty. Any other key of ours would silently lose the value below it."""
    return key in (*_SECTIONS, *_USERS_OWN) or (key.startswith("stages.") and key.count(".") == 1)


def _flatten_stages(written: str, value: Any, folder: Path) -> Keys:
    """Return the keys as `stages.NAME.KEY`. A list of stages also gives their order."""
    _, name, key = [*written.split(".", 2), "", ""][:3]
    if written == STAGE_ORDER or name == "*":
        return {STAGE_ORDER: value}
    if name:
        inner = {key: value} if key else value or {}
        if not isinstance(inner, Mapping):
            raise BadInput(f"{written} is a group of keys, such as {written}.stop.updates.")
        keys = flatten(inner, folder)
        if any(key == "extend" or key.startswith("stages") for key in keys):
            raise BadInput(f"The stage {name} cannot have stages or extend a recipe.")
        return {f"stages.{_stage_name(name)}.{key}": item for key, item in keys.items()}
    if isinstance(value, Mapping):
        return flatten({f"stages.{name}": keys for name, keys in value.items()}, folder)
    if not isinstance(value, list | tuple) or not 0 < len(value) <= MAX_STAGES:
        raise BadInput(f"stages should be a list of 1 to {MAX_STAGES}, as in [srl, rlvr].")
    stages = [dict(item) if isinstance(item, Mapping) else {"name": item} for item in value]
    names = [_stage_name(stage.pop("name", None)) for stage in stages]
    if len(set(names)) < len(names):
        raise BadInput(f"Each stage needs a name of its own, not {', '.join(names)}.")
    by_name = dict(zip(names, stages, strict=True))
    return {STAGE_ORDER: names} | _flatten_stages("stages", by_name, folder)


def _stage_name(name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII)):
        raise BadInput(f"A stage needs a name of letters, digits, - and _, not {name!r:.70}.")
    return name.lower()


def _is_group(key: str, value: Any) -> bool:
    """Return whether its entries merge one by one with those of a recipe below."""
    if key not in _SECTIONS + _USERS_OWN or not isinstance(value, Mapping | None):
        return False
    return key in _SECTIONS or not any("." in str(name) for name in value or {})


def _canonical(key: str) -> str:
    if key.count(".") > MAX_DEPTH:
        raise BadInput(f"The key {key[:40]}... is nested more than {MAX_DEPTH} deep.")
    if named := _NAMED_POLICY.fullmatch(key):
        return named[1].lower() + _canonical(f"policy{named[2]}").removeprefix("policy")
    for group in _USERS_OWN:
        if key.lower().startswith(f"{group}."):
            return group + key[len(group) :]
    return str(declared_table("short_keys").get(key.lower(), key.lower()))


def _kind_of(key: str) -> str:
    """Return the key whose rules this one follows, where a part of it is a name of the user's."""
    if named := _NAMED_POLICY.fullmatch(key):
        return "init" if named[2] == ".init" else f"policy{named[2]}"
    return "agents.*" if key.startswith("agents.") else key


def _read_value(key: str, value: Any, folder: Path) -> Any:
    if key.startswith("eval.env.") and not isinstance(value, Blank):
        key = key.removeprefix("eval.")  # It is read as its counterpart is.
    if key.startswith(_USERS_OWN) or (key.startswith(_WRAPPERS) and not isinstance(value, Blank)):
        return _read_arguments(key, value, folder)
    if isinstance(value, Blank):
        if key.startswith("task.schema."):
            return None
        raise BadInput(
            f"{key.rstrip('.')} lacks a value, in line {value.line}. "
            "Give one, or null for none, or leave the key out."
        )
    if key.rstrip(".") == "callbacks" and isinstance(value, Callback):
        return reference_to(value)
    is_module_spec = key == "policy.model" and hasattr(value, "build")  # RLlib's RLModuleSpec
    if is_module_spec or (key in _OBJECTS and (callable(value) or is_dataset(value))):
        return reference_to(value)
    if key == "init" and isinstance(value, str) and value.startswith(RLLIB):
        path = value.removeprefix(RLLIB)
        return RLLIB + _absolute(path, folder) if path and "://" not in path else value
    if key == "env.id" and hasattr(value, "step"):
        return reference_to(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if key == "policy.lora_targets" and isinstance(value, set):  # peft keeps them as a set.
        value = sorted(map(str, value))
    if key == "python_path" and isinstance(value, str | os.PathLike):
        value = [value]
    if isinstance(value, list | tuple):
        return [_read_value(f"{key}.", item, folder) for item in value]
    if isinstance(value, Mapping):
        return dict(_read_entry(key, name, item, folder) for name, item in value.items())
    if isinstance(value, os.PathLike):
        return os.fspath(value) if is_url(value) else _absolute(os.fspath(value), folder)
    if isinstance(value, str):
        text = _unmarked(value)
        return _absolute(text, folder) if _is_path(key, value, folder) else text
    return value


def _read_entry(key: str, name: Any, value: Any, folder: Path) -> tuple[Any, Any]:
    if key == "task.reward":  # Its names may be functions.
        return _read_value(key, name, folder), _read_value(key, value, folder)
    name = _unmarked(name) if key.startswith("task.schema") else str(name).lower()
    return name, _read_value(f"{key}.", value, folder)


def _read_arguments(key: str, value: Any, folder: Path, *, is_listed: bool = False) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str):
        return _read_text_argument(key, value, folder, is_listed=is_listed)
    if isinstance(value, list | tuple):
        return [_read_arguments(key, item, folder, is_listed=True) for item in value]
    if isinstance(value, Mapping):
        return {
            _unmarked(name): _read_arguments(f"{key}.{name}", item, folder)
            for name, item in value.items()
        }
    if isinstance(value, os.PathLike):
        return _read_value("", value, folder)
    if key == "policy.model_kwargs.quantization_config" and hasattr(value, "to_dict"):
        return json.loads(value.to_json_string(use_diff=False))  # transformers' own object
    if key.startswith(_WRAPPERS) and callable(value):
        return reference_to(value)
    return None if isinstance(value, Blank) else value


def _read_text_argument(key: str, text: str, folder: Path, *, is_listed: bool) -> str | bool:
    """Return what the user's code gets for `text`, which was written in `folder`."""
    if isinstance(text, Word):
        return _read_word(key, text)
    if isinstance(text, Text) or text.startswith("/") or "\0" in text:
        return text
    if key.startswith(_TEMPLATE_ARGUMENTS):
        return text
    is_program = key in declared("commands") and not is_listed
    # A user's environment may have an argument with the same name as one of ours.
    is_file = key in declared("paths") and has_file_suffix(text)
    if not (_is_program(text, folder) if is_program else is_file or is_relative_path(text)):
        _warn_of_file(key, text, folder)
        return text
    if folder == _STORED:
        return Text(text)
    path = _absolute(text, folder)
    if not (is_program or is_file or text[0] in ".~" or "*" in text or os.path.exists(path)):  # noqa: PTH110
        warnings.warn(
            f"{key}: {text} is passed as the path {path}, where there is no file. "
            f"Write ./{text} if that is meant, or !!str {text} to pass the text.",
            stacklevel=1,
        )
    return path


def _is_program(text: str, folder: Path) -> bool:
    """Text with a space is a program and its arguments, unless a file has that whole name."""
    if " " in text:
        return "/" in text and os.path.isfile(folder / text)  # noqa: PTH113 - it never raises
    return has_file_suffix(text) or ("/" in text and "://" not in text and bool(text.strip("./")))


def _read_word(key: str, word: Word) -> str | bool:
    truth: bool = parse_bool_word(word)
    if key in declared("flags"):
        return truth
    warnings.warn(
        f"{key}: {word} is passed as text, unless it is given to a parameter that is a bool. "
        f'Write {str(truth).lower()}, or "{word}" in quotes, to say which you mean.',
        stacklevel=1,
    )
    return str(word)


def _warn_of_file(key: str, text: str, folder: Path) -> None:
    could_be_one = ("/" in text or Path(text).suffix[1:2].isalpha()) and text.strip("./")
    if could_be_one and os.path.exists(folder / text):  # noqa: PTH110 - it never raises
        warnings.warn(
            f"{key}: {text} is passed as that text. If you mean the path "
            f"{_absolute(text, folder)}, write ./{text}, which is found from any folder.",
            stacklevel=1,
        )


def _unmarked(written: Any) -> Any:
    return str(written) if isinstance(written, Word | Text) else written


def _is_path(key: str, text: str, folder: Path) -> bool:
    if key in ("init", "python_path."):
        return not is_url(text)
    if (pattern := declared_table("not_paths").get(key)) and re.fullmatch(pattern, text):
        return False
    if (pattern := declared_table("names").get(key)) and re.fullmatch(pattern, text):
        return os.path.isdir(folder / text)  # noqa: PTH112 - it never raises
    if key in _MODELS:
        # As in transformers, a folder of that name comes before the Hub's model.
        is_folder = text.lower() != "lstm" and os.path.isdir(folder / text)  # noqa: PTH112
        # A stage's folder may be still to come, but no name on the Hub has so many parts.
        is_deep = key in _PATHS and text.count("/") > 1 and not is_url(text)
        return is_folder or is_deep or text.startswith(("~", "."))
    return key in _PATHS and not is_reference(text) and "://" not in text


def _absolute(text: str, folder: Path) -> str:
    """Return the absolute path of `text`, which was written in `folder`."""
    if "\0" in text:
        raise BadInput(f"{text!r:.80} is no path: it has a null character.")
    if Path(text).is_absolute():
        return text
    return os.path.realpath(folder / os.path.expanduser(text))  # noqa: PTH111 - it never raises
