"""A trained control policy in use: in the user's own program, and behind a server."""

import json
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.trees import Leaf, Space, assemble, categories, leaves, pick
from tiltyard.envs.wrappers import find_mask
from tiltyard.export.traceable import TraceablePolicy
from tiltyard.loop.config import RunConfig
from tiltyard.loop.local import Globals
from tiltyard.policies.base import EvalMode, Policy
from tiltyard.policies.blueprint import Blueprint, check_weights, write_weights
from tiltyard.policies.networks.normalisers import (
    ObservationNormaliser,
    RewardNormaliser,
    RewardScale,
)
from tiltyard.policies.registry import policy_of
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.base import StoredRun
from tiltyard.workloads.control.rllib import adapt_model
from tiltyard.workloads.serving import (
    RequestBody,
    ServingModel,
    join_requests,
    read_observations,
    require_route,
    split_actions,
)


class Agent:
    """A trained policy. It takes raw observations, and gives the environment's own actions.

    Give a method its `action_mask` if the mask is not in the observation.
    """

    def __init__(self, mode: EvalMode[Any, Any], run: StoredRun | None = None) -> None:
        self._mode = mode
        self._origin = run and (RunFolder(run.source).location, run.checkpoint.update)

    @property
    def model(self) -> nn.Module:
        """The trained torch module, which is the one that the agent acts with."""
        network: nn.Module = self._mode.network
        inner = getattr(network, "model", None)
        is_wrapped = getattr(policy_of(self._mode.config), "network", None) is not Policy.network
        return inner if is_wrapped and isinstance(inner, nn.Module) else network

    def features(self, observation: Any) -> Tensor:
        """Return an observation as `model` takes it: encoded, normalised, and a batch of one."""
        features = torch.from_numpy(self._encode_one(observation))
        normaliser = getattr(self._mode.network, "normaliser", None)
        return normaliser(features) if isinstance(normaliser, ObservationNormaliser) else features

    def act(self, observation: Any, action_mask: Any = None, *, deterministic: bool = True) -> Any:
        """Return the best action, or with `deterministic=False` one drawn from the policy."""
        features, masks = self._encode_one(observation), self._mask_of(observation, action_mask)
        return self._mode.spaces.action.decode(self._act(features, masks, deterministic))[0]

    def act_batch(
        self, observations: Any, action_masks: Any = None, *, deterministic: bool = True
    ) -> Any:
        """Return an action for each observation, in the form that a vector environment takes.

        The observations are a list, or a batch as a vector environment gives it.
        """
        try:
            features = self._encode(observations)
        except BadInput:
            if self._fits([observations]):
                raise BadInput("act_batch takes several observations. Give one to act.") from None
            raise
        if action_masks is None and isinstance(observations, list):
            action_masks = [find_mask(observation, None) for observation in observations]
        elif action_masks is None:
            action_masks = find_mask(observations, None)
        masks = self._encode_masks(action_masks, len(features))
        return self._mode.spaces.action.decode_batch(self._act(features, masks, deterministic))

    @torch.no_grad()
    def value(self, observation: Any, action_mask: Any = None) -> float:
        """Return the discounted return that the policy expects, in the rewards' own units."""
        features, masks = self._encode_one(observation), self._mask_of(observation, action_mask)
        scale = getattr(self._mode.network, "reward_scale", None)
        if self._origin and isinstance(scale, RewardScale) and scale.deviation == 0:
            _recover_scale(scale, *self._origin)
        return float(self._mode.values(features, masks).item())

    @torch.no_grad()
    def probabilities(self, observation: Any, action_mask: Any = None) -> Any:
        """Return how likely each option is with `deterministic=False`, nested as an action is.

        A Discrete has one array, a MultiDiscrete or MultiBinary a list of arrays, and a Box None.
        """
        layout = self._mode.spaces.action
        if not layout.choices:
            raise BadInput(
                f"Actions in {layout.space} are continuous, so none has a probability. "
                "Draw some with act(observation, deterministic=False)."
            )
        features, masks = self._encode_one(observation), self._mask_of(observation, action_mask)
        self._require_masks(masks)
        flat = self._mode.probabilities(features, masks)[0]
        choices = iter(np.split(flat, np.cumsum(layout.choices)[:-1]))
        parts = (_choices_of(leaf, choices) for _, leaf in leaves(layout.space))
        return assemble(layout.space, parts)

    def reset(self, done: Any = None) -> None:
        """Clear a recurrent policy's memory: all of it, or the rows of a batch that are `done`."""
        if done is None:
            self._mode.reset()
        elif np.asarray(done).dtype != bool or np.ndim(done) != 1:
            raise BadInput("done should have a bool for each environment of the batch.")
        else:
            self._mode.forget(np.flatnonzero(done))

    @torch.no_grad()
    def _act(self, features: Array, masks: Array | None, deterministic: bool) -> Array:
        self._require_masks(masks)
        if deterministic:
            return self._mode.act(features, masks)
        # Thus `torch.manual_seed` makes the draws repeat, whichever generator the mode uses.
        seed = int(torch.randint(2**62, ()))
        self._mode.rng.bit_generator.state = np.random.PCG64(seed).state
        return self._mode.sample(features, masks)

    def _encode_one(self, observation: Any) -> Array:
        try:
            return self._encode([observation])
        except BadInput as error:
            if not self._fits(observation):
                raise
            raise BadInput(f"{error} Give one observation, or a batch to act_batch.") from None

    def _fits(self, observations: Any) -> bool:
        try:
            self._encode(observations)
        except BadInput:
            return False
        return True

    def _encode(self, observations: Any) -> Array:
        layout = self._mode.spaces.observation
        if isinstance(observations, list) and observations:
            features = np.empty((len(observations), layout.size), np.float32)
            for observation, row in zip(observations, features, strict=True):
                layout.encode(observation, row)
        else:
            features = layout.encode_batch(observations, _batch_size(observations, layout.space))
        if not np.isfinite(features).all():
            row, feature = np.argwhere(~np.isfinite(features))[0]
            raise BadInput(f"The {layout.field_at(feature)} holds {features[row, feature]}.")
        return features

    def _mask_of(self, observation: Any, given: Any) -> Array | None:
        return self._encode_masks([find_mask(observation, None) if given is None else given], 1)

    def _encode_masks(self, masks: Any, count: int) -> Array | None:
        layout = self._mode.spaces.action
        if masks is None or not layout.choices:
            return None
        if isinstance(masks, list) or getattr(masks, "dtype", None) == np.dtype(object):
            if len(masks) != count:
                raise BadInput(f"action_masks has {len(masks)} masks for {count} observations.")
            if all(mask is None for mask in masks):
                return None
            flags = np.concatenate([layout.encode_masks(mask, 1) for mask in masks])
        else:
            flags = layout.encode_masks(masks, count)
        if layout.dead_ends(flags).any():
            raise BadInput("The action mask allows no action.")
        return flags

    def _require_masks(self, masks: Array | None) -> None:
        if masks is None and self._mode.spaces.masked:
            raise BadInput(
                "This policy learned with masks, and without one may take a forbidden action. "
                "Give an action_mask, which may allow every action."
            )


def _recover_scale(scale: RewardScale, run: Path | str, update: int) -> None:
    """Weights of format 1 lack the rewards' scale, but the state for a resume has it."""
    last = RunFolder.existing(run).checkpoints.newest("last", with_state=True)
    if last is None or "policies" in last.spaces:
        return
    if saved := last.state.get("learner", {}).get("mode", {}).get("reward_normaliser"):
        normaliser = RewardNormaliser(gamma=0)
        normaliser.load_state_dict({name: torch.tensor(saved[name]) for name in saved})
        scale.record(normaliser)
        if last.update != update:
            warnings.warn(
                f"These values are approximate: the weights are of update {update:,}, and this run "
                f"kept the scale of its rewards only for update {last.update:,}.",
                stacklevel=4,
            )


def _batch_size(observations: Any, space: Space) -> int:
    try:
        if count := len(pick(observations, next(leaves(space))[0])):
            return count
    except (LookupError, TypeError):
        pass
    raise BadInput(
        f"act_batch takes a list of one or more observations in {space}, or a batch of them as a "
        "vector environment gives it."
    )


def _choices_of(leaf: Leaf, choices: Iterator[Array]) -> Array | list[Array] | None:
    """Take the probabilities of one leaf's choices."""
    if isinstance(leaf, Box):
        return None
    own = list(islice(choices, len(categories(leaf)[0])))
    return own[0] if isinstance(leaf, Discrete) else own


class ServingPolicy(ServingModel):
    """A control policy behind a server, on a GPU if there is one."""

    def __init__(self, mode: EvalMode[Any, Any]) -> None:
        self._mode = mode
        self._traceable = TraceablePolicy(mode)
        self._spaces = mode.spaces
        if self._traceable.memory_size:
            raise BadInput("A server keeps no memory between requests. Export this policy as ONNX.")
        is_ours = self._traceable.has_torch_form  # A user's eval mode may compute in NumPy.
        self.device = "cuda" if is_ours and torch.cuda.is_available() else "cpu"
        self._traceable.to(self.device)

    def read(self, route: str, body: RequestBody) -> Any:
        require_route("act", route)
        listed = read_observations(body)
        observation_layout, action_layout = self._spaces.observation, self._spaces.action
        given_masks = body.get("action_masks") or [find_mask(item, None) for item in listed]
        if not isinstance(given_masks, list) or len(given_masks) != len(listed):
            raise BadInput("action_masks should have a mask for each observation.")
        features = np.empty((len(listed), observation_layout.size), np.float32)
        masks = np.ones((len(listed), action_layout.options), bool)
        for row, (observation, mask) in enumerate(zip(listed, given_masks, strict=True)):
            observation_layout.encode(observation, features[row])
            if mask is not None and action_layout.choices:
                masks[row] = action_layout.encode_masks(mask, 1)
            elif self._spaces.masked:
                raise BadInput("This policy learned with masks: give action_masks.")
        is_stuck = action_layout.choices and action_layout.dead_ends(masks).any()
        if is_stuck or not np.isfinite(features).all():
            raise BadInput("An observation holds what is no number, or its mask allows nothing.")
        return features, masks

    @torch.no_grad()
    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        features, masks = join_requests(requests)
        if self.device == "cpu":
            rows = self._mode.act(features, masks if masks.size else None)
        else:
            moved = (torch.tensor(item, device=self.device) for item in (features, masks))
            rows = self._traceable(*moved)[0].cpu().numpy()
        written = json.dumps(self._spaces.action.decode(rows), default=lambda array: array.tolist())
        return split_actions(json.loads(written), requests)


def load_eval_mode(config: RunConfig, saved: Checkpoint, source: str) -> EvalMode[Any, Any]:
    """Build the policy's eval mode with a checkpoint's weights. It needs no environment."""
    spaces = Spaces.from_json(saved.spaces)
    with Globals().in_use():
        mode = Blueprint.of(config.policy, spaces, adapt_model).eval_mode()
    check_weights(mode.network, saved.weights, source)
    write_weights(mode.network, saved.weights)
    return mode
