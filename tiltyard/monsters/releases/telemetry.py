"""Telemetry as it comes back from players' machines, some of it torn and some sent twice."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from tiltyard.core.errors import BadInput
from tiltyard.monsters.runtime.bundle import is_player_id
from tiltyard.monsters.runtime.telemetry import FORMAT
from tiltyard.runs.store import open_store

MOST_LINE = 2**16  # bytes
_Count = Annotated[int, Field(ge=0, le=2**40)]
_Measure = Annotated[float, Field(ge=-1e9, le=1e9)]
_Duration = Annotated[float, Field(ge=0, le=1e9)]


class TelemetryRecord(BaseModel):
    """What is read of a fight's line."""

    model_config = ConfigDict(allow_inf_nan=False)

    telemetry: int
    bundle: str
    species: str = ""
    release: str = ""
    player: str | None = None  # A fight without one is shown, but is no evidence.
    level: float = Field(ge=0, le=1)
    outcome: Literal["won", "died", "lost", "draw", "left"]
    seconds: _Duration
    decisions: _Count
    latency_ms: _Duration
    fallbacks: dict[str, _Count]
    violations: _Count
    broken: str | None = None
    rating: _Measure | None = None
    drift: float | None = None
    state: dict[str, _Measure] | None = None
    place: str = ""  # its file and line, which the reader fills in

    @field_validator("player")
    @classmethod
    def _drop_placeholder(cls, player: str | None) -> str | None:
        return player if is_player_id(player) else None


def telemetry_files(place: str | os.PathLike[str]) -> list[str]:
    """Return the names of the files of telemetry in a folder and below it."""
    return [name for name in open_store(place).names() if name.lower().endswith(".jsonl")]


def read_fights(
    place: str | os.PathLike[str], names: Sequence[str] | None = None
) -> Iterator[TelemetryRecord]:
    """Of these files, or every .jsonl. A line that is no fight is skipped, with one warning."""
    store, seen, skipped, first = open_store(place), set[int](), 0, ""
    names = telemetry_files(place) if names is None else names
    if not (names or os.path.isdir(store.location) or "://" in str(place)):  # noqa: PTH112
        raise BadInput(f"There is no folder {place}.")
    for name in names:
        content = (store.read(name) or b"").removeprefix(b"\xef\xbb\xbf")
        file = store.place_of(name)
        for number, line in enumerate(map(bytes.strip, content.splitlines()), 1):
            if not line or hash(line) in seen:
                continue
            seen.add(hash(line))
            if isinstance(fight := _read(line), TelemetryRecord):
                fight.place = f"{file}, line {number}"
                yield fight
            else:
                skipped = skipped + 1
                first = first or f"{file}, line {number} ({fight})"
    if skipped:
        warnings.warn(
            f"Lines that are no fight were skipped: {skipped:,}, from {first}.", stacklevel=1
        )


def _read(line: bytes) -> TelemetryRecord | str:
    """Return the fight, or what is wrong with the line."""
    if len(line) > MOST_LINE:
        return f"it has over {MOST_LINE:,} bytes"
    try:
        fight = TelemetryRecord.model_validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "it is no JSON object"
    return fight if fight.telemetry <= FORMAT else "its format needs a newer Tiltyard"
