"""An `ImageEncoder`'s convolutions as one step of autograd. Its torch layers define the result.

Each image goes through all the layers while it is in the cache, and its bytes become floats only
there. Activations are [height, width, channels], with the zeros of the next layer's padding.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32, uint64
from torch import Tensor, nn

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.core.spaces.layouts import Image
from tiltyard.policies.kernels.matmul import NO_ROWS, aligned_zeros, matrix
from tiltyard.policies.kernels.windows import add_product
from tiltyard.policies.networks.models import ImageEncoder

# A layer's tables say where each window begins in its input, where each weight reads within a
# window, and where each window's output goes. The last two count in steps of `filters`, and of 1.
_WINDOWS, _TAPS, _OUTPUTS, _DENSE, _COUNT = range(5)
_NO_BYTES = np.zeros((0, 0), np.uint8)
_PRODUCTS_FOR_A_THREAD = 5e7  # With less work than this, starting a thread gains little.


class _Layers(NamedTuple):
    sizes: Array  # [layers, 5]: windows, taps, channels in, filters, offset among the parameters
    tables: Array  # [layers, 5, longest]
    lines: Array  # where each line of pixels goes in the padded image
    line_length: int


class _Pixels(NamedTuple):
    """Rows that hold an image from column `first`. One of the two kinds is empty."""

    packed: Array
    features: Array
    first: int


def compile_convolutions(network: nn.Module) -> None:
    """Make the default encoders of images in a network use the kernels while it is on the CPU."""
    for encoder in network.modules():
        if isinstance(encoder, ImageEncoder):
            encoder.kernel = ConvolutionKernel(encoder.image, encoder.convolutions)


class ConvolutionKernel:
    """The tables for a stack of square convolutions, each with a ReLU. It holds no weights."""

    def __init__(self, image: Image, layers: Sequence[nn.Conv2d]) -> None:
        margins = [*(int(layer.padding[0]) for layer in layers), 0]
        places, inside = _padded(
            0, image.frames, image.height, image.width, image.depth, margins[0]
        )
        self._frames, self._image_size = image.frames, places.size
        lines, sizes, tables = inside[:, :, 0, 0].flatten(), [], []
        self._row_size = offset = 0
        for layer, margin in zip(layers, margins[1:], strict=True):
            side, stride, filters = layer.kernel_size[0], layer.stride[0], layer.out_channels
            windows = places[0, :, :, 0][: 1 - side or None : stride, : 1 - side or None : stride]
            taps = places[:, :side, :side] - places.min()
            height, width = windows.shape
            places, inside = _padded(self._row_size, 1, height, width, filters, margin)
            count = np.arange(max(windows.size, taps.size, filters))
            tables.append([windows, taps, inside[..., 0], count * filters, count])
            sizes.append([windows.size, taps.size, layer.in_channels, filters, offset])
            self._row_size += places.size
            offset += (taps.size + 1) * filters
        longest = max(len(own[_COUNT]) for own in tables)
        stacked = np.array([[np.resize(table, longest) for table in own] for own in tables])
        self._layers = _Layers(np.array(sizes), stacked, lines, image.width * image.depth)
        self._output_size = inside.size
        self._products = sum(windows * taps * filters for windows, taps, _, filters, _ in sizes)

    def __call__(self, layers: Sequence[nn.Conv2d], rows: Tensor, first: int) -> Tensor:
        """Return the flat output for the image at column `first` of features or packed rows."""
        parts: list[Any] = []
        for index, layer in enumerate(layers):  # Each becomes [taps + 1, filters].
            by_frame = layer.weight.unflatten(1, (1 if index else self._frames, -1))
            parts += [by_frame.permute(1, 3, 4, 2, 0).flatten(), layer.bias]
        array = rows.contiguous().numpy()
        is_packed = array.dtype == np.uint8
        pixels = _Pixels(array, NO_ROWS, first) if is_packed else _Pixels(_NO_BYTES, array, first)
        outputs: Tensor = _Convolve.apply(torch.cat(parts), self, pixels)  # type: ignore[no-untyped-call]
        return outputs

    def forward(self, parameters: Array, pixels: _Pixels) -> tuple[Array, Array]:
        """Return the outputs, and every layer's activations."""
        rows = len(pixels.packed) + len(pixels.features)
        outputs = np.empty((rows, self._output_size), np.float32)
        activations = _aligned_empty(rows, self._row_size)

        def run(first: int, stop: int) -> None:
            image = aligned_zeros(self._image_size)
            _forward(self._layers, parameters, pixels, first, stop, image, activations, outputs)

        self._in_threads(run, rows)
        return outputs, activations

    def backward(
        self, parameters: Array, pixels: _Pixels, activations: Array, slopes: Array
    ) -> Any:
        """Return the gradient of the parameters, from the gradient `slopes` at the outputs."""
        flipped = aligned_zeros(len(parameters))  # [taps / channels, filters, channels] for each
        for _, taps, channels, filters, offset in self._layers.sizes[1:]:
            span = slice(offset, offset + taps * filters)
            flipped[span] = parameters[span].reshape(-1, channels, filters).swapaxes(1, 2).ravel()

        def run(first: int, stop: int) -> Array:
            image, gradient = aligned_zeros(self._image_size), aligned_zeros(len(parameters))
            deltas, sums = aligned_zeros(2, self._row_size)
            arguments = pixels, first, stop, activations, slopes
            _backward(self._layers, flipped, *arguments, image, deltas, sums, gradient)
            return gradient

        return sum(self._in_threads(run, len(slopes)))

    def _in_threads(self, run: Callable[[int, int], Any], rows: int) -> list[Any]:
        """Give an equal share of the rows to each of as many threads as torch may use."""
        count = min(torch.get_num_threads(), int(rows * self._products / _PRODUCTS_FOR_A_THREAD))
        if count <= 1:
            return [run(0, rows)]
        bounds = [rows * index // count for index in range(count + 1)]
        with ThreadPoolExecutor(count - 1) as pool:
            others = pool.map(run, bounds[1:-1], bounds[2:])
            return [run(0, bounds[1]), *others]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parameters: Tensor, kernel: ConvolutionKernel, pixels: _Pixels) -> Tensor:
        ctx.kernel, ctx.pixels = kernel, pixels
        outputs, activations = kernel.forward(parameters.detach().numpy(), pixels)
        ctx.save_for_backward(parameters, torch.from_numpy(activations))
        return torch.from_numpy(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None, None]:
        parameters, activations = (saved.detach().numpy() for saved in ctx.saved_tensors)
        arguments = parameters, ctx.pixels, activations, slopes.contiguous().numpy()
        return torch.from_numpy(ctx.kernel.backward(*arguments)), None, None


def _padded(
    start: int, frames: int, height: int, width: int, depth: int, margin: int
) -> tuple[Array, Array]:
    """Return the offsets of a padded [frames, height, width, depth], and of its inside."""
    shape = frames, height + 2 * margin, width + 2 * margin, depth
    places = start + np.arange(np.prod(shape)).reshape(shape)
    return places, places[:, margin : margin + height, margin : margin + width]


def _aligned_empty(rows: int, width: int) -> Array:
    room = np.empty(rows * width + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: rows * width].reshape(rows, width)


@inner
def _sizes(layers: _Layers, index: int) -> tuple[int, int, int, int, int]:
    entry = layers.sizes[index]
    return entry[0], entry[1], entry[2], entry[3], entry[4]


@inner
def _read_image(layers: _Layers, pixels: _Pixels, row: int, image: Array) -> None:
    length = layers.line_length
    for line in range(len(layers.lines)):  # Unsigned indices need no wrapping, and so vectorise.
        target, source = layers.lines[line], pixels.first + line * length
        if len(pixels.packed):
            for at in range(length):
                byte = pixels.packed[row, uint64(source + at)]
                image[uint64(target + at)] = float32(np.int32(byte)) * float32(1 / 255)
        else:
            for at in range(length):
                image[uint64(target + at)] = pixels.features[row, uint64(source + at)]


@compiled
def _forward(
    layers: _Layers,
    parameters: Array,
    pixels: _Pixels,
    first: int,
    stop: int,
    image: Array,
    activations: Array,
    outputs: Array,
) -> None:
    for row in range(first, stop):
        _read_image(layers, pixels, row, image)
        values = activations[row]
        for at in range(len(values)):
            values[at] = 0
        for index in range(len(layers.sizes)):
            windows, taps, _, filters, offset = _sizes(layers, index)
            tables, weights = layers.tables[index], matrix(parameters, offset, taps + 1, filters)
            places, below = tables[_OUTPUTS, :windows], values if index else image
            add_product(values, places, below, tables[_WINDOWS], tables[_TAPS], weights[:taps])
            for place in places:
                for at in range(filters):
                    total = values[uint64(place + at)] + weights[taps, at]
                    values[uint64(place + at)] = float32(0) if total < 0 else total
        for window in range(windows):  # Torch flattens with the channels first.
            for at in range(filters):
                outputs[row, uint64(at * windows + window)] = values[uint64(places[window] + at)]


@compiled
def _backward(
    layers: _Layers,
    flipped: Array,
    pixels: _Pixels,
    first: int,
    stop: int,
    activations: Array,
    slopes: Array,
    image: Array,
    deltas: Array,  # the gradient at one row's activations
    sums: Array,  # [windows, filters]: the gradient at one layer's sums
    gradient: Array,
) -> None:
    last = len(layers.sizes) - 1
    for row in range(first, stop):
        _read_image(layers, pixels, row, image)
        for at in range(len(deltas)):
            deltas[at] = 0
        values, (windows, _, _, filters, _) = activations[row], _sizes(layers, last)
        for window in range(windows):
            place = layers.tables[last, _OUTPUTS, window]
            for at in range(filters):
                deltas[uint64(place + at)] = slopes[row, uint64(at * windows + window)]

        for index in range(last, -1, -1):
            windows, taps, channels, filters, offset = _sizes(layers, index)
            tables, own = layers.tables[index], matrix(sums, 0, windows, filters)
            for window in range(windows):
                place = tables[_OUTPUTS, window]
                for at in range(filters):
                    slope = deltas[uint64(place + at)]
                    own[window, at] = slope if values[uint64(place + at)] > 0 else float32(0)
                    gradient[uint64(offset + taps * filters + at)] += own[window, at]
            corners, below = tables[_WINDOWS, :windows], values if index else image
            dense, count = tables[_DENSE, :taps], tables[_COUNT]
            add_product(gradient[offset:], dense, below, tables[_TAPS], corners, own)
            for tap in range(0, taps if index else 0, channels):
                weights = matrix(flipped, offset + tap * filters, filters, channels)
                add_product(deltas[tables[_TAPS, tap] :], corners, sums, dense, count, weights)
