"""The convolutional front of the default models, for observations that hold images."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tiltyard.core.spaces import ObservationLayout
from tiltyard.core.spaces.layouts import Image, Packing

# Each of these has every layer's filters, kernel and stride, and then the number of features.
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512  # Mnih et al. 2015
_SMALL = ((16, 3, 1), (32, 3, 2)), 128
_NATURE_SIDE = 36  # The Nature network takes no smaller image.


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
        self._columns = image.columns
        self._shape = image.frames, image.height, image.width, image.depth

    def forward(self, features: Tensor) -> Tensor:
        frames = features[:, self._columns].unflatten(1, self._shape)
        encoded: Tensor = self.layers(frames.permute(0, 1, 4, 2, 3).flatten(1, 2))
        return encoded


class VisionEncoder(nn.Module):
    """An encoder with a CNN for each image, which passes the other features on as they are."""

    def __init__(self, layout: ObservationLayout) -> None:
        super().__init__()
        encoders = [ImageEncoder(image) for image in layout.images]
        self.images = nn.ModuleList(encoders)
        self._others = [span.features for span in Packing(layout).spans if not span.frames]
        others = sum(columns.stop - columns.start for columns in self._others)
        self.size = others + sum(encoder.size for encoder in encoders)

    def forward(self, features: Tensor) -> Tensor:
        others = [features[:, columns] for columns in self._others]
        return torch.cat([*(image(features) for image in self.images), *others], 1)


def add_vision_encoder(layout: ObservationLayout, head: Callable[[int], nn.Module]) -> nn.Module:
    """Return `head(number of inputs)`, behind a `VisionEncoder` if there are images."""
    if not layout.images:
        return head(layout.size)
    encoder = VisionEncoder(layout)
    return nn.Sequential(encoder, head(encoder.size))


def unpack_on_device(packing: Packing, rows: Tensor) -> Tensor:
    """Do what `Packing.unpack` does in torch, so that only bytes are copied to the device."""
    if rows.dtype != torch.uint8:
        return rows
    parts = [
        rows[:, span.packed] / 255
        if span.frames
        else rows[:, span.packed].clone(memory_format=torch.contiguous_format).view(torch.float32)
        for span in packing.spans
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
