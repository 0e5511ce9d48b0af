"""A faster way through a stack of convolutions on the CPU, from an image's bytes.

`ImageEncoder.layers` on floats defines the result. oneDNN's kernels are fastest with the channels
last and many of them, and an image has few. So where a layer strides by s, each s neighbouring
pixels are read as one, with s times the channels. The products that are summed stay the same.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

# Larger blocks of floats go back to the system when they are freed, and fault in again.
_BLOCK_PIXELS = 2**21


def convolve_bytes(frames: Tensor, layers: Sequence[nn.Conv2d]) -> Tensor:
    """Return the flat output of the layers, each with a ReLU, for `frames / 255`.

    `frames` is [B, frames, height, width, depth] uint8.
    """
    count, width = frames.shape[1], frames.shape[3]
    folds, weights = [], []
    for layer in layers:
        folds.append(_fold_of(layer, width))
        # The first layer's weights are scaled, since they are far fewer than the pixels.
        weight, planes = (layer.weight, 1) if weights else (layer.weight / 255, count)
        weights.append(_folded(weight, planes, folds[-1]))
        width = (width + 2 * int(layer.padding[1]) - layer.kernel_size[1]) // layer.stride[1] + 1

    outputs = []
    for block in frames.chunk(1 + frames.numel() // _BLOCK_PIXELS):
        values = _channels_last(block, folds[0]).float()  # [rows, height, width / fold, channels]
        for layer, fold, weight in zip(layers, folds, weights, strict=True):
            inputs = values.reshape(*values.shape[:2], -1, weight.shape[1]).permute(0, 3, 1, 2)
            stride = layer.stride[0], layer.stride[1] // fold
            output = conv2d(inputs, weight, layer.bias, stride, layer.padding).relu_()
            values = output.permute(0, 2, 3, 1)
        outputs.append(output.flatten(1))
    return torch.cat(outputs)


def _fold_of(layer: nn.Conv2d, width: int) -> int:
    """Return how many neighbouring pixels the layer can read as one."""
    stride = layer.stride[1]
    return 1 if layer.padding[1] or layer.kernel_size[1] % stride or width % stride else stride


def _folded(weight: Tensor, frames: int, fold: int) -> Tensor:
    """Return the weights for channels in the order: frame, neighbouring pixel, depth."""
    filters, _, height, width = weight.shape
    parts = weight.reshape(filters, frames, -1, height, width // fold, fold)
    channels_last = parts.permute(0, 3, 4, 1, 5, 2).reshape(filters, height, width // fold, -1)
    return channels_last.permute(0, 3, 1, 2)


def _channels_last(frames: Tensor, fold: int) -> Tensor:
    rows, count, height, width, depth = frames.shape
    flat = frames.flatten()
    if fold * depth % 4 == flat.storage_offset() % 4 == 0:
        flat = flat.view(torch.int32)  # Moving four bytes at a time takes a fifth as long.
    moved = flat.view(rows, count, height, width // fold, -1).permute(0, 2, 3, 1, 4).flatten()
    return moved.view(torch.uint8).view(rows, height, width // fold, -1)
