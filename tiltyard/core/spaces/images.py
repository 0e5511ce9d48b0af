"""Which fields of an observation are images, and how their axes lie."""

import math
from dataclasses import dataclass
from typing import Self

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
        has_depth = len(shape) > 2 and shape[-1] < min(shape[-3:-1])
        *leading, height, width, depth = shape if has_depth else (*shape, 1)
        if min(height, width) < SMALLEST_SIDE:
            return None
        return cls(columns, math.prod(leading), height, width, depth)
