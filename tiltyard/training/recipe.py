"""Recipes: found by name or path, and laid over those that they extend."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.yaml_text import read_yaml
from tiltyard.recipes.shipped import shipped_recipes
from tiltyard.runs.paths import relocate_paths
from tiltyard.training.keys import Keys, flatten, merge
from tiltyard.training.spelling import RecipeLoader

MAX_EXTENDS = 16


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

    def succeeded_by(self, given: "Recipe | None") -> "Recipe":
        """For a resume. An upgrade of the shipped recipe is no edit of the user's."""
        if given is None:
            return self
        same = given.shipped_name == self.shipped_name
        return replace(given, shipped=self.shipped) if same else given


def read_recipe(path: Path, extended_by: tuple[Path, ...] = ()) -> Recipe:
    if path.resolve() in extended_by or len(extended_by) > MAX_EXTENDS:
        raise BadInput(f"{path} extends itself, or through more than {MAX_EXTENDS} recipes.")
    values = relocate_paths(
        read_yaml(path, RecipeLoader)
    )  # it may be the config.yaml of a job's run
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
