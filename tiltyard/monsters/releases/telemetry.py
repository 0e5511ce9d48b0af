"""Reads the telemetry that players' machines send, some of it incomplete and some sent twice."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from tiltyard.core.errors import BadInput
from tiltyard.monsters.runtime.bundle import is_player_id
from tiltyard.monsters.runtime.telemetry import FORMAT
from tiltyard.runs.store import open_store

_MAX_LINE_BYTES = 2**16
_Count = Annotated[int, Field(ge=0, le=2**40)]
_Measure = Annotated[float, Field(ge=-1e9, le=1e9)]
_Duration = Annotated[float, Field(ge=0, le=1e9)]


class TelemetryRecord(BaseModel):
    """One line of telemetry, which reports one fight."""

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
    place: str = ""  # `read_fights` fills in the file and the line.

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
    """Yield each fight once, from the named files or else from every .jsonl file in `place`.

    Invalid lines are skipped, with one warning for all of them.
    """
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
            if isinstance(fight := _parse_line(line), TelemetryRecord):
                fight.place = f"{file}, line {number}"
                yield fight
            else:
                skipped += 1
                first = first or f"{file}, line {number} ({fight})"
    if skipped:
        warnings.warn(
            f"Invalid telemetry lines were skipped: {skipped:,}, from {first}.", stacklevel=1
        )


def _parse_line(line: bytes) -> TelemetryRecord | str:
    """Return the fight, or what is wrong with the line."""
    if len(line) > _MAX_LINE_BYTES:
        return f"it has over {_MAX_LINE_BYTES:,} bytes"
    try:
        fight = TelemetryRecord.model_validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "it is not a JSON object"
    return fight if fight.telemetry <= FORMAT else "its format needs a newer Tiltyard"
