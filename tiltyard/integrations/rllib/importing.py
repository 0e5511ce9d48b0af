"""An RLlib PPO checkpoint as one of ours, with the keys that rebuild its model."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box
from ray.rllib.algorithms.ppo import PPO as RllibPPO  # noqa: N811
from ray.rllib.core.rl_module import MultiRLModule, RLModule, RLModuleSpec

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Weights
from tiltyard.core.references import reference_to
from tiltyard.core.spaces import ActionLayout, ObservationLayout, Spaces
from tiltyard.integrations.rllib import storable
from tiltyard.integrations.rllib.actions import refuse_offsets
from tiltyard.integrations.rllib.connectors import Connectors
from tiltyard.integrations.rllib.env_config import StoredEnv
from tiltyard.integrations.rllib.exported import TiltyardModule
from tiltyard.integrations.rllib.maker import ModuleMaker, as_dict
from tiltyard.integrations.rllib.observations import is_flat
from tiltyard.integrations.rllib.pickles import Part, locate, unpickle
from tiltyard.policies.blueprint import Blueprint, check_shapes, read_weights
from tiltyard.policies.ppo import PPO, PPOConfig
from tiltyard.runs.checkpoints import Checkpoint

_MODULE, _FILTER = "model.module.", "model.observations.filter."  # before their weights' names


@dataclass(frozen=True)
class Imported:
    checkpoint: Checkpoint
    spec: RLModuleSpec
    options: dict[str, Any]
    env: StoredEnv
    gamma: float | None  # that its critic learned with
    has_critic: bool
    may_lack_its_filter: bool

    @classmethod
    def read(cls, folder: Path) -> Self:
        algorithm, module_folder = locate(folder)
        config = _ppo_config(algorithm) if algorithm else {}
        module = Part.read(module_folder)
        spec = _spec_of(module)
        connectors = Connectors.read(algorithm) if algorithm else _assumed_connectors(module)
        refuse_offsets(connectors.action_space)
        spaces = Spaces(
            ObservationLayout(connectors.observation_space), ActionLayout(connectors.action_space)
        )
        weights = _new_weights(spec, connectors.options, spaces)
        weights |= _read_weights(module, connectors, weights)
        checkpoint = Checkpoint(0, 0, {"policy": {"name": "ppo"}}, spaces.to_json(), weights)
        has_critic = not module.keywords.get("inference_only")
        of_algorithm = StoredEnv.of(config), config.get("gamma")
        is_doubtful = not algorithm and _looks_filtered(module)
        return cls(checkpoint, spec, connectors.options, *of_algorithm, has_critic, is_doubtful)

    def keys_to_play(self, given: Mapping[str, Any], *, needs_env: bool) -> dict[str, Any]:
        """To lie below the `given` values. They hold in this program alone."""
        self._refuse_lost_filter(given)
        model = {"policy.model": reference_to(self.spec), "policy.model_kwargs": self.options}
        return (self.env.keys(given.get("env")) if needs_env else {}) | model

    def keys_to_train(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A run stores them, and so needs neither the checkpoint nor a pickle again."""
        self._refuse_lost_filter(given)
        if not self.has_critic:
            warnings.warn("The module is inference_only, so its critic starts anew.", stacklevel=1)
        # The policy learned from raw observations, and the critic from raw rewards.
        raw = {"policy.normalise_observations": False, "policy.normalise_rewards": False}
        model = storable.model_keys(self.spec, self.options, given.get("policy", {}))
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


def _ppo_config(folder: Path) -> Mapping[str, Any]:
    algorithm = Part.read(folder)
    if not issubclass(algorithm.kind, RllibPPO):
        raise BadInput(f"{folder} is a checkpoint of {algorithm.kind.__name__}, not of PPO.")
    config: Mapping[str, Any] = algorithm.arguments[0]
    return config


def _spec_of(module: Part) -> RLModuleSpec:
    if issubclass(module.kind, MultiRLModule):
        raise BadInput(f"{module.folder} is multi-agent. A run has one agent.")
    if not issubclass(module.kind, RLModule):
        raise BadInput(f"{module.folder} holds a {module.kind.__name__}, not PPO or an RLModule.")
    catalog = module.keywords.get("catalog_class")
    defaults = {"vf_share_layers": True} if catalog else {}  # a catalog's own, unlike PPO's
    model_config = defaults | as_dict(module.keywords.get("model_config"))
    return RLModuleSpec(module.kind, model_config=model_config, catalog_class=catalog)


def _assumed_connectors(module: Part) -> Connectors:
    """For a module saved alone: RLlib's defaults, and flattening if the environment needs it."""
    observation, action = map(module.keywords.get, ("observation_space", "action_space"))
    if observation is None or action is None:
        raise BadInput(f"The RLModule in {module.folder} was saved without its spaces.")
    return Connectors(observation, action, {"flatten_observations": is_flat(observation)})


def _looks_filtered(module: Part) -> bool:
    """Tell by the bounds that a MeanStdFilter gives. An export of ours has its filter inside."""
    space = module.keywords.get("observation_space")
    if module.kind.__name__ == TiltyardModule.__name__ or not isinstance(space, Box):
        return False
    return bool((space.low == -10).all() and (space.high == 10).all())


def _new_weights(spec: RLModuleSpec, options: dict[str, Any], spaces: Spaces) -> dict[str, Any]:
    config = PPOConfig(model_kwargs=options)
    with wrap_user_errors("RLModule"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # for a critic that the checkpoint lacks
        blueprint = Blueprint(PPO(config, spaces), ModuleMaker.of(spec, config))
        return read_weights(blueprint.network())


def _read_weights(module: Part, connectors: Connectors, new: Weights) -> Weights:
    """Strictly, since RLlib's own loading passes over a weight that is missing or left over."""
    state = unpickle(module.folder / f"{module.kind.STATE_FILE_NAME}.pkl")
    found = {_MODULE + name: np.asarray(array) for name, array in state.items()}
    needed = found if module.keywords.get("inference_only") else new
    shapes = {name: new[name].shape for name in new if name.startswith(_MODULE) and name in needed}
    check_shapes(shapes, found, module.folder)
    found |= {_FILTER + name: array for name, array in connectors.statistics.items()}
    return {
        name: array.reshape(new[name].shape).astype(new[name].dtype)
        for name, array in found.items()
    }
