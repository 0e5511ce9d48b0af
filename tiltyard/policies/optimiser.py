"""Gradient steps in torch: Adam with a clipped gradient, and a whole step as a CUDA graph."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tiltyard.policies.team import ALONE, Team

BETAS = (0.9, 0.999)
# Other PPOs use 1e-5. When the critic's gradient is large, clipping shrinks the actor's to about
# that size, and Adam would no longer scale it back up.
EPSILON = 1e-8
_WARM_UP_STEPS = 3  # Adam's state and cuBLAS's workspaces must exist before a capture.
# A dead unit's moments decay into denormals, on which a CPU's Adam is ten times as slow. From
# `_NEGLIGIBLE` that takes 170 steps, so zeroing them this often is in time.
_NEGLIGIBLE, _STEPS_BETWEEN_FLUSHES = 1e-30, 128


class ClippedAdam:
    """Adam on the team's summed gradient, clipped by its norm. In a CUDA graph `lr` is a tensor.

    `weight_decay` is AdamW's (Loshchilov and Hutter 2019, arXiv:1711.05101). It spares vectors,
    such as biases and the gains of normalising layers.
    """

    def __init__(
        self,
        network: nn.Module,
        max_norm: float | None,
        team: Team = ALONE,
        graphed: bool = False,
        *,
        weight_decay: float = 0,
        epsilon: float = EPSILON,
    ) -> None:
        self._parameters = list(network.parameters())
        self._weight_decay = weight_decay
        self._max_norm = max_norm or torch.inf
        self._team = team
        self._steps = 0
        self._adam = torch.optim.Adam(
            self._parameters, betas=BETAS, eps=epsilon, fused=True, capturable=graphed
        )

    def step(self, loss: Tensor, lr: float | Tensor) -> Tensor:
        """Step along the gradient of `loss`, and return the gradient's norm before clipping."""
        self._adam.zero_grad()
        loss.backward()
        return self._clip_and_step(lr)

    def apply(self, lr: float) -> Tensor:
        """Step along the gradient accumulated so far, free it, and return its norm."""
        norm = self._clip_and_step(lr)
        self._adam.zero_grad()
        return norm

    def _clip_and_step(self, lr: float | Tensor) -> Tensor:
        if self._team.size > 1:
            self._team.sum(*(_gradient(p) for p in self._parameters if p.requires_grad))
        norm = nn.utils.clip_grad_norm_(self._parameters, self._max_norm, foreach=True)
        # A second group of parameters would number the stored moments differently.
        for parameter in self._parameters if self._weight_decay else ():
            if parameter.ndim > 1 and parameter.grad is not None:
                parameter.detach().mul_(1 - lr * self._weight_decay)
        self._adam.param_groups[0]["lr"] = lr
        self._adam.step()
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_FLUSHES == 0:
            self._flush_moments()
        return norm

    def _flush_moments(self) -> None:
        for state in self._adam.state.values():
            for moments in (state["exp_avg"], state["exp_avg_sq"]):
                if moments.is_cpu:
                    moments.masked_fill_(moments.abs() < _NEGLIGIBLE, 0)

    def state_dict(self) -> dict[str, Any]:
        """Return only the moments. The learning rate is a setting, which a resume leaves alone."""
        return {"moments": self._adam.state_dict()["state"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the moments, whichever device or path saved them."""
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state["moments"]})


def _gradient(parameter: Tensor) -> Tensor:
    """Return the parameter's gradient, or zeros for a learner whose share was empty."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


class CudaGraphStep:
    """A function `step` replayed as a CUDA graph: one launch instead of some hundred kernels.

    Its inputs must keep their shapes. A replay runs no Python, so whatever may change, including
    settings, has to be among the inputs.
    """

    def __init__(self, step: Callable[..., tuple[Tensor, ...]]) -> None:
        self._step = step
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []
        self._outputs: tuple[Tensor, ...] = ()

    def __call__(self, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        self._calls += 1
        if self._calls == _WARM_UP_STEPS + 1:
            self._capture(inputs)
        if self.graph is None:
            return self._run_eagerly(inputs)
        torch._foreach_copy_(self._inputs, [x for x in inputs if x is not None])
        self.graph.replay()
        return tuple(output.clone() for output in self._outputs)

    def _run_eagerly(self, inputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        """Run the step on the capture's stream, which autograd remembers for each parameter."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            outputs = self._step(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, inputs: Sequence[Tensor | None]) -> None:
        copies = [None if x is None else x.clone() for x in inputs]
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            # The outer context restores the stream, which a failed capture does not.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
                self._outputs = self._step(*copies)
        except RuntimeError as error:
            graph.reset()
            warnings.warn(
                f"The model cannot run as a CUDA graph, and will learn more slowly: {error}",
                stacklevel=1,
            )
        else:
            self.graph, self._inputs = graph, [x for x in copies if x is not None]


def to_device(array: object, device: str) -> Tensor:
    """Return the array as a tensor on the device, by a pinned copy that does not wait for it."""
    tensor = torch.as_tensor(array)
    return tensor if device == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
