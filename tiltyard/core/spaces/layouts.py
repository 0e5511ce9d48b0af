"""Any observation, and any action, as one row of float32.

An action's row has an index for each choice, and then the continuous values. Observations travel
packed, with a byte for each pixel.
"""

import math
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Segment
from tiltyard.core.spaces.trees import (
    LEAF_TYPES,
    KeyPath,
    Leaf,
    Space,
    assemble,
    categories,
    field_name,
    is_pixel_box,
    leaves,
    pick,
    squeezed_shape,
)

MAX_FEATURES = 2**22
SMALLEST_SIDE = 5
_CHUNK_FEATURES = 2**22

MAX_OUTPUTS = 2**20
MASK_KEY = "action_mask"  # in an observation or an info


@dataclass(frozen=True)
class Image:
    """The place and the axes of a field of the observation that is a picture."""

    columns: slice  # of the features
    frames: int  # one after another: those of a stack, or channels that come first
    height: int
    width: int
    depth: int  # channels that come last

    @classmethod
    def of(cls, columns: slice, shape: tuple[int, ...]) -> Self | None:
        """Return the image that [H, W], [C, H, W], [H, W, C] or a stack of such is, or None."""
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
        """Return how many observations show each frame, by how far the frames move in a step."""
        old, new = (row[self.columns].reshape(self.frames, -1) for row in (features, next_features))
        shifts = range(1, self.frames // 2 + 1)
        return next((self.frames // by for by in shifts if (old[by:] == new[:-by]).all()), 1)


def _grid_of(columns: slice, leaf: Leaf) -> Image | None:
    """Return the image that planes of flags make, or cells of categories with a plane for each."""
    shape = leaf.shape or ()
    if isinstance(leaf, spaces.MultiDiscrete):
        if len(shape) != 3 or (leaf.nvec != leaf.nvec[0, 0]).any():
            return None
        shape = *shape[:2], int(leaf.nvec[0, 0].sum())
    elif len(shape) < 3 or not (isinstance(leaf, spaces.MultiBinary) or leaf.dtype == bool):
        return None
    elif len(set(shape[-3:])) > 1:  # In a cube the planes come last, as MinAtar has them.
        return Image.of(columns, shape)
    *leading, height, width, depth = shape
    is_large = min(height, width) >= SMALLEST_SIDE
    return Image(columns, math.prod(leading), height, width, depth) if is_large else None


def _ends_in_channels(first: int, second: int, last: int) -> bool:
    """The channels are the shortest axis, or the planes of a square board, however many."""
    return last < min(first, second) or SMALLEST_SIDE <= first == second != last


@dataclass(frozen=True)
class _Field:
    path: KeyPath
    columns: slice
    shape: tuple[int, ...]  # of its features
    raw_shape: tuple[int, ...]  # of one value, as the environment gives it
    pixels: bool = False
    one_hot: tuple[Array, Array] | None = None  # each element's count of values, and its first

    @property
    def name(self) -> str:
        return field_name("observation", self.path)

    def write(self, values: Any, features: Array, shape: tuple[int, ...]) -> None:
        raw = np.asarray(values)
        if raw.shape != shape and squeezed_shape(raw.shape) != squeezed_shape(shape):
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


def _lay_out(path: KeyPath, leaf: Leaf, start: int) -> _Field:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts, firsts = categories(leaf)
        size = int(counts.sum())
        columns = slice(start, start + size)
        return _Field(path, columns, (size,), leaf.shape or (), one_hot=(counts, firsts))
    size = int(np.prod(leaf.shape))
    return _Field(path, slice(start, start + size), leaf.shape, leaf.shape, is_pixel_box(leaf))


class ObservationLayout:
    """The place of each part of an observation space in a row of features.

    Boxes are flattened, pixels are scaled to [0, 1], and discrete values are made one-hot. A grid
    of flags or of categories is an image too, but not for weights that learned without that.
    """

    def __init__(self, space: Space, *, reads_grids: bool = True) -> None:
        self.space = space
        self.size = 0
        self._fields: list[_Field] = []
        for path, leaf in leaves(space):
            self._fields.append(_lay_out(path, leaf, self.size))
            self.size = self._fields[-1].columns.stop
        if not 0 < self.size <= MAX_FEATURES:
            raise BadInput(
                f"An observation makes {self.size:,} features; it may have 1 to {MAX_FEATURES:,}."
            )
        images = (Image.of(part.columns, part.shape) for part in self._fields if part.pixels)
        grids = (
            _grid_of(part.columns, leaf)
            for part, (path, leaf) in zip(self._fields, leaves(space), strict=True)
            if reads_grids and path[:1] != (MASK_KEY,)
        )
        self.grids = [grid for grid in grids if grid]
        self.images = sorted(filter(None, [*images, *self.grids]), key=lambda it: it.columns.start)

    def unflatten(self, features: Any) -> Any:
        """Return [B, size] features, an array or a tensor, nested and shaped as the space is."""
        parts = (features[:, part.columns].reshape(-1, *part.shape) for part in self._fields)
        return assemble(self.space, parts)

    def measured(self) -> Array:
        """Return [size] flags of the features with a scale to learn, unlike flags or pixels."""
        flags = np.zeros(self.size, bool)
        for part, (_, leaf) in zip(self._fields, leaves(self.space), strict=True):
            flags[part.columns] = isinstance(leaf, spaces.Box) and not part.pixels
        for grid in self.grids:
            flags[grid.columns] = False
        return flags

    def non_byte_images(self) -> list[str]:
        """Return the names of fields that are shaped like a picture, but hold no bytes or flags."""
        others = (
            part
            for part, (_, leaf) in zip(self._fields, leaves(self.space), strict=True)
            if not part.pixels and len(part.shape) > 2 and not _grid_of(part.columns, leaf)
        )
        return [part.name for part in others if Image.of(part.columns, part.shape)]

    def field_at(self, feature: int) -> str:
        """Return the name of the field that a feature belongs to."""
        return next(part.name for part in self._fields if feature < part.columns.stop)

    def encode_batch(self, batch: Any, count: int) -> Array:
        """Return [count, size] features from the observations of a vector environment."""
        features = np.empty((count, self.size), np.float32)
        for part in self._fields:
            try:
                part.write(pick(batch, part.path), features, (count, *part.raw_shape))
            except (LookupError, TypeError, ValueError) as error:
                raise self._misfit(part, error) from None
        return features

    def encode(self, observation: Any, row: Array) -> None:
        """Copy one observation into `row` at once, as an environment may reuse its array."""
        for part in self._fields:
            try:
                part.write(pick(observation, part.path), row[None], part.raw_shape)
            except (LookupError, TypeError, ValueError) as error:
                raise self._misfit(part, error) from None

    def _misfit(self, part: _Field, error: Exception) -> BadInput:
        reason = f"{reprlib.repr(error.args[0])} is missing" if type(error) is KeyError else error
        return BadInput(f"The {part.name} does not fit {pick(self.space, part.path)}: {reason}.")


class Span(NamedTuple):
    """A stretch of features, and the bytes that it takes when packed."""

    features: slice
    packed: slice
    frames: int  # 0 for features that are no image, which keep their four bytes


class Packing:
    """The form in which observations travel: a byte for each pixel, and four for other features.

    Observations without images stay as they are.
    """

    def __init__(self, layout: ObservationLayout) -> None:
        self.features = layout.size
        self.has_images = bool(layout.images)
        self.spans: list[Span] = []
        self.size = 0  # in bytes
        for image in layout.images:
            self._extend_to(image.columns.start, 0)
            self._extend_to(image.columns.stop, image.frames)
        self._extend_to(layout.size, 0)

    def _extend_to(self, stop: int, frames: int) -> None:
        start = self.spans[-1].features.stop if self.spans else 0
        if stop > start:
            first = self.size
            self.size += (stop - start) * (1 if frames else 4)
            self.spans.append(Span(slice(start, stop), slice(first, self.size), frames))

    def pack(self, features: Array) -> Array:
        """Return [..., features] observations as [..., size] bytes."""
        if not self.has_images:
            return features
        packed = np.empty((*features.shape[:-1], self.size), np.uint8)
        for span in self.spans:
            part = features[..., span.features]
            packed[..., span.packed] = (
                (part * 255 + 0.5).clip(0, 255) if span.frames else part.view(np.uint8)
            )
        return packed

    def unpack(self, packed: Array) -> Array:
        """Return packed observations as features. Features pass through unchanged."""
        if packed.dtype != np.uint8:
            return packed
        features = np.empty((*packed.shape[:-1], self.features), np.float32)
        for span in self.spans:
            part, out = packed[..., span.packed], features[..., span.features]
            if span.frames:
                np.divide(part, np.float32(255), out=out)
            else:
                out[...] = part.view(np.float32)
        return features

    def in_chunks(self, rows: Array) -> Iterator[Array]:
        """Yield rows unpacked a few at a time, to bound memory. There is always one chunk."""
        count = max(1, _CHUNK_FEATURES // self.features if self.has_images else len(rows))
        for first in range(0, max(1, len(rows)), count):
            yield self.unpack(rows[first : first + count])

    def unpacked(self, segment: Segment) -> Segment:
        """Return a segment with all its observations unpacked."""
        return replace(
            segment,
            observations=self.unpack(segment.observations),
            ending_observations=self.unpack(segment.ending_observations),
        )


class _Choice:
    def __init__(self, leaf: Leaf, start: int) -> None:
        self.leaf = leaf
        self.counts, self._firsts = categories(leaf)
        self.columns = slice(start, start + len(self.counts))

    def decode(self, actions: Array) -> Array:
        return actions[:, self.columns].astype(np.int64) + self._firsts


def is_bounded(box: Leaf) -> Array:
    """Return, for each number in a Box, whether it has both bounds."""
    assert isinstance(box, spaces.Box)
    # Some environments write "unbounded" as the largest number of their type.
    return np.asarray(np.abs(np.array([box.low, box.high], float)).max(0).ravel() < 1e9)


def centre_and_scale(box: spaces.Box) -> tuple[Array, Array]:
    """Return the arrays by which an action `a` stands for `centre + a * scale`."""
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    bounded = is_bounded(box)
    low = np.where(bounded, low, -1)
    high = np.where(bounded, high, 1)
    return (high + low) / 2, (high - low) / 2


class _Range:
    """Policies act in [-1, 1], which is stretched over the box wherever both bounds are finite."""

    def __init__(self, leaf: spaces.Box, start: int) -> None:
        self.leaf = leaf
        self._low, self._high = leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
        self._centre, self._scale = centre_and_scale(leaf)
        self._whole = np.dtype(leaf.dtype).kind != "f"
        self.columns = slice(start, start + len(self._low))

    def decode(self, actions: Array) -> Array:
        stretched = actions[:, self.columns] * self._scale + self._centre
        values: Array = np.minimum(np.maximum(stretched, self._low), self._high)
        return np.rint(values) if self._whole else values


def _rows(values: Array) -> list[Array]:
    return [values[row, ...] for row in range(len(values))]  # Even a scalar box gives arrays.


def _option_counts(space: Space) -> dict[KeyPath, int]:
    discrete = ((path, leaf) for path, leaf in leaves(space) if not isinstance(leaf, spaces.Box))
    return {path: int(categories(leaf)[0].sum()) for path, leaf in discrete}


def _mask_order(space: Space, declared: Space) -> Array | None:
    """Return where each option of `space` lies in a mask of `declared`, or None if in place."""
    wanted, offered = _option_counts(space), _option_counts(declared)
    if list(wanted) == list(offered):
        return None
    ends = dict(zip(offered, np.cumsum(list(offered.values())), strict=True))
    return np.concatenate([np.arange(ends[path] - offered[path], ends[path]) for path in wanted])


class ActionLayout:
    """The place of each part of an action space in a row of numbers.

    `choices` has the number of options of each discrete part, and `continuous` counts the rest.
    """

    def __init__(self, space: Space, declared: Space | None = None) -> None:
        """Give `declared` if the environment has these fields in another order, as its masks do."""
        self.space = space
        discrete = (leaf for _, leaf in leaves(space) if not isinstance(leaf, spaces.Box))
        self.choices = tuple(int(count) for leaf in discrete for count in categories(leaf)[0])
        self._parts: list[_Choice | _Range] = []
        next_choice, next_range = 0, len(self.choices)
        for _, leaf in leaves(space):
            if isinstance(leaf, spaces.Box):
                self._parts.append(_Range(leaf, next_range))
                next_range = self._parts[-1].columns.stop
            else:
                self._parts.append(_Choice(leaf, next_choice))
                next_choice = self._parts[-1].columns.stop
        self.width = next_range  # of one action
        self.continuous = self.width - len(self.choices)
        self.options = sum(self.choices)  # the width of a mask
        self.size = self.options + self.continuous  # a network's outputs: logits, then means
        if not 0 < self.size <= MAX_OUTPUTS:
            raise BadInput(f"An action needs {self.size:,} outputs; the limit is {MAX_OUTPUTS:,}.")
        self._first_options = np.cumsum((0, *self.choices))[:-1]
        self.declared = space if declared is None else declared
        self.mask_order = _mask_order(space, self.declared)

    def decode_batch(self, actions: Array) -> Any:
        """Return actions in a vector environment's form, in fresh arrays that it may change."""
        return assemble(self.space, iter(self._decode_leaves(actions)))

    def decode(self, actions: Array) -> list[Any]:
        """Return one action of the environment's own kind for each row."""
        columns = [
            values.tolist() if isinstance(part.leaf, spaces.Discrete) else _rows(values)
            for part, values in zip(self._parts, self._decode_leaves(actions), strict=True)
        ]
        if isinstance(self.space, LEAF_TYPES):
            return columns[0]
        return [assemble(self.space, iter(row)) for row in zip(*columns, strict=True)]

    def _decode_leaves(self, actions: Array) -> list[Array]:
        return [
            part.decode(actions).astype(part.leaf.dtype).reshape(-1, *(part.leaf.shape or ()))
            for part in self._parts
        ]

    def encode_masks(self, masks: Any, count: int) -> Array:
        """Return [count, options] flags, from one flat mask or from one for each choice."""
        try:
            flat = np.concatenate(self._mask_parts(masks, count), axis=1)
            flags = flat.reshape(count, self.options).astype(bool)
        except (LookupError, TypeError, ValueError):
            raise BadInput(
                f"An action mask for {self.space} needs {self.options} flags, one for each "
                f"option, but it is {reprlib.repr(masks)}."
            ) from None
        return flags if self.mask_order is None else flags[:, self.mask_order]

    def _mask_parts(self, masks: Any, count: int) -> list[Array]:
        if isinstance(masks, Mapping) and not isinstance(self.space, LEAF_TYPES):
            masks = tuple(pick(masks, path) for path in _option_counts(self.declared))
        # A batch is a tuple of arrays, as Gymnasium makes it; one mask may be any list of lists.
        nested = isinstance(masks, tuple) or (isinstance(masks, list) and count == 1)
        if nested and not np.isscalar(masks[0]):
            return [part for mask in masks for part in self._mask_parts(mask, count)]
        flags = np.asarray(masks, float)
        if count > 1 and flags.ndim > 1 and len(flags) != count:
            raise ValueError("a batch has the environments along its first axis")
        return [flags.reshape(count, -1)]

    def dead_ends(self, masks: Array) -> Array:
        """Return [B] flags of the rows in which some choice has no option left."""
        open_choices = np.logical_or.reduceat(masks, self._first_options, axis=1)
        return np.asarray(~open_choices.all(axis=1))
