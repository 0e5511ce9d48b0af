"""Any observation as one row of float32 features."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces.images import Image
from tiltyard.core.spaces.trees import (
    Leaf,
    Route,
    Space,
    are_pixels,
    assemble,
    categories,
    field_name,
    leaves,
    long_axes,
    pick,
)

MAX_FEATURES = 2**22


@dataclass(frozen=True)
class _Field:
    route: Route
    columns: slice
    shape: tuple[int, ...]  # of its features
    raw_shape: tuple[int, ...]  # of one value, as the environment gives it
    pixels: bool = False
    one_hot: tuple[Array, Array] | None = None  # each element's count of values, and its first

    @property
    def name(self) -> str:
        return field_name("observation", self.route)

    def write(self, values: Any, features: Array, shape: tuple[int, ...]) -> None:
        raw = np.asarray(values)
        if raw.shape != shape and long_axes(raw.shape) != long_axes(shape):
            raise ValueError(f"its shape is {raw.shape}, not {shape}")
        raw = raw.reshape(len(features), -1)
        if self.pixels and raw.dtype != np.uint8:
            _refuse_any(raw, (raw < 0) | (raw > 255) | (raw % 1 != 0))
        if self.one_hot is None:
            features[:, self.columns] = raw / np.float32(255) if self.pixels else raw
            return
        if raw.dtype.kind == "f":
            _refuse_any(raw, ~np.isfinite(raw) | (raw != raw.round()))
        counts, firsts = self.one_hot
        chosen = raw.astype(np.int64) - firsts
        _refuse_any(raw, (chosen < 0) | (chosen >= counts))
        offsets = self.columns.start + np.cumsum(counts) - counts
        features[:, self.columns] = 0
        features[np.arange(len(features))[:, None], offsets + chosen] = 1


def _refuse_any(raw: Array, outside: Array) -> None:
    if outside.any():
        raise ValueError(f"{raw[outside][0]} lies outside it")


def _lay_out(route: Route, leaf: Leaf, start: int) -> _Field:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts, firsts = categories(leaf)
        size = int(counts.sum())
        return _Field(
            route, slice(start, start + size), (size,), leaf.shape or (), False, (counts, firsts)
        )
    size = int(np.prod(leaf.shape))
    return _Field(route, slice(start, start + size), leaf.shape, leaf.shape, are_pixels(leaf))


class ObservationLayout:
    """Boxes are flattened, pixels scaled to [0, 1], and discrete values made one-hot."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.size = 0
        self._fields: list[_Field] = []
        for route, leaf in leaves(space):
            self._fields.append(_lay_out(route, leaf, self.size))
            self.size = self._fields[-1].columns.stop
        if not 0 < self.size <= MAX_FEATURES:
            raise BadInput(
                f"An observation makes {self.size:,} features; it may have 1 to {MAX_FEATURES:,}."
            )
        found = (Image.of(part.columns, part.shape) for part in self._fields if part.pixels)
        self.images = [image for image in found if image]

    def unflatten(self, features: Any) -> Any:
        """[B, size] features, an array or a tensor, nested and shaped as the space is."""
        parts = (features[:, part.columns].reshape(-1, *part.shape) for part in self._fields)
        return assemble(self.space, parts)

    def measured(self) -> Array:
        """[size] bool: the features that have a scale to learn, unlike flags and pixels."""
        flags = np.zeros(self.size, bool)
        for part, (_, leaf) in zip(self._fields, leaves(self.space), strict=True):
            flags[part.columns] = isinstance(leaf, spaces.Box) and not part.pixels
        return flags

    def images_but_for_their_type(self) -> list[str]:
        """The names of fields that are shaped like a picture, and hold no bytes."""
        others = (part for part in self._fields if not part.pixels and len(part.shape) > 2)
        return [part.name for part in others if Image.of(part.columns, part.shape)]

    def field_at(self, feature: int) -> str:
        return next(part.name for part in self._fields if feature < part.columns.stop)

    def encode_batch(self, batch: Any, count: int) -> Array:
        """From a vector environment's form, in which each leaf holds `count` values."""
        features = np.empty((count, self.size), np.float32)
        for part in self._fields:
            try:
                part.write(pick(batch, part.route), features, (count, *part.raw_shape))
            except (LookupError, TypeError, ValueError) as error:
                raise self._misfit(part, error) from None
        return features

    def encode(self, observation: Any, row: Array) -> None:
        """Copies one observation into `row` at once, as an environment may reuse its array."""
        for part in self._fields:
            try:
                part.write(pick(observation, part.route), row[None], part.raw_shape)
            except (LookupError, TypeError, ValueError) as error:
                raise self._misfit(part, error) from None

    def _misfit(self, part: _Field, error: Exception) -> BadInput:
        reason = f"{reprlib.repr(error.args[0])} is missing" if type(error) is KeyError else error
        return BadInput(f"The {part.name} does not fit {pick(self.space, part.route)}: {reason}.")
