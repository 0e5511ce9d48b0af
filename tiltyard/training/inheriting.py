"""The keys that come with an earlier run's weights, since they say what those weights compute."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path
from tiltyard.loop.config import import_path_of
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.registry import policy_config_type
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import is_url, rllib_folder
from tiltyard.training.keys import Keys, merge, nest
from tiltyard.training.recipe import Recipe

_OF_THE_MODEL = ("hidden", "activation", "memory", "duelling", "normalise_observations")


def with_model_of_init(recipe: Recipe, overrides: Keys, *, offline: bool) -> Recipe:
    """Add the keys of the model that the run `init` trained. `offline` passes over one on S3."""
    init = (recipe.keys | overrides).get("init")
    if not isinstance(init, str) or rllib_folder(init) or (offline and is_url(init)):
        return recipe
    try:
        run = RunFolder.existing(init)
    except BadInput:  # An earlier stage may still make it. If not, reading its weights will fail.
        return recipe
    trained = run.read_config()
    if "task" not in trained:  # Only its model is taken over, and the folders with its code.
        taken = {key: one for key, one in trained.items() if key in ("python_path", "policy")}
        own = ["policy.model"] if (recipe.own | overrides).get("policy.model") else []
        approved_config(taken, run, ["policy.name", "policy.teacher", *own])
    return with_model_of(trained, f"init={init}", recipe, overrides)


def with_model_of(
    trained: Mapping[str, Any], source: str, recipe: Recipe, overrides: Keys
) -> Recipe:
    """Lay the model's keys from the config `trained` over a shipped recipe's, below the user's."""
    if "task" in trained or "policy" not in trained:  # A language model checks its own start.
        return recipe
    before, given = trained["policy"], nest(recipe.own, overrides).get("policy", {})
    if not isinstance(given, Mapping):
        return recipe
    values = nest(recipe.keys, overrides)
    extend_import_path([*import_path_of(values), *import_path_of(trained)])
    if issubclass(kind := policy_config_type(values.get("policy", {})), TextConfig):
        return recipe
    _refuse_another_activation(before, given, source)
    shared = before.keys() & kind.key_names()
    inherited = {name: before[name] for name in _OF_THE_MODEL if name in shared}
    inherited |= _own_model(before, given.get("model"))
    keys = {f"policy.{name}": value for name, value in inherited.items()}
    return replace(recipe, shipped=merge(recipe.shipped, keys))


def _own_model(before: Mapping[str, Any], given: object) -> dict[str, Any]:
    """Return the user's model and its arguments. A class may have moved to another module."""
    if not (model := before.get("model")):
        return {}
    arguments = {"model_kwargs": before["model_kwargs"]}
    if given:
        return arguments if _bare_name(str(given)) == _bare_name(model) else {}
    return {"model": model} | arguments  # one that cannot be imported is asked for again


def _bare_name(reference: str) -> str:
    return reference.rpartition(":")[2].partition(" (")[0]


def _refuse_another_activation(
    before: Mapping[str, Any], given: Mapping[str, Any], source: str
) -> None:
    """Refuse the one difference that the shapes of the weights do not show."""
    old, new = before.get("activation"), given.get("activation")
    is_default_model = (before.get("model") or "lstm").lower() == "lstm"
    if is_default_model and old and new and str(new).lower() != old:
        raise BadInput(
            f"The weights of {source} were trained with policy.activation={old}, and would "
            f"compute something else with {new}. Leave that key out."
        )
