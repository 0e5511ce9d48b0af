"""Finds the runs that `compare` is given, and reads what they have stored. It runs none of it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tiltyard.core.errors import BadInput
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.status import has_live_state
from tiltyard.training.compared_configs import StageKeys

MAX_RUNS = 2000
MAX_DEPTH = 3  # Runs are looked for this many folders below one that is given.


@dataclass(frozen=True)
class ComparedRun:
    """A stored run, with the folder of the stage by which it is scored."""

    name: str
    folder: RunFolder
    scored: RunFolder
    state: str
    stages: Sequence[StageKeys]  # up to the scored one
    chosen: Sequence[str]  # the keys that the user gave as overrides

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        """Read a run. One stage of a run is read with the stages that led up to it."""
        name = _name_of(folder)
        try:
            stages = StageKeys.read(folder)
            scored = folder.stage(stages[-1].name) if stages[-1].name else folder
            chosen = list(folder.read_origin()["overrides"])
        except (LookupError, TypeError, AttributeError):
            raise BadInput(f"The config.yaml or the run.json of {name} is damaged.") from None
        state = str(folder.read_status().get("state") or "stopped")
        return cls(name, folder, scored, state, _stages_up_to(folder) or stages, chosen)

    @property
    def seeds(self) -> tuple[str, ...]:
        """The seed of each stage, as text."""
        return tuple(str(stage.keys.get("seed")) for stage in self.stages)


def _stages_up_to(folder: RunFolder) -> list[StageKeys]:
    """Return nothing unless the folder is a stage, whose own config has paths into its run."""
    start, mark, options = str(folder.location).partition("?")
    is_local = isinstance(folder.location, Path)
    parent = folder.path.parent if is_local else start.rpartition("/")[0] + mark + options
    with suppress(BadInput, OSError, LookupError, TypeError, AttributeError):
        if folder.path.name in (run := RunFolder(parent)).stage_names():
            stages = StageKeys.read(run)
            return stages[: [stage.name for stage in stages].index(folder.path.name) + 1]
    return []


def _name_of(folder: RunFolder) -> str:
    location = folder.location
    is_below = isinstance(location, Path) and location.is_relative_to(Path.cwd())
    return os.path.relpath(location) if is_below else str(location)


def find_runs(places: Sequence[str | os.PathLike[str]], notes: list[str]) -> list[ComparedRun]:
    """Return each run at or below the places once, and add to `notes` what had to be left out."""
    runs: dict[str, ComparedRun] = {}
    for place in places:
        given = RunFolder(place)
        if given.path.is_file() and len(places) > 1:  # A shell's `runs/*` lists files too.
            continue
        if not (found := list(_search(given, MAX_DEPTH))):
            raise BadInput(f"{os.fspath(place)} is not a run folder, and has no runs in it.")
        for folder in found:
            if not folder.has_begun():
                notes.append(f"{_name_of(folder)} is left out, since it is still starting.")
                continue
            try:
                run = ComparedRun.read(folder)
            except BadInput as error:
                if folder is given:
                    raise
                notes.append(f"{_name_of(folder)} is left out. {error}")
                continue
            where = run.scored.location
            runs.setdefault(str(where.resolve()) if isinstance(where, Path) else where, run)
            if len(runs) > MAX_RUNS:
                raise BadInput(f"That is more than {MAX_RUNS:,} runs, the most to compare at once.")
    if not runs:
        raise BadInput(" ".join(["There is no run to compare.", *notes[:1]]))
    return list(runs.values())


def _search(folder: RunFolder, depth: int) -> Iterator[RunFolder]:
    """Yield the folder if it is a run, and otherwise the runs below it, such as a sweep's."""
    entries = folder.storage.entries() or set()
    is_starting = "status.json" in entries and "sweep.json" not in entries
    if {"config.yaml", "run.json"} <= entries or (
        is_starting and has_live_state(folder.read_status())
    ):
        yield folder
    elif depth:
        for name in sorted(name for name in entries if not name.startswith(".")):
            with suppress(PermissionError):
                yield from _search(folder.stage(name), depth - 1)
