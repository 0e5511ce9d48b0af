"""Converts an RLlib PPO checkpoint to one of ours, with the keys that rebuild its model and env.

This is the one place where RLlib's pickles are loaded. Restoring an `Algorithm` instead would start
a Ray, and make its environments.
"""

import inspect
import math
import pickle
import reprlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box
from ray.rllib.algorithms.ppo import PPO as RllibPPO  # noqa: N811
from ray.rllib.connectors import env_to_module, module_to_env
from ray.rllib.connectors.common.flatten_observations import FlattenObservations
from ray.rllib.core.rl_module import MultiRLModule, RLModule, RLModuleSpec
from ray.rllib.utils.filter import RunningStat
from ray.rllib.utils.numpy import SMALL_NUMBER

from tiltyard.core import references
from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array, Weights
from tiltyard.core.references import is_unimportable, reference_to
from tiltyard.core.spaces import ActionLayout, ObservationLayout, Spaces
from tiltyard.core.spaces.trees import Space
from tiltyard.envs.source import EnvConfig
from tiltyard.integrations.rllib.exporting import TiltyardModule
from tiltyard.integrations.rllib.model import (
    RLModuleFactory,
    as_dict,
    holds_floats,
    is_flat,
    refuse_offsets,
)
from tiltyard.integrations.rllib.registry import find_registered
from tiltyard.policies.blueprint import Blueprint, check_shapes, read_weights
from tiltyard.policies.ppo import PPO, PPOConfig
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.paths import CONSTRUCTOR, RLLIB_PREFIX, STATES

# The names of the module's weights, and of the filter's, begin with these.
_MODULE_PREFIX, _FILTER_PREFIX = "model.module.", "model.observations.filter."
# Their effect is all in the weights, so nothing is lost without them.
_INITIAL_ONLY = ("_initializer", "_initializer_kwargs", "log_std_clip_param")
_MODULES_FOLDER = Path("learner_group/learner/rl_module")
_DEFAULT_POLICY = "default_policy"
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
class ImportedCheckpoint:
    """An RLlib checkpoint as a `Checkpoint`, with what is needed to evaluate or train it."""

    checkpoint: Checkpoint
    spec: RLModuleSpec
    options: dict[str, Any]
    env: "_StoredEnv"
    gamma: float | None  # Its critic learned with this discount.
    has_critic: bool
    may_lack_its_filter: bool

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Import the checkpoint of an algorithm, or of a module that was saved alone."""
        algorithm, module_folder = _locate(folder)
        config = _ppo_config(algorithm) if algorithm else {}
        module = _Component.read(module_folder)
        spec = _spec_of(module)
        connectors = _StoredConnectors.read(algorithm) if algorithm else _assumed_connectors(module)
        refuse_offsets(connectors.action_space)
        spaces = Spaces(
            ObservationLayout(connectors.observation_space, reads_grids=False),
            ActionLayout(connectors.action_space),
        )
        weights = _new_weights(spec, connectors.options, spaces)
        weights |= _read_weights(module, connectors, weights)
        checkpoint = Checkpoint(0, 0, {"policy": {"name": "ppo"}}, spaces.to_json(), weights)
        has_critic = not module.keywords.get("inference_only")
        env = _StoredEnv(config.get("env"), config.get("env_config") or {})
        gamma = config.get("gamma")
        is_doubtful = not algorithm and _looks_filtered(module)
        return cls(checkpoint, spec, connectors.options, env, gamma, has_critic, is_doubtful)

    def keys_to_play(self, given: Mapping[str, Any], *, needs_env: bool) -> dict[str, Any]:
        """Return defaults for evaluation, below the `given` values. They cannot be stored."""
        self._refuse_lost_filter(given)
        model = {"policy.model": reference_to(self.spec), "policy.model_kwargs": self.options}
        return (self.env.keys(given.get("env")) if needs_env else {}) | model

    def keys_to_train(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return defaults for a new run, which stores them and so never needs a pickle again."""
        self._refuse_lost_filter(given)
        if not self.has_critic:
            warnings.warn("The module is inference_only, so its critic starts anew.", stacklevel=1)
        # The policy learned from raw observations, and the critic from raw rewards.
        raw = {"policy.normalise_observations": False, "policy.normalise_rewards": False}
        model = _model_keys(self.spec, self.options, given.get("policy", {}))
        discount = {} if self.gamma is None else {"policy.gamma": float(self.gamma)}
        return self.env.keys(given.get("env")) | model | raw | discount

    def _refuse_lost_filter(self, given: Mapping[str, Any]) -> None:
        options = given.get("policy", {}).get("model_kwargs") or {}
        if self.may_lack_its_filter and "filter_clip" not in options:
            raise BadInput(
                "The module's observations lie within -10 and 10, as a MeanStdFilter's do. If it "
                "learned behind one, give the algorithm's checkpoint, which has the statistics. "
                "If it did not, give policy.model_kwargs.filter_clip=null."
            )


@dataclass(frozen=True)
class _Component:
    """One `Checkpointable` of RLlib's: its class, its constructor's arguments and its folder."""

    folder: Path
    kind: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Unpickle the class and the arguments that `folder` holds."""
        stored = _unpickle(folder / CONSTRUCTOR)
        match stored:
            case {"class": type() as kind, "ctor_args_and_kwargs": (arguments, keywords)}:
                return cls(folder, kind, tuple(arguments), keywords)
        raise BadInput(f"{folder / CONSTRUCTOR} is not as RLlib writes it.")


@dataclass(frozen=True)
class _StoredConnectors:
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
        env_pipeline = _Component.read(runner / "env_to_module_connector")
        action_pipeline = _Component.read(runner / "module_to_env_connector")
        connectors = _supported_connectors(env_pipeline) | _supported_connectors(action_pipeline)
        actions = connectors.get(module_to_env.NormalizeAndClipActions, {})
        options = {
            "flatten_observations": FlattenObservations in connectors,
            "normalize_actions": bool(actions.get("normalize_actions")),
        }
        observation_space, action_space = env_pipeline.arguments
        if FlattenObservations in connectors:
            refuse_offsets(observation_space)
        if env_to_module.MeanStdFilter not in connectors:
            return cls(observation_space, action_space, options)
        filters_first = next(iter(connectors)) is env_to_module.MeanStdFilter
        if filters_first and not holds_floats(observation_space):
            what = f"MeanStdFilter on {observation_space}, not on a Box of floats"
            raise _unsupported(env_pipeline, what)
        clip, statistics = _read_filter(env_pipeline)
        return cls(observation_space, action_space, options | {"filter_clip": clip}, statistics)


def _ppo_config(folder: Path) -> Mapping[str, Any]:
    algorithm = _Component.read(folder)
    if not issubclass(algorithm.kind, RllibPPO):
        raise BadInput(f"{folder} is a checkpoint of {algorithm.kind.__name__}, not of PPO.")
    config: Mapping[str, Any] = algorithm.arguments[0]
    return config


def _spec_of(module: _Component) -> RLModuleSpec:
    if issubclass(module.kind, MultiRLModule):
        raise BadInput(f"{module.folder} is multi-agent. A run has one agent.")
    if not issubclass(module.kind, RLModule):
        raise BadInput(f"{module.folder} holds a {module.kind.__name__}, not PPO or an RLModule.")
    catalog = module.keywords.get("catalog_class")
    # This is a catalog's default, not PPO's.
    defaults = {"vf_share_layers": True} if catalog else {}
    model_config = defaults | as_dict(module.keywords.get("model_config"))
    return RLModuleSpec(module.kind, model_config=model_config, catalog_class=catalog)


def _assumed_connectors(module: _Component) -> _StoredConnectors:
    """Return RLlib's default connectors, with flattening if the environment needs it."""
    observation, action = map(module.keywords.get, ("observation_space", "action_space"))
    if observation is None or action is None:
        raise BadInput(f"The RLModule in {module.folder} was saved without its spaces.")
    return _StoredConnectors(observation, action, {"flatten_observations": is_flat(observation)})


def _looks_filtered(module: _Component) -> bool:
    """Tell by the bounds that a MeanStdFilter gives. An export of ours has its filter inside."""
    space = module.keywords.get("observation_space")
    if module.kind.__name__ == TiltyardModule.__name__ or not isinstance(space, Box):
        return False
    return bool((space.low == -10).all() and (space.high == 10).all())


def _new_weights(spec: RLModuleSpec, options: dict[str, Any], spaces: Spaces) -> dict[str, Any]:
    config = PPOConfig(model_kwargs=options)
    with wrap_user_errors("RLModule"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # The checkpoint may lack a critic.
        blueprint = Blueprint(PPO(config, spaces), RLModuleFactory.of(spec, config))
        return read_weights(blueprint.network())


def _read_weights(module: _Component, connectors: _StoredConnectors, new: Weights) -> Weights:
    """Read the weights strictly. RLlib's own loading skips any that is missing or left over."""
    state = _unpickle(module.folder / f"{module.kind.STATE_FILE_NAME}.pkl")
    stored = {_MODULE_PREFIX + name: np.asarray(array) for name, array in state.items()}
    needed = stored if module.keywords.get("inference_only") else new
    names = (name for name in new if name.startswith(_MODULE_PREFIX) and name in needed)
    check_shapes({name: new[name].shape for name in names}, stored, module.folder)
    stored |= {_FILTER_PREFIX + name: array for name, array in connectors.statistics.items()}
    return {
        name: array.reshape(new[name].shape).astype(new[name].dtype)
        for name, array in stored.items()
    }


@dataclass(frozen=True)
class _StoredEnv:
    """A checkpoint's `env` and `env_config`, which become `env.id` and `env.kwargs`."""

    creator: object  # a registered name or a class, or None for a module that was saved alone
    options: Mapping[str, Any]

    @property
    def _id(self) -> str | None:
        name = reference_to(self.creator) if isinstance(self.creator, type) else self.creator
        return name if isinstance(name, str) and not is_unimportable(name) else None

    def keys(self, given: object) -> dict[str, Any]:
        """Return the keys that lie below the user's own `env.*`, which is `given`."""
        env = given if isinstance(given, Mapping) else {}
        chosen, user_kwargs = env.get("id") or self._id, env.get("kwargs") or {}
        if not (isinstance(chosen, str) and isinstance(user_kwargs, Mapping)):
            return {}
        is_another = chosen != self._id
        if is_another and (user_kwargs or not self.options):
            return {}
        if (argument := self._options_argument(chosen, env.get("module"))) is None:
            return {}
        given_options = user_kwargs.get(argument[0]) if argument else user_kwargs
        self._refuse_unstorable(given_options, ".".join(["env.kwargs", *argument]))
        kept = {
            key: _to_plain(value) for key, value in self.options.items() if _is_plain({key: value})
        }
        return {"env.id": chosen, "env.kwargs": {argument[0]: kept} if argument else kept}

    def _options_argument(self, chosen: str, module: object) -> list[str] | None:
        """Return the argument that takes them whole, none if each is one, or None if unwanted."""
        if chosen == self.creator:
            return []
        name = chosen.partition(":")[2]
        if not (name.isidentifier() or is_unimportable(chosen)):
            if isinstance(module, str):
                references.import_module(module, "env.module")
            return [] if find_registered(EnvConfig(id=chosen)) else None
        creator = references.resolve(chosen, "env.id")
        is_class = isinstance(creator, type)
        names = list(inspect.signature(creator.__init__ if is_class else creator).parameters)
        names = names[is_class:]
        is_the_same = getattr(creator, "__name__", "") == getattr(self.creator, "__name__", None)
        if is_the_same or names[:1] in (["config"], ["env_config"]):
            return names[:1]  # RLlib calls a class with the whole `env_config`.
        return [] if set(self.options) <= set(names) else None

    def _refuse_unstorable(self, given: object, parent: str) -> None:
        named = given if isinstance(given, Mapping) else {}
        for key, value in self.options.items():
            if key not in named and not _is_plain({key: value}):
                raise BadInput(
                    f"The checkpoint's env_config has a {type(value).__name__} as {key}, and a run "
                    f"stores only numbers, text, lists and mappings. Give it as {parent}.{key}, "
                    "or give another env.id that makes the whole environment itself."
                )


def _model_keys(
    spec: RLModuleSpec, options: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the model's keys. The user's `policy.*` in `given` may name a class instead."""
    kwargs = {**options, "model_config": _model_config(spec.model_config)}
    named = given.get("model_kwargs")
    if spec.catalog_class and not (isinstance(named, Mapping) and named.get("catalog_class")):
        key = "policy.model_kwargs.catalog_class"
        kwargs["catalog_class"] = _class_reference(spec.catalog_class, key)
    model = given.get("model") or _class_reference(spec.module_class, "policy.model")
    return {"policy.model": model, "policy.model_kwargs": kwargs}


def _class_reference(kind: Any, key: str) -> str:
    if is_unimportable(name := reference_to(kind)):
        raise BadInput(
            f"{kind.__name__} was defined inside the program that wrote this checkpoint, and a "
            f"run stores no code. Name it, as {key}=module:{kind.__name__}."
        )
    return name


def _model_config(values: Any) -> dict[str, Any]:
    for key, value in values.items():
        if not _is_plain(value) and not key.endswith(_INITIAL_ONLY):
            raise BadInput(
                f"The checkpoint can be evaluated, but no run can start from it: its model_config "
                f"has {key}={reprlib.repr(value)}, and a run stores only numbers, text, lists and "
                "mappings."
            )
    return {key: _to_plain(value) for key, value in values.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, float | np.floating):
        return math.isfinite(value)
    return isinstance(value, str | int | np.integer | np.bool_ | None)


def _to_plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpickle(path: Path) -> Any:
    """Load a pickle, and say what to do if it is missing or cannot be loaded."""
    if not path.is_file():
        is_msgpack = path.with_suffix(".msgpack").is_file()
        advice = "Save it without use_msgpack." if is_msgpack else "Copy the whole checkpoint."
        raise BadInput(f"{path} is missing. {advice}")
    references.add_deferred_folders()  # A pickle may name the user's modules.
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


def _locate(folder: Path) -> tuple[Path | None, Path]:
    """Return the algorithm's folder, if there is one, and the module's.

    A module inside an algorithm's checkpoint means nothing without that algorithm's connectors.
    """
    if not (folder / CONSTRUCTOR).is_file():
        raise _not_a_checkpoint(folder)
    inside = (_MODULES_FOLDER / _DEFAULT_POLICY).parts
    for depth in range(len(inside) + 1):
        root = Path(*folder.parts[: len(folder.parts) - depth])
        is_within = folder == root.joinpath(*inside[:depth])
        if is_within and (root / _MODULES_FOLDER).is_dir() and (root / CONSTRUCTOR).is_file():
            return root, _only_module(root / _MODULES_FOLDER)
    return None, _only_module(folder) if (folder / _DEFAULT_POLICY).is_dir() else folder


def _not_a_checkpoint(folder: Path) -> BadInput:
    if any((folder / name).exists() for name in STATES):
        return BadInput(f"{folder} is from RLlib's old API stack, which has no RLModule.")
    below = sorted(folder.glob(f"checkpoint_*/{CONSTRUCTOR}"))  # A Tune trial's folder has these.
    hint = f" Did you mean {RLLIB_PREFIX}{below[-1].parent}?" if below else ""
    return BadInput(f"{folder} is no RLlib checkpoint: it has no {CONSTRUCTOR}.{hint}")


def _only_module(folder: Path) -> Path:
    names = sorted(path.parent.name for path in folder.glob(f"*/{CONSTRUCTOR}"))
    if names != [_DEFAULT_POLICY]:
        raise BadInput(
            f"{folder} is multi-agent, with the modules {', '.join(names)}. A run has one agent."
        )
    return folder / _DEFAULT_POLICY


def _supported_connectors(pipeline: _Component) -> dict[type, dict[str, Any]]:
    """Return the arguments of each connector that changes anything, in their order."""
    connectors: dict[type, dict[str, Any]] = {}
    for kind, _, keywords in pipeline.keywords["connectors"]:
        if kind is env_to_module.AgentToModuleMapping:
            raise BadInput(f"{pipeline.folder.parent} is multi-agent. A run has one agent.")
        if kind in _PASS_THROUGH:
            continue
        if kind not in _SUPPORTED or kind in connectors:
            raise _unsupported(pipeline, kind.__name__)
        if keywords.get("keys_to_remove"):
            raise _unsupported(pipeline, f"{kind.__name__} with keys_to_remove")
        connectors[kind] = keywords
    return connectors


def _read_filter(pipeline: _Component) -> tuple[float, dict[str, Array]]:
    state = _unpickle(pipeline.folder / "MeanStdFilter/state.pkl")[None]  # the only agent's
    running = RunningStat.from_state(state["running_stats"][0])
    if running.n < 2:
        raise _unsupported(pipeline, "a MeanStdFilter that was saved without its statistics")
    mean = running.mean if state["de_mean_to_zero"] else np.zeros(running.shape)
    deviation = running.std + SMALL_NUMBER if state["de_std_to_one"] else np.ones(running.shape)
    clip = float(state["clip_by_value"] or np.finfo(np.float32).max)
    return clip, {"mean": mean, "deviation": deviation}


def _unsupported(pipeline: _Component, what: str) -> BadInput:
    return BadInput(
        f"{pipeline.folder} has {what}, without which the policy would act otherwise. Only one "
        "FlattenObservations, one MeanStdFilter and RLlib's default connectors are carried over."
    )
