"""Reads the files of an RLlib checkpoint. This is the one place where their pickles are loaded.

Restoring an `Algorithm` instead would start a Ray, and make its environments.
"""

import pickle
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
from tiltyard.core.references import add_deferred_folders
from tiltyard.core.spaces.trees import Space
from tiltyard.integrations.rllib.adapters import holds_floats, refuse_offsets
from tiltyard.runs.paths import CONSTRUCTOR, RLLIB_PREFIX, STATES

_MODULES = Path("learner_group/learner/rl_module")
_ONLY_MODULE = "default_policy"
_PASS_THROUGH = {  # These only move data about.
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
_SUPPORTED = {
    FlattenObservations,
    env_to_module.MeanStdFilter,
    module_to_env.NormalizeAndClipActions,
}


@dataclass(frozen=True)
class Component:
    """One `Checkpointable` of RLlib's: its class, its constructor's arguments and its folder."""

    folder: Path
    kind: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Unpickle the class and the arguments that `folder` holds."""
        stored = unpickle(folder / CONSTRUCTOR)
        match stored:
            case {"class": type() as kind, "ctor_args_and_kwargs": (arguments, keywords)}:
                return cls(folder, kind, tuple(arguments), keywords)
        raise BadInput(f"{folder / CONSTRUCTOR} is not as RLlib writes it.")


def unpickle(path: Path) -> Any:
    """Load a pickle, and say what to do if it is missing or cannot be loaded."""
    if not path.is_file():
        is_msgpack = path.with_suffix(".msgpack").is_file()
        advice = "Save it without use_msgpack." if is_msgpack else "Copy the whole checkpoint."
        raise BadInput(f"{path} is missing. {advice}")
    add_deferred_folders()  # A pickle may name the user's modules.
    try:
        return pickle.loads(path.read_bytes())
    except ModuleNotFoundError as error:
        raise BadInput(
            f"{path} needs the module {error.name}. Install it, or give its folder as python_path."
        ) from None
    except Exception as error:
        raise BadInput(
            f"{path} cannot be loaded ({type(error).__name__}: {error}). It is damaged, or from "
            "another version of Python or Ray."
        ) from None


def locate(folder: Path) -> tuple[Path | None, Path]:
    """Return the algorithm's folder, if there is one, and the module's.

    A module inside an algorithm's checkpoint means nothing without that algorithm's connectors.
    """
    if not (folder / CONSTRUCTOR).is_file():
        raise _not_a_checkpoint(folder)
    inside = (_MODULES / _ONLY_MODULE).parts
    for depth in range(len(inside) + 1):
        root = Path(*folder.parts[: len(folder.parts) - depth])
        is_within = folder == root.joinpath(*inside[:depth])
        if is_within and (root / _MODULES).is_dir() and (root / CONSTRUCTOR).is_file():
            return root, _only_module(root / _MODULES)
    return None, _only_module(folder) if (folder / _ONLY_MODULE).is_dir() else folder


def _not_a_checkpoint(folder: Path) -> BadInput:
    if any((folder / name).exists() for name in STATES):
        return BadInput(f"{folder} is from RLlib's old API stack, which has no RLModule.")
    below = sorted(folder.glob(f"checkpoint_*/{CONSTRUCTOR}"))  # A Tune trial's folder has these.
    hint = f" Did you mean {RLLIB_PREFIX}{below[-1].parent}?" if below else ""
    return BadInput(f"{folder} is no RLlib checkpoint: it has no {CONSTRUCTOR}.{hint}")


def _only_module(folder: Path) -> Path:
    names = sorted(path.parent.name for path in folder.glob(f"*/{CONSTRUCTOR}"))
    if names != [_ONLY_MODULE]:
        raise BadInput(
            f"{folder} is multi-agent, with the modules {', '.join(names)}. A run has one agent."
        )
    return folder / _ONLY_MODULE


@dataclass(frozen=True)
class StoredConnectors:
    """What a checkpoint's connectors did to observations and actions outside the module."""

    observation_space: Space  # the environment's
    action_space: Space
    options: dict[str, Any]  # for `policy.model_kwargs`
    statistics: dict[str, Array] = field(default_factory=dict)  # of the filter

    @classmethod
    def read(cls, algorithm: Path) -> Self:
        """Read an algorithm's connector pipelines, and refuse what cannot be reproduced."""
        try:
            return cls._read(algorithm)
        except LookupError as error:
            raise BadInput(
                f"The connectors of {algorithm} lack {error}: it is from another version of Ray."
            ) from None

    @classmethod
    def _read(cls, algorithm: Path) -> Self:
        runner = algorithm / "env_runner" if (algorithm / "env_runner").is_dir() else algorithm
        env_pipeline = Component.read(runner / "env_to_module_connector")
        found = _supported_connectors(env_pipeline) | _supported_connectors(
            Component.read(runner / "module_to_env_connector")
        )
        actions = found.get(module_to_env.NormalizeAndClipActions, {})
        options = {
            "flatten_observations": FlattenObservations in found,
            "normalize_actions": bool(actions.get("normalize_actions")),
        }
        observation_space, action_space = env_pipeline.arguments
        if FlattenObservations in found:
            refuse_offsets(observation_space)
        if env_to_module.MeanStdFilter not in found:
            return cls(observation_space, action_space, options)
        if next(iter(found)) is env_to_module.MeanStdFilter and not holds_floats(observation_space):
            raise _unsupported(
                env_pipeline, f"MeanStdFilter on {observation_space}, not on a Box of floats"
            )
        clip, statistics = _read_filter(env_pipeline)
        return cls(observation_space, action_space, options | {"filter_clip": clip}, statistics)


def _supported_connectors(pipeline: Component) -> dict[type, dict[str, Any]]:
    """Return the arguments of each connector that changes anything, in their order."""
    found: dict[type, dict[str, Any]] = {}
    for kind, _, keywords in pipeline.keywords["connectors"]:
        if kind is env_to_module.AgentToModuleMapping:
            raise BadInput(f"{pipeline.folder.parent} is multi-agent. A run has one agent.")
        if kind in _PASS_THROUGH:
            continue
        if kind not in _SUPPORTED or kind in found:
            raise _unsupported(pipeline, kind.__name__)
        if keywords.get("keys_to_remove"):
            raise _unsupported(pipeline, f"{kind.__name__} with keys_to_remove")
        found[kind] = keywords
    return found


def _read_filter(pipeline: Component) -> tuple[float, dict[str, Array]]:
    state = unpickle(pipeline.folder / "MeanStdFilter/state.pkl")[None]  # the only agent's
    running = RunningStat.from_state(state["running_stats"][0])
    if running.n < 2:
        raise _unsupported(pipeline, "a MeanStdFilter that was saved without its statistics")
    statistics = {
        "mean": running.mean if state["de_mean_to_zero"] else np.zeros(running.shape),
        "deviation": running.std + SMALL_NUMBER
        if state["de_std_to_one"]
        else np.ones(running.shape),
    }
    return float(state["clip_by_value"] or np.finfo(np.float32).max), statistics


def _unsupported(pipeline: Component, what: str) -> BadInput:
    return BadInput(
        f"{pipeline.folder} has {what}, without which the policy would act otherwise. Only one "
        "FlattenObservations, one MeanStdFilter and RLlib's default connectors are carried over."
    )
