"""PPO that keeps a monster in character, with a Lagrange multiplier for each behaviour of its lore.

    loss = PPO's loss + (the multipliers of the behaviours that apply) (q - 1 - log q)

Here q is the probability of acting in character.

The scheme is PPO-Lagrangian (Ray et al. 2019, "Benchmarking Safe Exploration in Deep RL"). But the
lore says of every action whether it is a lapse, so the penalty is exact and needs no cost critic.
The logarithm corrects a monster that is sure of its lapse, and would never sample the habit. The
penalty is flat at q = 1, so it leaves an action alive for the states in which the lore allows it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field
from torch import Tensor

from tiltyard.actors.collector import Collector
from tiltyard.actors.evaluator import Evaluation, Evaluator
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import (
    Array,
    Broadcast,
    Envelope,
    Metrics,
    PoolDraw,
    Segment,
    Settings,
    named_part,
)
from tiltyard.core.spaces import Spaces
from tiltyard.monsters.game.adherence import LORE_COMPLIANCE, LoreJudge
from tiltyard.monsters.policy.kernels.passes import Steps
from tiltyard.monsters.policy.kernels.ppo import TreePPOKernel
from tiltyard.monsters.policy.multipliers import LORE_COEF, LoreCommand
from tiltyard.monsters.policy.tree_ppo import TreeLearn, TreePPO
from tiltyard.policies.networks.distributions import MASKED_LOGIT
from tiltyard.policies.ppo import PPOConfig

_COLUMNS = "occasions", "in_character"
_TOLERANCE = 2  # Weights that lapse over so many times as often as the target allows fall short.


class LagrangianConfig(PPOConfig):
    """The `policy.*` keys of `ppo-lagrangian`, which its page in docs/algorithms describes."""

    lore_target: float = Field(0.95, gt=0, le=1)  # for each behaviour's `lore_compliance`
    lore_coef: float = Field(2.0, gt=0, le=1000)  # Every multiplier starts here.
    lore_lr: float = Field(1.0, ge=0, le=100)  # At 0, the multipliers stay as they start.

    workload: ClassVar[str] = "lagrangian"


class _LoreBatch(NamedTuple):
    """A `PPOBatch` with two more columns."""

    features: Any
    masks: Any
    actions: Any
    log_probs: Any
    advantages: Any
    values: Any
    returns: Any
    in_character: Any  # [B, actions], which is empty in a row that has no occasion
    lore_coefs: Any  # [B]: the sum of the multipliers of the row's occasions


class LagrangianLearn(TreeLearn):
    """PPO's update, with the penalty on the states in which the lore asks for something."""

    def setup(self) -> None:
        self.has_fixed_shapes = self.device == "cpu"  # A CUDA graph cannot hold the penalty.
        self._coefs = np.zeros(0, np.float32)
        super().setup()

    def update(self, data: Sequence[Segment], settings: Settings) -> Metrics:
        coefs = np.array(list(named_part(LORE_COEF, settings).values()), np.float32)
        is_actor_still = int(self._warm_start.done) < self.config.critic_warmup
        self._coefs = coefs * (not is_actor_still)
        return super().update(data, {name: settings[name] for name in self.settings})

    def _make_batch(self, segment: Segment) -> tuple[Any, float | None]:
        batch, explained_variance = super()._make_batch(segment)
        occasions, in_character = (np.concatenate(segment.columns[name]) for name in _COLUMNS)
        columns = in_character & occasions.any(1, keepdims=True), occasions @ self._coefs
        return _LoreBatch(*batch, *map(self._to_device, columns)), explained_variance

    def _minibatch_step(self, settings: Tensor, weights: Tensor, *columns: Any) -> tuple[Tensor]:
        batch: Any = _LoreBatch(*columns)
        outputs, values = self.network(batch.features)
        return (self._optimiser_step(outputs, values, batch, settings, weights),)

    def _loss(
        self, outputs: Tensor, values: Tensor, batch: Any, settings: Mapping[str, Tensor]
    ) -> Tensor:
        losses = super()._loss(outputs, values, batch, settings)
        rows, paths = batch.in_character.nonzero(as_tuple=True)
        if len(rows):
            weigh = self.network.log_probs_and_entropies
            each = outputs.new_full(batch.masks.shape, MASKED_LOGIT)
            each[rows, paths] = weigh(outputs[rows], paths[:, None], batch.masks[rows])[0]
            log_q = each.logsumexp(1) * batch.in_character.any(1)
            losses[0] += batch.lore_coefs * (log_q.expm1() - log_q)
        return losses

    def _make_kernel(self) -> TreePPOKernel:
        return _LagrangianKernel(self.network, self._start, self.config)


class _LagrangianKernel(TreePPOKernel):
    """The compiled epoch, with the penalty that `LagrangianLearn._loss` defines."""

    def _set_penalty(self, batch: Any, steps: Steps, rows: Array) -> tuple[float, Array]:
        log_q = self._passes.set_log_probs(steps, rows, batch.in_character[rows])
        coefs, growth = batch.lore_coefs[rows], np.expm1(log_q)
        return float(coefs @ (growth - log_q)), coefs * growth


class LagrangianPPO(TreePPO):
    """A monster that acts as `ppo` does in a game, with the same network."""

    config_type: ClassVar[Any] = LagrangianConfig
    learn_mode: ClassVar[Any] = LagrangianLearn
    command_mode: ClassVar[Any] = LoreCommand

    def __init__(self, config: Any, spaces: Spaces) -> None:
        if not spaces.outline or config.model:
            raise BadInput(
                "ppo-lagrangian trains a game's own network: give a game, and no policy.model."
            )
        super().__init__(config, spaces)


class LoreCollector(Collector):
    """A collector that adds the columns `occasions` and `in_character`, for the whole rollout."""

    def collect(
        self, broadcast: Broadcast, settings: Settings, draw: PoolDraw | None = None
    ) -> tuple[Envelope, Segment]:
        envelope, segment = super().collect(broadcast, settings, draw)
        assert segment.masks is not None
        judge: LoreJudge = self._envs.first.unwrapped.match.lore.judge
        features, masks = segment.observations[:-1], segment.masks[:-1]
        verdict = judge.judge(features.reshape(-1, features.shape[2]), np.concatenate(masks))
        occasions = verdict.occasions.reshape(*masks.shape[:2], len(judge.names))
        in_character = verdict.in_character.reshape(masks.shape) & masks
        columns = dict(zip(_COLUMNS, (occasions, in_character), strict=True))
        segment = replace(segment, columns={**segment.columns, **columns})
        return replace(envelope, size_bytes=segment.size_bytes), segment


class LoreEvaluator(Evaluator):
    """An evaluator under which weights that are out of character lose to any that are in it."""

    def __init__(self, target: float, *args: Any, cancelled: Callable[[], bool]) -> None:
        super().__init__(*args, cancelled=cancelled)  # type: ignore[misc]
        # Training holds the monster near the target, so its scores lie on either side of that.
        self._least = 1 - _TOLERANCE * (1 - target)

    def evaluate(self, broadcast: Broadcast) -> Evaluation:
        evaluation: Evaluation = super().evaluate(broadcast)
        share = evaluation.details[LORE_COMPLIANCE]
        return replace(evaluation, shortfall=0 if share is None else max(self._least - share, 0))
