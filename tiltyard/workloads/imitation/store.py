"""Checked demonstrations in the form that policies see, in a temporary file that is mapped.

Memory holds a few numbers for each step, whatever the size of its observation.
"""

import shutil
import tempfile
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from tiltyard.core import seeds, start_up
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import ActionLayout, Spaces
from tiltyard.core.spaces.layouts import Packing, centre_and_scale
from tiltyard.core.spaces.trees import categories, field_name, leaves, pick
from tiltyard.envs.wrappers import find_mask
from tiltyard.policies.bc import Examples
from tiltyard.workloads.imitation.source import Source, Steps, rows_of

MAX_STEPS = 20_000_000
_ROUNDING = 1e-5  # An action may be past its bound by this share of its range.


class ExampleStore:
    """All the steps of a source, which can be read in any order."""

    def __init__(self, source: Source, name: str, spaces: Spaces, *, clip_actions: bool) -> None:
        """Read the whole source, and raise `BadInput` for the first step that cannot be used."""
        if source.spaces and (difference := spaces.difference_from(source.spaces)):
            raise BadInput(f"{name} was recorded with {difference}.")
        self._spaces, self._packing = spaces, Packing(spaces.observation)
        self._clip_actions = clip_actions
        packed = self._packing.pack(np.zeros(spaces.observation.size, np.float32))
        self._row_type = np.dtype(
            [
                ("observation", packed.dtype, packed.shape),
                ("action", np.float32, (spaces.action.width,)),
                ("mask", bool, (spaces.action.options * spaces.masked,)),
            ]
        )
        self._refuse_size(name, source.total_steps or 0)
        episodes, steps_read = [], 0
        with (
            tempfile.TemporaryFile() as file
        ):  # It has no name, so that even a kill leaves nothing.
            for steps in source.read(spaces):
                self._refuse_size(name, steps_read + len(steps.episodes), steps_read)
                steps_read += len(steps.episodes)
                file.write(self._encode(steps).tobytes())
                episodes.append(steps.episodes.astype(np.int32))
                if len(episodes) % 64 == 1:
                    start_up.report(f"Reading the demonstrations: {steps_read:,} steps")
            if not steps_read:
                raise BadInput(f"{name} has no steps.")
            file.flush()
            self._rows = np.memmap(file, self._row_type, mode="r")
        self.episodes: Array = np.concatenate(episodes)

    @property
    def row_bytes(self) -> int:
        """The size of one step."""
        return self._row_type.itemsize

    def take(self, steps: Array) -> Examples:
        """Return a copy of these steps."""
        observations, actions, masks = (self._rows[name] for name in self._row_type.names or ())
        taken = np.asarray(masks[steps]) if self._spaces.masked else None
        return Examples(np.asarray(observations[steps]), np.asarray(actions[steps]), taken)

    def split(self, share: float, seed: int) -> tuple[Array, Array]:
        """Return the steps to train on, and those of the `share` of episodes that is held out."""
        episodes = np.unique(self.episodes)
        held = min(int(share * len(episodes) + 0.5), len(episodes) - 1)
        is_held = np.isin(self.episodes, seeds.generator(seed, "hold").permutation(episodes)[:held])
        return np.flatnonzero(~is_held).astype(np.int32), np.flatnonzero(is_held).astype(np.int32)

    def _refuse_size(self, name: str, steps: int, written: int = 0) -> None:
        if steps > MAX_STEPS:
            raise BadInput(f"{name} has more than {MAX_STEPS:,} steps, which is the limit.")
        folder = tempfile.gettempdir()
        needed = (steps - written) * self.row_bytes
        if needed > (free := shutil.disk_usage(folder).free):
            raise BadInput(
                f"{name} needs {needed / 1e9:,.1f} GB more in {folder}, where {free / 1e9:,.1f} GB "
                "is free. TMPDIR chooses another folder."
            )

    def _encode(self, steps: Steps) -> Array:
        spaces, rows = self._spaces, np.zeros(len(steps.episodes), self._row_type)
        rows["observation"] = self._packing.pack(self._features(steps))
        rows["action"] = encode_actions(spaces.action, steps, clip=self._clip_actions)
        if spaces.masked:
            given = find_mask(steps.observations, None) if steps.masks is None else steps.masks
            rows["mask"] = True if given is None else self._masks(given, rows["action"], steps)
        return rows

    def _features(self, steps: Steps) -> Array:
        layout = self._spaces.observation
        with np.errstate(over="ignore"):  # What is too large for float32 is refused below.
            try:
                features = layout.encode_batch(steps.observations, len(steps.episodes))
            except BadInput as error:
                raise BadInput(f"{steps.place(self._first_misfit(steps))}: {error}") from None
        for row, feature in np.argwhere(~np.isfinite(features))[:1]:
            value, field = features[row, feature], layout.field_at(feature)
            raise BadInput(f"{steps.place(row)}: the {field} holds {value}.")
        return features

    def _first_misfit(self, steps: Steps) -> int:
        """Return the first step whose observation does not fit, by halving."""
        layout, low, high = self._spaces.observation, 0, len(steps.episodes)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                layout.encode_batch(
                    rows_of(steps.observations, layout.space, slice(middle)), middle
                )
                low = middle
            except BadInput:
                high = middle
        return low

    def _masks(self, given: Any, actions: Array, steps: Steps) -> Array:
        layout = self._spaces.action
        try:
            masks = layout.encode_masks(given, len(actions))
        except BadInput:
            raise BadInput(
                f"{steps.place(0)}: the action mask needs {layout.options} flags."
            ) from None
        options = (
            actions[:, : len(layout.choices)].astype(int) + np.cumsum((0, *layout.choices))[:-1]
        )
        for row in np.flatnonzero(~np.take_along_axis(masks, options, 1).all(1))[:1]:
            raise BadInput(f"{steps.place(row)}: the action is one that its mask forbids.")
        return masks


def encode_actions(layout: ActionLayout, steps: Steps, *, clip: bool) -> Array:
    """Return the rows that `layout.decode_batch` would turn into the steps' actions."""
    choices, ranges = [], []
    for path, leaf in leaves(layout.space):
        values = np.asarray(pick(steps.actions, path), float)
        field, size = field_name("action", path), int(np.prod(leaf.shape or ()))
        if values.size != size * len(steps.episodes):
            raise BadInput(f"{steps.place(0)}: the {field} does not have the shape of {leaf}.")
        values, remedy = values.reshape(-1, size), ""
        if isinstance(leaf, Box):
            low, high = leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
            (centre, scale), inside = centre_and_scale(leaf), values.clip(low, high)
            fits = np.abs(values) < np.finfo(np.float32).max
            if fits.all() and not clip:
                fits = np.abs(values - inside) <= _ROUNDING * (scale + np.abs(inside))
                remedy = " If the environment clipped such actions, give policy.clip_actions=true."
            ranges.append((inside - centre) / np.where(scale, scale, 1))
        else:
            counts, firsts = categories(leaf)
            fits = (values >= firsts) & (values < firsts + counts) & (values == values.round())
            choices.append(values - firsts)
        for row, column in np.argwhere(~fits)[:1]:
            outside = f"the {field} holds {values[row, column]:g}, which lies outside {leaf}"
            raise BadInput(f"{steps.place(row)}: {outside}.{remedy}")
    return np.concatenate(choices + ranges, axis=1).astype(np.float32)


class ExampleFeed:
    """The driver's end of a collector, which may be on a node that has not got the store.

    Each epoch has an order of its own, so the count of steps says where a resume goes on.
    """

    def __init__(
        self,
        store: ExampleStore,
        steps: Array,
        seed: int,
        *,
        first: int,
        size: int,
        end: int | None,
    ) -> None:
        """Give `size` of the `steps` each time, from the count `first`, and stop short at `end`."""
        self._store, self._steps, self._seed = store, steps, seed
        self._position, self._size, self._end = first, size, end or 0
        self._epoch, self._order = -1, steps

    def __call__(self, last_steps: int) -> Examples:
        """Return the examples of the next update."""
        left = self._end - self._position
        stop = self._position + (left if 0 < left < self._size else self._size)
        parts = []
        while self._position < stop:
            epoch, first = divmod(self._position, len(self._steps))
            if epoch != self._epoch:
                self._order = seeds.generator(self._seed, "examples", epoch).permutation(
                    self._steps
                )
                self._epoch = epoch
            parts.append(self._order[first : first + stop - self._position])
            self._position += len(parts[-1])
        return self._store.take(np.concatenate(parts))
