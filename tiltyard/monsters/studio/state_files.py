"""One moment as JSON: what `Runtime.act` takes, with the level and the memory if they matter."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tiltyard.core.errors import BadInput, suggest, unknown_name
from tiltyard.core.yaml_text import read_text
from tiltyard.monsters.game.documents import Document, DocumentPart, Format
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.observations import REMEMBERED, StateReader
from tiltyard.monsters.runtime.telemetry import json_floats
from tiltyard.monsters.studio.fights import Moments
from tiltyard.monsters.studio.subject import Subject

FORMAT = 1
Count = Annotated[int, Field(ge=0, lt=2**31)]
Values = dict[str, float | None]


class _Memory(DocumentPart):
    recent: tuple[str, ...] = Field((), max_length=REMEMBERED)  # the newest first
    ticks_left: tuple[Count, Count] = (0, 0)
    ticks: Count = 0
    wait: Count = 0
    logits: tuple[float, ...] = ()  # what it last thought


class _State(DocumentPart):
    format: Format = 1
    own: Values = Field({}, alias="self")
    world: Values = Field({})
    entities: tuple[Values, ...] = ()
    legal: tuple[str | bool, ...] | None = None
    level: float = Field(1, ge=0, le=1)
    memory: _Memory = _Memory()


def as_json(subject: Subject, moment: Moments) -> dict[str, Any]:
    senses, npc, states = subject.monster.encoder, moment.npcs[0], moment.states
    found: dict[str, Any] = {"format": FORMAT, "self": {}, "world": {}}
    for name, value in zip(senses.own_names, json_floats(states.own[0]), strict=True):
        group, _, feature = name.partition(".")
        found[group][feature] = value
    memory = {name: npc[name].tolist() for name in ("ticks_left", "ticks", "wait")}
    memory["recent"] = [subject.actions[one] for one in npc["recent"] if one >= 0]
    if npc["level"] < FULL:
        memory["logits"] = json_floats(np.nan_to_num(npc["logits"]))
    nearest_first = states.entities[subject.atlas.ranks(states.entities).argsort()]
    named = (zip(senses.entity_names, json_floats(one), strict=True) for one in nearest_first)
    return found | {
        "entities": list(map(dict, named)),
        "legal": [subject.actions[one] for one in np.flatnonzero(states.legal[0])],
        "level": int(npc["level"]) / FULL,
        "memory": memory,
    }


def read_state(subject: Subject, path: Path) -> Moments:
    """Or the same as YAML. A null is a value that is no number, as a game may send."""
    text = read_text(path)
    try:
        if "\t" in text:  # JSON may be indented with tabs, and YAML may not
            text = json.dumps(json.loads(text), indent=1)
    except (ValueError, RecursionError):
        text = text.expandtabs()
    given = Document(text, str(path)).read(_State, FORMAT)
    features = subject.side.features
    tree, senses = subject.monster.outline.tree, subject.monster.encoder
    try:
        state = {
            "self": _values(given.own, list(features.own), "self."),
            "world": _values(given.world, list(features.world), "world."),
            "entities": [
                _values(one, senses.entity_names, f"entities[{place}].")
                for place, one in enumerate(given.entities)
            ],
            "legal": given.legal,
        }
        for name in (one for one in given.legal or () if isinstance(one, str)):
            _find(name, [*tree.names, *subject.actions])
        states = StateReader(senses.own_names, senses.entity_names, tree).from_mappings([state])
        if not states.legal.any():
            raise BadInput(f"legal should have names, or {len(tree.paths)} flags with one set.")
        return Moments(_remembering(subject, given.level, given.memory), states)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _values(given: Mapping[str, float | None], names: Sequence[str], prefix: str) -> Values:
    lower = {name.strip().lower(): value for name, value in given.items()}
    for name in lower.keys() - set(map(str.lower, names)):
        raise BadInput(f"{prefix}{name:.80} is no feature.{suggest(name, names)}")
    if missing := [prefix + name for name in names if name.lower() not in lower]:
        raise BadInput(f"it lacks {', '.join(missing)}.")
    return {
        name: math.nan if lower[name.lower()] is None else lower[name.lower()] for name in names
    }


def _find(name: str, known: Sequence[str]) -> int:
    if name.lower() not in (lower := list(map(str.lower, known))):
        raise unknown_name("action", f"{name:.80}", known)
    return lower.index(name.lower())


def _remembering(subject: Subject, level: float, memory: _Memory) -> Any:
    npcs = subject.monster.new_npcs(1, level)
    npcs["recent"][0, : len(memory.recent)] = [_find(one, subject.actions) for one in memory.recent]
    npcs["ticks"] = memory.ticks
    if memory.recent:
        npcs["ticks_left"] = memory.ticks_left
    if len(memory.logits) == npcs["logits"].shape[1]:
        npcs["logits"], npcs["wait"] = memory.logits, memory.wait
    return npcs
