"""The monsters and fights that the page names, each opened once and then kept."""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, TypeAdapter

from tiltyard.core.errors import BadInput, RunFailed, wrap_user_errors
from tiltyard.monsters.playtest.loading import LoadedMonster, load_monster
from tiltyard.monsters.playtest.recordings import Recording, RecordingFile, StateEdit, as_states
from tiltyard.monsters.playtest.simulation import Simulation
from tiltyard.monsters.runtime.bundle import MANIFEST
from tiltyard.monsters.studio.fights import ReplayedFight, replay_memories
from tiltyard.monsters.studio.folder import StudioFolder, list_contents
from tiltyard.monsters.studio.reference import ReferenceData
from tiltyard.monsters.studio.what_if import Sandbox
from tiltyard.training.stored import load
from tiltyard.workloads.text.agent import TextAgent

MOST_RECORDED, _KEPT = 1000, 64
Edits = Annotated[list[StateEdit], Field(max_length=4096)]
_Stored = tuple[Annotated[int, Field(ge=0)], str, Edits]
_STORED = TypeAdapter[_Stored](_Stored)
GenerateReply = Callable[[str], str]  # a language model, from a prompt to its reply


class Recorded(NamedTuple):
    """The recorded fights that count as a monster's own, and those that do not."""

    fights: dict[str, ReplayedFight]  # by name
    files: Counter[tuple[str, str | None]]  # fights by file, and by why they are left out


class Library:
    """Opens what the page names.

    A fight is `seed/SEED/LEVEL`, `file/NUMBER/PATH`, `plan/NUMBER/STAGE` or `changed/CHANGE/FIGHT`.
    """

    def __init__(self, folder: StudioFolder) -> None:
        self.folder = folder
        self._played_on: dict[str, Recording] = {}
        # The second argument of each cache is a stamp, which changes when the weights do.
        self._species = lru_cache(256)(lambda path, _: _species_of(self._load(path)))
        self._reference = lru_cache(4)(lambda path, _: ReferenceData(self._load(path)))
        self._language_model = lru_cache(1)(lambda path, _: _load_language_model(path))
        self._recording_file = lru_cache(16)(RecordingFile)
        self._simulate = lru_cache(_KEPT)(_simulate)
        self._fights: dict[tuple[int, int], ReplayedFight] = {}

    def _load(self, path: Path) -> LoadedMonster:
        return load_monster(path, may_read=self.folder.may_read)[0]

    def reference(self, monster: str) -> ReferenceData:
        return self._reference(path := self.folder.find(monster), _stamp(path))

    def edition(self, monster: str) -> str:
        """Return a name for the monster's weights, which changes when they do."""
        return hashlib.sha256(repr(_stamp(self.folder.find(monster))).encode()).hexdigest()[:12]

    def language_model(self, run: str) -> GenerateReply:
        return self._language_model(path := self.folder.find(run), _stamp(path))

    def recordings(self, file: str) -> list[Recording]:
        if not (path := self.folder.find(file)).is_file():
            raise BadInput(f"There is no file {file}.")
        return self._recording_file(path).fights()

    @contextmanager
    def sandbox(
        self, monster: str, name: str, tick: int, edits: Sequence[StateEdit]
    ) -> Iterator[Sandbox]:
        """Open that moment of a fight, with the edits made."""
        loaded, fight = self.reference(monster).loaded, self.fight(monster, name)
        with wrap_user_errors("game"), closing(Sandbox(loaded, fight, tick)) as sandbox:
            sandbox.apply(edits)
            yield sandbox

    def play_on(self, monster: str, source: str, tick: int, edits: list[StateEdit]) -> str:
        """Return the name of the fight that goes on from there."""
        with self.sandbox(monster, source, tick, edits) as sandbox:
            recording = sandbox.played_on()
        name = f"changed/{_Branch(tick, _digest(recording), edits).encoded()}/{source}"
        self._played_on.setdefault(name, recording)
        if len(self._played_on) > _KEPT:
            del self._played_on[next(iter(self._played_on))]
        return name

    def fight(self, monster: str, name: str) -> ReplayedFight:
        return self._fight(self.reference(monster).loaded, self._recording(monster, name))

    def _fight(self, loaded: LoadedMonster, recording: Recording) -> ReplayedFight:
        key = id(loaded.monster), id(recording)  # which the fight keeps alive
        fight = self._fights.pop(key, None) or ReplayedFight(loaded.monster, recording)
        self._fights[key] = fight
        if len(self._fights) > MOST_RECORDED + _KEPT:
            del self._fights[next(iter(self._fights))]
        return fight

    def _recording(self, monster: str, name: str) -> Recording:
        reference = self.reference(monster)
        match name.split("/", 2):
            case ["seed", seed, level] if _is_count(seed) and int(seed) < 2**31:
                if level.replace(".", "", 1).isdecimal() and float(level) <= 1:
                    return self._simulate(reference.loaded, int(seed), float(level))
            case ["file", number, path] if _is_count(number):
                if int(number) < len(recordings := self.recordings(path)):
                    return recordings[int(number)]
            case ["plan", number, path] if _is_count(number):
                if int(number) < len(plans := reference.plans(self.folder.find(path))):
                    return plans[int(number)].recording
            case ["changed", text, source] if change := _Branch.decoded(text):
                if name not in self._played_on:
                    again = self.play_on(monster, source, change.tick, change.edits)
                    if again != name:
                        raise BadInput(f"{monster} does not play on from that change as it did.")
                return self._played_on[name]
        raise BadInput(f"There is no fight {name:.200}.")

    def evidence(
        self, monster: str, source: Literal["simulated", "all"]
    ) -> dict[str, ReplayedFight]:
        """Return its simulated fights by name, and with `all` its recorded ones too."""
        reference, found = self.reference(monster), dict[str, ReplayedFight]()
        if source == "all":
            found |= self.recorded(monster).fights
            replay_memories(list(found.values()))
        if not reference.no_fights_reason:
            found |= {f"seed/{one.recording.info.seed}/1": one for one in reference.fights}
        if not found:
            raise BadInput(reference.no_fights_reason)
        return found

    def recorded(self, monster: str) -> Recorded:
        """Find the fights of any run or bundle of its species. A copy of a fight counts once."""
        loaded, contents = self.reference(monster).loaded, list_contents(self.folder)
        found, courses = Recorded({}, Counter()), set[object]()

        @cache
        def why_not_kin(player: str | None) -> str | None:
            if player is None:
                return "The monster that played is not in this folder."
            listed = next(one for one in contents.monsters if one["path"] == player)
            try:
                is_kin = player == monster or self._species_in(listed) == _species_of(loaded)
            except (BadInput, RunFailed) as error:
                return str(error)
            return None if is_kin else "Another species played."

        def why_left_out(recording: Recording, file: str) -> str | None:
            if not _fits(loaded, recording):
                return "It has other features or actions."
            if why := why_not_kin(_player(recording, file, contents.monsters)):
                return why
            if recording.info.forced:
                return "It was changed, or the monster's actions were not its own."
            if recording.info.seed is not None and recording.fingerprint() in courses:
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
                    courses.add(one.fingerprint())
                    found.fights[f"file/{number}/{file}"] = self._fight(loaded, one)
        return found

    def _species_in(self, listed: dict[str, Any]) -> object:
        """A bundle states its game and species, and a run has to be opened for them."""
        if listed["kind"] == "bundle":
            return listed["species"]
        return self._species(path := self.folder.find(listed["path"]), _stamp(path))

    def listed(self, file: str) -> dict[str, Any]:
        """Each of its fights, with the monster that played it where that is here."""
        monsters = list_contents(self.folder).monsters
        fights = [
            {
                "outcome": one.outcome,
                "ticks": len(one.ticks),
                "monster": _player(one, file, monsters),
            }
            for one in self.recordings(file)
        ]
        return {"fights": fights, "skipped": self._recording_file(self.folder.find(file)).skipped}


class _Branch(NamedTuple):
    tick: int
    digest: str  # of the fight that came of it, so that the name never stands for another
    edits: list[StateEdit]

    @classmethod
    def decoded(cls, text: str) -> Self | None:
        try:
            return cls(*_STORED.validate_json(base64.urlsafe_b64decode(text + "==")))
        except ValueError:
            return None

    def encoded(self) -> str:
        stored = _STORED.dump_json((self.tick, self.digest, self.edits), exclude_defaults=True)
        return base64.urlsafe_b64encode(stored).decode().rstrip("=")


def _digest(recording: Recording) -> str:
    return hashlib.sha256(recording.text().encode()).hexdigest()[:12]


def _load_language_model(run: Path) -> GenerateReply:
    if not isinstance(agent := load(run), TextAgent):
        raise BadInput(f"{run.name} is not a language model.")
    return agent.generate


def _species_of(loaded: LoadedMonster) -> tuple[str, str]:
    return loaded.declaration.name, loaded.species


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) <= 10


def _player(recording: Recording, file: str, monsters: list[dict[str, Any]]) -> str | None:
    facts = recording.info
    beside = facts.monster and os.path.normpath(Path(file).parent / facts.monster)
    own = (
        one["path"] for one in monsters if facts.bundle == one.get("id") or beside == one["path"]
    )
    return next(own, None)


def _simulate(loaded: LoadedMonster, seed: int, level: float) -> Recording:
    return (
        Simulation(loaded, loaded.setup.fight_specs([seed]), level, recorded=True)
        .play()
        .recordings[0]
    )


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


def _fits(loaded: LoadedMonster, recording: Recording) -> bool:
    try:
        as_states(recording.ticks, loaded.monster)
    except BadInput:
        return False
    return True
