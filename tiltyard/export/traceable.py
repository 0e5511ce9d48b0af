"""A policy's eval mode as a torch module, which can be traced or moved to a GPU."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class TraceablePolicy(nn.Module):
    """A module from features, masks and memory to the eval mode's actions and the next memory.

    A `TraceableEvalMode` supplies its own torch form. Any other mode's `act` is handed tensors
    where it expects arrays, which works if it computes with torch alone.
    """

    def __init__(self, mode: Any) -> None:
        super().__init__()
        self.mode, self.network = mode, mode.network
        # An inherited form does not count, since the subclass may act in another way.
        self.has_torch_form = "act_in_torch" in vars(type(mode))
        self.memory_size: int = mode.memory_size if self.has_torch_form else 0

    def forward(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        if self.has_torch_form:
            actions, memory = self.mode.act_in_torch(features, masks, memory)
            return actions, memory
        mode = copy.copy(self.mode)
        mode.tensor = lambda tensor: tensor
        with _KeepTensors():
            actions = mode.act(features, masks)
        if not isinstance(actions, Tensor):
            raise TypeError("its eval mode computes with NumPy, and not with torch alone")
        return actions.float(), memory


class _KeepTensors(TorchFunctionMode):
    """A context in which `tensor.numpy()` returns the tensor, so that a trace can follow it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is Tensor.numpy else func(*args, **(kwargs or {}))
