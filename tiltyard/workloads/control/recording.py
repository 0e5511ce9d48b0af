"""An evaluation's steps as a Parquet file of demonstrations, for `tiltyard eval --record`.

Observations and actions are in the environment's own units. A Dict or a Tuple is a struct, and an
array is a flat list. The file's metadata has its format, the spaces and the environment's keys.
"""

import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple

from tiltyard.actors.multi_agent.moves import Move
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import MASK_KEY, Packing
from tiltyard.core.spaces.trees import Leaf, Space, categories, is_pixel_box, leaves, pick
from tiltyard.envs.batch import EnvBatch, StepResult
from tiltyard.envs.probe import Environment
from tiltyard.runs.paths import is_url
from tiltyard.workloads.control.config import ControlRun, environment_keys

FORMAT = 1
METADATA_KEY = b"tiltyard.demonstrations"
_GROUP_BYTES, _GROUP_STEPS = 2**24, 20_000  # A row group is written at either of these.


@contextmanager
def recorded(
    config: ControlRun, environment: Environment, file: str | os.PathLike[str]
) -> Iterator[Environment]:
    """Yield the environment with its steps going to a new file, which appears only when whole."""
    if is_url(file):
        raise BadInput(f"Steps are recorded in a file on this machine, and {file} is none.")
    path = Path(file).expanduser()
    _refuse_existing(path)
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    header = {"format": FORMAT, "spaces": environment.spaces.to_json()}
    header |= {"keys": environment_keys(config.to_values())}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as sink, ExitStack() as writers:
            recorder = _Recorder(environment.spaces, sink, header, writers)
            yield _RecordedEnvironment(**vars(environment), recorder=recorder)
            recorder.finish()
        _refuse_existing(path)
        partial.rename(path)
    except OSError as error:
        raise BadInput(f"{path} could not be written: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise BadInput(f"{path} exists already. Record into a new file, or remove that one.")


class _Recorder:
    """An observer of a batch. It holds each row's last step, since a reward may come late."""

    def __init__(
        self, spaces: Spaces, sink: Any, header: Mapping[str, Any], writers: ExitStack
    ) -> None:
        self._spaces, self._packing = spaces, Packing(spaces.observation)
        self._sink, self._header, self._writers = sink, header, writers
        self._writer: Any = None
        packed = self._packing.pack(np.zeros(spaces.observation.size, np.float32))
        self._step_type = np.dtype(
            [
                *(("episode", np.int64), ("step", np.int64), ("reward", np.float64)),
                *(("terminated", bool), ("truncated", bool)),
                ("observation", packed.dtype, packed.shape),
                ("action", np.float32, (spaces.action.width,)),
                ("mask", bool, (spaces.action.options * spaces.masked,)),
            ]
        )
        self._last: Array = np.zeros(0, self._step_type)
        self._is_open = np.zeros(0, bool)
        self._episodes = self._waiting_steps = 0
        self._waiting: list[Array] = []

    def on_reset(self, rows: int) -> None:
        """End the episodes that the evaluation has cut off."""
        self._last["truncated"] |= ~self._last["terminated"]
        self._emit(self._is_open)
        self._last, self._is_open = np.zeros(rows, self._step_type), np.zeros(rows, bool)

    def on_step(
        self, seen: Array, masks: Array | None, actions: Array, result: StepResult, counted: Array
    ) -> None:
        """Take note of the `counted` rows of one step."""
        last, acted = self._last, result.valid & counted
        self._emit(acted & self._is_open)
        begun = np.flatnonzero(acted & ~self._is_open)
        last["episode"][begun], last["step"][begun] = self._episodes + np.arange(len(begun)), -1
        self._episodes += len(begun)
        self._is_open |= acted
        last["step"] += acted
        last["observation"][acted] = self._packing.pack(self._packing.unpack(seen[acted]))
        last["action"][acted] = actions[acted]
        if masks is not None:
            last["mask"][acted] = masks[acted]
        for name in ("reward", "terminated", "truncated"):
            last[name][acted] = 0
        last["reward"] += result.own_rewards * counted
        last["terminated"] |= result.terminated & counted
        last["truncated"] |= result.truncated & counted
        if len(result.settled):
            ended = self._is_open & np.isin(np.arange(len(last)), result.settled)
            self._emit(ended)
            self._is_open &= ~ended

    def add_moves(self, moves: Sequence[Move]) -> None:
        """Take one whole episode of an agent in a game."""
        steps = np.zeros(len(moves), self._step_type)
        steps["episode"], steps["step"] = self._episodes, np.arange(len(moves))
        self._episodes += 1
        names = ["observation", "action", "reward", "terminated", "truncated"]
        for name in names + ["mask"] * self._spaces.masked:
            steps[name] = [getattr(move, name) for move in moves]
        self._queue(steps)

    def finish(self) -> None:
        """Write the steps that are left."""
        self.on_reset(0)
        self._write()

    def _emit(self, rows: Array) -> None:
        self._queue(self._last[rows])

    def _queue(self, steps: Array) -> None:
        if len(steps):
            self._waiting.append(steps)
            self._waiting_steps += len(steps)
        if self._waiting_steps >= min(_GROUP_STEPS, _GROUP_BYTES / self._step_type.itemsize):
            self._write()

    def _write(self) -> None:
        if not self._waiting:
            return
        steps = np.concatenate(self._waiting)
        table = self._table(steps[steps["episode"].argsort(kind="stable")])
        self._waiting, self._waiting_steps = [], 0
        if self._writer is None:
            schema = table.schema.with_metadata({METADATA_KEY: json.dumps(self._header)})
            writer = pq.ParquetWriter(self._sink, schema, compression="zstd")
            self._writer = self._writers.enter_context(writer)
        self._writer.write_table(table)

    def _table(self, steps: Array) -> Any:
        observation, action = self._spaces.observation, self._spaces.action
        seen = observation.unflatten(self._packing.unpack(np.array(steps["observation"])))
        observed = (_raw(leaf, pick(seen, path)) for path, leaf in leaves(observation.space))
        taken = action.decode_batch(steps["action"])
        chosen = (pick(taken, path) for path, _ in leaves(action.space))
        columns = {name: np.array(steps[name]) for name in ("episode", "step")}
        columns["observation"] = _column(observation.space, observed)
        columns["action"] = _column(action.space, chosen)
        columns |= {name: np.array(steps[name]) for name in ("reward", "terminated", "truncated")}
        if self._spaces.masked:  # The file has the environment's own order of options.
            order = slice(None) if action.mask_order is None else action.mask_order.argsort()
            columns[MASK_KEY] = _lists(steps["mask"][:, order])
        return pa.table(columns)


@dataclass(frozen=True, kw_only=True)
class _RecordedEnvironment(Environment):
    recorder: _Recorder

    def open(self, count: int, first_index: int, **extra: Any) -> EnvBatch:
        batch = super().open(count, first_index, **extra)
        batch.observer = self.recorder
        return batch


def _raw(leaf: Leaf, features: Array) -> Array:
    """Return a batch of one field's features in the environment's own units."""
    if isinstance(leaf, Discrete | MultiDiscrete):
        counts, firsts = categories(leaf)
        places = features.nonzero()[1].reshape(len(features), -1)
        features = places - (np.cumsum(counts) - counts) + firsts
    elif is_pixel_box(leaf):
        features = np.rint(features * 255)
    return features.astype(leaf.dtype).reshape(len(features), *(leaf.shape or ()))


def _column(space: Space, values: Iterator[Array]) -> Any:
    """Return one Arrow column from a batch of values for each leaf."""
    if not isinstance(space, Dict | Tuple):
        return _lists(next(values)) if space.shape else pa.array(next(values))
    parts: Any = space.items() if isinstance(space, Dict) else enumerate(space)
    fields = {str(key): _column(part, values) for key, part in parts if any(leaves(part))}
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _lists(values: Array) -> Any:
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
