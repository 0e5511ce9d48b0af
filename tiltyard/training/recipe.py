"""Reads a recipe: a shipped name, a YAML file or a mapping, over the recipes that it extends.

A recipe flows one way. It is read here, `configure` validates it into a workload's typed config,
the workload plans it, and `launch` runs the plan.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput, suggest, unknown_name
from tiltyard.core.references import extend_import_path
from tiltyard.core.text_files import read_yaml
from tiltyard.recipes import shipped_recipes
from tiltyard.runs.paths import relocate_paths
from tiltyard.training.keys import STAGE_ORDER, Keys, flatten, merge, read_overrides
from tiltyard.training.recipe_yaml import RecipeLoader

MAX_EXTENDS = 16
_STAGES = "stages."

RecipeSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Recipe:
    """A run's keys in three layers: `overrides` over `own` over `shipped`.

    They are kept apart because a release may change a shipped recipe, which is no edit of the
    user's. Defaults that a run takes from elsewhere, such as from `init`, join `shipped`.
    """

    own: Keys = field(default_factory=dict)
    shipped_name: str | None = None
    shipped: Keys = field(default_factory=dict)
    overrides: Keys = field(default_factory=dict)

    @classmethod
    def from_origin(cls, origin: Mapping[str, Any]) -> Self:
        """Return the recipe that a run has stored in `run.json`."""
        return cls(**origin["recipe"], overrides=origin["overrides"])

    def to_origin(self) -> dict[str, Any]:
        """Return the recipe as `run.json` stores it."""
        layers = asdict(self)
        return {"recipe": layers, "overrides": layers.pop("overrides")}

    @property
    def file_keys(self) -> Keys:
        """The keys without the overrides."""
        return merge(self.shipped, self.own)

    @property
    def keys(self) -> Keys:
        """All the keys, with each layer over the one below."""
        return merge(self.file_keys, self.overrides)

    def with_overrides(self, overrides: Keys) -> Self:
        """Return the recipe with further overrides."""
        return replace(self, overrides=_with_epochs_alone(self.overrides | overrides))

    def with_defaults(self, defaults: Keys) -> Self:
        """Return the recipe with keys that beat the shipped ones and yield to the user's."""
        return replace(self, shipped=merge(self.shipped, defaults))

    def without(self, is_unwanted: Callable[[str], bool]) -> Self:
        """Return the recipe with the unwanted keys taken out of every layer."""
        return self.map_layers(
            lambda keys: {key: keys[key] for key in keys if not is_unwanted(key)}
        )

    def resumed_with(self, given: "Recipe") -> "Recipe":
        """Return what a stored recipe becomes when its run is resumed with the recipe `given`."""
        shipped = self.shipped if given.shipped_name == self.shipped_name else given.shipped
        return replace(given, shipped=shipped, overrides=self.overrides | given.overrides)

    def stage_names(self) -> list[str]:
        """Return the stages to run, in order: as they are listed, or else as they are named."""
        in_file = self.file_keys
        keys = in_file | self.overrides
        named = list(dict.fromkeys(filter(None, map(_stage_of, keys))))
        names: list[str] = keys.get(STAGE_ORDER, named if any(map(_stage_of, in_file)) else [])
        for name in named:
            if name not in (*self.listed_stages(), *names):
                raise unknown_name("stage", name, names)
        return names

    def listed_stages(self) -> list[str]:
        """Return the stages that the recipe's files list, whether or not they are to run now."""
        return [*self.shipped.get(STAGE_ORDER, ()), *self.own.get(STAGE_ORDER, ())]

    def for_stage(self, name: str) -> Self:
        """Return one stage's recipe. Within each layer, the stage's key beats a common one."""
        is_first = self.stage_names()[0] == name
        return self.map_layers(lambda keys: _stage_layer(keys, name, is_first=is_first))

    def map_layers(self, change: Callable[[Keys], Keys]) -> Self:
        """Return the recipe with each of its layers changed."""
        own, shipped, overrides = map(change, (self.own, self.shipped, self.overrides))
        return replace(self, own=own, shipped=shipped, overrides=overrides)


def read_recipe_source(source: RecipeSource) -> tuple[str, Recipe]:
    """Return the name for a run's folder and the recipe, from whatever `tiltyard.train` takes."""
    if isinstance(source, Mapping):
        return "run", _over_base(read_overrides(source), Path.cwd())
    path = find_recipe(source)
    if path not in shipped_recipes().values():
        extend_import_path([str(path.parent)])
    return path.stem, read_recipe(path)


def find_recipe(recipe: str | os.PathLike[str], folder: Path | None = None) -> Path:
    """Return the file of a shipped recipe's name, or of a path from `folder`."""
    name, shipped = os.fspath(recipe), shipped_recipes()
    path = (folder or Path()) / Path(name).expanduser()
    if name.lower() in shipped and not path.is_file():
        return shipped[name.lower()]
    if path.exists() and not path.is_dir():
        return path.absolute()
    if path.is_dir():
        raise BadInput(f"{name} is a folder. A recipe is a shipped name or a YAML file.")
    nearby = [os.fspath(Path(name).with_name(file.name)) for file in path.parent.glob("*.y*ml")]
    raise BadInput(
        f"There is no recipe or file {name}.{suggest(name, [*shipped, *nearby])} "
        "`tiltyard recipes` lists the shipped ones."
    )


def read_recipe(path: Path, extended_by: tuple[Path, ...] = ()) -> Recipe:
    """Read a recipe's file, and those that it extends."""
    if path.resolve() in extended_by or len(extended_by) > MAX_EXTENDS:
        raise BadInput(f"{path} extends itself, or through more than {MAX_EXTENDS} recipes.")
    values = relocate_paths(read_yaml(path, RecipeLoader))  # It may be the config of a job's run.
    if not isinstance(values, dict):
        raise BadInput(f"{path} is not a recipe: it should hold lines of `key: value`.")
    recipe = _over_base(flatten(values, path.parent), path.parent, (*extended_by, path.resolve()))
    return Recipe({}, path.stem, recipe.keys) if path in shipped_recipes().values() else recipe


def _over_base(keys: Keys, folder: Path, extended_by: tuple[Path, ...] = ()) -> Recipe:
    """Lay `keys` over the recipe that their `extend` names."""
    name = keys.pop("extend", None)
    if not isinstance(name, str | None):
        raise BadInput("extend should name one recipe.")
    base = Recipe() if name is None else read_recipe(find_recipe(name, folder), extended_by)
    return replace(base, own=merge(base.own, _with_epochs_alone(keys)))


def _with_epochs_alone(keys: Keys) -> Keys:
    """Let `stop.epochs` replace the counts in the layers below, which would cut it short."""
    given = [key for key in keys if key.endswith("stop.epochs") and keys[key] is not None]
    counts = (key.removesuffix("epochs") + unit for key in given for unit in ("steps", "updates"))
    return keys | {key: None for key in counts if key not in keys}


def _stage_of(key: str) -> str | None:
    return key.split(".")[1] if key.startswith(_STAGES) and key != STAGE_ORDER else None


def _stage_layer(keys: Keys, name: str, *, is_first: bool) -> Keys:
    common = {key: value for key, value in keys.items() if not key.startswith(_STAGES)}
    if not is_first:
        common.pop("init", None)
    own = {key.split(".", 2)[2]: value for key, value in keys.items() if _stage_of(key) == name}
    return {key: value for key, value in common.items() if key not in own} | own
