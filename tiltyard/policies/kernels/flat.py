"""A network's parameters in one flat buffer, which the kernels and torch share."""

from collections.abc import Callable, Iterable

import torch
from torch import nn

from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.matmul import aligned_zeros, padded

_View = Callable[[Array], Array]  # This finds a parameter in any buffer of the flat shape.


class FlatParameters:
    """The parameters of a network, which now live in one buffer, and a buffer for their gradient.

    Each of `layers` lies as [inputs + 1, width]: its weights, then its bias. `width` is its outputs
    rounded up to whole vectors. The padding stays zero. Other parameters keep their shape.
    """

    def __init__(self, network: nn.Module, layers: Iterable[nn.Linear]) -> None:
        self._size = 0
        self._views: dict[nn.Parameter | torch.Tensor, _View] = {}
        # Each layer has its offset, inputs, outputs and width here.
        self.places = {layer: self._place_layer(layer) for layer in layers}
        self._order = list(network.parameters())
        for parameter in self._order:
            if parameter not in self._views:
                self._place_whole(parameter)

        self.parameters, self.gradients = aligned_zeros(self._size), aligned_zeros(self._size)
        for parameter in self._order:
            view = self._views[parameter]
            view(self.parameters)[...] = parameter.detach().numpy()
            parameter.data = torch.from_numpy(view(self.parameters))

    def _place_layer(self, layer: nn.Linear) -> tuple[int, int, int, int]:
        outputs, inputs = layer.weight.shape
        offset, width = self._size, padded(outputs)
        self._size += (inputs + 1) * width
        span = slice(offset, self._size)
        self._views[layer.weight] = lambda flat: flat[span].reshape(-1, width)[:-1, :outputs].T
        self._views[layer.bias] = lambda flat: flat[span].reshape(-1, width)[-1, :outputs]
        return offset, inputs, outputs, width

    def _place_whole(self, parameter: nn.Parameter) -> None:
        span, shape = slice(self._size, self._size + parameter.numel()), tuple(parameter.shape)
        self._size += padded(parameter.numel())
        self._views[parameter] = lambda flat: flat[span].reshape(shape)

    def layer(self, layer: nn.Linear, flat: Array) -> Array:
        """Return the layer's part of a flat buffer, as [inputs + 1, width]."""
        offset, inputs, _, width = self.places[layer]
        return flat[offset : offset + (inputs + 1) * width].reshape(-1, width)

    def view(self, parameter: torch.Tensor, flat: Array) -> Array:
        """Return the parameter's part of a flat buffer, in the parameter's shape."""
        return self._views[parameter](flat)

    def views(self, flat: Array) -> list[Array]:
        """Return a view of a flat buffer for each parameter, in torch's order."""
        return [self._views[parameter](flat) for parameter in self._order]
