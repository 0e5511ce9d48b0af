"""From the argument `track` to the circuit of each episode, all in one table for the simulator."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from tiltyard.core.errors import BadInput, suggest
from tiltyard.envs.racing.circuit import AHEAD, POINT, Circuit
from tiltyard.envs.racing.track_files import read_circuit
from tiltyard.envs.racing.track_generator import BUILT_IN_TRACKS, generate_circuit

Track: TypeAlias = str | os.PathLike[str] | Circuit
TrackChoice: TypeAlias = Circuit | Literal["random"]

MOST_TRACKS = 1000
MOST_RANDOM = 512  # After so many, episodes return to earlier ones, as each takes milliseconds.
MARGIN = AHEAD[-1] + 16  # points repeated before and after a circuit, so that no index wraps


def read_tracks(tracks: Track | Sequence[Track]) -> list[TrackChoice]:
    """Return the circuits that the argument `track` names: built in, random or from files."""
    listed = tracks if isinstance(tracks, list | tuple) else [tracks]
    if not 0 < len(listed) <= MOST_TRACKS:
        raise BadInput(f"A list of tracks may have 1 to {MOST_TRACKS:,}, not {len(listed):,}.")
    return list(map(_read_track, listed))


def _read_track(track: object) -> TrackChoice:
    if isinstance(track, Circuit):
        return track
    name = track.lower() if isinstance(track, str) else None
    if name == "random":
        return "random"
    if name in BUILT_IN_TRACKS:
        return generate_circuit(BUILT_IN_TRACKS[name], name)
    if name and {",", "*"} & set(name) and not Path(str(track)).expanduser().exists():
        raise BadInput(
            f"There is no track {track!s:.80}. Name several one by one, in a list: "
            "'env.kwargs.track=[first.csv, second.csv]'."
        )
    if isinstance(track, os.PathLike) or (isinstance(track, str) and {".", "/"} & set(track)):
        return read_circuit(Path(track).expanduser())
    names = [*BUILT_IN_TRACKS, "random"]
    raise BadInput(
        f"Unknown track {track!s:.80}.{suggest(str(track), names)} "
        f"Give {', '.join(names)}, a .csv file, or a list of them."
    )


class TrackSampler:
    """A source of circuits for episodes, which keeps the points of all in one table."""

    def __init__(self, entries: Sequence[TrackChoice]) -> None:
        self._entries = entries
        self.points = np.zeros(0, POINT)
        self.bends = np.zeros((0, len(AHEAD)), np.float32)
        self._used = 0
        self._firsts: dict[Circuit, int] = {}
        self._random: list[Circuit] = []

    def forget_random(self) -> None:
        """Drop the random circuits, so that a seed gives the same episodes again."""
        if self._random:
            self._used, self._firsts, self._random = 0, {}, []

    def draw(self, rng: np.random.Generator) -> tuple[Circuit, int]:
        """Return a circuit for one episode, and the index of its first point in `points`."""
        entry = self._entries[int(rng.integers(len(self._entries)))]
        circuit = entry if isinstance(entry, Circuit) else self._draw_random(rng)
        if circuit not in self._firsts:
            self._add(circuit)
        return circuit, self._firsts[circuit]

    def _draw_random(self, rng: np.random.Generator) -> Circuit:
        seed = int(rng.integers(2**62))
        if len(self._random) == MOST_RANDOM:
            return self._random[seed % MOST_RANDOM]
        self._random.append(generate_circuit(seed))
        return self._random[-1]

    def _add(self, circuit: Circuit) -> None:
        rows = np.arange(-MARGIN, len(circuit.points) + MARGIN) % len(circuit.points)
        start, self._used = self._used, self._used + len(rows)
        if self._used > len(self.points):
            self.points = np.resize(self.points, 2 * self._used)
            self.bends = np.resize(self.bends, (2 * self._used, len(AHEAD)))
        self.points[start : self._used] = circuit.points[rows]
        self.bends[start : self._used] = circuit.bends[rows]
        self._firsts[circuit] = start + MARGIN
