"""Recorded fights: read from the runtime's lines while they are still being written, and saved."""

import json
import math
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

MOST_BYTES = 2**28
_NOTHING = np.zeros(0, np.float32)


class StateEdit(BaseModel):
    model_config = ConfigDict(frozen=True)

    feature: str
    value: FiniteFloat
    entity: int = Field(-1, ge=-1)  # its place among the state's, for `entity.*`

    @property
    def target(self) -> tuple[str, int]:
        return self.feature, self.entity

    def to(self, value: float) -> "StateEdit":
        return StateEdit(feature=self.feature, value=value, entity=self.entity)


class Tick(NamedTuple):
    own: Array  # empty where the game's state could not be read
    entities: Array  # one after another
    legal: Array
    action: int
    others: Sequence[int] = ()  # what every side was asked, unless all others were scripted
    edits: Sequence[StateEdit] = ()  # made just before it


class FightInfo(BaseModel):
    """Of a whole fight. With a seed, the game can play it again."""

    bundle: str = ""
    monster: str | None = None  # its folder, from the file's
    note: str | None = None
    forced: bool = False  # some of the monster's actions were not its own
    level: float = Field(1, ge=0, le=1)
    seed: int | None = Field(None, ge=0, lt=2**31)
    settings: dict[str, FiniteFloat] = {}
    scenery: list[tuple[str, FiniteFloat, FiniteFloat, FiniteFloat]] = []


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


@dataclass
class Recording:
    info: FightInfo
    serial: int = 0
    ticks: list[Tick] = field(default_factory=list)
    outcome: str | None = None  # the monster's, once it has ended

    def with_info(self, **facts: Any) -> Self:
        return replace(self, facts=self.info.model_copy(update=facts))

    def fingerprint(self) -> Hashable:
        """Return what two recordings with a seed have in common only if they are of one fight."""
        actions = tuple((one.action, *one.others) for one in self.ticks)
        return self.info.seed, self.info.level, tuple(self.info.settings.items()), actions

    def text(self) -> str:
        return "".join(json.dumps(line, allow_nan=False) + "\n" for line in self._lines())

    def _lines(self) -> Iterator[dict[str, Any]]:
        start = {"recording": lines.RECORDING_FORMAT, "fight": self.serial}
        yield start | self.info.model_dump(exclude_defaults=True)
        for own, entities, legal, action, others, edits in self.ticks:
            seen = {"own": lines.json_floats(own), "entities": lines.json_floats(entities)}
            done = {"legal": legal.astype(int).tolist(), "action": action}
            asked = {"others": list(others), "edits": [one.model_dump() for one in edits]}
            yield start | seen | done | {name: one for name, one in asked.items() if one}
        if self.outcome:
            yield lines.outcome_line(self.serial, self.outcome)


def as_states(ticks: Sequence[Tick], monster: Monster) -> StateBatch:
    """A row for each. Refuses those of a game with other features or actions."""
    own_width, entity_width = len(monster.encoder.own_names), len(monster.encoder.entity_names)
    actions = len(monster.outline.tree.paths)
    for one in ticks:
        is_ragged = len(one.entities) % entity_width if entity_width else len(one.entities)
        do_actions_fit = one.action < len(one.legal) == actions
        if is_ragged or len(one.own) not in (0, own_width) or not do_actions_fit:
            raise BadInput("That fight has other features or actions than this monster's.")
    own = [one.own if len(one.own) else np.zeros(own_width) for one in ticks]
    entities = np.concatenate([_NOTHING, *(one.entities for one in ticks)])
    counts = np.array([len(one.entities) // max(entity_width, 1) for one in ticks], np.int64)
    return StateBatch(
        own=np.array(own, np.float32).reshape(len(ticks), own_width),
        entities=entities.reshape(counts.sum(), entity_width),
        counts=counts,
        legal=np.array([one.legal for one in ticks], bool).reshape(len(ticks), actions),
        is_missing=np.array([len(one.own) < own_width for one in ticks], bool),
    )


class RecordingFile:
    """A file's fights. A line that is torn is skipped, and counted."""

    def __init__(self, path: Path) -> None:
        self._tail = Tail(path, self._restart)
        self._restart()

    def _restart(self) -> None:
        self._fights: list[Recording] = []
        self._open: dict[int, Recording] = {}
        self.skipped = 0

    def fights(self) -> list[Recording]:
        name = self._tail.path.name
        if self._tail.path.stat().st_size > MOST_BYTES:
            raise BadInput(f"{name} is over {MOST_BYTES // 2**20} MiB, the limit.")
        for line in map(_parsed, self._tail.lines(lambda last: bool(_parsed(last)))):
            if line:
                self._add(line)
            self.skipped += not line
        if self.skipped and not self._fights:
            raise BadInput(f"{name} is no recording of format {lines.RECORDING_FORMAT}.")
        return [one for one in self._fights if one.ticks]

    def _add(self, line: _Line) -> None:
        is_heading = line.action is None and line.outcome is None
        if is_heading or line.fight not in self._open:
            facts = FightInfo(**{name: getattr(line, name) for name in FightInfo.model_fields})
            self._open[line.fight] = Recording(facts, line.fight)
            self._fights.append(self._open[line.fight])
        if line.action is not None:
            seen = _floats(line.own), _floats(line.entities), np.array(line.legal, bool)
            self._open[line.fight].ticks.append(Tick(*seen, line.action, line.others, line.edits))
        if line.outcome:  # a game that is started again counts from 0 again
            self._open.pop(line.fight).outcome = line.outcome


def _parsed(text: bytes) -> _Line | None:
    try:
        line = _Line.model_validate_json(text)
    except ValidationError:
        return None
    return line if line.recording <= lines.RECORDING_FORMAT else None


def _floats(values: list[float | None]) -> Array:
    with np.errstate(over="ignore"):
        return np.array([math.nan if one is None else one for one in values], np.float32)


MOST_LINE = 2**20  # a longer one comes in pieces


class Tail:
    """`restart` is called if the file has been cut, replaced or deleted, and is then read anew."""

    def __init__(self, path: Path, restart: Callable[[], None]) -> None:
        self.path, self._restart = path, restart
        self._first = self._last = b""
        self._read = 0

    def lines(self, is_whole: Callable[[bytes], bool] = lambda _: False) -> Iterator[bytes]:
        """`is_whole` judges a last line with no line feed, which may still be being written."""
        if not self.path.is_file():
            self._forget()
            return
        with self.path.open("rb") as file:
            first = file.read(len(self._first))
            file.seek(self._read - len(self._last))
            if (first, file.read(len(self._last))) != (self._first, self._last):
                self._forget()
                file.seek(0)
            while line := file.readline(MOST_LINE):
                if not (line.endswith(b"\n") or len(line) == MOST_LINE or is_whole(line)):
                    return
                self._first = self._first or line
                self._last = line
                self._read = file.tell()
                if text := line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield text

    def _forget(self) -> None:
        self._first, self._last, self._read = b"", b"", 0
        self._restart()
