"""A run's config, from its recipe and overrides or from the run that it resumes."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tiltyard.api.resuming import Resume
from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path, import_folder
from tiltyard.core.runs.folder import RunFolder
from tiltyard.envs.source import EnvSource
from tiltyard.loop.config import RunConfig, import_path_of
from tiltyard.policies.registry import find_policy
from tiltyard.recipes.reading import Keys, Recipe, nest


@dataclass(frozen=True)
class Configured:
    config: RunConfig
    recipe: Recipe
    overrides: Keys
    newly_overridden: set[str] = field(default_factory=set)

    @property
    def _settings(self) -> tuple[str, ...]:
        return find_policy(self.config.policy.name).settings()

    @property
    def reclaimed(self) -> list[str]:
        """Settings that an override has now changed, over any earlier `set`."""
        return [name for name in self._settings if f"policy.{name}" in self.newly_overridden]

    def origin(self) -> dict[str, Any]:
        """For run.json."""
        ranges = {name: self.config.policy.range_of(name) for name in self._settings}
        ends = {name: [one.low, one.high] for name, one in ranges.items() if one}
        return {"recipe": asdict(self.recipe), "overrides": self.overrides, "settings": ends}


def configure(recipe: Recipe | None, overrides: Keys, folder: RunFolder) -> Configured:
    if folder.has_begun():
        resume = Resume(folder, recipe, overrides)
        config = RunConfig.build(nest(resume.keys))
        return Configured(config, resume.recipe, resume.all_overrides, resume.newly_overridden)
    if recipe is None:
        raise BadInput(f"{folder.path} was stopped before it began: give the recipe again.")
    recipe = _for_its_policy(recipe, overrides)
    return Configured(RunConfig.build(nest(recipe.keys, overrides)), recipe, overrides)


def _for_its_policy(recipe: Recipe, overrides: Keys) -> Recipe:
    """A shipped recipe serves another policy too, without the keys which that one lacks."""
    name = (recipe.own | overrides).get("policy.name")
    if not isinstance(name, str):
        return recipe
    extend_import_path(import_path_of(nest(recipe.keys, overrides)))
    known = {f"policy.{key}" for key in find_policy(name).config_type.key_names()}
    kept = [key for key in recipe.shipped if key in known or not key.startswith("policy.")]
    return replace(recipe, shipped={key: recipe.shipped[key] for key in kept})


def with_origins_of_code(config: RunConfig, source: EnvSource) -> RunConfig:
    """Notes where the user's code was found, so that the run opens from any folder or program."""
    env = config.env.model_copy(update={"module": config.env.module or source.registered_by})
    references = env.id, f"{env.module}:", config.policy.name, config.policy.model or ""
    folders = dict.fromkeys([*config.python_path, *filter(None, map(import_folder, references))])
    return config.model_copy(update={"env": env, "python_path": tuple(folders)})
