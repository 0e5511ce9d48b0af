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
from tiltyard.monsters.game.outline import SLOTS, ActionTree, GameLayout
from tiltyard.policies.base import CollectMode, TraceableEvalMode
from tiltyard.policies.networks.distributions import MASKED_LOGIT, mask_logits
from tiltyard.policies.networks.models import Mlp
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

    def sample(self, observations: Array, masks: Array | None) -> Array:
        return self.network.choose(observations, masks, self.rng)[0]

    def values(self, observations: Array, masks: Array | None) -> Array:
        return self.network.reward_scale.unscale(self.network(self.tensor(observations))[1].numpy())

    def probabilities(self, observations: Array, masks: Array | None) -> Array:
        rows, paths = len(observations), self.spaces.action.options
        allowed = self.tensor(np.ones((rows, paths), bool) if masks is None else masks)
        outputs = self.network(self.tensor(observations))[0]
        log_probs, _ = self.network.distribution.log_probs_and_entropies(
            outputs.repeat_interleave(paths, 0),
            torch.arange(paths).repeat(rows),
            allowed.repeat_interleave(paths, 0),
        )
        return (log_probs.double().exp().reshape(rows, paths) * allowed).numpy()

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
