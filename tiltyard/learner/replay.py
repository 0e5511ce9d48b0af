"""An off-policy learner's replay: uniform, or by priority (Schaul et al., arXiv:1511.05952)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array, Segment, Transitions
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.observations import Packing
from tiltyard.learner.frames import FRAME_OVERHEAD, Frames, frame_bounds
from tiltyard.learner.n_step import NStep
from tiltyard.learner.sum_tree import SumTree
from tiltyard.policies.base import ReplayConfig

LEAST_ERROR = 1e-6  # so that every transition can still be drawn
_OBSERVED = ("observations", "next_observations")


def _row_types(spaces: Spaces) -> dict[str, np.dtype[Any]]:
    features = np.dtype((np.float32, (spaces.observation.size,)))
    if spaces.observation.images:
        features = np.dtype((object, (len(frame_bounds(Packing(spaces.observation))),)))
    return {
        "observations": features,
        "actions": np.dtype((np.float32, (spaces.action.width,))),
        "rewards": np.dtype(np.float32),
        "discounts": np.dtype(np.float32),
        "next_observations": features,
        **({"next_masks": np.dtype((bool, (spaces.action.options,)))} if spaces.masked else {}),
    }


def transition_bytes(spaces: Spaces, stack_size: int = 1) -> int:
    """With the frames that a step adds, where `stack_size` observations show each."""
    if not spaces.observation.images:
        return _row_bytes(spaces)
    packing = Packing(spaces.observation)
    images = sum(span.packed.stop - span.packed.start for span in packing.spans if span.frames)
    shared = images + len(frame_bounds(packing)) * FRAME_OVERHEAD
    return _row_bytes(spaces) + packing.size - images + shared // stack_size


def _row_bytes(spaces: Spaces) -> int:
    """With its share of the sum tree, at the most."""
    return sum(kind.itemsize for kind in _row_types(spaces).values()) + 32


class ReplayBuffer:
    newest: Segment

    def __init__(self, config: ReplayConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        self._config = config
        self._rng = rng
        self._row_bytes = _row_bytes(spaces)
        self._packing = Packing(spaces.observation)
        self._frames = Frames(self._packing) if self._packing.has_images else None
        self._n_step = NStep(config.n_step, config.gamma, config.ignore_done)
        self._columns = {
            name: np.zeros(config.replay_size, kind) for name, kind in _row_types(spaces).items()
        }
        self._tree = SumTree(config.replay_size)
        self._added = 0  # transitions ever; the oldest are overwritten
        self._steps = 0
        self._owed = 0.0  # minibatches earned and not yet drawn
        self._top_priority = 1.0

    @property
    def size(self) -> int:
        return min(self._added, self._config.replay_size)

    def add(self, segments: Sequence[Segment]) -> None:
        joined = Segment.join(segments)
        self.newest = self._packing.unpacked(joined)
        rows = self._n_step.transitions(self._frames.shared(joined) if self._frames else joined)
        self._store(rows, np.full(len(rows["rewards"]), self._top_priority))
        steps = int(self.newest.valid.sum())
        self._steps += steps
        past_warmup = min(steps, max(0, self._steps - self._config.warmup_steps))
        self._owed += past_warmup * self._config.replay_ratio

    def _store(self, rows: Mapping[str, Array], priorities: Array) -> None:
        capacity = self._config.replay_size
        places = (self._added + np.arange(min(len(priorities), capacity))) % capacity
        for name, column in self._columns.items():
            column[places] = rows[name][-capacity:]
        self._tree.set(places, np.array(priorities[-capacity:]))
        self._added += len(places)

    def minibatches(self, beta: float = 1.0) -> Iterator[Transitions]:
        while self._owed >= 1 and self.size:
            self._owed -= 1
            places, weights = self._draw(beta)
            rows = {name: column.take(places, axis=0) for name, column in self._columns.items()}
            if self._frames:
                rows |= {name: self._frames.features(rows[name]) for name in _OBSERVED}
            yield Transitions(**rows, weights=weights, places=places)

    def _draw(self, beta: float) -> tuple[Array, Array]:
        count = self._config.minibatch
        if not self._config.priority_alpha:
            return self._rng.integers(self.size, size=count), np.ones(count, np.float32)
        places = self._tree.find((np.arange(count) + self._rng.random(count)) / count)
        priorities = self._tree.priorities[places]
        # (N P)^-beta, over the largest in the minibatch.
        return places, ((priorities.min() / priorities) ** beta).astype(np.float32)

    def prioritise(self, batch: Transitions, errors: Array) -> None:
        # An error that is not finite ends the run after this update, with its cause.
        if self._config.priority_alpha and np.isfinite(errors).all():
            priorities = (np.abs(errors, dtype=float) + LEAST_ERROR) ** self._config.priority_alpha
            self._tree.set(batch.places, priorities)
            self._top_priority = max(self._top_priority, float(priorities.max()))

    def state(self, most_bytes: float) -> dict[str, Any]:
        """Holds the newest rows that fit, or nothing where those are fewer than a warm-up."""
        frame_bytes = self._frames.bytes_per_step if self._frames else 0
        kept = int(min(self.size, most_bytes / (self._row_bytes + frame_bytes)))
        if kept < min(self.size, max(1, self._config.warmup_steps)):
            return {}
        oldest_first = np.arange(self._added - kept, self._added) % self._config.replay_size
        rows = {name: column[oldest_first] for name, column in self._columns.items()}
        if self._frames:
            rows |= self._frames.stored({name: rows[name] for name in _OBSERVED})
        return {
            "rows": rows,
            "priorities": self._tree.priorities[oldest_first],
            "top_priority": self._top_priority,
            "steps": self._steps,
            "owed": self._owed,
            "left_out": self.size - kept,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        if state:
            rows = dict(state["rows"])
            if self._frames:
                rows |= self._frames.restored(rows, _OBSERVED)
            self._store(rows, state["priorities"])
            self._top_priority = state["top_priority"]
            self._steps, self._owed = state["steps"], state["owed"]
