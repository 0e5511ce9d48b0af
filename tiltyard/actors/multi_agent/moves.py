"""An agent's moves as transitions, and their layout as the `Segment` that a learn mode takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tiltyard.core.payloads import Array, Segment
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import Packing


@dataclass(slots=True)
class Move:
    """One transition. It runs from an agent's move to its next turn, whoever moves in between."""

    observation: Array  # packed
    mask: Array | None
    action: Array
    columns: Mapping[str, Array]  # of all the moves that were chosen with it
    index: int  # among those
    reward: float
    next_observation: Array
    next_mask: Array | None
    terminated: bool = False
    truncated: bool = False


class MoveLog(ABC):
    """A taker of one player's moves, which gets each agent's in order."""

    takes_own_rewards = False  # If so, it gets them as they were before any wrapper.

    def __init__(self, spaces: Spaces) -> None:
        self.pack = Packing(spaces.observation).pack
        self._moves: dict[int, list[Move]] = {}

    @abstractmethod
    def add(self, row: int, move: Move) -> None:
        """Take a move whose reward and next observation are known."""

    def cut_off(self, row: int) -> None:  # noqa: B027 - no game of training is cut off
        """End an episode whose last move was taken before its game was cut off."""


class EpisodeLog(MoveLog):
    """A log that hands on each whole episode, as for demonstrations."""

    takes_own_rewards = True

    def __init__(self, spaces: Spaces, on_episode: Callable[[list[Move]], None]) -> None:
        super().__init__(spaces)
        self._on_episode = on_episode

    def add(self, row: int, move: Move) -> None:
        self._moves.setdefault(row, []).append(move)
        if move.terminated or move.truncated:
            self._on_episode(self._moves.pop(row))

    def cut_off(self, row: int) -> None:
        if moves := self._moves.pop(row, None):
            moves[-1].truncated = True
            self._on_episode(moves)


class RolloutLog(MoveLog):
    """A log of a learning policy's moves since the last rollout."""

    def __init__(self, spaces: Spaces, shape: tuple[int, int]) -> None:
        """`shape` is that of every segment, and must have room for a rollout's moves."""
        super().__init__(spaces)
        self._spaces, self._shape = spaces, shape
        self.columns: Mapping[str, Array] = {}  # Even an empty segment has columns like these.
        self._serials = np.random.default_rng().integers(2**62, size=shape[1])

    def add(self, row: int, move: Move) -> None:
        self._moves.setdefault(row, []).append(move)

    def take(self) -> Segment:
        """Return the moves as a segment, and start again.

        Agents make different numbers of moves, so they are laid end to end, down one column after
        another. Where an episode goes on elsewhere it is marked as truncated, and so bootstraps.
        """
        runs, self._moves = list(self._moves.values()), {}
        moves = [move for run in runs for move in run]
        (length, count), spaces = self._shape, self._spaces
        columns, steps = np.divmod(np.arange(len(moves)), length)

        def laid_out(values: Sequence[object], blank: Array, extra: int = 0) -> Array:
            array = np.broadcast_to(blank, (length + extra, count, *blank.shape)).copy()
            array[steps, columns] = values or blank
            return array

        no, no_mask = np.array(False), np.ones(spaces.action.options, bool)
        unseen = self.pack(np.zeros(spaces.observation.size, np.float32))
        is_cut = steps == length - 1
        is_cut[np.cumsum([len(run) for run in runs], dtype=int) - 1] = True
        terminated = laid_out([move.terminated for move in moves], no)
        truncated = laid_out(
            [move.truncated or cut for move, cut in zip(moves, is_cut, strict=True)], no
        )
        truncated &= ~terminated
        places = np.argwhere(terminated | truncated)
        endings = [moves[index] for index in (places @ [1, length]).tolist()]
        self._serials = self._serials + 1
        return Segment(
            observations=laid_out([move.observation for move in moves], unseen, 1),
            masks=laid_out([move.mask for move in moves], no_mask, 1) if spaces.masked else None,
            actions=laid_out([move.action for move in moves], np.zeros(spaces.action.width, "f4")),
            rewards=laid_out([move.reward for move in moves], np.zeros((), np.float32)),
            terminated=terminated,
            truncated=truncated,
            valid=laid_out([True] * len(moves), no),
            ending_places=places,
            ending_observations=_stacked([move.next_observation for move in endings], unseen),
            ending_masks=(
                _stacked([move.next_mask for move in endings], no_mask) if spaces.masked else None
            ),
            columns={
                name: laid_out(
                    [move.columns[name][move.index] for move in moves],
                    np.zeros(column.shape[1:], column.dtype),
                )
                for name, column in self.columns.items()
            },
            serials=self._serials,
        )


def _stacked(rows: Sequence[object], like: Array) -> Array:
    return np.array(rows, like.dtype).reshape(-1, *like.shape)
