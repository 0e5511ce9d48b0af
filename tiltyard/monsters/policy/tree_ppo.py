"""PPO in a game: attention over its entities, and one head for each level of its actions.

The loss and the update are PPO's own. Only the network and the distribution differ.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from tiltyard.core.payloads import Array, Settings
from tiltyard.core.spaces import Spaces
from tiltyard.monsters.game.outline import SLOTS, GameLayout
from tiltyard.monsters.policy.tree_distribution import TreeDistribution
from tiltyard.policies.base import CollectMode, TraceableEvalMode
from tiltyard.policies.networks.distributions import MASKED_LOGIT, mask_logits
from tiltyard.policies.networks.mlp import Mlp
from tiltyard.policies.ppo import PPO, PPOConfig, PPONetwork

HEADS, HEAD_WIDTH = 4, 16
# A learned logit stays within this bound on either side. Without it, a habit formed before a rule
# first fires would drown the rule's score, and what the rule asks for would never be tried.
MAX_LOGIT = 4.0


class EntityAttention(nn.Module):
    """GATv2 (Brody et al. 2021, arXiv:2105.14491) on the star from the chooser to each entity.

    The chooser's edge to itself carries nothing and scores 0, so an empty arena pools to zeros,
    and several entities weigh more than one.
    """

    def __init__(self, entity_width: int, own_width: int) -> None:
        super().__init__()
        self.entity = nn.Linear(entity_width, HEADS * HEAD_WIDTH, bias=False)
        self.own = nn.Linear(own_width, HEADS * HEAD_WIDTH)
        self.attention = nn.Linear(HEADS * HEAD_WIDTH, HEADS)
        nn.init.orthogonal_(self.entity.weight, 2**0.5)

    def forward(self, entities: Tensor, own: Tensor) -> Tensor:
        """Pool entities [B, slots, width], each led by a presence flag, into [B, pooled width]."""
        edges = (self.entity(entities) + self.own(own)[:, None]).relu_()
        scores = self.attention(edges).masked_fill(entities[:, :, :1] == 0, MASKED_LOGIT)
        weights = nn.functional.pad(scores, (0, 0, 0, 1)).softmax(1)[:, :-1, :, None]
        return (weights * edges.unflatten(2, (HEADS, HEAD_WIDTH))).sum(1).flatten(1)  # type: ignore[no-any-return]


class TreeModel(nn.Module):
    """An actor-critic with a logit for each node, so a head has its own weights per parent."""

    scale: Tensor
    named: Tensor

    def __init__(self, config: PPOConfig, spaces: Spaces) -> None:
        super().__init__()
        assert isinstance(spaces.outline, GameLayout)
        box = spaces.observation.space
        assert isinstance(box, Box)
        self.outline = outline = spaces.outline
        own = outline.own.stop - outline.own.start
        self.register_buffer("scale", torch.tensor(1 / np.maximum(-box.low, box.high)))
        named = torch.tensor(outline.tree.named.T, dtype=torch.float32)
        self.register_buffer("named", named, persistent=False)
        self.pool = EntityAttention(outline.entity_width, own)
        widths = own + HEADS * HEAD_WIDTH, *config.hidden
        self.actor = Mlp((*widths, len(outline.tree.nodes)), config.activation).orthogonalise(0.01)
        self.critic = Mlp((*widths, 1), config.activation).orthogonalise(1.0)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self.encode(features)
        return self.logits(encoded, features), self.critic(encoded).squeeze(1)

    def encode(self, features: Tensor) -> Tensor:
        """Return the chooser's own features beside the pooled entities."""
        slots, own = self.outline.entities, self.outline.own
        entities = features[:, slots].unflatten(1, (SLOTS, -1))
        if features.is_cpu:  # Shapes may vary here, so slots that no row fills are left out.
            filled = entities[:, :, 0].any(0).nonzero()
            entities = entities[:, : int(filled[-1]) + 1 if len(filled) else 1]
        scaled_own = features[:, own] * self.scale[own]
        pooled = self.pool(entities * self.scale[: self.outline.entity_width], scaled_own)
        return torch.cat([scaled_own, pooled], 1)

    def logits(self, encoded: Tensor, features: Tensor) -> Tensor:
        """Return each node's learned logit, and then each path's score from the rules.

        The scores are not learned, so a changed rule takes effect without training.
        """
        raw = self.actor(encoded)
        learned = raw * (1 + (raw / MAX_LOGIT).square()).rsqrt()
        return torch.cat([learned, features[:, self.outline.scores] @ self.named], 1)


class TreeNetwork(PPONetwork):
    """A `PPONetwork` whose actions are paths through a game's action tree."""

    model: TreeModel

    def __init__(self, model: nn.Module, config: PPOConfig, spaces: Spaces) -> None:
        # The declared ranges scale the features already.
        super().__init__(model, config.model_copy(update={"normalise_observations": False}), spaces)
        self.distribution = TreeDistribution(self.model.outline.tree)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.forward(features)

    def log_probs_and_entropies(
        self, outputs: Tensor, actions: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        assert masks is not None
        return self.distribution.log_probs_and_entropies(outputs, actions[:, 0].long(), masks)

    def choose(
        self, observations: Array, masks: Array | None, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """Return actions and log-probabilities: sampled with an `rng`, or else the likeliest."""
        features = torch.from_numpy(observations)
        logits = self.model.logits(self.model.encode(features), features).numpy()
        actions, log_probs = self.distribution.choose(logits, masks, rng)
        return actions[:, None].astype(np.float32), log_probs


class TreeCollect(CollectMode[PPOConfig, TreeNetwork]):
    """PPO's exploration in a game, which samples a path level by level."""

    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        actions, log_probs = self.network.choose(observations, masks, self.rng)
        return actions, {"log_prob": log_probs}


class TreeEval(TraceableEvalMode[PPOConfig, TreeNetwork]):
    """PPO's evaluation in a game, which takes the likeliest node at each level."""

    def act(self, observations: Array, masks: Array | None) -> Array:
        return self.network.choose(observations, masks, None)[0]

    def act_in_torch(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        model, constant = self.network.model, partial(torch.as_tensor, device=features.device)
        outline, width = model.outline, model.outline.entity_width
        # Unlike `encode`, this keeps every slot, since a trace needs fixed shapes.
        entities = features[:, outline.entities].reshape(-1, SLOTS, width) * model.scale[:width]
        own = (features * model.scale)[:, outline.own]
        outputs = model.logits(torch.cat([own, model.pool(entities, own)], 1), features)
        nodes = len(outline.tree.nodes)
        scores = mask_logits(outputs[:, nodes:], masks)
        for level_nodes, through, places in outline.tree.upper_levels():
            best = scores[:, constant(through)].amax(2)
            chosen = (outputs[:, constant(level_nodes)] + best).argmax(1, keepdim=True)
            scores = mask_logits(scores, chosen == constant(places))
        leaves = outputs[:, nodes - len(outline.tree.paths) : nodes]
        return (leaves + scores).argmax(1, keepdim=True).float(), None


class TreePPO(PPO):
    """PPO with the default model of a game."""

    collect_mode = TreeCollect
    eval_mode = TreeEval

    def default_model(self) -> nn.Module:
        return TreeModel(self.config, self.spaces)

    def network(self, model: nn.Module) -> nn.Module:
        return TreeNetwork(model, self.config, self.spaces)

    def prefers_cpu(self, network: nn.Module) -> bool:
        return True
