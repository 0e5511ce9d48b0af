"""A league's folder: its settings, and the run, the hunt and the scores of each round.

The rounds that were kept are listed as the stages of a run. So every command takes the folder for
the last of them, which is always one that has been hunted.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from tiltyard.core.errors import BadInput
from tiltyard.core.options import option
from tiltyard.monsters.bundles.game_setup import Origin
from tiltyard.monsters.bundles.minimal_run import write_minimal_run
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.disk import LOCK, claim_folder, in_use_error
from tiltyard.runs.files import read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import is_url
from tiltyard.runs.store import list_entries
from tiltyard.training.recipe import Recipe

FORMAT = 1
POOL = "pool.yaml"
_FILE = "league.json"
_GIVEN = "given.yaml"


class LeagueSettings(BaseModel):
    """What a league was begun with."""

    source: str
    hunt: str | None
    keys: dict[str, Any]
    threshold: float = 0.5
    max_loss: float = 0.03


class Round(BaseModel):
    """One round's scores. A round that was set aside has had no hunt."""

    round: int
    pool: int  # the number of exploits that it trained against
    monster_wins: float
    lore_adherence: float | None = None
    set_aside: str | None = None  # the reason
    seed: int | None = None  # of its hunt
    win_rates: dict[str, float] = Field({})
    failures: list[str] = Field([])  # the ids of the findings that fail it


class LeagueFolder:
    """The files of one league. `settings` and `rounds` are there once it is begun or resumed."""

    settings: LeagueSettings

    def __init__(self, out: str | os.PathLike[str]) -> None:
        if is_url(out):
            raise BadInput(f"A league is kept on a disk. Give a folder as {option('out')}.")
        self._folder = RunFolder(out)
        self.path, self.rounds = self._folder.path, list[Round]()
        self.given = self.path / _GIVEN  # It has the exploits that were known before any hunt.

    def run(self, number: int) -> Path:
        """Return the folder of a round's run."""
        return self.path / f"round-{number}"

    def hunt(self, number: int) -> Path:
        """Return the red team's folder about a round, which is there only once it is whole."""
        return self.path / f"hunt-{number}"

    @property
    def last_kept(self) -> Round:
        """The round that the folder stands for."""
        return next(each for each in reversed(self.rounds) if not each.set_aside)

    def describe(self, played: Round) -> dict[str, Any]:
        """Return a round as `--json` shows it."""
        hunt = None if played.set_aside else str(self.hunt(played.round))
        places = {"run": str(self.run(played.round)), "hunt": hunt}
        return played.model_dump() | places | {"passed": not played.failures if hunt else None}

    @contextmanager
    def begun(self, settings: LeagueSettings, origin: Origin, known: str | None) -> Iterator[None]:
        """Hold the folder for a new league, with a copy of the monster and the known exploits."""
        with self._held():
            if _FILE in (entries := list_entries(self.path) - {LOCK}):
                raise BadInput(
                    f"{self.path} already holds a league. Add {option(resume=True)} to go on with "
                    f"it, or give another {option('out')}."
                )
            if entries:
                raise BadInput(
                    f"{self.path} holds other files. Give a new or empty folder as {option('out')}."
                )
            self.settings, is_usable = settings, False
            try:
                _copy_monster(origin, self.run(0))
                if known:
                    write_atomically(self.given, known)
                approvals.remember(approvals.programs_in(settings.keys))  # A resume reads them.
                self._save()
                is_usable = True
                yield
            except BaseException as error:
                # The first hunt may refuse the game, and bad input leaves nothing behind.
                if not is_usable or (isinstance(error, BadInput) and not self.rounds):
                    shutil.rmtree(self.run(0), ignore_errors=True)
                    for name in (_GIVEN, _FILE):
                        (self.path / name).unlink(missing_ok=True)
                raise

    @contextmanager
    def resumed(self, given: LeagueSettings) -> Iterator[None]:
        """Hold the folder of an earlier league, and refuse settings that are not its own."""
        if not (path := self.path / _FILE).is_file():
            raise BadInput(f"There is no league to resume in {self.path}.")
        with self._held():
            stored = read_versioned(path, FORMAT)
            try:
                self.settings = LeagueSettings.model_validate(stored)
                self.rounds = [Round.model_validate(each) for each in stored["rounds"]]
            except (ValidationError, LookupError, TypeError):
                raise BadInput(f"{path} is damaged.") from None
            approved_config(self.settings.keys, self._folder)
            for name, old, new in self._changes(given):
                raise BadInput(
                    f"A resume cannot change {name}, from {old} to {new}. Start another league, "
                    f"with {self.path} as its monster."
                )
            self._hand_over()  # A kill may have come between the two files.
            yield

    def _changes(self, given: LeagueSettings) -> Iterator[tuple[str, object, object]]:
        stored = self.settings
        if given.source not in (stored.source, str(self.path)):
            yield "the monster", stored.source, given.source
        if given.hunt not in (None, stored.hunt):
            yield "the known exploits", stored.hunt, given.hunt
        for name in sorted(given.model_fields_set & {"threshold", "max_loss"}):
            if getattr(given, name) != getattr(stored, name):
                yield option(name), getattr(stored, name), getattr(given, name)
        for key, value in given.keys.items():
            if value != stored.keys.get(key):
                yield key, stored.keys.get(key, "its default"), value

    def add(self, played: Round) -> None:
        """Record a round. If it was kept, the folder stands for it from now on."""
        self.rounds.append(played)
        self._save()
        self._hand_over()

    def _held(self) -> AbstractContextManager[None]:
        return claim_folder(self.path, in_use_error(self.path), begun_with=_FILE)

    def _save(self) -> None:
        rounds = [each.model_dump() for each in self.rounds]
        stored = {"format": FORMAT, **self.settings.model_dump(), "rounds": rounds}
        write_atomically(self.path / _FILE, to_json(stored, indent=1))

    def _hand_over(self) -> None:
        if names := [self.run(each.round).name for each in self.rounds if not each.set_aside]:
            stages = [{"name": name} | self._folder.stage(name).read_config() for name in names]
            origin = Recipe(overrides=self.settings.keys).to_origin() | {"stages": names}
            self._folder.write_config({"stages": stages}, origin, is_copy=True)


def _copy_monster(origin: Origin, path: Path) -> None:
    """Store the monster as a run, in the game and under the rules that it is to be hardened in."""
    setup = origin.setup
    config = origin.config.with_digests(setup.files, setup.match_config.rules).to_values()
    copy = write_minimal_run(origin.run, replace(origin.saved, config=config), path)
    for name, text in setup.files_to_keep.items():
        copy.keep(name, text)
