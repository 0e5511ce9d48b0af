"""Opens and caches the monsters, language models and fights that the page names."""

import base64
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter

from tiltyard.core.errors import BadInput, RunFailed, wrap_user_errors
from tiltyard.monsters.playtest.recordings import Recording, RecordingFile, StateEdit, as_states
from tiltyard.monsters.playtest.simulation import LoadedMonster, Simulation, load_monster
from tiltyard.monsters.runtime.bundle import MANIFEST, sha256
from tiltyard.monsters.studio.fights import ReplayedFight, replay_memories
from tiltyard.monsters.studio.folder import StudioFolder, file_stamp, list_contents
from tiltyard.monsters.studio.reference import ReferenceData
from tiltyard.monsters.studio.what_if import Sandbox
from tiltyard.training.stored import load
from tiltyard.workloads.text.agent import TextAgent

_MAX_RECORDED, _CACHED = 1000, 64
Edits = Annotated[list[StateEdit], Field(max_length=4096)]
# The tick and the edits in a `changed/` name say how to play that fight again from its source.
# The digest of the resulting fight, between them, keeps the name from ever meaning another fight.
_Branch = tuple[Annotated[int, Field(ge=0)], str, Edits]
_BRANCH = TypeAdapter[_Branch](_Branch)
GenerateReply = Callable[[str], str]  # It takes a prompt, and returns the reply.


class RecordedFights(NamedTuple):
    """The recorded fights that count as a monster's own, and those that do not."""

    fights: dict[str, ReplayedFight]  # by name
    files: Counter[tuple[str, str | None]]  # fights by file, and by why they are left out


class Library:
    """A cache of the folder's monsters and fights, by the names that the page uses.

    A fight is `seed/SEED/LEVEL`, `file/NUMBER/PATH`, `plan/NUMBER/STAGE` or `changed/CHANGE/FIGHT`.
    """

    def __init__(self, folder: StudioFolder) -> None:
        self.folder = folder
        self._branches: dict[str, Recording] = {}
        self._load = partial(load_monster, may_read=folder.may_read)
        # The second argument of each cache is a stamp, which changes when the weights do.
        self._species = lru_cache(256)(lambda path, _: _species_of(self._load(path)))
        self._reference = lru_cache(4)(lambda path, _: ReferenceData(self._load(path)))
        self._language_model = lru_cache(1)(lambda path, _: _load_language_model(path))
        self._recording_file = lru_cache(16)(RecordingFile)
        self._simulate = lru_cache(_CACHED)(_simulate)
        self._replay = lru_cache(_MAX_RECORDED + _CACHED)(ReplayedFight)

    def reference(self, monster: str) -> ReferenceData:
        """Return the reference data of a run or a bundle, loading it if its weights are new."""
        return self._reference(path := self.folder.find(monster), _weights_stamp(path))

    def monster(self, name: str, revision: str | None = None) -> LoadedMonster:
        """Return a run's or a bundle's monster. Refuse if its weights are no longer `revision`."""
        if revision not in (None, self.revision(name)):
            raise BadInput(f"{name} has new weights. Reload the page to see it with them.")
        return self.reference(name).loaded

    def revision(self, monster: str) -> str:
        """Return a name for the monster's weights, which changes when they do."""
        return _digest(repr(_weights_stamp(self.folder.find(monster))))

    def language_model(self, run: str) -> GenerateReply:
        """Return a function that generates replies with a run's language model."""
        return self._language_model(path := self.folder.find(run), _weights_stamp(path))

    def recordings(self, file: str) -> list[Recording]:
        """Return the fights that a file has so far."""
        if not (path := self.folder.find(file)).is_file():
            raise BadInput(f"There is no file {file}.")
        return self._recording_file(path).fights()

    @contextmanager
    def sandbox(
        self, monster: str, name: str, tick: int, edits: Edits, revision: str | None
    ) -> Iterator[Sandbox]:
        """Open that moment of a fight, with the edits made."""
        loaded, fight = self.monster(monster, revision), self.fight(monster, name)
        with wrap_user_errors("game"), closing(Sandbox(loaded, fight, tick)) as sandbox:
            sandbox.apply(edits)
            yield sandbox

    def play_on(
        self, monster: str, source: str, tick: int, edits: Edits, revision: str | None
    ) -> str:
        """Return the name of the fight that goes on from there."""
        with self.sandbox(monster, source, tick, edits, revision) as sandbox:
            recording = sandbox.play_on()
        name = f"changed/{_encode_branch(tick, _digest(recording.to_jsonl()), edits)}/{source}"
        self._branches.setdefault(name, recording)
        if len(self._branches) > _CACHED:
            del self._branches[next(iter(self._branches))]
        return name

    def fight(self, monster: str, name: str) -> ReplayedFight:
        """Return the named fight, with this monster's memory at each tick."""
        return self._replay(self.monster(monster).monster, self._recording(monster, name))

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
            case ["changed", text, source] if branch := _decode_branch(text):
                tick, _, edits = branch
                is_cached = name in self._branches
                if not is_cached and self.play_on(monster, source, tick, edits, None) != name:
                    raise BadInput(f"{monster} does not play on from that change as it did.")
                return self._branches[name]
        raise BadInput(f"There is no fight {name:.200}.")

    def sample_fights(self, monster: str, recorded: bool = False) -> dict[str, ReplayedFight]:
        """Return the monster's simulated fights by name, and if asked its recorded ones too."""
        reference = self.reference(monster)
        fights = self.recorded(monster).fights if recorded else {}
        replay_memories(list(fights.values()))
        if not reference.no_fights_reason:
            fights |= {f"seed/{f.recording.info.seed}/1": f for f in reference.fights}
        if not fights:
            raise BadInput(reference.no_fights_reason)
        return fights

    def recorded(self, monster: str) -> RecordedFights:
        """Find the fights of any run or bundle of its species. A copy of a fight counts once."""
        loaded, contents = self.monster(monster), list_contents(self.folder)
        recorded, fingerprints = RecordedFights({}, Counter()), set[object]()

        @cache
        def why_not_same_species(player: str | None) -> str | None:
            if player is None:
                return "The monster that played is not in this folder."
            listed = next(m for m in contents.monsters if m["path"] == player)
            try:
                is_same = player == monster or self._species_in(listed) == _species_of(loaded)
            except (BadInput, RunFailed) as error:
                return str(error)
            return None if is_same else "Another species played."

        def why_left_out(recording: Recording, file: str) -> str | None:
            try:
                as_states(recording.ticks, loaded.monster)
            except BadInput:
                return "It has other features or actions."
            if why := why_not_same_species(_player(recording, file, contents.monsters)):
                return why
            if recording.info.forced:
                return "It was changed, or the monster's actions were not its own."
            if recording.info.seed is not None and recording.fingerprint() in fingerprints:
                return "It is a copy of another."
            is_full = len(recorded.fights) == _MAX_RECORDED
            return f"The limit is {_MAX_RECORDED:,} fights." if is_full else None

        for file in contents.recordings:
            try:
                recordings = self.recordings(file)
            except BadInput as error:
                recorded.files[file, str(error)] = 0
                continue
            for number, candidate in enumerate(recordings):
                recorded.files[file, why := why_left_out(candidate, file)] += 1
                if not why:
                    fingerprints.add(candidate.fingerprint())
                    fight = self._replay(loaded.monster, candidate)
                    recorded.fights[f"file/{number}/{file}"] = fight
        return recorded

    def _species_in(self, listed: dict[str, Any]) -> object:
        """Return the game and the species. A bundle states them, but a run has to be opened."""
        if listed["kind"] == "bundle":
            return listed["species"]
        return self._species(path := self.folder.find(listed["path"]), _weights_stamp(path))

    def list_fights(self, file: str) -> dict[str, Any]:
        """Return each fight of a file, with the monster that played it if that is here."""
        monsters = list_contents(self.folder).monsters
        fights = [
            {"outcome": r.outcome, "ticks": len(r.ticks), "monster": _player(r, file, monsters)}
            for r in self.recordings(file)
        ]
        return {"fights": fights, "skipped": self._recording_file(self.folder.find(file)).skipped}


def _encode_branch(tick: int, digest: str, edits: Edits) -> str:
    stored = _BRANCH.dump_json((tick, digest, edits), exclude_defaults=True)
    return base64.urlsafe_b64encode(stored).decode().rstrip("=")


def _decode_branch(text: str) -> _Branch | None:
    try:
        return _BRANCH.validate_json(base64.urlsafe_b64decode(text + "=="))
    except ValueError:
        return None


def _digest(text: str) -> str:
    return sha256(text.encode())[:12]


def _load_language_model(run: Path) -> GenerateReply:
    if not isinstance(agent := load(run), TextAgent):
        raise BadInput(f"{run.name} is not a language model.")
    return agent.generate


def _species_of(loaded: LoadedMonster) -> tuple[str, str]:
    return loaded.declaration.name, loaded.species


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) <= 10


def _player(recording: Recording, file: str, monsters: list[dict[str, Any]]) -> str | None:
    info = recording.info
    beside = info.monster and os.path.normpath(Path(file).parent / info.monster)
    players = (m["path"] for m in monsters if info.bundle == m.get("id") or beside == m["path"])
    return next(players, None)


def _simulate(loaded: LoadedMonster, seed: int, level: float) -> Recording:
    specs = loaded.setup.fight_specs([seed])
    return Simulation(loaded, specs, level, recorded=True).play().recordings[0]


def _weights_stamp(path: Path) -> object:
    """Return a value that changes when a run has better weights, or a bundle is replaced."""
    if (path / MANIFEST).is_file():
        return file_stamp(path / MANIFEST)
    best = sorted(path.glob("checkpoints/best-*")) or sorted(path.glob("checkpoints/last-*"))
    return (best[-1].name, file_stamp(best[-1])) if best else None
