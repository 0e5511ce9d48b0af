"""How `init` starts PPO, SAC or TD3 from a clone, which has an actor and no critic.

The new actor plays as the clone does. It explores only a little, and holds still until its critic
has learned what that play is worth. It is then let go by degrees, because the critic is still
wrong about every action that has not been tried.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Weights
from tiltyard.core.spaces import Spaces
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.blueprint import Blueprint, read_weights
from tiltyard.policies.ppo import PPOConfig, PPONetwork
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.control import rllib

_STD = 0.3  # Continuous actions are first explored with this deviation.
# A run that starts from a clone has these `policy.*` keys, unless the user gives others.
PPO_KEYS = {"critic_warmup": 4, "bc_coef": 3.0, "initial_std": _STD, "entropy_coef": 0.0}
PPO_KEYS |= {"lr": 5e-5, "epochs": 4, "minibatch": 256}  # A clone's sharp outputs need calm steps.
OFF_POLICY_KEYS = {
    "initial_entropy_coef": 0.01,
    # The pull fades by ratios, since the actor strays in inverse proportion to it.
    "bc_coef": {"start": 10.0, "end": 0.002, "steps": 50_000, "shape": "exponential"},
}
CRITIC_STEPS = 4000  # SAC's and TD3's critics take so many gradient steps before the actor does.
# The observations' statistics count for so many steps, since a shift in them changes the actions.
_SETTLED_COUNT = 1e7
_COUNT = "normaliser.moments.count"


def is_clone(config: Mapping[str, Any]) -> bool:
    """Return whether a stored config is that of behaviour cloning."""
    return bool(config.get("policy", {}).get("name") == "bc")


def keys_after_clone(config_type: type[PolicyConfig]) -> dict[str, Any]:
    """Return the keys of a policy that keep it from losing what the clone has learned."""
    if issubclass(config_type, PPOConfig):
        return dict(PPO_KEYS)
    return {key: OFF_POLICY_KEYS[key] for key in OFF_POLICY_KEYS.keys() & config_type.key_names()}


def new_network(blueprint: Blueprint, seed: int) -> Any:
    """Build a network whose weights follow from the run's seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seeds.generator(seed, "weights").integers(2**32)))
        return blueprint.network()


def take_over(clone: Checkpoint, policy: PolicyConfig, seed: int, source: str) -> Checkpoint:
    """Return the clone's checkpoint with the weights that `policy` starts from."""
    from tiltyard.policies.twin_critics import TwinCriticNetwork  # PPO alone does not need it.

    spaces = Spaces.from_json(clone.spaces)
    network = new_network(Blueprint.of(policy, spaces, rllib.adapt_model), seed)
    is_default_model = not clone.config["policy"]["model"]
    cloned = {name: array for name, array in clone.weights.items() if name != "log_std"}
    if isinstance(network, PPONetwork):
        cloned |= _head(cloned, slice(spaces.action.size)) if is_default_model else {}
    elif not isinstance(network, TwinCriticNetwork):
        raise BadInput(f"The weights of {source} can start only ppo, sac or td3.")
    elif is_default_model:
        cloned = _squashed_actor(cloned, spaces.action.size, network.outputs_per_action)
    else:
        raise BadInput(f"{source} has a model for PPO, which {policy.name} cannot take over.")
    if _COUNT in cloned:
        cloned[_COUNT] = np.array(_SETTLED_COUNT)
    new = read_weights(network)
    new = {name: new[name] for name in new if not name.startswith("normaliser.")}
    return replace(clone, weights=new | cloned)


def _head(weights: Weights, rows: slice) -> dict[str, Array]:
    """Return some rows of the weight and then of the bias of the actor's last layer."""
    layers = {name.rpartition(".")[0] for name in weights if "actor.layers." in name}
    last = max(layers, key=lambda layer: int(layer.rpartition(".")[2]))
    return {name: weights[name][rows] for name in (f"{last}.weight", f"{last}.bias")}


def _squashed_actor(weights: Weights, actions: int, outputs_per_action: int) -> dict[str, Array]:
    """Return an actor with the clone's squashed head, and for SAC a constant deviation."""
    head = _head(weights, slice(actions, None))
    if outputs_per_action == 2:
        for name, constant in zip(head, (0, math.log(_STD)), strict=True):
            head[name] = np.concatenate([head[name], np.full_like(head[name], constant)])
    actor = {name.replace("actor.", ""): array for name, array in {**weights, **head}.items()}
    return actor | {"actor_from": np.array(CRITIC_STEPS)}
