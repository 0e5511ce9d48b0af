"""Any action as one row of float32: an index for each choice, then the continuous values."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces.trees import (
    LEAF_TYPES,
    KeyPath,
    Leaf,
    Space,
    assemble,
    categories,
    leaves,
    pick,
)

MAX_OUTPUTS = 2**20
MASK_KEY = "action_mask"  # in an observation or an info


class _Choice:
    def __init__(self, leaf: Leaf, start: int) -> None:
        self.leaf = leaf
        self.counts, self._firsts = categories(leaf)
        self.columns = slice(start, start + len(self.counts))

    def decode(self, actions: Array) -> Array:
        return actions[:, self.columns].astype(np.int64) + self._firsts


def centre_and_scale(box: spaces.Box) -> tuple[Array, Array]:
    """Return the arrays by which an action `a` stands for `centre + a * scale`."""
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    # Some environments write "unbounded" as the largest number of their type.
    bounded = (np.abs(low) < 1e9) & (np.abs(high) < 1e9)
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
    wanted, given = _option_counts(space), _option_counts(declared)
    if list(wanted) == list(given):
        return None
    ends = dict(zip(given, np.cumsum(list(given.values())), strict=True))
    return np.concatenate([np.arange(ends[path] - given[path], ends[path]) for path in wanted])


class ActionLayout:
    """The place of each part of an action space in a row of numbers.

    `choices` has the number of options of each discrete part, and `continuous` counts the rest.
    """

    def __init__(self, space: Space, declared: Space | None = None) -> None:
        """Give `declared` if the environment has these fields in another order, as its masks do."""
        self.space = space
        found = [leaf for _, leaf in leaves(space)]
        self.choices = tuple(
            int(count)
            for leaf in found
            if not isinstance(leaf, spaces.Box)
            for count in categories(leaf)[0]
        )
        self._parts: list[_Choice | _Range] = []
        next_choice, next_range = 0, len(self.choices)
        for leaf in found:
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
