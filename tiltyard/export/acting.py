"""A policy's eval mode as torch operations alone, so that it can be traced or moved to a GPU."""

import copy
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.policy.tree_ppo import TreeEval
from tiltyard.policies.base import EvalMode
from tiltyard.policies.dqn import DQNEval
from tiltyard.policies.networks.distributions import MASKED_LOGIT
from tiltyard.policies.networks.normalisers import CLIP
from tiltyard.policies.ppo import PPOEval
from tiltyard.policies.ppo_lstm import RecurrentEval


class Acting(nn.Module):
    """From features, masks and memory to the rows of `EvalMode.act`, and the next memory."""

    memory_size = 0

    def __init__(self, mode: EvalMode[Any, Any]) -> None:
        super().__init__()
        self.mode, self.network, self.layout = mode, mode.network, mode.spaces.action

    def forward(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        return self.act(features, masks), memory

    def act(self, features: Tensor, masks: Tensor | None) -> Tensor:
        """A user's own mode, which is handed tensors where it expects arrays."""
        mode: Any = copy.copy(self.mode)
        mode.tensor = lambda given: given
        with mock.patch.object(Tensor, "numpy", lambda tensor: tensor):
            rows = mode.act(features, masks)
        if not isinstance(rows, Tensor):
            raise TypeError("its eval mode computes with NumPy, and not with torch alone")
        return rows.float()

    def normalised(self, features: Tensor) -> Tensor:
        if (scaling := self.network.normaliser.scaling()) is None:
            return features
        shift, scale = (constant(one, features) for one in scaling)
        return ((features - shift) / scale).clamp(-CLIP, CLIP)

    def most_likely(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        layout = self.layout
        firsts = np.cumsum([0, *self.layout.choices]).tolist()
        logits = _masked(outputs[:, : layout.options], masks)
        parts = [
            logits[:, first : first + count].argmax(1, keepdim=True).float()
            for first, count in zip(firsts, layout.choices, strict=False)
        ]
        means = [outputs[:, layout.options : layout.size]] if layout.continuous else []
        return torch.cat(parts + means, 1)


class _PPO(Acting):
    def act(self, features: Tensor, masks: Tensor | None) -> Tensor:
        return self.most_likely(self.network.model(self.normalised(features))[0], masks)


class _Recurrent(Acting):
    def __init__(self, mode: EvalMode[Any, Any]) -> None:
        super().__init__(mode)
        self.memory_size = 2 * mode.network.model.lstm.hidden_size

    def forward(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        outputs, _, after = self.network.model(self.normalised(features), memory)
        return self.most_likely(outputs, masks), after


class _DQN(Acting):
    def act(self, features: Tensor, masks: Tensor | None) -> Tensor:
        joint = self.network.actions
        values = self.network.model(self.normalised(features))
        if masks is not None:
            masks = masks.float()[:, constant(joint.options, features)].amin(2) > 0
        return constant(joint.actions, features)[_masked(values, masks).argmax(1)]


class _Tree(Acting):
    def act(self, features: Tensor, masks: Tensor | None) -> Tensor:
        model = self.network.model
        outline, scaled = model.outline, features * model.scale
        width = outline.entity_width
        entities = features[:, outline.entities].reshape(-1, SLOTS, width) * model.scale[:width]
        own = scaled[:, outline.own]
        outputs = model.logits(torch.cat([own, model.pool(entities, own)], 1), features)
        nodes = len(outline.tree.nodes)
        scores = _masked(outputs[:, nodes:], masks)
        for own_nodes, through, places in outline.tree.upper_levels():
            best = scores[:, constant(through, features)].amax(2)
            chosen = (outputs[:, constant(own_nodes, features)] + best).argmax(1, keepdim=True)
            scores = _masked(scores, chosen == constant(places, features))
        leaves: Tensor = outputs[:, nodes - len(outline.tree.paths) : nodes]
        return torch.add(leaves, scores).argmax(1, keepdim=True).float()


_KINDS: dict[type, type[Acting]] = {
    PPOEval: _PPO,
    RecurrentEval: _Recurrent,
    DQNEval: _DQN,
    TreeEval: _Tree,
}


def acting(mode: EvalMode[Any, Any]) -> Acting:
    return _KINDS.get(type(mode), Acting)(mode)


def constant(values: Any, beside: Tensor) -> Tensor:
    return torch.as_tensor(values, device=beside.device)


def _masked(values: Tensor, masks: Tensor | None) -> Tensor:
    return values if masks is None else torch.where(masks, values, MASKED_LOGIT)
