"""Which fields of an observation are images, and how their axes lie."""

import math
from dataclasses import dataclass
from typing import Self

from tiltyard.core.payloads import Array

SMALLEST_SIDE = 5


@dataclass(frozen=True)
class Image:
    columns: slice  # of the features
    frames: int  # one after another: those of a stack, or channels that come first
    height: int
    width: int
    depth: int  # channels that come last

    @classmethod
    def of(cls, columns: slice, shape: tuple[int, ...]) -> Self | None:
        """For bytes that are [H, W], [C, H, W] or [H, W, C], or a stack of such."""
        if not 2 <= len(shape) <= 4:
            return None
        has_depth = len(shape) > 2 and _ends_in_channels(*shape[-3:])
        *leading, height, width, depth = shape if has_depth else (*shape, 1)
        if min(height, width) < SMALLEST_SIDE:
            return None
        return cls(columns, math.prod(leading), height, width, depth)

    def __str__(self) -> str:
        return f"{self.height} x {self.width} x {self.frames * self.depth}"

    def stack_size(self, features: Array, next_features: Array) -> int:
        """How many observations show each frame, by how far the frames move in one step."""
        old, new = (one[self.columns].reshape(self.frames, -1) for one in (features, next_features))
        shifts = range(1, self.frames // 2 + 1)
        return next((self.frames // by for by in shifts if (old[by:] == new[:-by]).all()), 1)


def _ends_in_channels(first: int, second: int, last: int) -> bool:
    """The shortest axis, or the planes of a square board, however many."""
    return last < min(first, second) or SMALLEST_SIDE <= first == second != last
