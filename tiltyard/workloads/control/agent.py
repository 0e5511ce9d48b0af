"""A trained control policy in use: in the user's own program, and behind a server."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.envs.wrappers import find_mask
from tiltyard.export.traceable import TraceablePolicy
from tiltyard.loop.config import RunConfig
from tiltyard.loop.local import Globals
from tiltyard.policies.base import EvalMode
from tiltyard.policies.blueprint import Blueprint, check_weights, write_weights
from tiltyard.runs.checkpoints import Checkpoint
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
    """A trained policy. It takes raw observations, and gives the environment's own actions."""

    def __init__(self, mode: EvalMode[Any, Any]) -> None:
        self._mode = mode

    @torch.no_grad()
    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the best action. Give `action_mask` if it is not in the observation."""
        spaces = self._mode.spaces
        features = np.empty((1, spaces.observation.size), np.float32)
        spaces.observation.encode(observation, features[0])
        if not np.isfinite(features).all():
            feature = int(np.isfinite(features[0]).argmin())
            field = spaces.observation.field_at(feature)
            raise BadInput(f"The {field} holds {features[0, feature]}.")
        masks = self._masks(find_mask(observation, None) if action_mask is None else action_mask)
        return spaces.action.decode(self._mode.act(features, masks))[0]

    def _masks(self, mask: Any) -> Array | None:
        spaces = self._mode.spaces
        if mask is None or not spaces.action.choices:
            if spaces.masked:
                raise BadInput(
                    "This policy learned with masks, and without one may take a forbidden action. "
                    "Give act an action_mask, which may allow every action."
                )
            return None
        masks = spaces.action.encode_masks(mask, 1)
        if spaces.action.dead_ends(masks).any():
            raise BadInput("The action mask allows no action.")
        return masks

    def reset(self) -> None:
        """Clear the memory of a recurrent policy. Call it before each episode."""
        self._mode.reset()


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
