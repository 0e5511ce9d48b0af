"""The Lore view: a dossier's readings and the decisions on them. It starts no game or model."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from tiltyard.core.errors import BadInput
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.lore import readings
from tiltyard.monsters.lore.dossier import FORMAT
from tiltyard.monsters.lore.readings import MAX_BEHAVIOURS, Decision, WrittenBehaviour
from tiltyard.monsters.studio.folder import StudioFolder, file_stamp
from tiltyard.monsters.studio.routes import Json
from tiltyard.runs.files import read_versioned

_Verdict = Literal["accepted", "corrected", "rejected"]
_Behaviours = tuple[WrittenBehaviour, ...]


class _Correction(BaseModel):
    """One behaviour as it stands in the page's form."""

    verb: str
    actions: list[str]
    when: str

    def behaviour(self) -> WrittenBehaviour:
        if not self.actions:
            raise BadInput("Choose at least one action for each behaviour.")
        return WrittenBehaviour.model_validate(self.model_dump())


class _Reading(BaseModel):
    """A sentence, as the run that made the dossier read it and used it."""

    text: str
    source: str
    read_as: _Behaviours = ()
    why: str | None = None
    decision: _Verdict | None = None
    behaviours: _Behaviours = ()


class _Game(BaseModel):
    name: str
    outline: Json
    circumstances: dict[str, str]  # This maps each glossary word to its condition.
    ranges: dict[str, tuple[float, float]] = {}


class _Reader(BaseModel):
    model: str | None
    failure: str | None
    decisions: str  # This path is on the machine that made the dossier.


class _Outdated(BaseModel):
    text: str


class _Dossier(BaseModel):
    """The parts of a dossier that the view reads. One from 0.1.0 has no `game` or `reader`."""

    species: str
    readings: list[_Reading]
    outdated: list[_Outdated] = []
    game: _Game | None = None
    reader: _Reader | None = None


class _DecisionFile:
    """The designer's decisions on a dossier. No other file outside the folder is ever used."""

    def __init__(self, dossier: _Dossier, folder: StudioFolder, started_in: Path) -> None:
        assert dossier.game
        assert dossier.reader
        self._dossier, self._game = dossier, dossier.game
        named = Path(dossier.reader.decisions)
        roots = folder.root, started_in.resolve()
        self.is_a_substitute = not _may_use(named, roots)
        species = re.sub(r"[^\w-]+", "-", dossier.species)[:60]
        self.path = folder.root / f"{species}{readings.SUFFIX}" if self.is_a_substitute else named
        if not _may_use(self.path, roots):
            raise BadInput(f"{self.path} must be a regular file, and not a link.")

    def key(self, sentence: str) -> tuple[str, ...]:
        return readings.decision_key(self._game.name, self._dossier.species, sentence)

    def read(self) -> readings.DecisionsByKey:
        """Return the decisions. A substitute file starts with those that the dossier shows."""
        if not self.is_a_substitute or self.path.exists():
            return readings.read_decisions(self.path)
        decided = (r for r in self._dossier.readings if r.decision)
        return {self.key(r.text): self._decision(r, r.decision, r.behaviours) for r in decided}

    def decide(self, sentence: str, verdict: _Verdict | None, corrected: _Behaviours) -> None:
        """Store a decision on a sentence. With no `verdict`, remove the decision."""
        decision = None
        if verdict:
            reading = next((r for r in self._dossier.readings if r.text == sentence), None)
            if not reading:
                raise BadInput("The dossier has no such sentence.")
            kept = {"accepted": reading.read_as, "corrected": corrected, "rejected": ()}[verdict]
            if not kept and verdict != "rejected":
                raise BadInput("Give it a behaviour, or reject it.")
            decision = self._decision(reading, verdict, kept)
            decision.check(GameLayout.from_json(self._game.outline))
        if not self.path.exists():
            for key, earlier in self.read().items():
                readings.change_decision(self.path, key, earlier)
        readings.change_decision(self.path, self.key(sentence), decision)

    def _decision(self, reading: _Reading, verdict: _Verdict | None, kept: _Behaviours) -> Decision:
        about = {"game": self._game.name, "species": self._dossier.species}
        decided = {"sentence": reading.text, "decision": verdict, "read_as": reading.read_as}
        return Decision.model_validate(about | decided | {"behaviours": kept})


class LoreRoutes:
    """The routes that show how each sentence of lore was read, and store decisions on that."""

    def __init__(self, folder: StudioFolder, started_in: Path) -> None:
        self._folder, self._started_in = folder, started_in
        self._read = lru_cache(4)(lambda path, name, _: _read_dossier(path, name))

    def lore(self, dossier: str) -> Json:
        """Return a dossier's sentences, each with its reading and any decision on it."""
        stamp, parsed = self.lore_stamp(dossier), self._dossier(dossier)
        if not (parsed.game and parsed.reader):
            rows = [_sentence_row(r, None, {}) for r in parsed.readings]
            return stamp | {"species": parsed.species, "rows": rows, "outdated": []}
        file = self._file(parsed)
        decisions, words = file.read(), parsed.game.circumstances
        rows = [_sentence_row(r, decisions.get(file.key(r.text)), words) for r in parsed.readings]
        outdated = filter(None, (decisions.get(file.key(old.text)) for old in parsed.outdated))
        return stamp | {
            "species": parsed.species,
            "rows": rows,
            "outdated": [{"text": d.sentence, "status": d.decision} for d in outdated],
            "model": parsed.reader.model,
            "failure": parsed.reader.failure,
            "file": str(file.path),
            "isASubstitute": file.is_a_substitute,
            "circumstances": words,
            "game": _for_menus(GameLayout.from_json(parsed.game.outline), parsed.game.ranges),
        }

    def lore_stamp(self, dossier: str) -> Json:
        """Return a text that changes whenever the dossier or its decisions do."""
        parsed = self._dossier(dossier)
        decisions = file_stamp(self._file(parsed).path) if parsed.game and parsed.reader else None
        return {"stamp": repr((file_stamp(self._folder.find(dossier)), decisions))}

    def decide_lore(
        self,
        dossier: str,
        sentence: str,
        decision: _Verdict | None,
        behaviours: Annotated[tuple[_Correction, ...], Field(max_length=MAX_BEHAVIOURS)] = (),
    ) -> Json:
        """Store a decision, or remove it if `decision` is None. Then return what `lore` does."""
        parsed = self._dossier(dossier)
        if not (parsed.game and parsed.reader):
            raise BadInput(f"{dossier} is from an earlier release. Make a new one to decide on.")
        self._file(parsed).decide(sentence, decision, tuple(b.behaviour() for b in behaviours))
        return self.lore(dossier)

    def _dossier(self, name: str) -> _Dossier:
        return self._read(path := self._folder.find(name), name, file_stamp(path))

    def _file(self, dossier: _Dossier) -> _DecisionFile:
        return _DecisionFile(dossier, self._folder, self._started_in)


def _may_use(path: Path, roots: tuple[Path, ...]) -> bool:
    if "\0" in str(path) or not (path.is_absolute() and path.name.endswith(readings.SUFFIX)):
        return False
    is_regular = not os.path.lexists(path) or (path.is_file() and not path.is_symlink())
    return is_regular and path.parent.is_dir() and any(map(path.resolve().is_relative_to, roots))


def _read_dossier(path: Path, name: str) -> _Dossier:
    damaged = BadInput(f"{name} is missing, or is not a dossier.")
    stored = read_versioned(path, FORMAT, damaged)
    try:
        upgrade = {} if "readings" in stored else {"readings": _old_readings(stored)}
        dossier = _Dossier.model_validate(stored | upgrade)
        if dossier.game:
            GameLayout.from_json(dossier.game.outline)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise damaged from None
    return dossier


def _old_readings(stored: Mapping[str, Any]) -> list[Json]:
    by_text = {e["text"]: e | {"read_as": []} for e in stored["unread"] + stored["checkable"]}
    for entry in stored["checkable"]:
        behaviour = {key: entry[key] for key in ("verb", "actions", "when")}
        by_text[entry["text"]]["read_as"].append(behaviour)
    for entry in stored["unread"]:
        by_text[entry["text"]]["why"] = entry.get("why", "it has no reading")
    return [entry | {"behaviours": entry["read_as"]} for entry in by_text.values()]


def _sentence_row(reading: _Reading, decision: Decision | None, words: Mapping[str, str]) -> Json:
    """Return a sentence as the page shows it, with what is in force from the next run on."""
    in_force = decision.behaviours if decision else reading.read_as

    def shown(behaviours: _Behaviours) -> list[Json]:
        return [b.model_dump() | _condition(b.when, words) for b in behaviours]

    is_understood = reading.read_as and not reading.why
    undecided = "understood" if is_understood else "not understood"
    return {
        "text": reading.text,
        "source": reading.source,
        "why": reading.why,
        "status": decision.decision if decision else undecided,
        "readAs": shown(reading.read_as),
        "behaviours": shown(in_force),
        "isPending": in_force != reading.behaviours,
    }


def _condition(when: str, words: Mapping[str, str]) -> dict[str, str]:
    """Return a condition without brackets round the whole, and in the glossary's words."""
    by_condition = {condition: word for word, condition in words.items()}
    if when.startswith("(") and re.fullmatch(r"(?:[^()]|\([^()]*\))*", when[1:-1]):
        when = when[1:-1]
    in_words = by_condition.get(when, when)
    for condition, word in by_condition.items():
        in_words = in_words.replace(f"({condition})", word)
    return {"when": when, "inWords": in_words}


def _for_menus(outline: GameLayout, ranges: dict[str, tuple[float, float]]) -> Json:
    """Return what the page's menus of actions and conditions otherwise take from a monster."""
    slot = outline.features[1 : outline.entity_width]  # after `present`
    entity = [name.replace("entity1.", "entity.") for name in slot]
    return {
        "actions": outline.tree.paths,
        "features": outline.features[: outline.scores.start],
        "layout": {"own": outline.features[outline.own], "entity": entity, "ranges": ranges},
    }
