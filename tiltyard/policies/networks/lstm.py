"""The default recurrent model."""

from typing import Self

import torch
from torch import Tensor, nn

from tiltyard.core.spaces import Spaces
from tiltyard.policies.networks.mlp import Activation, ActorCritic, Mlp, Widths
from tiltyard.policies.networks.vision import VisionEncoder


class LstmActorCritic(nn.Module):
    """An actor-critic whose heads see both the LSTM's output and the present observation.

    They therefore need not wait for the LSTM to learn to pass the present on.
    """

    def __init__(self, spaces: Spaces, size: int, hidden: Widths, activation: Activation) -> None:
        super().__init__()
        self.encoder = VisionEncoder(spaces.observation)
        self.inlet = Mlp((self.encoder.size, size), activation).orthogonalise(2**0.5)
        self.lstm = nn.LSTM(size, size)
        with torch.no_grad():  # The forget gate begins open (Jozefowicz et al. 2015).
            self.lstm.get_parameter("bias_hh_l0").chunk(4)[1].add_(1)
        inputs = self.encoder.size + size
        self.heads = ActorCritic(inputs, hidden, spaces.action.size, activation)

    def train(self, mode: bool = True) -> Self:
        """Set the mode as usual, but keep the LSTM in training mode."""
        super().train(mode)
        self.lstm.train()  # cuDNN has no backward pass otherwise, and there is no dropout.
        return self

    def forward(
        self, features: Tensor, memory: Tensor, places: tuple[Tensor, ...] = (), longest: int = 1
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs, the values, and the memory after the longest sequence.

        `memory` is [sequences, 2 * size]. Each row is a sequence of one step, unless `places` gives
        each row's step and sequence.
        """
        encoded = self.encoder(features)
        inputs = self.inlet(encoded).relu()
        shape = longest, len(memory), inputs.shape[1]
        padded = inputs.new_zeros(shape).index_put(places, inputs) if places else inputs[None]
        lstm_outputs, after = self.lstm(
            padded, [half[None].contiguous() for half in memory.chunk(2, 1)]
        )
        outputs, values = self.heads(torch.cat([encoded, lstm_outputs[places or 0]], 1))
        return outputs, values, torch.cat(after, 2)[0]
