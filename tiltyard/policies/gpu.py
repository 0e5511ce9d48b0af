"""What a GPU offers a model, measured in a process that has been given it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch


@dataclass(frozen=True)
class GPU:
    """A GPU's memory in bytes, and whether it computes in bfloat16."""

    free: int
    total: int
    has_bfloat16: bool = True

    @classmethod
    def measure(cls, *, counting_own: bool = False) -> Self:
        """Measure this process's GPU. With `counting_own`, its own tensors count as free memory."""
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        own = torch.cuda.memory_reserved()
        allowed = int(torch.cuda.get_per_process_memory_fraction() * total)
        return cls(min(free + own, allowed) - (0 if counting_own else own), total, has_bfloat16())

    def for_share(self, share: float, roles: int = 1) -> Self:
        """Return what each of so many roles may use, if each reserves this share of a GPU.

        Ray packs shares onto one GPU, and leaves it to the processes to keep within them.
        """
        together = max(1, min(roles, int(1 / share)))
        return replace(self, free=min(self.free // together, int(share * self.total)))


def release_memory() -> None:
    """Free the models that this process has finished with, so that others can have their room."""
    gc.collect()
    torch.cuda.empty_cache()


def has_bfloat16() -> bool:
    """Return whether this process's GPU has bfloat16. Older cards only emulate it, slowly."""
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))


@contextmanager
def disable_cudnn_attention() -> Iterator[None]:
    """Keep attention from cuDNN, which torch prefers on Hopper and Blackwell cards.

    It builds a plan for each new shape, and nearly every decoding step and micro-batch has one.
    """
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)
