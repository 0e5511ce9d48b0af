"""The monsters and fights that the page names, each opened once and then kept."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tiltyard.core.errors import BadInput, RunFailed, wrap_user_errors
from tiltyard.monsters.runtime.bundle import MANIFEST
from tiltyard.monsters.studio.contents import contents_of
from tiltyard.monsters.studio.experience import Experience
from tiltyard.monsters.studio.fights import Fight, follow
from tiltyard.monsters.studio.folder import Folder
from tiltyard.monsters.studio.played_on import PlayedOn, digest_of
from tiltyard.monsters.studio.recordings import Edit, Recording, Reel, as_states
from tiltyard.monsters.studio.sparring import Sparring
from tiltyard.monsters.studio.subject import Subject
from tiltyard.monsters.studio.teaching import Writer
from tiltyard.monsters.studio.what_if import Sandbox

MOST_RECORDED, _KEPT = 1000, 64


class Hands(NamedTuple):
    """What higher layers do for the studio."""

    open_subject: Callable[[Path], Subject]
    open_writer: Callable[[Path], Writer]
    change_settings: Callable[[Path, list[str]], object]


class Recorded(NamedTuple):
    """The recorded fights that count as a monster's own, and those that do not."""

    fights: dict[str, Fight]  # by name
    files: Counter[tuple[str, str | None]]  # fights by file, and by why they are left out


class Library:
    """Opens what the page names.

    A fight is `seed/SEED/LEVEL`, `file/NUMBER/PATH`, `plan/NUMBER/STAGE` or `changed/CHANGE/FIGHT`.
    """

    def __init__(self, folder: Folder, hands: Hands) -> None:
        self.folder = folder
        self._played_on: dict[str, Recording] = {}
        self._species = lru_cache(256)(lambda path, _: _species_of(hands.open_subject(path)))
        self._experience = lru_cache(4)(lambda path, _: Experience(hands.open_subject(path)))
        self._writer = lru_cache(1)(lambda path, _: hands.open_writer(path))
        self._reel = lru_cache(16)(Reel)
        self._played = lru_cache(_KEPT)(_played)
        self._fights: dict[tuple[int, int], Fight] = {}

    def experience(self, monster: str) -> Experience:
        return self._experience(path := self.folder.find(monster), _stamp(path))

    def edition(self, monster: str) -> str:
        """Return a name for the monster's weights, which changes when they do."""
        return hashlib.sha256(repr(_stamp(self.folder.find(monster))).encode()).hexdigest()[:12]

    def writer(self, run: str) -> Writer:
        return self._writer(path := self.folder.find(run), _stamp(path))

    def recordings(self, file: str) -> list[Recording]:
        if not (path := self.folder.find(file)).is_file():
            raise BadInput(f"There is no file {file}.")
        return self._reel(path).fights()

    @contextmanager
    def sandbox(
        self, monster: str, name: str, tick: int, edits: Sequence[Edit]
    ) -> Iterator[Sandbox]:
        """Open that moment of a fight, with the edits made."""
        subject, fight = self.experience(monster).subject, self.fight(monster, name)
        with wrap_user_errors("game"), closing(Sandbox(subject, fight, tick)) as sandbox:
            sandbox.apply(edits)
            yield sandbox

    def play_on(self, monster: str, source: str, tick: int, edits: list[Edit]) -> str:
        """Return the name of the fight that goes on from there."""
        with self.sandbox(monster, source, tick, edits) as sandbox:
            recording = sandbox.played_on()
        name = f"changed/{PlayedOn(tick, digest_of(recording), edits).encoded()}/{source}"
        self._played_on.setdefault(name, recording)
        if len(self._played_on) > _KEPT:
            del self._played_on[next(iter(self._played_on))]
        return name

    def fight(self, monster: str, name: str) -> Fight:
        return self._fight(self.experience(monster).subject, self._recording(monster, name))

    def _fight(self, subject: Subject, recording: Recording) -> Fight:
        key = id(subject.monster), id(recording)  # which the fight keeps alive
        fight = self._fights.pop(key, None) or Fight(subject.monster, recording)
        self._fights[key] = fight
        if len(self._fights) > MOST_RECORDED + _KEPT:
            del self._fights[next(iter(self._fights))]
        return fight

    def _recording(self, monster: str, name: str) -> Recording:
        experience = self.experience(monster)
        match name.split("/", 2):
            case ["seed", seed, level] if _is_count(seed) and int(seed) < 2**31:
                if level.replace(".", "", 1).isdecimal() and float(level) <= 1:
                    return self._played(experience.subject, int(seed), float(level))
            case ["file", number, path] if _is_count(number):
                if int(number) < len(recordings := self.recordings(path)):
                    return recordings[int(number)]
            case ["plan", number, path] if _is_count(number):
                if int(number) < len(plans := experience.plans(self.folder.find(path))):
                    return plans[int(number)].recording
            case ["changed", text, source] if change := PlayedOn.decoded(text):
                if name not in self._played_on:
                    again = self.play_on(monster, source, change.tick, change.edits)
                    if again != name:
                        raise BadInput(f"{monster} does not play on from that change as it did.")
                return self._played_on[name]
        raise BadInput(f"There is no fight {name:.200}.")

    def evidence(self, monster: str, source: Literal["simulated", "all"]) -> dict[str, Fight]:
        """Return its simulated fights by name, and with `all` its recorded ones too."""
        experience, found = self.experience(monster), dict[str, Fight]()
        if source == "all":
            found |= self.recorded(monster).fights
            follow(list(found.values()))
        if not experience.absence:
            found |= {f"seed/{one.recording.facts.seed}/1": one for one in experience.fights}
        if not found:
            raise BadInput(experience.absence)
        return found

    def recorded(self, monster: str) -> Recorded:
        """Find the fights of any run or bundle of its species. A copy of a fight counts once."""
        subject, contents = self.experience(monster).subject, contents_of(self.folder)
        found, courses = Recorded({}, Counter()), set[object]()

        @cache
        def why_not_kin(player: str | None) -> str | None:
            if player is None:
                return "The monster that played is not in this folder."
            listed = next(one for one in contents.monsters if one["path"] == player)
            try:
                is_kin = player == monster or self._species_in(listed) == _species_of(subject)
            except (BadInput, RunFailed) as error:
                return str(error)
            return None if is_kin else "Another species played."

        def why_left_out(recording: Recording, file: str) -> str | None:
            if not _fits(subject, recording):
                return "It has other features or actions."
            if why := why_not_kin(_player(recording, file, contents.monsters)):
                return why
            if recording.facts.forced:
                return "It was changed, or the monster's actions were not its own."
            if recording.facts.seed is not None and recording.course() in courses:
                return "It is a copy of another."
            is_full = len(found.fights) == MOST_RECORDED
            return f"The limit is {MOST_RECORDED:,} fights." if is_full else None

        for file in contents.recordings:
            try:
                recordings = self.recordings(file)
            except BadInput as error:
                found.files[file, str(error)] = 0
                continue
            for number, one in enumerate(recordings):
                found.files[file, why := why_left_out(one, file)] += 1
                if not why:
                    courses.add(one.course())
                    found.fights[f"file/{number}/{file}"] = self._fight(subject, one)
        return found

    def _species_in(self, listed: dict[str, Any]) -> object:
        """A bundle states its game and species, and a run has to be opened for them."""
        if listed["kind"] == "bundle":
            return listed["species"]
        return self._species(path := self.folder.find(listed["path"]), _stamp(path))

    def listed(self, file: str) -> dict[str, Any]:
        """Each of its fights, with the monster that played it where that is here."""
        monsters = contents_of(self.folder).monsters
        fights = [
            {
                "outcome": one.outcome,
                "ticks": len(one.ticks),
                "monster": _player(one, file, monsters),
            }
            for one in self.recordings(file)
        ]
        return {"fights": fights, "skipped": self._reel(self.folder.find(file)).skipped}


def _species_of(subject: Subject) -> tuple[str, str]:
    return subject.declaration.name, subject.species


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) <= 10


def _player(recording: Recording, file: str, monsters: list[dict[str, Any]]) -> str | None:
    facts = recording.facts
    beside = facts.monster and os.path.normpath(Path(file).parent / facts.monster)
    own = (
        one["path"] for one in monsters if facts.bundle == one.get("id") or beside == one["path"]
    )
    return next(own, None)


def _played(subject: Subject, seed: int, level: float) -> Recording:
    return Sparring(subject, subject.field.bouts([seed]), level, recorded=True).play().recordings[0]


def _stamp(path: Path) -> object:
    """It changes when a run has better weights, or a bundle is replaced."""
    if (path / MANIFEST).is_file():
        return (path / MANIFEST).stat().st_mtime_ns
    best = sorted(path.glob("checkpoints/best-*")) or sorted(path.glob("checkpoints/last-*"))
    return (
        [(one.name, one.stat().st_ino, one.stat().st_mtime_ns) for one in best][-1]
        if best
        else None
    )


def _fits(subject: Subject, recording: Recording) -> bool:
    try:
        as_states(recording.ticks, subject.monster)
    except BadInput:
        return False
    return True
