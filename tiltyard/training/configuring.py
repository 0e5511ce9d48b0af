"""A run's config, from its recipe and overrides or from the run that it resumes."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path
from tiltyard.integrations.rllib.bridge import implied_keys
from tiltyard.loop.config import RunConfig, import_path_of
from tiltyard.policies.registry import find_policy, policy_config_type
from tiltyard.runs.folder import RunFolder
from tiltyard.training.inheriting import with_model_of_init
from tiltyard.training.keys import Keys, merge, nest
from tiltyard.training.recipe import Recipe
from tiltyard.training.resuming import Resume, head, with_schedules_spanning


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


def configure(
    recipe: Recipe | None, overrides: Keys, folder: RunFolder, *, offline: bool = False
) -> Configured:
    if folder.has_begun():
        resume = Resume(folder, recipe, overrides)
        config = RunConfig.build(nest(resume.keys))
        return Configured(config, resume.recipe, resume.all_overrides, resume.newly_overridden)
    if recipe is None:
        raise BadInput(f"{folder.location} was stopped before it began: give the recipe again.")
    recipe = _for_its_model(_for_its_policy(recipe, overrides), overrides)
    recipe = with_model_of_init(recipe, overrides, offline=offline)
    if implied := implied_keys(nest(recipe.keys, overrides)):  # the user's own keys still win
        recipe = replace(recipe, shipped=merge(recipe.shipped, implied))
    keys = with_schedules_spanning(recipe.keys, merge(recipe.keys, overrides))
    return Configured(RunConfig.build(nest(keys)), recipe, overrides)


def _for_its_model(recipe: Recipe, overrides: Keys) -> Recipe:
    """A user's own network may have been trained on raw features, and so gets those."""
    model, key = (recipe.own | overrides).get("policy.model"), "policy.normalise_observations"
    if str(model).lower() in ("none", "lstm") or not recipe.shipped.get(key):
        return recipe
    return replace(recipe, shipped=recipe.shipped | {key: False})


def _for_its_policy(recipe: Recipe, overrides: Keys) -> Recipe:
    """A shipped recipe serves another policy too, without the keys which that one lacks."""
    if not isinstance((recipe.own | overrides).get("policy.name"), str):
        return recipe
    known = policy_keys(recipe.keys | overrides)
    kept = [key for key in recipe.shipped if head(key) in known or not key.startswith("policy.")]
    return replace(recipe, shipped={key: recipe.shipped[key] for key in kept})


def policy_keys(keys: Keys) -> set[str]:
    """Those of the policy that `keys` names."""
    values = nest(keys)
    extend_import_path(import_path_of(values))
    return {f"policy.{key}" for key in policy_config_type(values.get("policy", {})).key_names()}
