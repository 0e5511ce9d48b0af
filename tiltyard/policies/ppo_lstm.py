"""PPO with a memory, for `policy.model=lstm`.

Collectors record the memory that each step began with. The learner cuts the steps into sequences
within one episode, and replays each from the memory recorded at its start.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Segment, Settings
from tiltyard.core.spaces import Spaces
from tiltyard.policies.distributions import most_likely
from tiltyard.policies.networks import ActorCritic, Mlp
from tiltyard.policies.ppo import (
    PPO,
    PPOCollect,
    PPOConfig,
    PPOEval,
    PPOLearn,
    PPONetwork,
)
from tiltyard.policies.ppo_autograd import AutogradEpochs
from tiltyard.policies.ppo_kernel import Batch
from tiltyard.policies.vision import Encoder


class Remembering(nn.Module):
    """The heads also see the present directly, so they need not wait for the LSTM to learn it."""

    def __init__(self, config: PPOConfig, spaces: Spaces) -> None:
        super().__init__()
        self.encoder = Encoder(spaces.observation)
        self.inlet = Mlp((self.encoder.size, config.memory), config.activation).orthogonalise(
            2**0.5
        )
        self.lstm = nn.LSTM(config.memory, config.memory)
        with torch.no_grad():  # the forget gate begins open (Jozefowicz et al. 2015)
            self.lstm.get_parameter("bias_hh_l0").chunk(4)[1].add_(1)
        inputs = self.encoder.size + config.memory
        self.heads = ActorCritic(inputs, config.hidden, spaces.action.size, config.activation)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.lstm.train()  # cuDNN has no backward pass otherwise, and there is no dropout
        return self

    def forward(
        self, features: Tensor, memory: Tensor, places: tuple[Tensor, ...] = (), longest: int = 1
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Outputs, values, and the memory after the longest sequence.

        `memory` is [sequences, 2 * size]. Each row is a sequence of one step, unless `places` gives
        each row's step and sequence.
        """
        seen = self.encoder(features)
        inputs = self.inlet(seen).relu()
        shape = longest, len(memory), inputs.shape[1]
        padded = inputs.new_zeros(shape).index_put(places, inputs) if places else inputs[None]
        recalled, after = self.lstm(padded, [one[None].contiguous() for one in memory.chunk(2, 1)])
        outputs, values = self.heads(torch.cat([seen, recalled[places or 0]], 1))
        return outputs, values, torch.cat(after, 2)[0]


class RecurrentNetwork(PPONetwork):
    def mean_std(self, features: Tensor) -> float:
        return self.log_std.detach().exp().mean().item()


def cut_sequences(segment: Segment, longest: int) -> list[Array]:
    """The valid steps as rows of a flat [T, N] batch, in runs that stay within one episode."""
    count = segment.valid.shape[1]
    opens = np.ones_like(segment.valid)
    opens[1:] = (segment.ended | ~segment.valid)[:-1]
    envs, steps = np.nonzero(segment.valid.T)
    runs = np.split(steps * count + envs, np.flatnonzero(opens[steps, envs])[1:])
    return [run[first : first + longest] for run in runs for first in range(0, len(run), longest)]


class SequenceEpochs(AutogradEpochs):
    graphable = False  # a minibatch's shape changes with its sequences

    @torch.no_grad()
    def one_step(self, features: Tensor, memory: Tensor) -> tuple[Array, Tensor]:
        """Values, and the memory after them."""
        size = max(self._mode.config.minibatch, 256)
        found = [
            self._mode.network.model(self.features(rows), before)
            for rows, before in zip(features.split(size), memory.split(size), strict=True)
        ]
        _, values, after = map(torch.cat, zip(*found, strict=True))
        return values.cpu().numpy(), after

    def replay(
        self, batch: Batch, memory: Tensor, minibatches: list[list[Array]], settings: Settings
    ) -> Array:
        """One epoch."""
        terms = self.terms(settings)
        return self.mean([self._replay(batch, memory, one, terms) for one in minibatches])

    def _replay(
        self, batch: Batch, memory: Tensor, sequences: list[Array], terms: Tensor
    ) -> Tensor:
        own = sequences[self._mode.team.share(len(sequences))]
        weight = 1 / sum(map(len, sequences)) if own else 0.0
        own = own or sequences[:1]
        lengths = [len(sequence) for sequence in own]
        rows, firsts = self.hold(np.concatenate(own)), self.hold(np.array([one[0] for one in own]))
        places = np.concatenate(list(map(np.arange, lengths))), np.arange(len(own)).repeat(lengths)
        chosen: Any = Batch._make(None if column is None else column[rows] for column in batch)
        features = self.features(chosen.features)
        outputs, values, _ = self._mode.network.model(
            features, memory[firsts], tuple(map(self.hold, places)), max(lengths)
        )
        return self.descend(outputs, values, chosen, terms, torch.full_like(values, weight))


class RecurrentLearn(PPOLearn):
    def _make_epochs(self) -> SequenceEpochs:
        if self.config.start_kl_coef:
            raise BadInput("policy.start_kl_coef needs a model without memory, not lstm.")
        return SequenceEpochs(self)

    def _values(self, segment: Segment, features: Tensor, endings: Tensor) -> tuple[Array, Array]:
        self._sequences = cut_sequences(segment, self.config.sequence)
        self._memory = self.epochs.hold(segment.columns["memory"]).flatten(0, 1)
        steps, count = segment.valid.shape
        values, after = self.epochs.one_step(features[: steps * count], self._memory)
        places = self.epochs.hold(segment.ending_places @ [count, 1])
        following, _ = self.epochs.one_step(
            torch.cat([features[steps * count :], endings]),
            torch.cat([after[-count:], after[places]]),
        )
        return np.concatenate([values, following[:count]]), following[count:]

    def _epoch(self, batch: Batch, rows: Array, settings: Settings) -> Array:
        sequences = [self._sequences[place] for place in self.rng.permutation(len(self._sequences))]
        firsts = np.cumsum([0, *map(len, sequences[:-1])])
        cuts = np.unique(firsts.searchsorted(self._bounds(len(rows))))
        minibatches = [sequences[a:b] for a, b in pairwise(cuts)]
        measures: Array = self.epochs.replay(batch, self._memory, minibatches, settings)
        return measures


class _Memory:
    """One row for each environment, which begins at zero."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self.rows: Array | None = None

    def act(self, observations: Array) -> tuple[Array, Array]:
        """The outputs, and the memory that they came from."""
        size = 2 * self._network.model.lstm.hidden_size
        before = np.zeros((len(observations), size), np.float32) if self.rows is None else self.rows
        features = torch.tensor(self._network.normaliser.normalise(observations))
        outputs, _, after = self._network.model(features, torch.from_numpy(before))
        self.rows = after.numpy()
        return outputs.numpy(), before

    def forget(self, rows: Array) -> None:
        if self.rows is not None:
            self.rows[rows] = 0


class RecurrentCollect(PPOCollect):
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
    def setup(self) -> None:
        self._memory = _Memory(self.network)

    def act(self, observations: Array, masks: Array | None) -> Array:
        return most_likely(self.spaces.action, self._memory.act(observations)[0], masks)

    def reset(self) -> None:
        self._memory.rows = None

    def forget(self, rows: Array) -> None:
        self._memory.forget(rows)


class RecurrentPPO(PPO):
    learn_mode = RecurrentLearn
    collect_mode = RecurrentCollect
    eval_mode = RecurrentEval

    def default_model(self) -> nn.Module:
        return Remembering(self.config, self.spaces)

    def network(self, model: nn.Module) -> nn.Module:
        return RecurrentNetwork(model, self.config, self.spaces)
