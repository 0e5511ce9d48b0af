"""A game's default model: attention over its entities, and a head for each level of its actions."""

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.monsters.game.outline import SLOTS, ActionTree, GameLayout
from tiltyard.policies.networks.distributions import MASKED_LOGIT
from tiltyard.policies.networks.models import Mlp
from tiltyard.policies.ppo import PPOConfig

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


class TreeDistribution(nn.Module):
    """A distribution over a tree's paths: one choice at each level, among the last one's children.

        p(path) = p(intent) p(tactic | intent) p(execution | intent, tactic)

    A node is open if the mask allows some path through it, and each softmax is over open nodes
    alone. So a level with one open node adds nothing to the log-probability, entropy or gradient.

    It takes a logit for each node, then a score for each path. A node's logit gains the best score
    of the allowed paths through it, so a rule that prefers a tactic also draws its intent.
    """

    siblings: Tensor  # [paths, depth, widest]: each choice's options, padded with a last node
    ancestors: Tensor  # [paths * depth]
    places: Tensor  # [paths, depth, 1]: the index of the path's own node among those

    def __init__(self, tree: ActionTree) -> None:
        super().__init__()
        taken, nodes = tree.ancestors, len(tree.nodes)
        parents = np.pad(taken[:, :-1], ((0, 0), (1, 0)), constant_values=nodes)  # the root
        families = [np.unique(taken[parents == node]) for node in range(nodes + 1)]
        self._children = np.full((nodes + 1, max(map(len, families))), nodes)
        for node, family in enumerate(families):
            self._children[node, : len(family)] = family
        self._depth, self._first_path = tree.depth, nodes - len(taken)
        siblings = self._children[parents]
        places = (siblings == taken[:, :, None]).argmax(2, keepdims=True)
        self._paths = len(taken)
        self._firsts = [np.unique(level, return_index=True)[1] for level in taken.T[:-1]]
        tables = {"siblings": siblings, "places": places, "ancestors": taken.ravel()}
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def log_probs_and_entropies(
        self, outputs: Tensor, paths: Tensor, masks: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return both as [B]. The entropy is summed over the choices along the path taken."""
        logits, scores = outputs[:, : -masks.shape[1]], outputs[:, -masks.shape[1] :].detach()
        scores = scores.masked_fill(~masks, MASKED_LOGIT).repeat_interleave(self._depth, 1)
        best = outputs.new_full((len(outputs), logits.shape[1] + 1), MASKED_LOGIT)
        best.scatter_reduce_(1, self.ancestors.expand_as(scores), scores, "amax")
        among = self.siblings[paths].flatten(1)
        gains = best.gather(1, among)
        is_closed = gains == MASKED_LOGIT
        options = logits.gather(1, among.clamp(max=logits.shape[1] - 1)) + gains
        options = options.masked_fill(is_closed, MASKED_LOGIT).unflatten(1, (self._depth, -1))
        # With so few options, torch's softmax is far quicker when the rows come last.
        logs = options.permute(1, 2, 0).contiguous().log_softmax(1)
        chosen = logs.gather(1, self.places[paths].permute(1, 2, 0))
        return chosen.sum((0, 1)), -(logs.clamp(min=-60).exp() * logs.clamp(min=-60)).sum((0, 1))

    def choose(
        self, outputs: Array, masks: Array | None, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """Return paths and log-probabilities. With no `rng`, take each level's likeliest node."""
        rows, (logits, scores) = np.arange(len(outputs)), np.hsplit(outputs, [-self._paths])
        scores = scores if masks is None else np.where(masks, scores, np.float32(MASKED_LOGIT))
        # Paths are in the tree's order, so those through a node lie together.
        best = [np.maximum.reduceat(scores, firsts, axis=1) for firsts in self._firsts]
        logits = np.pad(
            logits + np.hstack([*best, scores]), ((0, 0), (0, 1)), constant_values=MASKED_LOGIT
        )
        nodes, log_probs = np.full(len(logits), -1), np.zeros(len(logits), np.float32)
        for _ in range(self._depth):
            children = self._children[nodes].T  # [widest, rows]
            options = logits[rows, children]
            options -= options.max(0)
            totals = np.exp(options).cumsum(0)
            if rng is None:
                places = options.argmax(0)
            else:  # The draw is above 0 and at most the total, so never on a closed node.
                places = (totals < (1 - rng.random(len(rows))) * totals[-1]).sum(0)
            log_probs += options[places, rows] - np.log(totals[-1])
            nodes = children[places, rows]
        return nodes - self._first_path, log_probs
