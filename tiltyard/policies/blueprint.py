"""The blueprint from which each role builds its own mode, and the copying of weights."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tiltyard.core.config import parse_bool_arguments
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Weights
from tiltyard.core.plugins import load_plugin
from tiltyard.core.references import resolve
from tiltyard.core.spaces import Spaces
from tiltyard.policies.base import CollectMode, EvalMode, LearnMode, Policy, PolicyConfig
from tiltyard.policies.kernels.convolutions import compile_convolutions
from tiltyard.policies.networks.normalisers import REWARD_SCALE
from tiltyard.policies.ppo import PPO
from tiltyard.policies.ppo_lstm import RecurrentPPO
from tiltyard.policies.registry import find_policy
from tiltyard.policies.team import Team

Adapter = Callable[[Any, PolicyConfig], Any]  # This makes a factory of another framework's model.


@dataclass(frozen=True)
class Blueprint:
    """A policy with its model chosen, which is sent to every role."""

    policy: Policy[Any]
    model: Any  # This is a user's class, factory or instance, or None for the default model.

    @classmethod
    def of(cls, config: PolicyConfig, spaces: Spaces, adapt: Adapter | None = None) -> Self:
        """Choose the policy and the model that the config names for these spaces."""
        policy = find_policy(config.name)
        assert issubclass(policy, Policy)
        if (config.model or "").lower() == "lstm":
            return cls(_recurrent_policy(policy, config, spaces), None)
        model = resolve(config.model, "policy.model") if config.model else None
        model = adapt(model, config) if adapt else model
        if config.model_kwargs and (model is None or isinstance(model, nn.Module)):
            raise BadInput("policy.model_kwargs needs a class as policy.model.")
        variant = spaces.outline.policies.get(config.name) if spaces.outline else None
        if variant and model is None:
            return cls(load_plugin(variant)(config, spaces), None)
        return cls(policy(config, spaces), model)

    @property
    def config(self) -> PolicyConfig:
        """The `policy.*` keys."""
        config: PolicyConfig = self.policy.config
        return config

    def network(self) -> nn.Module:
        """Build a new network, in torch's eval mode."""
        # In training mode, dropout would make the policy that learns differ from one that acted.
        model = self._model().eval()
        if any(map(nn.parameter.is_lazy, model.parameters())):
            model(torch.zeros(1, self.policy.spaces.observation.size))  # This fixes their shapes.
        return self.policy.network(model).eval()

    def _model(self) -> nn.Module:
        if self.model is None:
            return self.policy.default_model()
        if isinstance(self.model, nn.Module):
            return copy.deepcopy(self.model).cpu()
        config, spaces = self.policy.config, self.policy.spaces
        signature = inspect.signature(self.model)
        try:
            signature.bind(spaces, **config.model_kwargs)
        except TypeError as error:
            raise BadInput(
                f"policy.model={config.model} is called with (spaces, **policy.model_kwargs), "
                f"which it does not take: {error}."
            ) from None
        kwargs = parse_bool_arguments(config.model_kwargs, signature.parameters)
        model = self.model(spaces, **kwargs)
        if not isinstance(model, nn.Module):
            raise BadInput(f"policy.model={config.model} should make a torch.nn.Module.")
        return model

    def learn_mode(
        self, network: Any, rng: np.random.Generator, device: str, team: Team
    ) -> LearnMode[Any, Any]:
        """Build the learn mode around the learner's network."""
        spaces, network = self.policy.spaces, self._with_kernels(network)
        return self.policy.learn_mode(self.config, spaces, network, rng, device, team=team)

    def collect_mode(self, rng: np.random.Generator) -> CollectMode[Any, Any]:
        """Build a collect mode with a network of its own."""
        network = self._with_kernels(self.network())
        return self.policy.collect_mode(self.policy.config, self.policy.spaces, network, rng)

    def _with_kernels(self, network: nn.Module) -> nn.Module:
        """An eval mode's network goes without, since it is exported and handed to users."""
        if getattr(self.config, "compiled", False):
            compile_convolutions(network)
        return network

    def eval_mode(self) -> EvalMode[Any, Any]:
        """Build an eval mode with a network of its own."""
        rng = np.random.default_rng(0)
        return self.policy.eval_mode(self.policy.config, self.policy.spaces, self.network(), rng)


def _recurrent_policy(policy: type[Policy[Any]], config: Any, spaces: Spaces) -> Policy[Any]:
    if policy is not PPO:
        raise BadInput(
            f"policy.model=lstm is for ppo. Give {config.name} its last few observations instead: "
            "'env.wrappers=[{FrameStackObservation: {stack_size: 4}}]'."
        )
    if config.model_kwargs:
        raise BadInput("policy.model=lstm takes policy.memory, and no policy.model_kwargs.")
    return RecurrentPPO(config, spaces)


def read_weights(network: nn.Module) -> dict[str, Array]:
    """Return a copy of the network's state as arrays."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def write_weights(network: nn.Module, weights: Weights) -> None:
    """Copy weights into the network in place, since a kernel may share the parameters' memory."""
    for name, tensor in network.state_dict().items():
        if name.endswith(REWARD_SCALE) and name not in weights:
            continue
        if tensor.is_cpu:
            tensor.numpy()[...] = weights[name]
        else:
            tensor.copy_(torch.tensor(weights[name]))


def weight_shapes(network: nn.Module) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor that weights for this network must have, by name."""
    return _shapes(network.state_dict())


def _shapes(weights: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(weights[name].shape) for name in weights if not name.endswith(REWARD_SCALE)}


def check_weights(network: nn.Module, weights: Weights, source: object) -> None:
    """Raise `BadInput`, naming `source`, if the weights do not fit the network."""
    check_shapes(weight_shapes(network), weights, source)


def check_shapes(wanted: dict[str, tuple[int, ...]], weights: Weights, source: object) -> None:
    """Raise `BadInput`, naming `source`, unless the weights have exactly these shapes."""
    shapes = _shapes(weights)
    for name in sorted(wanted | shapes):
        if wanted.get(name) != shapes.get(name):
            raise BadInput(
                f"The weights of {source} do not fit this model: {name} is "
                f"{shapes.get(name, 'absent')} there and {wanted.get(name, 'absent')} here."
            )
