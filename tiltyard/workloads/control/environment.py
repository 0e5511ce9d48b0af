"""Opens a run's environment, and checks it against the one that its weights were trained on."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.matching import other_bounds
from tiltyard.envs.normalisers import NORMALISERS
from tiltyard.envs.probe import Environment, probe
from tiltyard.envs.source import EnvSource
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.control import rllib
from tiltyard.workloads.control.config import ControlRun


def stored_spaces(environment: Environment) -> dict[str, Any]:
    """Return what a checkpoint keeps: the spaces, and what wrappers did beneath them."""
    wrappers = {
        "normalise": environment.source.keeps_normalisers and bool(environment.normalisers),
        "flattened_fields": list(environment.flattened_fields),
        "own_return": environment.is_metered or bool(environment.agents),
    }
    return environment.spaces.to_json() | {"wrappers": wrappers}


def count_returns_alike(spaces: Mapping[str, Any], others: Mapping[str, Any]) -> bool:
    """Return whether two checkpoints count returns alike.

    Format 1 counted what wrappers paid, and left out an agent's late rewards.
    """
    ours, theirs = (one.get("wrappers", {}).get("own_return", False) for one in (spaces, others))
    return bool(ours == theirs)


def find_environment(
    config: ControlRun,
    start: Checkpoint | None,
    source: str,
    prepare: Callable[[EnvSource], EnvSource],
) -> Environment:
    """Return the environment as the weights of `start` know it, or refuse it if it is another."""
    environment = probe(
        config.env,
        config.evaluation_envs.stop,
        rllib.find_env,
        config.collect.timeout,
        prepare,
        keeps_normalisers=start is not None and _learned_behind_normalisers(start, config),
    )
    if start is None:
        return environment
    trained, offered = Spaces.from_json(start.spaces), environment.spaces
    if "env" not in start.config and trained.observation.space.shape == (offered.observation.size,):
        trained = replace(trained, observation=offered.observation)  # RLlib has flattened it
    arranged = offered.arranged_as(trained, source)
    if difference := _difference_of_wrappers(start, config, environment):
        raise BadInput(f"The weights of {source} were trained with {difference}.")
    return replace(environment, spaces=arranged)


def _learned_behind_normalisers(start: Checkpoint, config: ControlRun) -> bool:
    """Weights of format 1, or of RLlib, learned behind a Normalize wrapper unless it is new."""
    before = [one["name"] for one in start.config.get("env", {}).get("wrappers", ())]
    now = [one.name for one in config.env.wrappers]
    is_added = "env" in start.config and any(
        kind.is_among(now) and not kind.is_among(before) for kind in NORMALISERS
    )
    return bool(start.spaces.get("wrappers", {}).get("normalise", not is_added))


def _difference_of_wrappers(
    start: Checkpoint, config: ControlRun, environment: Environment
) -> str | None:
    """Describe a change beneath the spaces that changes what the observation's numbers mean."""
    before, now = start.spaces.get("wrappers", {}), list(environment.flattened_fields)
    if (fields := before.get("flattened_fields")) and now and fields != now:
        return (
            f"FlattenObservation on the fields {', '.join(fields)}, where this environment has "
            f"{', '.join(now)}. Restore that order"
        )
    wrappers = config.to_values()["env"]["wrappers"]
    if "env" not in start.config or start.config["env"].get("wrappers", []) == wrappers:
        return None
    # Bounds may grow with a level's size, but those that a wrapper changes show a new scale.
    trained = Spaces.from_json(start.spaces).observation.space
    return other_bounds(trained, environment.spaces.observation.space)


def enable_normalisers(
    config: ControlRun, environment: Environment, start: Checkpoint | None, *, is_resumed: bool
) -> ControlRun:
    """Turn on those of the policy's normalisers that work in the place of a wrapper."""
    for kind in () if environment.source.keeps_normalisers else environment.normalisers:
        if not hasattr(config.policy, kind.key):
            raise BadInput(
                f"The statistics of {kind.name} can be saved only by a policy that has the key "
                f"{kind.key}, and {config.policy.name} has none. Leave that wrapper out."
            )
        is_fixed = is_resumed or kind.key == "normalise_observations"
        if start and is_fixed and start.config["policy"].get(kind.key) is not True:
            raise BadInput(
                f"These weights were trained without {kind.name} and without policy.{kind.key}. "
                "Leave that wrapper out, or start a run from new weights."
            )
        config = config.changed("policy", **{kind.key: True})
    return config
