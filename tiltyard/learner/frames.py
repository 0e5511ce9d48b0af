"""Packed observations as rows of shared frames, so that the replay holds each frame once.

A frame is a `bytes`, and Python frees it when the last transition that shows it is overwritten.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tiltyard.core.payloads import Array, Segment
from tiltyard.core.spaces.observations import Packing

FRAME_OVERHEAD = 48  # bytes that Python adds to each


def frame_bounds(packing: Packing) -> list[tuple[int, int]]:
    """Features that are no image count as one frame."""
    starts = [
        start
        for _, packed, frames in packing.spans
        for start in range(packed.start, packed.stop, (packed.stop - packed.start) // (frames or 1))
    ]
    return list(pairwise([*starts, packing.size]))


class Frames:
    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._bounds = frame_bounds(packing)
        self._latest: dict[bytes, bytes] = {}  # those that the next segment opens with
        self._made_bytes = 0
        self._steps = 0

    @property
    def bytes_per_step(self) -> float:
        return self._made_bytes / max(self._steps, 1)

    def shared(self, segment: Segment) -> Segment:
        known = dict(self._latest)
        observations = self._split(segment.observations, known)
        endings = self._split(segment.ending_observations, known)
        self._made_bytes += sum(len(one) + FRAME_OVERHEAD for one in known.keys() - self._latest)
        self._steps += segment.valid.size
        self._latest = {frame: frame for frame in observations[-1].flat}
        return replace(segment, observations=observations, ending_observations=endings)

    def _split(self, packed: Array, known: dict[bytes, bytes]) -> Array:
        rows = packed.reshape(-1, self._packing.size)
        frames = (row[start:stop].tobytes() for row in rows for start, stop in self._bounds)
        shared = np.fromiter((known.setdefault(frame, frame) for frame in frames), object)
        return shared.reshape(*packed.shape[:-1], len(self._bounds))

    def features(self, rows: Array) -> Array:
        packed = np.frombuffer(b"".join(rows.flat), np.uint8)
        return self._packing.unpack(packed.reshape(len(rows), self._packing.size))

    def stored(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """For a checkpoint: each frame once, and the columns as numbers of frames."""
        numbers: dict[bytes, int] = {}
        numbered = {
            name: np.fromiter(
                (numbers.setdefault(frame, len(numbers)) for frame in column.flat), np.int64
            ).reshape(column.shape)
            for name, column in columns.items()
        }
        sizes = np.fromiter(map(len, numbers), np.int64)
        return numbered | {"frames": np.frombuffer(b"".join(numbers), np.uint8), "sizes": sizes}

    def restored(self, stored: Mapping[str, Array], names: tuple[str, ...]) -> dict[str, Array]:
        bounds = pairwise([0, *stored["sizes"].cumsum().tolist()])
        frames = np.fromiter((stored["frames"][a:b].tobytes() for a, b in bounds), object)
        self._made_bytes += len(stored["frames"]) + len(frames) * FRAME_OVERHEAD
        self._steps += len(stored[names[0]])
        return {name: frames[stored[name]] for name in names}
