"""Recipes and overrides, each as a flat mapping from dotted keys to values. Later ones win."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.references import name_of
from tiltyard.core.yaml_text import MAX_DEPTH, parse_yaml, read_yaml
from tiltyard.recipes.shipped import shipped_recipes

Keys = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str] | None

MAX_EXTENDS = 16
_SECTIONS = ("env", "policy", "collect", "learner", "eval", "checkpoint", "stop")
_USERS_OWN = ("env.kwargs", "policy.model_kwargs")  # below these, letter case counts
_OBJECTS = ("env.id", "policy.name", "policy.model")  # in Python, these take the thing itself


def find_recipe(recipe: str | os.PathLike[str], folder: Path | None = None) -> Path:
    name, shipped = os.fspath(recipe), shipped_recipes()
    path = (folder or Path()) / Path(name).expanduser()
    if name.lower() in shipped and not path.is_file():
        return shipped[name.lower()]
    if path.exists() and not path.is_dir():
        return path.absolute()
    if path.is_dir():
        raise BadInput(f"{name} is a folder. A recipe is a shipped name or a YAML file.")
    nearby = [os.fspath(Path(name).with_name(one.name)) for one in path.parent.glob("*.y*ml")]
    raise BadInput(
        f"There is no recipe or file {name}.{suggest(name, [*shipped, *nearby])} "
        "`tiltyard recipes` lists the shipped ones."
    )


@dataclass(frozen=True)
class Recipe:
    """The user's keys apart from the shipped recipe's below them, which a release may change."""

    own: Keys = field(default_factory=dict)
    shipped_name: str | None = None
    shipped: Keys = field(default_factory=dict)

    @property
    def keys(self) -> Keys:
        return merge(self.shipped, self.own)


def read_recipe(path: Path, extended_by: tuple[Path, ...] = ()) -> Recipe:
    if path.resolve() in extended_by or len(extended_by) > MAX_EXTENDS:
        raise BadInput(f"{path} extends itself, or through more than {MAX_EXTENDS} recipes.")
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise BadInput(f"{path} is not a recipe: it should hold lines of `key: value`.")
    recipe = with_base(flatten(values, path.parent), path.parent, (*extended_by, path.resolve()))
    return Recipe({}, path.stem, recipe.keys) if path in shipped_recipes().values() else recipe


def with_base(keys: Keys, folder: Path, extended_by: tuple[Path, ...] = ()) -> Recipe:
    """`keys` on top of the recipe that their `extend` names."""
    name = keys.pop("extend", None)
    if not isinstance(name, str | None):
        raise BadInput("extend should name one recipe.")
    base = Recipe() if name is None else read_recipe(find_recipe(name, folder), extended_by)
    return replace(base, own=merge(base.own, keys))


def read_overrides(overrides: Overrides) -> Keys:
    """From `key=value` texts, or from a mapping with dotted keys or nested ones."""
    if overrides is None or isinstance(overrides, Mapping):
        return flatten(overrides or {}, Path.cwd())
    keys: Keys = {}
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"{text!r} should have the form key=value, with no spaces.")
        keys |= flatten({key: parse_yaml(value, text)}, Path.cwd())
    return keys


def flatten(values: Mapping[Any, Any], folder: Path, prefix: str = "") -> Keys:
    """Relative paths are resolved from `folder`, where the user wrote them."""
    keys: Keys = {}
    for written, value in values.items():
        key = _canonical(prefix + str(written).strip())
        if _is_group(key, value):
            found = flatten(value or {}, folder, f"{key}.")
        else:
            found = {key: _plain(key, value, folder)}
        for twice in found.keys() & keys.keys():
            raise BadInput(f"The key {twice} is given twice.")
        keys |= found
    return keys


def _is_group(key: str, value: Any) -> bool:
    """Whether its entries merge one by one with those of a recipe below."""
    if key not in _SECTIONS + _USERS_OWN or not isinstance(value, Mapping | None):
        return False
    return key in _SECTIONS or not any("." in str(name) for name in value or {})


def _canonical(key: str) -> str:
    if key.count(".") > MAX_DEPTH:
        raise BadInput(f"The key {key[:40]}... is nested more than {MAX_DEPTH} deep.")
    own = next((name for name in _USERS_OWN if key.lower().startswith(f"{name}.")), None)
    return own + key[len(own) :] if own else key.lower()


def _plain(key: str, value: Any, folder: Path) -> Any:
    if key in _OBJECTS and callable(value):
        return name_of(value)
    if key == "env.id" and hasattr(value, "step"):
        raise BadInput("env.id takes a class or a function, not one environment: a run needs many.")
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if key == "python_path":
        listed = [value] if isinstance(value, str | os.PathLike) else value
        return (
            [_absolute(str(one), folder) for one in listed] if isinstance(listed, list) else value
        )
    if isinstance(value, list | tuple):
        return [_plain(f"{key}.", item, folder) for item in value]
    if isinstance(value, Mapping):
        if key.startswith(_USERS_OWN):
            return {name: _plain(key, item, folder) for name, item in value.items()}
        return {str(name).lower(): _plain(f"{key}.", item, folder) for name, item in value.items()}
    if isinstance(value, os.PathLike) or (isinstance(value, str) and _is_path(key, value, folder)):
        return _absolute(os.fspath(value), folder)
    return value


def _is_path(key: str, text: str, folder: Path) -> bool:
    """An argument of the user's own code is taken for one if it looks like one and is there."""
    if key == "init":
        return True
    looks_like_one = bool(text.strip("./")) and ("/" in text or bool(Path(text).suffix))
    return key.startswith(_USERS_OWN) and looks_like_one and os.path.exists(folder / text)  # noqa: PTH110


def _absolute(text: str, folder: Path) -> str:
    return text if Path(text).is_absolute() else str((folder / Path(text).expanduser()).resolve())


def merge(*layers: Keys) -> Keys:
    """Also makes keys of a stored config. Its paths are resolved already, and stay as they are."""
    return flatten(nest(*layers), Path(os.devnull))


def nest(*layers: Keys) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for keys in layers:
        for key, value in keys.items():
            *route, last = key.split(".")
            place = values
            for name in route:
                if not isinstance(place.get(name), dict):
                    place[name] = {}
                place = place[name]
            place[last] = copy.deepcopy(value)
    return values
