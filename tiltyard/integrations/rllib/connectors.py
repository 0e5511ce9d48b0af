"""What RLlib did to observations and actions outside the module: carried over, or refused."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from ray.rllib.connectors import env_to_module, module_to_env
from ray.rllib.connectors.common.flatten_observations import FlattenObservations
from ray.rllib.utils.filter import RunningStat
from ray.rllib.utils.numpy import SMALL_NUMBER

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces.trees import Space
from tiltyard.integrations.rllib.actions import refuse_offsets
from tiltyard.integrations.rllib.observations import holds_floats
from tiltyard.integrations.rllib.pickles import Part, unpickle

_PLUMBING = {  # they only move data about
    env_to_module.AddObservationsFromEpisodesToBatch,
    env_to_module.AddStatesFromEpisodesToBatch,
    env_to_module.AddTimeDimToBatchAndZeroPad,
    env_to_module.BatchIndividualItems,
    env_to_module.NumpyToTensor,
    module_to_env.GetActions,
    module_to_env.ListifyDataForVectorEnv,
    module_to_env.RemoveSingleTsTimeRankFromBatch,
    module_to_env.TensorToNumpy,
    module_to_env.UnBatchToIndividualItems,
}
_CARRIED = {FlattenObservations, env_to_module.MeanStdFilter, module_to_env.NormalizeAndClipActions}


@dataclass(frozen=True)
class Connectors:
    observation_space: Space  # the environment's
    action_space: Space
    options: dict[str, Any]  # for `policy.model_kwargs`
    statistics: dict[str, Array] = field(default_factory=dict)  # of the filter

    @classmethod
    def read(cls, algorithm: Path) -> Self:
        try:
            return cls._read(algorithm)
        except LookupError as error:
            raise BadInput(
                f"The connectors of {algorithm} lack {error}: it is from another version of Ray."
            ) from None

    @classmethod
    def _read(cls, algorithm: Path) -> Self:
        runner = algorithm / "env_runner" if (algorithm / "env_runner").is_dir() else algorithm
        inward = Part.read(runner / "env_to_module_connector")
        found = _carried(inward) | _carried(Part.read(runner / "module_to_env_connector"))
        actions = found.get(module_to_env.NormalizeAndClipActions, {})
        options = {
            "flatten_observations": FlattenObservations in found,
            "normalize_actions": bool(actions.get("normalize_actions")),
        }
        observation_space, action_space = inward.arguments
        if FlattenObservations in found:
            refuse_offsets(observation_space)
        if env_to_module.MeanStdFilter not in found:
            return cls(observation_space, action_space, options)
        if next(iter(found)) is env_to_module.MeanStdFilter and not holds_floats(observation_space):
            raise _refusal(inward, f"MeanStdFilter on {observation_space}, not on a Box of floats")
        clip, statistics = _read_filter(inward)
        return cls(observation_space, action_space, options | {"filter_clip": clip}, statistics)


def _carried(pipeline: Part) -> dict[type, dict[str, Any]]:
    """The arguments of each connector that changes anything, in their order."""
    found: dict[type, dict[str, Any]] = {}
    for kind, _, keywords in pipeline.keywords["connectors"]:
        if kind is env_to_module.AgentToModuleMapping:
            raise BadInput(f"{pipeline.folder.parent} is multi-agent. A run has one agent.")
        if kind in _PLUMBING:
            continue
        if kind not in _CARRIED or kind in found:
            raise _refusal(pipeline, kind.__name__)
        if keywords.get("keys_to_remove"):
            raise _refusal(pipeline, f"{kind.__name__} with keys_to_remove")
        found[kind] = keywords
    return found


def _read_filter(pipeline: Part) -> tuple[float, dict[str, Array]]:
    state = unpickle(pipeline.folder / "MeanStdFilter/state.pkl")[None]  # the only agent's
    seen = RunningStat.from_state(state["running_stats"][0])
    if seen.n < 2:
        raise _refusal(pipeline, "a MeanStdFilter that was saved without its statistics")
    statistics = {
        "mean": seen.mean if state["de_mean_to_zero"] else np.zeros(seen.shape),
        "deviation": seen.std + SMALL_NUMBER if state["de_std_to_one"] else np.ones(seen.shape),
    }
    return float(state["clip_by_value"] or np.finfo(np.float32).max), statistics


def _refusal(pipeline: Part, what: str) -> BadInput:
    return BadInput(
        f"{pipeline.folder} has {what}, without which the policy would act otherwise. Only one "
        "FlattenObservations, one MeanStdFilter and RLlib's default connectors are carried over."
    )
