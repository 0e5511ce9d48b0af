"""PPO with a memory, for `policy.model=lstm`.

Collectors record the memory that each step began with. The learner cuts the steps into sequences
within one episode, and replays each from the memory recorded at its start.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core.errors import BadInput, count_noun
from tiltyard.core.payloads import Array, Segment, Settings
from tiltyard.policies.kernels.ppo import PPOBatch
from tiltyard.policies.networks.distributions import most_likely_in_torch
from tiltyard.policies.networks.models import LstmActorCritic
from tiltyard.policies.ppo import PPO, PPOCollect, PPOEval, PPOLearn, PPONetwork


class RecurrentLearn(PPOLearn):
    """PPO's update, with minibatches of whole sequences."""

    has_fixed_shapes = False

    def setup(self) -> None:
        for key in (key for key in ("start_kl_coef", "bc_coef") if getattr(self.config, key)):
            raise BadInput(f"policy.{key} needs a model without memory, not lstm.")
        super().setup()

    def _epoch(self, batch: PPOBatch, rows: Array, settings: Settings) -> Array:
        sequences = [self._sequences[index] for index in self.rng.permutation(len(self._sequences))]
        firsts = np.cumsum([0, *map(len, sequences[:-1])])
        cuts = np.unique(firsts.searchsorted(self._minibatch_bounds(len(rows))))
        packed_settings = self._pack_settings(settings)
        return self._mean_metrics(
            [self._sequence_step(batch, sequences[a:b], packed_settings) for a, b in pairwise(cuts)]
        )

    def _sequence_step(self, batch: PPOBatch, sequences: list[Array], settings: Tensor) -> Tensor:
        own = sequences[self.team.share(len(sequences))]
        weight = 1 / sum(map(len, sequences)) if own else 0.0
        own = own or sequences[:1]  # A learner with no share must still join the gradient's sum.
        lengths = [len(sequence) for sequence in own]
        rows = self._to_device(np.concatenate(own))
        memory = self._memory[self._to_device(np.array([sequence[0] for sequence in own]))]
        places = np.concatenate(list(map(np.arange, lengths))), np.arange(len(own)).repeat(lengths)
        chosen: Any = PPOBatch._make(None if column is None else column[rows] for column in batch)
        outputs, values, _ = self.network.model(
            self._unpack(chosen.features), memory, tuple(map(self._to_device, places)), max(lengths)
        )
        weights = torch.full_like(values, weight)
        return self._optimiser_step(outputs, values, chosen, settings, weights)

    def _values(self, segment: Segment, features: Tensor, endings: Tensor) -> tuple[Array, Array]:
        self._sequences = cut_sequences(segment, self.config.sequence)
        self._memory = self._to_device(segment.columns["memory"]).flatten(0, 1)
        steps, count = segment.valid.shape
        values, after = self._values_and_memory(features[: steps * count], self._memory)
        places = self._to_device(segment.ending_places @ [count, 1])
        following, _ = self._values_and_memory(
            torch.cat([features[steps * count :], endings]),
            torch.cat([after[-count:], after[places]]),
        )
        return np.concatenate([values, following[:count]]), following[count:]

    @torch.no_grad()
    def _values_and_memory(self, features: Tensor, memory: Tensor) -> tuple[Array, Tensor]:
        size = max(self.config.minibatch, 256)
        chunks = [
            self.network.model(self._unpack(rows), before)
            for rows, before in zip(features.split(size), memory.split(size), strict=True)
        ]
        _, values, after = map(torch.cat, zip(*chunks, strict=True))
        return values.cpu().numpy(), after


def cut_sequences(segment: Segment, longest: int) -> list[Array]:
    """Return the valid steps' rows in a flat [T, N] batch, as sequences within one episode."""
    count = segment.valid.shape[1]
    opens = np.ones_like(segment.valid)
    opens[1:] = (segment.ended | ~segment.valid)[:-1]
    envs, steps = np.nonzero(segment.valid.T)
    runs = np.split(steps * count + envs, np.flatnonzero(opens[steps, envs])[1:])
    return [run[first : first + longest] for run in runs for first in range(0, len(run), longest)]


class RecurrentNetwork(PPONetwork):
    """A `PPONetwork` whose model takes and returns a memory."""

    def mean_std(self, features: Tensor) -> float:
        return self.log_std.detach().exp().mean().item()


class _Memory:
    """The LSTM's state while acting, with a row for each environment that begins at zero."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self.rows: Array | None = None

    def act(self, observations: Array) -> tuple[Array, Array]:
        """Advance the memory, and return the outputs and the memory that they came from."""
        before = self._present(len(observations))
        outputs, _, after = self.predict(observations)
        self.rows = after.numpy()
        return outputs.numpy(), before

    def predict(self, observations: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs, the values and the next memory, without advancing to it."""
        features = torch.tensor(self._network.normaliser.normalise(observations))
        before = torch.from_numpy(self._present(len(observations)))
        outputs, values, after = self._network.model(features, before)
        return outputs, values, after

    def _present(self, count: int) -> Array:
        if self.rows is None:
            return np.zeros((count, 2 * self._network.model.lstm.hidden_size), np.float32)
        if len(self.rows) != count:
            raise BadInput(
                f"This policy has a memory of {count_noun(len(self.rows), 'episode')}, and was "
                f"given {count_noun(count, 'observation')}. Call reset() to begin anew."
            )
        return self.rows

    def forget(self, rows: Array) -> None:
        if self.rows is not None:
            self.rows[rows] = 0


class RecurrentCollect(PPOCollect):
    """PPO's exploration, which also records the memory that each step began with."""

    def setup(self) -> None:
        super().setup()
        self._memory = _Memory(self.network)

    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        outputs, memory = self._memory.act(observations)
        actions, log_probs = self._sampler.sample(outputs, self._log_std, masks)
        return actions, {"log_prob": log_probs, "memory": memory}

    def reset(self, envs: Array) -> None:
        self._memory.forget(envs)


class RecurrentEval(PPOEval):
    """PPO's evaluation, with a memory for each environment."""

    def setup(self) -> None:
        self._memory = _Memory(self.network)
        self.memory_size = 2 * self.config.memory

    def _predict(self, observations: Array) -> tuple[Tensor, Tensor]:
        return self._memory.predict(observations)[:2]

    def _step(self, observations: Array) -> Array:
        return self._memory.act(observations)[0]

    def act_in_torch(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        outputs, _, after = self.network.model(self.network.normaliser(features), memory)
        return most_likely_in_torch(self.spaces.action, outputs, masks), after

    def reset(self) -> None:
        self._memory.rows = None

    def forget(self, rows: Array) -> None:
        self._memory.forget(rows)


class RecurrentPPO(PPO):
    """PPO with the default LSTM model."""

    learn_mode = RecurrentLearn
    collect_mode = RecurrentCollect
    eval_mode = RecurrentEval

    def default_model(self) -> nn.Module:
        config = self.config
        return LstmActorCritic(self.spaces, config.memory, config.hidden, config.activation)

    def network(self, model: nn.Module) -> nn.Module:
        return RecurrentNetwork(model, self.config, self.spaces)
