"""Sequences whose items stay on the disk, and are read a few at a time when they are asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from tiltyard.core.payloads import Array

MAPPED_FROM_BYTES = 16_000_000  # Smaller data is quicker to hold in memory.
_ITEMS_AT_ONCE = 64

_Item = TypeVar("_Item")
_Other = TypeVar("_Other")


@dataclass(frozen=True, eq=False)
class Mapped(Sequence[_Item]):
    """A sequence that holds only a number for each item. `read` turns numbers into items."""

    read: Callable[[Array], list[_Item]]
    numbers: Array

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Mapped(self.read, self.numbers[index])
        return self.read(self.numbers[[index]])[0]

    def __iter__(self) -> Iterator[_Item]:
        for start in range(0, len(self), _ITEMS_AT_ONCE):
            yield from self.read(self.numbers[start : start + _ITEMS_AT_ONCE])

    def map(self, change: Callable[[_Item], _Other]) -> "Mapped[_Other]":
        """Return a sequence that changes each item as it is read."""
        return Mapped(lambda numbers: list(map(change, self.read(numbers))), self.numbers)


def is_large(size_bytes: int) -> bool:
    """Say whether data of this size should stay on the disk."""
    return size_bytes >= MAPPED_FROM_BYTES


def select(items: Sequence[_Item], indices: Array) -> Sequence[_Item]:
    """Return the items at these indices, without reading any that are on the disk."""
    if isinstance(items, Mapped):
        return Mapped(items.read, items.numbers[indices])
    return [items[index] for index in indices.tolist()]


def concatenate(parts: Sequence[Sequence[_Item]]) -> Sequence[_Item]:
    """Join sequences end to end, without reading any item that is on the disk."""
    parts = [part for part in parts if len(part)]
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, Mapped) for part in parts):
        return list(chain(*parts))
    starts = np.cumsum([0, *map(len, parts)])

    def read(numbers: Array) -> list[_Item]:
        owners = np.searchsorted(starts, numbers, side="right") - 1
        found = {
            owner: iter(select(parts[owner], numbers[owners == owner] - starts[owner]))
            for owner in set(owners.tolist())
        }
        return [next(found[owner]) for owner in owners.tolist()]

    return Mapped(read, np.arange(starts[-1]))
