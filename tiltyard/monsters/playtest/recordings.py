"""Recorded fights: their contents, and the JSONL files that a game may still be writing them to."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime import telemetry as lines
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.observations import StateBatch

_MAX_FILE_BYTES = 2**28
_NOTHING = np.zeros(0, np.float32)
_MAX_LINE_BYTES = 2**20  # A longer line is read in pieces.


class StateEdit(BaseModel):
    """A new value for one feature of the monster, the world or an entity."""

    model_config = ConfigDict(frozen=True)

    feature: str
    value: FiniteFloat
    entity: int = Field(-1, ge=-1)  # An `entity.*` feature names its entity by row.

    @property
    def target(self) -> tuple[str, int]:
        """The feature and the entity, which together say what is edited."""
        return self.feature, self.entity

    def to(self, value: float) -> "StateEdit":
        """Return the same edit with another value."""
        return StateEdit(feature=self.feature, value=value, entity=self.entity)


class Tick(NamedTuple):
    """What the monster saw at one decision, and what it did."""

    own: Array  # This is empty if the game's state could not be read.
    entities: Array  # [entities * features]
    legal: Array
    action: int
    others: Sequence[int] = ()  # Every side's action is here, unless only scripts opposed it.
    edits: Sequence[StateEdit] = ()  # These were made just before the decision.


class FightInfo(BaseModel):
    """What a recording says of its fight as a whole. With a seed, the game can replay it."""

    bundle: str = ""
    monster: str | None = None  # This is the monster's folder, relative to the file's.
    note: str | None = None
    forced: bool = False  # Some of the monster's actions were not its own.
    level: float = Field(1, ge=0, le=1)
    seed: int | None = Field(None, ge=0, lt=2**31)
    settings: dict[str, FiniteFloat] = {}
    scenery: list[tuple[str, FiniteFloat, FiniteFloat, FiniteFloat]] = []


@dataclass(eq=False)
class Recording:
    """One fight, tick by tick."""

    info: FightInfo
    serial: int = 0
    ticks: list[Tick] = field(default_factory=list)
    outcome: str | None = None  # It is the monster's outcome, and None until the fight ends.

    def with_info(self, **fields: Any) -> Self:
        """Return a copy with these fields of `info` replaced."""
        return replace(self, info=self.info.model_copy(update=fields))

    def fingerprint(self) -> Hashable:
        """Return a value that two seeded recordings share only if they are of the same fight."""
        actions = tuple((tick.action, *tick.others) for tick in self.ticks)
        return self.info.seed, self.info.level, tuple(self.info.settings.items()), actions

    def to_jsonl(self) -> str:
        """Return the recording in the runtime's file format."""
        return "".join(json.dumps(line, allow_nan=False) + "\n" for line in self._lines())

    def _lines(self) -> Iterator[dict[str, Any]]:
        start = {"recording": lines.RECORDING_FORMAT, "fight": self.serial}
        yield start | self.info.model_dump(exclude_defaults=True)
        for own, entities, legal, action, others, edits in self.ticks:
            seen = {"own": lines.json_floats(own), "entities": lines.json_floats(entities)}
            done = {"legal": legal.astype(int).tolist(), "action": action}
            optional = {"others": list(others), "edits": [edit.model_dump() for edit in edits]}
            yield start | seen | done | {name: value for name, value in optional.items() if value}
        if self.outcome:
            yield lines.outcome_line(self.serial, self.outcome)


def as_states(ticks: Sequence[Tick], monster: Monster) -> StateBatch:
    """Return one row for each tick. Raise `BadInput` if the ticks do not fit the monster."""
    own_width, entity_width = len(monster.encoder.own_names), len(monster.encoder.entity_names)
    actions = len(monster.outline.tree.paths)
    for tick in ticks:
        is_ragged = len(tick.entities) % entity_width if entity_width else len(tick.entities)
        do_actions_fit = tick.action < len(tick.legal) == actions
        if is_ragged or len(tick.own) not in (0, own_width) or not do_actions_fit:
            raise BadInput("That fight has other features or actions than this monster's.")
    own = [tick.own if len(tick.own) else np.zeros(own_width) for tick in ticks]
    entities = np.concatenate([_NOTHING, *(tick.entities for tick in ticks)])
    counts = np.array([len(tick.entities) // max(entity_width, 1) for tick in ticks], np.int64)
    return StateBatch(
        own=np.array(own, np.float32).reshape(len(ticks), own_width),
        entities=entities.reshape(counts.sum(), entity_width),
        counts=counts,
        legal=np.array([tick.legal for tick in ticks], bool).reshape(len(ticks), actions),
        is_missing=np.array([len(tick.own) < own_width for tick in ticks], bool),
    )


class _Line(FightInfo):
    recording: int
    fight: int = Field(ge=0, lt=2**62)
    own: list[float | None] = []
    entities: list[float | None] = []
    legal: list[bool] = []
    action: int | None = Field(None, ge=0)
    others: list[Annotated[int, Field(ge=-1, lt=2**15)]] = []
    edits: list[StateEdit] = []
    outcome: Literal["won", "died", "lost", "draw", "left"] | None = None


class RecordingFile:
    """A file of recordings that may still be growing. Invalid lines are counted in `skipped`."""

    def __init__(self, path: Path) -> None:
        self._tail = Tail(path, self._restart)
        self._restart()

    def _restart(self) -> None:
        self._fights: list[Recording] = []
        self._open: dict[int, Recording] = {}
        self.skipped = 0

    def fights(self) -> list[Recording]:
        """Read any new lines, and return every fight that has at least one tick."""
        name = self._tail.path.name
        if self._tail.path.stat().st_size > _MAX_FILE_BYTES:
            raise BadInput(f"{name} is over {_MAX_FILE_BYTES // 2**20} MiB, the limit.")
        for line in map(_parse_line, self._tail.lines(lambda last: bool(_parse_line(last)))):
            if line:
                self._add(line)
            self.skipped += not line
        if self.skipped and not self._fights:
            raise BadInput(f"{name} is not a recording of format {lines.RECORDING_FORMAT}.")
        return [fight for fight in self._fights if fight.ticks]

    def _add(self, line: _Line) -> None:
        is_heading = line.action is None and line.outcome is None
        if is_heading or line.fight not in self._open:
            info = FightInfo(**{name: getattr(line, name) for name in FightInfo.model_fields})
            self._open[line.fight] = Recording(info, line.fight)
            self._fights.append(self._open[line.fight])
        if line.action is not None:
            seen = _floats(line.own), _floats(line.entities), np.array(line.legal, bool)
            self._open[line.fight].ticks.append(Tick(*seen, line.action, line.others, line.edits))
        if line.outcome:  # A restarted game numbers its fights from 0 again.
            self._open.pop(line.fight).outcome = line.outcome


def _parse_line(text: bytes) -> _Line | None:
    try:
        line = _Line.model_validate_json(text)
    except ValidationError:
        return None
    return line if line.recording <= lines.RECORDING_FORMAT else None


def _floats(values: list[float | None]) -> Array:
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)  # None becomes NaN.


class Tail:
    """Reads the lines that a file has gained, as `tail -F` does.

    If the file was truncated, replaced or deleted, `restart` is called and reading starts over.
    """

    def __init__(self, path: Path, restart: Callable[[], None]) -> None:
        self.path, self._restart = path, restart
        self._first = self._last = b""
        self._offset = 0

    def lines(self, is_whole: Callable[[bytes], bool] = lambda _: False) -> Iterator[bytes]:
        """Yield the new lines. A last line with no line feed waits until `is_whole` accepts it."""
        if not self.path.is_file():
            self._start_over()
            return
        with self.path.open("rb") as file:
            first = file.read(len(self._first))
            file.seek(self._offset - len(self._last))
            if (first, file.read(len(self._last))) != (self._first, self._last):
                self._start_over()
                file.seek(0)
            while line := file.readline(_MAX_LINE_BYTES):
                if not (line.endswith(b"\n") or len(line) == _MAX_LINE_BYTES or is_whole(line)):
                    return
                self._first = self._first or line
                self._last = line
                self._offset = file.tell()
                if text := line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield text

    def _start_over(self) -> None:
        self._first, self._last, self._offset = b"", b"", 0
        self._restart()
