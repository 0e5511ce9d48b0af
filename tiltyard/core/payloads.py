"""What passes between the roles. The loop reads the envelope and never the payload."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tiltyard.core.samples import SampleGroup

Array = NDArray[Any]
Weights = Mapping[str, Array]
Settings = Mapping[str, float]
Metrics = dict[str, float | None]

_MOST_ROUTE_POINTS = 2000  # of each line, when stored
# Lightness rises from slowest to fastest, so that the order shows without colour vision.
_SPEED_COLOURS = np.array(
    [(70, 60, 200), (170, 50, 170), (235, 85, 85), (250, 165, 40), (245, 225, 50)]
)


def named_part(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values whose keys begin with `name/`, without that beginning."""
    prefix = f"{name}/"
    return {key[len(prefix) :]: values[key] for key in values if key.startswith(prefix)}


def under_name(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values with `name/` before each key."""
    return {f"{name}/{key}": value for key, value in values.items()}


def own_settings(name: str, settings: Settings) -> Settings:
    """Return one policy's settings: those under its name, and the common ones for the rest."""
    return {key: settings[key] for key in settings if "/" not in key} | named_part(name, settings)


def policy_metric(name: str, measure: str = "mean_return") -> str:
    """Return the name of the metric for one measure of one player."""
    return f"policy/{name}/{measure}"


class Tally:
    """Named means that can be merged across collectors.

    Every name that it is given is there from the start, so a run's metrics have stable names.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._sums = dict.fromkeys(names, (0.0, 0))

    def add(self, values: Mapping[str, float | None]) -> None:
        """Count each value that is not None towards the mean of its name."""
        for name, value in values.items():
            if value is not None:
                self.add_sum(name, value, 1)

    def add_sum(self, name: str, total: float, count: int) -> None:
        """Count `count` values that sum to `total` towards the mean of the name."""
        before = self._sums.get(name, (0.0, 0))
        self._sums[name] = before[0] + total, before[1] + count

    @classmethod
    def merged(cls, tallies: Iterable["Tally"]) -> "Tally":
        """Return one tally of all the values in these."""
        merged = cls()
        for tally in tallies:
            for name, (total, count) in tally._sums.items():
                merged.add_sum(name, total, count)
        return merged

    def total(self, name: str) -> tuple[float, int]:
        """Return the sum of a name's values, and the number of them."""
        return self._sums.get(name, (0.0, 0))

    def overall_mean(self) -> float | None:
        """Return the mean of the values of all names together, or None if there are none."""
        count = sum(count for _, count in self._sums.values())
        return sum(total for total, _ in self._sums.values()) / count if count else None

    def means(self) -> dict[str, float | None]:
        """Return the mean of each name, or None for one that has had no value."""
        return {
            name: total / count if count else None for name, (total, count) in self._sums.items()
        }


@dataclass(frozen=True)
class Broadcast:
    """The weights after `version` updates."""

    version: int
    weights: Weights


@dataclass(frozen=True)
class PoolDraw:
    """What a collector is told of the pool.

    Members go by the version of their weights, or by their number if the environment holds them.
    """

    shares: Mapping[int, float]  # of all games. The rest are between the latest weights.
    settings: Mapping[int, Settings]  # with which each member explores


@dataclass(frozen=True)
class UpdateReport:
    """What the learner reports of one update."""

    metrics: Metrics
    settings: Settings  # as the learner used them
    idle_share: float | None = field(default=None, compare=False)  # of its time since the last


@dataclass(frozen=True)
class Envelope:
    """All that the loop knows of a rollout."""

    version: int  # of the weights that acted
    steps: int
    size_bytes: int
    settings: Settings  # as the collector used them
    returns: list[float]  # of the episodes that ended
    lengths: list[int]
    seconds: Mapping[str, float]  # where the collector's time went
    tally: Tally = field(default_factory=Tally)  # whatever else it measured
    samples: Sequence[SampleGroup] = ()  # a few of a language model's groups, for the run to save
    recoveries: Sequence[str] = ()  # The run logs these faults, which the collector has got over.
    results: Tally = field(default_factory=Tally)  # the points of each game, by the pool's member


@dataclass(frozen=True)
class Alert:
    """A policy's own warning."""

    message: str
    explains: tuple[str, ...] = ()  # These metrics then need no health warning.


@dataclass(frozen=True)
class Ending:
    """A policy's own reason to end a run."""

    reason: str
    failed: bool = False


@dataclass(frozen=True)
class Segment:
    """T steps of N environments. Episodes run on from one segment into the next.

    A step is not `valid` when a vector environment spent it on a reset. Where an episode ends at
    step t, `observations[t + 1]` may open the next one: `next_observations()` has the true one.
    Observations that hold images travel packed, as uint8.
    """

    observations: Array  # [T + 1, N, features] float32
    masks: Array | None  # [T + 1, N, options] bool, True where allowed
    actions: Array  # [T, N, action width] float32
    rewards: Array  # [T, N] float32
    terminated: Array  # [T, N] bool
    truncated: Array  # [T, N] bool
    valid: Array  # [T, N] bool
    ending_places: Array  # [endings, 2]: the step and environment of each episode that ended
    ending_observations: Array  # [endings, features]
    ending_masks: Array | None  # [endings, options]
    columns: Mapping[str, Array] = field(default_factory=dict)  # the policy's own, [T, N, ...]
    serials: Array | None = None  # [N]: one more than that of the column that each runs on from

    @property
    def ended(self) -> Array:
        """The [T, N] flags of the steps at which an episode was terminated or truncated."""
        return np.logical_or(self.terminated, self.truncated)

    @property
    def size_bytes(self) -> int:
        """The size of all its arrays together."""
        parts = [*(getattr(self, part.name) for part in fields(self)), *self.columns.values()]
        return sum(part.nbytes for part in parts if isinstance(part, np.ndarray))

    def runs_on_from(self, serials: Array | None) -> Array:
        """Return each column's index in the segment that had these serials, or -1 if it is new."""
        if self.serials is None or serials is None:
            return np.arange(self.rewards.shape[1])
        order = serials.argsort()
        columns = order[serials.searchsorted(self.serials - 1, sorter=order) % len(order)]
        return np.where(serials[columns] == self.serials - 1, columns, -1)

    def next_observations(self) -> Array:
        """Return the [T, N, features] observations after each step, with true final ones."""
        return self.after_each_step(self.observations, self.ending_observations)

    def next_masks(self) -> Array | None:
        """Return the masks that go with `next_observations`, or None if there are no masks."""
        if self.masks is None or self.ending_masks is None:
            return None
        return self.after_each_step(self.masks, self.ending_masks)

    def after_each_step(self, at_steps: Array, at_endings: Array) -> Array:
        """Return [T, N, ...] values after each step, from those at all T + 1 and at the endings."""
        following = at_steps[1:].copy()
        following[self.ending_places[:, 0], self.ending_places[:, 1]] = at_endings
        return following

    @classmethod
    def join(cls, segments: Sequence[Self]) -> Self:
        """Return the segments side by side, in fresh arrays, since stored ones are read-only."""

        def joined(name: str, axis: int) -> Any:
            parts = [getattr(segment, name) for segment in segments]
            return None if parts[0] is None else np.concatenate(parts, axis)

        firsts = np.cumsum([0] + [segment.rewards.shape[1] for segment in segments[:-1]])
        places = (segment.ending_places for segment in segments)
        moved = [rows + np.array([0, first]) for rows, first in zip(places, firsts, strict=True)]
        stepwise = "observations", "masks", "actions", "rewards", "terminated", "truncated", "valid"
        return cls(
            **{name: joined(name, 1) for name in stepwise},
            ending_places=np.concatenate(moved),
            ending_observations=joined("ending_observations", 0),
            ending_masks=joined("ending_masks", 0),
            serials=joined("serials", 0),
            columns={
                name: np.concatenate([segment.columns[name] for segment in segments], 1)
                for name in segments[0].columns
            },
        )


@dataclass(frozen=True)
class Transitions:
    """A minibatch from the replay. The target is `rewards + discounts * value(next)`."""

    observations: Array  # [B, features]
    actions: Array  # [B, action width]
    rewards: Array  # [B], discounted and summed over up to n steps
    discounts: Array  # [B], gamma ** steps, or 0 after a terminal state
    next_observations: Array  # [B, features]
    weights: Array  # [B] importance weights, at most 1
    places: Array  # [B] where each lies in the replay
    next_masks: Array | None = None  # [B, options]


@dataclass(frozen=True)
class TokenSequence:
    """A prompt's ids and the completion's. They travel as they were sampled, never as text."""

    prompt: Array  # [P] ids
    tokens: Array  # [T] ids
    loss_mask: Array  # [T] bool: False for the task's own tokens, between the model's turns
    reward_mask: Array  # [T] bool: True for the trained tokens that get the advantage
    log_probs: Array  # [T] float32, as sampled

    @classmethod
    def of(cls, prompt: Array, tokens: Array, log_probs: Array | None = None) -> Self:
        """Return a sequence whose completion is trained on in full."""
        every = np.ones(len(tokens), bool)
        sampled = np.zeros(len(tokens), np.float32) if log_probs is None else log_probs
        return cls(prompt, tokens, every, every, sampled)

    def followed_by(self, later: Self) -> Self | None:
        """Join a later turn on, or return None unless its prompt begins with exactly these ids."""
        whole = np.concatenate([self.prompt, self.tokens])
        if not np.array_equal(later.prompt[: len(whole)], whole):
            return None
        between = later.prompt[len(whole) :]
        unmarked = np.zeros(len(between), bool)
        return type(self)(
            self.prompt,
            np.concatenate([self.tokens, between, later.tokens]),
            np.concatenate([self.loss_mask, unmarked, later.loss_mask]),
            np.concatenate([self.reward_mask, unmarked, later.reward_mask]),
            np.concatenate([self.log_probs, unmarked, later.log_probs]),
        )


@dataclass(frozen=True)
class Completion:
    """All that the model wrote for one problem, in one turn or several, and its reward."""

    sequences: list[TokenSequence]
    reward: float = 0.0
    weights_checksum: int | None = None  # of the weights that sampled it
    penalty: float = 0.0  # Training takes this off the reward, which stays the task's own.
    masked: bool = False  # If so, its reward counts in its group, but it is not trained on.
    advantage: Array | None = None  # from a user's function: one number, or one for each token
    is_served: bool = False  # A server sampled it, and its log-probabilities are the server's.

    @classmethod
    def of(
        cls, turns: list[TokenSequence], reward: float = 0.0, checksum: int | None = None
    ) -> Self:
        """Join the turns where possible, so that a conversation goes through the model once."""
        sequences = turns[:1]
        for turn in turns[1:]:
            joined = sequences[-1].followed_by(turn)
            sequences[-1:] = [joined] if joined else [sequences[-1], turn]
        return cls(sequences, reward, checksum)

    @property
    def length(self) -> int:
        """The number of tokens that the model itself wrote."""
        return sum(int(sequence.loss_mask.sum()) for sequence in self.sequences)

    @property
    def trained_length(self) -> int:
        """The number of its tokens that are in the loss."""
        return 0 if self.masked else self.length

    @property
    def size_bytes(self) -> int:
        """The size of its arrays, which counts against the buffer's bound."""
        return sum(array.nbytes for seq in self.sequences for array in vars(seq).values())


# A group has the completions of one problem. A preference pair is two, the chosen one first.
Group = list[Completion]


@dataclass(frozen=True, eq=False)
class Route:
    """The line that was driven in one episode, between the edges of its road."""

    caption: str
    edges: tuple[Array, ...]  # closed lines, each [points, 2] in metres
    line: Array  # [steps, 3]: x, y and speed

    def to_json(self) -> dict[str, Any]:
        """Return its lines as lists, each thinned to a bounded number of points."""
        *edges, line = (_thinned(points).round(2).tolist() for points in (*self.edges, self.line))
        return {"caption": self.caption, "edges": edges, "line": line}


def speed_colour(share: float) -> str:
    """Return the colour for a speed from 0, the slowest, to 1, the fastest."""
    marks = np.linspace(0, 1, len(_SPEED_COLOURS))
    return "#" + bytes(round(np.interp(share, marks, part)) for part in _SPEED_COLOURS.T).hex()


def _thinned(points: Array) -> Array:
    kept = np.linspace(0, len(points) - 1, min(len(points), _MOST_ROUTE_POINTS)).round().astype(int)
    return np.asarray(points[kept], float)
