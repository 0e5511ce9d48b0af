"""Data-parallel learners. Each sees all of the data, and works on its own share of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tiltyard.core.errors import ActorLost

_BUCKET = 2**24  # numbers summed in one message


@dataclass(frozen=True)
class Team:
    """All must call `sum` and `gather` in the same order. For a learner alone they cost nothing."""

    rank: int = 0
    size: int = 1

    def share(self, count: int) -> slice:
        """This learner's rows out of `count`. It may get none."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, *tensors: Tensor) -> None:
        """Replaces each with its sum over the learners."""
        while tensors and self.size > 1:
            count = _fitting(tensors)
            bucket, tensors = tensors[:count], tensors[count:]
            flat = torch.cat([tensor.detach().flatten() for tensor in bucket])
            try:
                torch.distributed.all_reduce(flat)
            except RuntimeError as error:
                raise ActorLost(
                    f"A learner lost touch with another: {_first_line(error)}"
                ) from None
            for tensor, part in zip(bucket, flat.split([t.numel() for t in bucket]), strict=True):
                tensor.detach().copy_(part.view_as(tensor))

    def gather(self, own: Tensor, span: slice, count: int) -> Tensor:
        """`count` rows, of which each learner brings those in its `span`."""
        if self.size == 1:
            return own
        whole = own.new_zeros(count, *own.shape[1:])
        whole[span] = own
        self.sum(whole)
        return whole


ALONE = Team()


def _fitting(tensors: Sequence[Tensor]) -> int:
    """How many of the first go into one message: at least one, and all of one type."""
    numbers = 0
    for count, tensor in enumerate(tensors):
        numbers += tensor.numel()
        if count and (numbers > _BUCKET or tensor.dtype != tensors[0].dtype):
            return count
    return len(tensors)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0].rstrip(".") + "."
