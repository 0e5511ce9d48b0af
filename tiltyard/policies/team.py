"""Data-parallel learners. Each sees all of the data, and works on its own share of the rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tiltyard.core.errors import ActorLost
from tiltyard.core.payloads import Tally

_BUCKET = 2**24  # At most this many numbers are summed in one message.


@dataclass(frozen=True)
class Team:
    """One learner's view of the data-parallel group.

    All learners must call `sum` and `gather` in the same order. For a lone learner they cost
    nothing.
    """

    rank: int = 0
    size: int = 1

    def share(self, count: int) -> slice:
        """Return this learner's rows out of `count`, which may be none."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, *tensors: Tensor) -> None:
        """Replace each tensor with its sum over the learners."""
        while tensors and self.size > 1:
            count = _bucket_length(tensors)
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
        """Return all `count` rows, of which each learner supplies those in its `span`."""
        if self.size == 1:
            return own
        whole = own.new_zeros(count, *own.shape[1:])
        whole[span] = own
        self.sum(whole)
        return whole

    def merge(self, tally: Tally, device: str) -> Tally:
        """Return one tally of all the learners' values. Each may have other names in its own."""
        if self.size == 1:
            return tally
        text = json.dumps({name: tally.total(name) for name in tally.means()}).encode()
        own = self.share(self.size)
        longest = int(self.gather(torch.tensor([len(text)], device=device), own, self.size).max())
        row = torch.tensor([list(text.ljust(longest))], device=device)
        merged = Tally()
        for each in self.gather(row, own, self.size).tolist():
            for name, (total, count) in json.loads(bytes(each)).items():
                merged.add_sum(name, total, count)
        return merged


ALONE = Team()


def _bucket_length(tensors: Sequence[Tensor]) -> int:
    """Return how many leading tensors go into one message: at least one, and all of one type."""
    numbers = 0
    for count, tensor in enumerate(tensors):
        numbers += tensor.numel()
        if count and (numbers > _BUCKET or tensor.dtype != tensors[0].dtype):
            return count
    return len(tensors)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0].rstrip(".") + "."
