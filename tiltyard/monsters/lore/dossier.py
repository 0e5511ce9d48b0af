"""A dossier: all that the lore says of one species, set against one game and its rules.

Its statements are the passages' own sentences, or are written by a model and then verified.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.text_files import to_yaml
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.lore import english, models
from tiltyard.monsters.lore.behaviours import Behaviour
from tiltyard.monsters.lore.context import Contexts, put_in_context
from tiltyard.monsters.lore.english import is_negated, sentences, stem_set, stems, tokens
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.loaders import SUFFIXES, load_lore
from tiltyard.monsters.lore.passages import SECTIONS, Passage, section_of, topic_of
from tiltyard.monsters.lore.readings import (
    DecisionsByKey,
    Reading,
    decision_key,
    default_decisions_path,
    read_decisions,
    read_passages,
)
from tiltyard.monsters.lore.store import IN_MEMORY, LoreStore, open_store
from tiltyard.monsters.policy.moves import object_schema
from tiltyard.monsters.rules.checks import ConditionSearch
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.rules.file import MOST_RULES
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.teachers.model import TeacherModel, open_teacher
from tiltyard.monsters.teachers.questions import Question, TeachersConfig
from tiltyard.runs.store import local_copy

FORMAT = 1
_MAX_ENCOUNTERS = 10
_SAMPLED_FIGHTS, _SAMPLED_TICKS = 16, 40
_MAX_SITUATIONS = 64  # Further situations share the encounters of the whole species.
MAX_PRINTED = 40  # This limits the understood sentences and the others, each.
_MORE = "More sentences that are {how}: {count:,}. The studio lists them all."
_PROMPT_CHARACTERS = 2000  # The statements and the encounters each get this many.
_Behaviours = dict[Behaviour, Reading]  # each with the first sentence that asks for it
DOSSIER_SECTIONS = tuple(name for name in SECTIONS if name != "encounters")
_MIN_OVERLAP = 0.8  # the share of a statement's words that one or two sentences must have
_CUES = {
    "weaknesses": stem_set(
        "weak weakness vulnerable fears afraid dreads terrified shuns burns burned harmed harms "
        "scorches sears bane hypersensitivity"
    ),
    "resistances": stem_set("resists resistant immune immunity shrugs unharmed"),
    "factions": stem_set("ally allied serves sworn clan court faction feud rival enemy covenant"),
    "history": stem_set("century ago ancient born founded legend war reign was were"),
}
_AFFECTING = stem_set("effect affects bothers hurts troubles")
_PROMPT = (
    "List what these passages say about the {species}, one short statement for each fact. Keep "
    "to the passage's own words. Give each its section, and the id of its passage.\n\n{passages}"
)
_PASSAGES_PER_QUESTION = 4


class LoreConfig(Section):
    """The keys `lore.*`."""

    store: str | None = None  # or files of lore. By default, the game's own lore is used.
    species: str | None = None  # as the lore calls it
    reader: str | None = None  # an entailment model, or `none`
    readings: str | None = None  # the designer's decisions. By default they lie beside the store.


class _Statement(NamedTuple):
    """One fact about a species, with its section of the dossier and the passage that it cites."""

    section: str
    text: str
    passage: Passage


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
        passages = list(filter(partial(_sentences_about, species), store.about(species)))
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
        statements, dropped = _generate_statements(teacher, species, contexts)
    else:
        statements, dropped = list(_extract_statements(species, contexts)), []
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
    named, species = config.store, config.species or spec.species
    is_on_s3 = named and named.lower().startswith("s3:")
    source = str(local_copy(named)) if named and is_on_s3 else named or spec.default_lore
    is_files = not source or os.path.isdir(source) or str(source).lower().endswith(SUFFIXES)  # noqa: PTH112
    options: dict[str, Any] = {"create": True, "embedder": models.NONE} if is_files else {}
    with open_store(IN_MEMORY if is_files else str(source), **options) as store:
        if is_files:
            store.add(load_lore(Path(source)) if source else {})
        if named and not (store.about(species) or find_encounters(store, species, "")):
            hint = " If the lore has another name for it, give lore.species=NAME."
            raise BadInput(
                f"The lore in {named if is_files else store.name} says nothing of the {species}."
                + hint * (not config.species)
            )
        yield store, species


def load_decisions(config: LoreConfig, spec: GameSpec) -> tuple[Path, DecisionsByKey]:
    """Return the file that holds the designer's decisions, or would, and the decisions."""
    named = config.readings
    path = local_copy(named).absolute() if named else default_decisions_path(config.store)
    if named and not path.is_file():
        raise BadInput(f"lore.readings: there is no file {named}.")
    decisions = read_decisions(path)
    about = decision_key(spec.declaration.name, config.species or spec.species, "")
    for entry in (decisions[key] for key in decisions if key[:2] == about):
        try:
            entry.check(spec.outline)
        except BadInput as error:
            raise BadInput(f"{path}, in the reading of {entry.sentence!r:.80}: {error}") from None
    return path, decisions


def find_encounters(store: LoreStore, species: str, situation: str) -> list[dict[str, Any]]:
    """Return the species' logged encounters that best match a situation."""
    results = store.search(situation.strip() or species, _MAX_ENCOUNTERS, encounters_of=species)
    return [passage.to_json() for passage, _ in results]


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


def _sections(statements: Sequence[_Statement], readings: Sequence[Reading]) -> dict[str, Any]:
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


def _citation(source: _Statement | Reading) -> dict[str, str]:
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


def _extract_statements(species: str, contexts: Contexts) -> Iterator[_Statement]:
    """Yield each sentence as it stands, in the section that its heading or its words suggest."""
    for passage, texts in _texts(species, contexts).items():
        for text in texts:
            yield _Statement(_classify(text, section_of(passage.headings)), text, passage)


def _generate_statements(
    teacher: TeacherModel, species: str, contexts: Contexts
) -> tuple[list[_Statement], list[dict[str, Any]]]:
    """Ask a model for statements. Return those that their passages support, and the others."""
    texts, kept, dropped = _texts(species, contexts), [], []
    passages, size = list(texts), _PASSAGES_PER_QUESTION
    groups = [passages[first : first + size] for first in range(0, len(passages), size)]
    answers = teacher.ask([_question(species, group, texts) for group in groups])
    for group, answer in zip(groups, answers, strict=True):
        by_id = {passage.id: passage for passage in group}
        for section, text, cited in _parse_statements(answer):
            is_cited = cited in by_id and section in DOSSIER_SECTIONS
            if is_cited and is_supported(text, by_id[cited], texts[by_id[cited]]):
                kept.append(_Statement(section, text, by_id[cited]))
            else:
                why = "its passage says otherwise" if is_cited else "it cites no passage"
                dropped.append({"text": text, "passage": cited, "why": why})
    return list(dict.fromkeys(kept)), dropped


def _sentences_about(species: str, passage: Passage) -> list[str]:
    """Return a passage's sentences that name the species, or all if a heading names it."""
    topic, texts = topic_of(species), sentences(passage.text)
    if topic in passage.topics:
        return texts
    return [text for text in texts if topic and f" {topic} " in f" {' '.join(stems(text))} "]


def is_supported(text: str, passage: Passage, sources: Sequence[str]) -> bool:
    """Tell whether the sources have nearly all of a statement's words, and mean the same.

    They must have each of its numbers, and the same negations, hedges and conditions.
    """
    claimed = stem_set(text) - english.STOP_WORDS - english.NEGATIONS
    claimed -= stem_set(" ".join([*passage.headings, *passage.topics]))
    pairs = [two for two in pairwise(sources) if all(claimed & stem_set(part) for part in two)]
    for piece in [*sources, *map(" ".join, pairs)] if claimed else ():
        missing = claimed - stem_set(piece)
        is_same_way = _qualifiers(piece) == _qualifiers(text)
        is_close = len(missing) <= round((1 - _MIN_OVERLAP) * len(claimed), 6)
        if is_same_way and is_close and not any(word[0].isdigit() for word in missing):
            return True
    return False


def _texts(species: str, contexts: Contexts) -> dict[Passage, list[str]]:
    """Return each passage's sentences. A stat block, or a row with no action, is used as it is."""
    return {
        passage: [sentence.text for sentence in in_context]
        if in_context or passage.kind == "prose"
        else _sentences_about(species, passage)
        for passage, in_context in contexts.items()
    }


def _classify(sentence: str, heading: str | None) -> str:
    words = stems(sentence)
    cues = [(at, name) for name in _CUES for at, word in enumerate(words) if word in _CUES[name]]
    if heading == "weaknesses" and is_negated(words) and _AFFECTING & set(words):
        return "resistances"  # "Silver has no effect on it"
    for position, name in cues:  # "It does not fear fire", under whatever heading
        if name in ("weaknesses", "resistances"):
            is_denied = is_negated(words[max(position - 3, 0) : position])
            if is_denied or heading in (None, "traits", "behaviour", "weaknesses", "resistances"):
                return "weaknesses" if (name == "weaknesses") != is_denied else "resistances"
    return heading or (cues[0][1] if cues else "traits")


def _qualifiers(text: str) -> tuple[int, bool, bool]:
    """Count negations, and note hedges and conditions, which a shorter statement might drop."""
    line = " ".join(tokens(text))
    has_condition = not english.CONJUNCTIONS.isdisjoint(line.split())
    return len(english.NEGATIVE.findall(line)), bool(english.HEDGE.search(line)), has_condition


def _question(species: str, group: list[Passage], texts: Mapping[Passage, list[str]]) -> Question:
    listed = "\n".join(f"[{passage.id}] {' '.join(texts[passage])}" for passage in group)
    fields = {
        "passage": {"enum": [passage.id for passage in group]},
        "text": {"type": "string", "maxLength": 300},
        "section": {"enum": list(DOSSIER_SECTIONS)},
    }
    entries = {"type": "array", "items": object_schema(fields), "minItems": 1, "maxItems": 16}
    message = {"role": "user", "content": _PROMPT.format(species=species, passages=listed)}
    return Question([message], object_schema({"statements": entries}), max_tokens=2048)


def _parse_statements(answer: str) -> list[tuple[str, str, str]]:
    try:
        listed = json.loads(answer[answer.find("{") : answer.rfind("}") + 1])["statements"]
        return [(str(row["section"]), str(row["text"]), str(row["passage"])) for row in listed]
    except (ValueError, LookupError, TypeError, RecursionError):
        return [("", answer[:300], "")]
