"""A dossier: all that the lore says of one species, set against one game and its rules."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.text_files import to_yaml
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.lore import models
from tiltyard.monsters.lore.behaviours import Behaviour
from tiltyard.monsters.lore.context import put_in_context
from tiltyard.monsters.lore.decisions import (
    Decision,
    decision_key,
    default_decisions_path,
    read_decisions,
)
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.loaders import SUFFIXES, load_lore
from tiltyard.monsters.lore.readings import Reading, read_passages
from tiltyard.monsters.lore.statements import (
    DOSSIER_SECTIONS,
    Statement,
    extract_statements,
    generate_statements,
    sentences_about,
)
from tiltyard.monsters.lore.store import IN_MEMORY, LoreStore, open_store
from tiltyard.monsters.rules.checks import ConditionSearch
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.rules.file import MOST_RULES
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.teachers.model import open_teacher
from tiltyard.monsters.teachers.questions import TeachersConfig
from tiltyard.runs.store import local_copy

FORMAT = 1
_MAX_ENCOUNTERS = 10
_SAMPLED_FIGHTS, _SAMPLED_TICKS = 16, 40
_MAX_SITUATIONS = 64  # Further situations share the encounters of the whole species.
MAX_PRINTED = 40  # sentences that are understood, and again those that are not
_MORE = "More sentences that are {how}: {count:,}. The studio lists them all."
_PROMPT_CHARACTERS = 2000  # for the statements, and again for the encounters

_Behaviours = dict[Behaviour, Reading]  # each with the first sentence that asks for it


class LoreConfig(Section):
    """The keys `lore.*`."""

    store: str | None = None  # or files of lore. By default, the game's own lore is used.
    species: str | None = None  # as the lore calls it
    reader: str | None = None  # an entailment model, or `none`
    readings: str | None = None  # the designer's decisions. By default they lie beside the store.


def build_dossier(
    config: LoreConfig,
    teachers: TeachersConfig,
    spec: GameSpec,
    notify: Callable[[str], None],
    situation: str | None = None,
) -> dict[str, Any]:
    """Return the dossier as JSON. Its `encounters` are by situation, unless one is given."""
    path, decisions = load_decisions(config, spec)
    with open_lore(config, spec) as (store, species):
        passages = [found for found in store.about(species) if sentences_about(species, found)]
        encounters: Any = find_encounters(store, species, situation or "")
        if situation is None:
            situations = spec.situations[: _MAX_SITUATIONS if encounters else 0]
            encounters = {"": encounters}  # These serve a situation that has none of its own.
            for names in situations:
                encounters["/".join(names)] = find_encounters(store, species, " ".join(names))
    glossary = Glossary(spec.declaration, spec.side, species)
    contexts, nli = put_in_context(passages, glossary), _open_reader(config, teachers, notify)
    readings, outdated = read_passages(contexts, glossary, nli, decisions)
    # Behaviours come from the lore's own sentences, and never from a teacher's wording.
    behaviours = _checkable(species, readings)
    if teacher := open_teacher(teachers, "lore"):
        statements, dropped = generate_statements(teacher, species, contexts)
    else:
        statements, dropped = list(extract_statements(species, contexts)), []
    conflicts, contradictions = [], []
    if behaviours:
        search, rulebook = _sample_states(spec)
        conflicts = list(_conflicts(behaviours, spec, search, rulebook))
        contradictions = list(_contradictions(behaviours, spec, search))
    circumstances = spec.side.glossary.circumstances
    return {
        "format": FORMAT,
        "species": species,
        "rules": spec.match_config.rules.version if spec.match_config.rules else None,
        **_sections(statements, readings),
        "readings": list(map(_reading_json, readings)),
        "checkable": [habit._asdict() | _citation(source) for habit, source in behaviours.items()],
        "unread": [_citation(entry) | {"why": entry.why} for entry in readings if entry.why],
        "outdated": [{"text": old.sentence, "decision": old.decision} for old in outdated],
        "contradictions": contradictions,
        "conflicts": conflicts,
        "dropped": dropped,
        "encounters": encounters,
        "as_rules": _rule_file(behaviours) if behaviours else None,
        # With this, the studio can show the readings and check a correction without the game.
        "game": {
            "name": spec.declaration.name,
            "outline": spec.outline.to_json(),
            "ranges": spec.side.features.all_ranges,
            "circumstances": {entry.words[0]: entry.when for entry in circumstances},
        },
        "reader": {"model": nli.name, "failure": nli.failure, "decisions": str(path)},
    }


@contextmanager
def open_lore(config: LoreConfig, spec: GameSpec) -> Iterator[tuple[LoreStore, str]]:
    """Yield the store, and the species' name in it. Files of lore become a store in memory."""
    given, species = config.store, config.species or spec.species
    is_on_s3 = given and given.lower().startswith("s3:")
    source = str(local_copy(given)) if given and is_on_s3 else given or spec.default_lore
    is_files = not source or os.path.isdir(source) or str(source).lower().endswith(SUFFIXES)  # noqa: PTH112
    options: dict[str, Any] = {"create": True, "embedder": models.NONE} if is_files else {}
    with open_store(IN_MEMORY if is_files else str(source), **options) as store:
        if is_files:
            store.add(load_lore(Path(source)) if source else {})
        if given and not (store.about(species) or find_encounters(store, species, "")):
            hint = " If the lore has another name for it, give lore.species=NAME."
            raise BadInput(
                f"The lore in {given if is_files else store.name} says nothing of the {species}."
                + hint * (not config.species)
            )
        yield store, species


def load_decisions(
    config: LoreConfig, spec: GameSpec
) -> tuple[Path, dict[tuple[str, ...], Decision]]:
    """Return the file that holds the designer's decisions, or would, and the decisions."""
    given = config.readings
    path = local_copy(given).absolute() if given else default_decisions_path(config.store)
    if given and not path.is_file():
        raise BadInput(f"lore.readings: there is no file {given}.")
    found = read_decisions(path)
    about = decision_key(spec.declaration.name, config.species or spec.species, "")
    for entry in (found[key] for key in found if key[:2] == about):
        try:
            entry.check(spec.outline)
        except BadInput as error:
            raise BadInput(f"{path}, in the reading of {entry.sentence!r:.80}: {error}") from None
    return path, found


def find_encounters(store: LoreStore, species: str, situation: str) -> list[dict[str, Any]]:
    """Return the species' logged encounters that best match a situation."""
    found = store.search(situation.strip() or species, _MAX_ENCOUNTERS, encounters_of=species)
    return [passage.to_json() for passage, _ in found]


def _open_reader(
    config: LoreConfig, teachers: TeachersConfig, notify: Callable[[str], None]
) -> models.PretrainedNliModel | models.NoNliModel:
    # The lore that a game comes with is in plain forms, so it needs no download.
    name = config.reader or (models.DEFAULT_READER if config.store else models.NONE)
    if name == models.NONE:
        return models.NoNliModel()
    return models.PretrainedNliModel(name, teachers.cache, notify, is_optional=not config.reader)


def _checkable(species: str, readings: Sequence[Reading]) -> _Behaviours:
    behaviours: _Behaviours = {}
    for reading in readings:
        for behaviour in reading.behaviours:
            behaviours.setdefault(behaviour, reading)
    if len(behaviours) > MOST_RULES:
        raise BadInput(f"The {species} has over {MOST_RULES:,} habits, the limit.")
    return behaviours


def _sections(statements: Sequence[Statement], readings: Sequence[Reading]) -> dict[str, Any]:
    """Sort statements into sections. One that was read as a habit goes under `behaviour`."""
    habits = {reading.text for reading in readings if reading.behaviours}
    sections: dict[str, Any] = {name: [] for name in DOSSIER_SECTIONS}
    for statement in statements:
        is_habit = statement.text in habits and statement.section != "weaknesses"
        sections["behaviour" if is_habit else statement.section].append(_citation(statement))
    return sections


def _rule_file(behaviours: _Behaviours) -> str:
    """Write the behaviours as a rule file, for `env.kwargs.lore`."""
    rules = [
        {
            "id": f"{reading.passage.id}-{number}",
            "when": behaviour.when,
            behaviour.verb: list(behaviour.actions),
            "reason": reading.text,
        }
        for number, (behaviour, reading) in enumerate(behaviours.items(), 1)
    ]
    version = hashlib.sha256(to_yaml(rules).encode()).hexdigest()[:12]
    return to_yaml({"format": 1, "version": f"lore-{version}", "rules": rules})


def _conflicts(
    behaviours: _Behaviours, spec: GameSpec, search: ConditionSearch, book: Rulebook
) -> Iterator[dict[str, Any]]:
    """Yield each behaviour and rule that no action can both keep, in a state where both apply."""
    for behaviour, reading in behaviours.items():
        compliant = _compliant(behaviour, spec)
        when = parse_condition(behaviour.when, spec.outline)
        for rule, breaks, condition in zip(book.rules, book.breaks, book.conditions, strict=True):
            merely_competes = rule.verb == behaviour.verb == "prefer"
            is_opposed = not merely_competes and breaks[compliant].all()
            if is_opposed and search.can_hold(("and", when, condition)):
                asked = f"{rule.verb} {', '.join(rule.actions)} when {rule.when}"
                yield _citation(reading) | {"rule": rule.id, "which_says": asked}


def _contradictions(
    behaviours: _Behaviours, spec: GameSpec, search: ConditionSearch
) -> Iterator[dict[str, Any]]:
    """Yield each habit of doing something that the monster is also said to avoid just then."""
    for first, second in product(behaviours, behaviours):
        is_opposed = (first.verb, second.verb) == ("prefer", "avoid")
        if is_opposed and not (_compliant(first, spec) & _compliant(second, spec)).any():
            conditions = [parse_condition(habit.when, spec.outline) for habit in (first, second)]
            if search.can_hold(("and", *conditions)):
                yield _citation(behaviours[first]) | {"against": _citation(behaviours[second])}


def _compliant(behaviour: Behaviour, spec: GameSpec) -> Array:
    """Return an [actions] mask of those that keep to a behaviour."""
    tree = spec.outline.tree
    is_named = tree.named[:, [tree.names.index(name) for name in behaviour.actions]].any(1)
    return np.asarray(is_named == (behaviour.verb == "prefer"))


def _sample_states(spec: GameSpec) -> tuple[ConditionSearch, Rulebook]:
    """Play at random, and return a search that starts from the states seen, and the rules."""
    match = spec.open(_SAMPLED_FIGHTS)
    rng = np.random.default_rng(0)
    seen = []
    with closing(match.game):
        match.begin(range(_SAMPLED_FIGHTS))
        for _ in range(_SAMPLED_TICKS):
            features, masks = match.observation[:2]
            seen.append(features)
            match.step((rng.random(masks.shape) * masks).argmax(1))
    return ConditionSearch(match.observer, np.concatenate(seen)), match.observer.rulebook


def _citation(source: Statement | Reading) -> dict[str, str]:
    return {"text": source.text, "passage": source.passage.id, "source": source.passage.place}


def _reading_json(reading: Reading) -> dict[str, Any]:
    return _citation(reading) | {
        "read_as": [behaviour._asdict() for behaviour in reading.read_as],
        "why": reading.why,
        "decision": reading.decision and reading.decision.decision,
        "behaviours": [behaviour._asdict() for behaviour in reading.behaviours],
    }


def dossier_prompts(dossier: Mapping[str, Any]) -> dict[str, str]:
    """Return the dossier as a prompt for each situation. What bears on a fight is cut last."""
    tactical = "weaknesses", "behaviour", "resistances"
    order = sorted(DOSSIER_SECTIONS, key=lambda part: part not in tactical)
    lines = _fit_prompt([f"{part}: {entry['text']}" for part in order for entry in dossier[part]])
    prompts = {}
    for situation, encounters in dossier["encounters"].items():
        logged = _fit_prompt([f"encounter: {entry['text']}" for entry in encounters])
        prompts[situation] = "\n".join(lines + logged)
    return prompts


def _fit_prompt(lines: list[str]) -> list[str]:
    room = _PROMPT_CHARACTERS
    return [line for line in lines if (room := room - len(line)) >= 0]


def dossier_warnings(dossier: Mapping[str, Any]) -> Iterator[str]:
    """Yield a warning for missing lore, and for each conflict, contradiction and stale decision."""
    species = dossier["species"]
    if not any(dossier[part] for part in DOSSIER_SECTIONS):
        yield f"There is no lore of the {species}, so only rules shape it: give lore.store."
    elif not dossier["checkable"]:
        yield f"The lore of the {species} has no habit that was understood, so none can be checked."
    for item in dossier["conflicts"]:
        yield f"The lore {_quote(item)} conflicts with the rule {item['rule']}, and the rule wins."
    for item in dossier["contradictions"]:
        yield f"The lore {_quote(item)} contradicts {_quote(item['against'])}."
    if failure := dossier.get("reader", {}).get("failure"):
        yield f"Only the plain forms of lore were read. {failure}"
    for item in dossier.get("outdated", ()):
        quoted = json.dumps(item["text"], ensure_ascii=False)
        yield f"You {item['decision']} a reading of {quoted}, which is no longer in the lore."


def reading_lines(dossier: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a note for each sentence that is understood, and a warning for each that is not."""
    read = [item for item in dossier.get("readings", ()) if item["behaviours"] or item["decision"]]
    for item in read[:MAX_PRINTED]:
        asked = "; ".join(map(behaviour_line, item["behaviours"])) or "no rule"
        decided = f" ({item['decision']})" if item["decision"] else ""
        yield "note", f"From the lore {_quote(item)}: {asked}{decided}"
    if (more := len(read) - MAX_PRINTED) > 0:
        yield "note", _MORE.format(how="understood", count=more)
    partly_read = {item["text"] for item in read}
    for item in dossier["unread"][:MAX_PRINTED]:
        how = "understood only in part" if item["text"] in partly_read else "not understood"
        yield "warning", f"The lore {_quote(item)} is {how}: {item['why']}."
    if (more := len(dossier["unread"]) - MAX_PRINTED) > 0:
        yield "warning", _MORE.format(how="not understood", count=more)


def _quote(statement: Mapping[str, Any]) -> str:
    return f"{json.dumps(statement['text'], ensure_ascii=False)} ({statement['source']})"


def behaviour_line(behaviour: Mapping[str, Any]) -> str:
    """Write a behaviour as one line, such as `avoid Retreat when world.night`."""
    when = "" if behaviour["when"] == "always" else f" when {behaviour['when']}"
    return f"{behaviour['verb']} {', '.join(behaviour['actions'])}{when}"
