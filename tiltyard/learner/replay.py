"""The replay buffer: uniform, or prioritised (Schaul et al., arXiv:1511.05952).

Segments become n-step transitions as they are added. Stacked images are stored once per frame.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tiltyard.core.jit import compiled
from tiltyard.core.payloads import Array, Segment, Transitions
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import Packing
from tiltyard.policies.base import Replay, ReplayConfig

_MIN_ERROR = 1e-6  # With this added, every transition can still be sampled.
_OBSERVED = ("observations", "next_observations")
_FRAME_OVERHEAD = 48  # Python adds this many bytes to each frame.


class ReplayBuffer(Replay):
    """A ring of transitions that gives out minibatches at `replay_ratio`."""

    def __init__(self, config: ReplayConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        self._config = config
        self._rng = rng
        self._row_bytes = _row_bytes(spaces)
        self._packing = Packing(spaces.observation)
        self._frames = _FrameStore(self._packing) if self._packing.has_images else None
        self._n_step = NStepAdder(config.n_step, config.gamma, config.ignore_done)
        self._columns = {
            name: np.zeros(config.replay_size, kind) for name, kind in _row_types(spaces).items()
        }
        self._tree = SumTree(config.replay_size)
        self._added = 0  # This counts every transition, including those since overwritten.
        self._steps = 0
        self._minibatches_due = 0.0
        self._top_priority = 1.0

    @property
    def size(self) -> int:
        """The number of transitions that it holds."""
        return min(self._added, self._config.replay_size)

    def add(self, segments: Sequence[Segment]) -> None:
        """Store one batch of segments at the top priority, and count the minibatches earned."""
        joined = Segment.join(segments)
        self.newest = self._packing.unpacked(joined)
        rows = self._n_step.transitions(
            self._frames.deduplicate(joined) if self._frames else joined
        )
        self._store(rows, np.full(len(rows["rewards"]), self._top_priority))
        steps = int(self.newest.valid.sum())
        self._steps += steps
        past_warmup = min(steps, max(0, self._steps - self._config.warmup_steps))
        self._minibatches_due += past_warmup * self._config.replay_ratio

    def _store(self, rows: Mapping[str, Array], priorities: Array) -> None:
        capacity = self._config.replay_size
        places = (self._added + np.arange(min(len(priorities), capacity))) % capacity
        for name, column in self._columns.items():
            column[places] = rows[name][-capacity:]
        self._tree.set(places, np.array(priorities[-capacity:]))
        self._added += len(places)

    def minibatches(self, beta: float = 1.0) -> Iterator[Transitions]:
        while self._minibatches_due >= 1 and self.size:
            self._minibatches_due -= 1
            places, weights = self._sample(beta)
            rows = {name: column.take(places, axis=0) for name, column in self._columns.items()}
            if self._frames:
                rows |= {name: self._frames.features(rows[name]) for name in _OBSERVED}
            yield Transitions(**rows, weights=weights, places=places)

    def _sample(self, beta: float) -> tuple[Array, Array]:
        count = self._config.minibatch
        if not self._config.priority_alpha:
            return self._rng.integers(self.size, size=count), np.ones(count, np.float32)
        places = self._tree.find((np.arange(count) + self._rng.random(count)) / count)
        priorities = self._tree.priorities[places]
        # The weights are (N P)^-beta, divided by the largest in the minibatch.
        return places, ((priorities.min() / priorities) ** beta).astype(np.float32)

    def prioritise(self, batch: Transitions, errors: Array) -> None:
        # An error that is not finite ends the run after this update, with its cause.
        if self._config.priority_alpha and np.isfinite(errors).all():
            priorities = (np.abs(errors, dtype=float) + _MIN_ERROR) ** self._config.priority_alpha
            self._tree.set(batch.places, priorities)
            self._top_priority = max(self._top_priority, float(priorities.max()))

    def state(self, max_bytes: float) -> dict[str, Any]:
        """Return the newest rows that fit in `max_bytes`, or nothing if a warm-up would not."""
        frame_bytes = self._frames.bytes_per_step if self._frames else 0
        kept = int(min(self.size, max_bytes / (self._row_bytes + frame_bytes)))
        if kept < min(self.size, max(1, self._config.warmup_steps)):
            return {}
        oldest_first = np.arange(self._added - kept, self._added) % self._config.replay_size
        rows = {name: column[oldest_first] for name, column in self._columns.items()}
        if self._frames:
            rows |= self._frames.to_arrays({name: rows[name] for name in _OBSERVED})
        return {
            "rows": rows,
            "priorities": self._tree.priorities[oldest_first],
            "top_priority": self._top_priority,
            "steps": self._steps,
            "owed": self._minibatches_due,
            "left_out": self.size - kept,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Load what `state` returned."""
        if state:
            rows = dict(state["rows"])
            if self._frames:
                rows |= self._frames.from_arrays(rows, _OBSERVED)
            self._store(rows, state["priorities"])
            self._top_priority = state["top_priority"]
            self._steps, self._minibatches_due = state["steps"], state["owed"]


class NStepAdder:
    """A converter of segments into n-step transitions.

    It holds back each segment's last n - 1 steps, so that no return is cut short by a segment.
    """

    def __init__(self, n: int, gamma: float, ignore_done: bool) -> None:
        self._n = n
        self._gamma = gamma
        self._ignore_done = ignore_done
        self._held: dict[str, Array] = {}
        self._serials: Array | None = None

    def transitions(self, segment: Segment) -> dict[str, Array]:
        """Return the `Transitions` columns of each valid step whose next n steps are known."""
        steps = {
            "observations": segment.observations[:-1],
            "actions": segment.actions,
            "rewards": segment.rewards,
            "next_observations": segment.next_observations(),
            "terminal": segment.terminated & (not self._ignore_done),
            "ended": segment.ended,
            "valid": segment.valid,
        }
        if (next_masks := segment.next_masks()) is not None:
            steps["next_masks"] = next_masks
        if self._held:
            before = segment.runs_on_from(self._serials)
            held = {name: column[:, before] for name, column in self._held.items()}
            held["valid"] &= before >= 0  # The last steps of a lost collector lead nowhere.
            steps = {name: np.concatenate([held[name], steps[name]]) for name in steps}
        self._serials = segment.serials
        ready = max(0, len(steps["valid"]) - (self._n - 1))
        self._held = {name: column[ready:].copy() for name, column in steps.items()}
        return self._look_ahead(steps, *np.nonzero(steps["valid"][:ready]))

    def _look_ahead(self, steps: dict[str, Array], firsts: Array, envs: Array) -> dict[str, Array]:
        lasts, rewards = firsts.copy(), steps["rewards"][firsts, envs].astype(float)
        for ahead in range(1, self._n):
            going_on = ~steps["ended"][lasts, envs]
            lasts += going_on
            rewards += going_on * self._gamma**ahead * steps["rewards"][lasts, envs]
        return {
            "observations": steps["observations"][firsts, envs],
            "actions": steps["actions"][firsts, envs],
            "rewards": rewards,
            "discounts": self._gamma ** (lasts - firsts + 1) * ~steps["terminal"][lasts, envs],
            **{name: steps[name][lasts, envs] for name in steps if name.startswith("next_")},
        }


class SumTree:
    """A tree that samples in proportion to priority, in logarithmic time.

    Node i is the sum of nodes 2i and 2i + 1. The second half of the array holds the leaves.
    """

    def __init__(self, capacity: int) -> None:
        self._nodes = np.zeros(2 << (capacity - 1).bit_length())
        self.priorities = self._nodes[len(self._nodes) // 2 :]

    def set(self, places: Array, priorities: Array) -> None:
        """Set the priorities at these places."""
        _set_leaves(self._nodes, places, priorities)

    def find(self, shares: Array) -> Array:
        """Return, for each share in [0, 1), the place at which the running sum passes it."""
        places = np.empty(len(shares), np.int64)
        _find_leaves(self._nodes, shares, places)
        return places


@compiled
def _set_leaves(nodes: Array, places: Array, priorities: Array) -> None:
    for row in range(len(places)):
        node = len(nodes) // 2 + places[row]
        nodes[node] = priorities[row]
        while node > 1:
            node //= 2
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]  # A fresh sum cannot drift.


@compiled
def _find_leaves(nodes: Array, shares: Array, places: Array) -> None:
    for row in range(len(shares)):
        node, left = 1, shares[row] * nodes[1]
        while node < len(nodes) // 2:
            node *= 2
            if left >= nodes[node] and nodes[node + 1] > 0:  # Rounding never picks an empty leaf.
                left -= nodes[node]
                node += 1
        places[row] = node - len(nodes) // 2


class _FrameStore:
    """Packed observations as rows of shared frames, so that the replay holds each frame once.

    A frame is a `bytes`, and Python frees it when the last transition that shows it is overwritten.
    """

    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._bounds = _frame_bounds(packing)
        self._latest: dict[bytes, bytes] = {}  # The next segment opens with these frames.
        self._made_bytes = 0
        self._steps = 0

    @property
    def bytes_per_step(self) -> float:
        return self._made_bytes / max(self._steps, 1)

    def deduplicate(self, segment: Segment) -> Segment:
        known = dict(self._latest)
        observations = self._split(segment.observations, known)
        endings = self._split(segment.ending_observations, known)
        self._made_bytes += sum(len(new) + _FRAME_OVERHEAD for new in known.keys() - self._latest)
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

    def to_arrays(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """Return each frame once, and the columns as frame numbers, for a checkpoint."""
        numbers: dict[bytes, int] = {}
        numbered = {
            name: np.fromiter(
                (numbers.setdefault(frame, len(numbers)) for frame in column.flat), np.int64
            ).reshape(column.shape)
            for name, column in columns.items()
        }
        sizes = np.fromiter(map(len, numbers), np.int64)
        return numbered | {"frames": np.frombuffer(b"".join(numbers), np.uint8), "sizes": sizes}

    def from_arrays(self, stored: Mapping[str, Array], names: tuple[str, ...]) -> dict[str, Array]:
        bounds = pairwise([0, *stored["sizes"].cumsum().tolist()])
        frames = np.fromiter((stored["frames"][a:b].tobytes() for a, b in bounds), object)
        self._made_bytes += len(stored["frames"]) + len(frames) * _FRAME_OVERHEAD
        self._steps += len(stored[names[0]])
        return {name: frames[stored[name]] for name in names}


def transition_bytes(spaces: Spaces, stack_size: int = 1) -> int:
    """Return the memory of one transition, if each frame shows in `stack_size` observations."""
    if not spaces.observation.images:
        return _row_bytes(spaces)
    packing = Packing(spaces.observation)
    images = sum(span.packed.stop - span.packed.start for span in packing.spans if span.frames)
    shared = images + len(_frame_bounds(packing)) * _FRAME_OVERHEAD
    return _row_bytes(spaces) + packing.size - images + shared // stack_size


def _row_types(spaces: Spaces) -> dict[str, np.dtype[Any]]:
    features = np.dtype((np.float32, (spaces.observation.size,)))
    if spaces.observation.images:
        features = np.dtype((object, (len(_frame_bounds(Packing(spaces.observation))),)))
    return {
        "observations": features,
        "actions": np.dtype((np.float32, (spaces.action.width,))),
        "rewards": np.dtype(np.float32),
        "discounts": np.dtype(np.float32),
        "next_observations": features,
        **({"next_masks": np.dtype((bool, (spaces.action.options,)))} if spaces.masked else {}),
    }


def _row_bytes(spaces: Spaces) -> int:
    """Return a row's size, including the most that it can add to the sum tree."""
    return sum(kind.itemsize for kind in _row_types(spaces).values()) + 32


def _frame_bounds(packing: Packing) -> list[tuple[int, int]]:
    """Return each frame's span in a packed row. Features that are no image are one frame."""
    starts = [
        start
        for _, packed, frames in packing.spans
        for start in range(packed.start, packed.stop, (packed.stop - packed.start) // (frames or 1))
    ]
    return list(pairwise([*starts, packing.size]))
