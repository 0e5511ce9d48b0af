"""The default models: MLPs, a convolutional front for images, and an actor-critic with an LSTM."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from tiltyard.core.config import lower_case
from tiltyard.core.spaces import ObservationLayout, Spaces
from tiltyard.core.spaces.layouts import Image, Packing, Span

Activation = Annotated[Literal["tanh", "relu"], BeforeValidator(lower_case)]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=16_384)], ...], Field(max_length=64)]
# Each of these has every layer's filters, kernel and stride, and then the number of features.
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512  # Mnih et al. 2015
_SMALL = ((16, 3, 1), (32, 3, 2)), 128
_NATURE_SIDE = 36  # The Nature network takes no smaller image.


class Mlp(nn.Module):
    """A multi-layer perceptron with these widths, whose last layer is linear."""

    def __init__(self, widths: Sequence[int], activation: Activation) -> None:
        super().__init__()
        self.linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
        self.layers = nn.ModuleList(self.linears)
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.linears[:-1]:
            summed = layer(features)
            features = summed.relu() if self.activation == "relu" else summed.tanh()
        outputs: Tensor = self.linears[-1](features)
        return outputs

    def orthogonalise(self, last_gain: float) -> "Mlp":
        """Initialise the weights orthogonally and the biases to zero, and return the network."""
        for layer in self.linears:
            gain = last_gain if layer is self.linears[-1] else math.sqrt(2)
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
        return self


class ActorCritic(nn.Module):
    """Separate policy and value MLPs, so that a large value loss cannot wash out the policy."""

    def __init__(self, inputs: int, hidden: Widths, outputs: int, activation: Activation) -> None:
        super().__init__()
        # The small last gain starts the policy near uniform.
        self.actor = Mlp((inputs, *hidden, outputs), activation).orthogonalise(0.01)
        self.critic = Mlp((inputs, *hidden, 1), activation).orthogonalise(1.0)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.actor(features), self.critic(features).squeeze(1)


class QNetwork(nn.Module):
    """An MLP of action values, optionally duelling (Wang et al. 2015, arXiv:1511.06581)."""

    def __init__(
        self, inputs: int, hidden: Widths, actions: int, activation: Activation, duelling: bool
    ) -> None:
        super().__init__()
        self.body = Mlp((inputs, *hidden, actions + duelling), activation)
        self.duelling = duelling

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.body(features)
        if not self.duelling:
            return outputs
        advantages, values = outputs[:, :-1], outputs[:, -1:]
        return values + advantages - advantages.mean(1, keepdim=True)


def shape_of(output: object) -> object:
    """Return the shape of whatever a user's model returned, in a form to compare and print."""
    if isinstance(output, Tensor):
        return tuple(output.shape)
    if isinstance(output, tuple | list):
        return tuple(shape_of(part) for part in output)
    return type(output).__name__


def parameter_count(network: nn.Module) -> int:
    """Return the number of scalar parameters, trained or frozen."""
    return sum(parameter.numel() for parameter in network.parameters())


class ImageEncoder(nn.Module):
    """A CNN for one image: the Nature network, or a smaller one for a small image."""

    def __init__(self, image: Image) -> None:
        super().__init__()
        layers, self.size = _NATURE if min(image.height, image.width) >= _NATURE_SIDE else _SMALL
        channels, sides = image.frames * image.depth, (image.height, image.width)
        self.layers = nn.Sequential()
        for filters, kernel, stride in layers:
            padding = 1 if layers is _SMALL[0] else 0
            self.layers.extend([nn.Conv2d(channels, filters, kernel, stride, padding), nn.ReLU()])
            height, width = ((side + 2 * padding - kernel) // stride + 1 for side in sides)
            channels, sides = filters, (height, width)
        last = nn.Linear(channels * sides[0] * sides[1], self.size)
        self.layers.extend([nn.Flatten(), last, nn.ReLU()])
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, nn.init.calculate_gain("relu"))
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.image = image
        self.kernel: Callable[..., Tensor] | None = None  # `compile_convolutions` sets it.

    @property
    def convolutions(self) -> list[nn.Conv2d]:
        """The convolutional layers, in order."""
        return [layer for layer in self.layers if isinstance(layer, nn.Conv2d)]

    def forward(self, features: Tensor, columns: slice | None = None) -> Tensor:
        """Encode the image. Give `columns` to say where it is in packed rows."""
        image, columns = self.image, columns or self.image.columns
        if self.kernel and features.is_cpu and not features.requires_grad:
            convolved = self.kernel(self.convolutions, features, columns.start)
            return torch.relu(self.layers[-2](convolved))
        pixels = features[:, columns]
        pixels = pixels if pixels.is_floating_point() else pixels / 255
        frames = pixels.unflatten(1, (image.frames, image.height, image.width, image.depth))
        encoded: Tensor = self.layers(frames.permute(0, 1, 4, 2, 3).flatten(1, 2))
        return encoded


class VisionEncoder(nn.Module):
    """An encoder with a CNN for each image, which passes the other features on as they are.

    It also takes packed rows, which its kernels read faster.
    """

    def __init__(self, layout: ObservationLayout) -> None:
        super().__init__()
        encoders = [ImageEncoder(image) for image in layout.images]
        self.images = nn.ModuleList(encoders)
        spans = Packing(layout).spans
        self._pixels = [span.packed for span in spans if span.frames]
        self._others = [span for span in spans if not span.frames]
        others = sum(span.features.stop - span.features.start for span in self._others)
        self.size = others + sum(encoder.size for encoder in encoders)

    def forward(self, features: Tensor) -> Tensor:
        if features.dtype != torch.uint8:
            others = [features[:, span.features] for span in self._others]
            return torch.cat([*(image(features) for image in self.images), *others], 1)
        pairs: Any = zip(self.images, self._pixels, strict=True)
        encoded = [image(features, columns) for image, columns in pairs]
        return torch.cat([*encoded, *(_floats_of(features, span) for span in self._others)], 1)


def add_vision_encoder(layout: ObservationLayout, head: Callable[[int], nn.Module]) -> nn.Module:
    """Return `head(number of inputs)`, behind a `VisionEncoder` if there are images."""
    if not layout.images:
        return head(layout.size)
    encoder = VisionEncoder(layout)
    return nn.Sequential(encoder, head(encoder.size))


def has_vision_encoder(model: nn.Module) -> bool:
    """Return whether a model is one that `add_vision_encoder` has given an encoder."""
    return type(model) is nn.Sequential and type(next(model.children(), None)) is VisionEncoder


def unpack_on_device(packing: Packing, rows: Tensor) -> Tensor:
    """Do what `Packing.unpack` does in torch, so that only bytes are copied to the device."""
    if rows.dtype != torch.uint8:
        return rows
    parts = [
        rows[:, span.packed].float().div_(255) if span.frames else _floats_of(rows, span)
        for span in packing.spans
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _floats_of(rows: Tensor, span: Span) -> Tensor:
    return rows[:, span.packed].clone(memory_format=torch.contiguous_format).view(torch.float32)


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
