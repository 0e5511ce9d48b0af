"""A recipe with `stages`, taken apart into one recipe for each."""

from dataclasses import dataclass

from tiltyard.core.errors import unknown_name
from tiltyard.training.keys import STAGE_ORDER, Keys, merge
from tiltyard.training.recipe import Recipe

_PREFIX = "stages."


@dataclass(frozen=True)
class Stage:
    name: str
    recipe: Recipe
    overrides: Keys
    policy: object  # the name that was given for this stage alone, or None
    kind: str = ""  # generate, curate, text or control, once that is known
    is_in_pipeline: bool = False  # among stages of several kinds

    @property
    def keys(self) -> Keys:
        return merge(self.recipe.keys, self.overrides)


def stage_names(recipe: Recipe, overrides: Keys) -> list[str]:
    """A list says which stages run, and in what order. Without one, they run as they are named."""
    keys = recipe.keys | overrides
    known = list(dict.fromkeys(filter(None, map(_stage_of, keys))))
    names: list[str] = keys.get(STAGE_ORDER, known if any(map(_stage_of, recipe.keys)) else [])
    listed = [*recipe.shipped.get(STAGE_ORDER, ()), *recipe.keys.get(STAGE_ORDER, ()), *names]
    for name in known:
        if name not in listed:
            raise unknown_name("stage", name, names)
    return names


def split_stages(recipe: Recipe, overrides: Keys) -> list[Stage]:
    """Within the shipped recipe, the user's or the overrides, a stage's key beats a common one."""
    stages = []
    for place, name in enumerate(stage_names(recipe, overrides)):
        layers = recipe.shipped, recipe.own, overrides
        shipped, own, given = (_for_stage(keys, name, is_first=place == 0) for keys in layers)
        policy = (recipe.keys | overrides).get(f"{_PREFIX}{name}.policy.name")
        stages.append(Stage(name, Recipe(own, recipe.shipped_name, shipped), given, policy))
    return stages


def _stage_of(key: str) -> str | None:
    return key.split(".")[1] if key.startswith(_PREFIX) and key != STAGE_ORDER else None


def _for_stage(keys: Keys, name: str, *, is_first: bool) -> Keys:
    common = {key: value for key, value in keys.items() if not key.startswith(_PREFIX)}
    if not is_first:
        common.pop("init", None)
    own = {key.split(".", 2)[2]: value for key, value in keys.items() if _stage_of(key) == name}
    return {key: value for key, value in common.items() if key not in own} | own
