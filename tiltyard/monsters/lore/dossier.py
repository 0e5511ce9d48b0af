"""A dossier: all that the lore says of one species, set against one game and its rules."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.yaml_text import to_yaml
from tiltyard.monsters.lore import models
from tiltyard.monsters.lore.behaviours import Behaviour
from tiltyard.monsters.lore.decisions import (
    Decision,
    decision_key,
    default_decisions_path,
    read_decisions,
)
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.loaders import SUFFIXES, load_lore
from tiltyard.monsters.lore.models import (
    DEFAULT_READER,
    NO_READER,
    NliModel,
    NoNliModel,
    PretrainedNliModel,
)
from tiltyard.monsters.lore.readings import Reading, read_passages
from tiltyard.monsters.lore.statements import (
    DOSSIER_SECTIONS,
    Statement,
    extract_statements,
    generate_statements,
    sentences_about,
)
from tiltyard.monsters.lore.store import IN_MEMORY, LoreStore, open_store
from tiltyard.monsters.pipeline.config import GenerateRun
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.rules.checks import ConditionSearch
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.rules.file import MOST_RULES
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.teachers.model import open_teacher
from tiltyard.monsters.teachers.questions import Teacher
from tiltyard.runs.outputs import local_copy

FORMAT = 1
_MAX_ENCOUNTERS = 10
_SAMPLED_FIGHTS, _SAMPLED_TICKS = 16, 40

_MAX_SITUATIONS = 64  # that have encounters of their own; the rest share the species'
MAX_PRINTED = 40  # sentences that are understood, and again those that are not
_MORE = "More sentences that are {how}: {count:,}. The studio lists them all."
_PROMPT_CHARACTERS = 2000  # to a model: of the statements, and again of the encounters


@dataclass
class Dossier:
    species: str
    rules: str | None  # their version
    statements: list[Statement] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    outdated: list[Decision] = field(default_factory=list)  # whose sentences are gone
    contradictions: list[dict[str, Any]] = field(default_factory=list)
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    dropped: list[dict[str, Any]] = field(default_factory=list)

    @cached_property
    def behaviours(self) -> dict[Behaviour, Reading]:
        """Return those that can be checked, each with the first sentence that asks for it."""
        found: dict[Behaviour, Reading] = {}
        for reading in self.readings:
            for one in reading.behaviours:
                found.setdefault(one, reading)
        if len(found) > MOST_RULES:
            raise BadInput(f"The {self.species} has over {MOST_RULES:,} habits, the limit.")
        return found

    def as_rules(self) -> str:
        """The behaviours as a rule file, for `env.kwargs.lore`."""
        rules = [
            {
                "id": f"{said.passage.id}-{number}",
                "when": one.when,
                one.verb: list(one.actions),
                "reason": said.text,
            }
            for number, (one, said) in enumerate(self.behaviours.items(), 1)
        ]
        version = hashlib.sha256(to_yaml(rules).encode()).hexdigest()[:12]
        return to_yaml({"format": 1, "version": f"lore-{version}", "rules": rules})

    def to_json(self) -> dict[str, Any]:
        parts = {
            name: [_citation(one) for one in self.statements if one.section == name]
            for name in DOSSIER_SECTIONS
        }
        checkable = [one._asdict() | _citation(said) for one, said in self.behaviours.items()]
        heading = {"format": FORMAT, "species": self.species, "rules": self.rules}
        readings = list(map(_reading_json, self.readings))
        unread = [_citation(one) | {"why": one.why} for one in self.readings if one.why]
        outdated = [{"text": one.sentence, "decision": one.decision} for one in self.outdated]
        flagged = {"unread": unread, "outdated": outdated, "contradictions": self.contradictions}
        flagged |= {"conflicts": self.conflicts, "dropped": self.dropped}
        return heading | parts | {"readings": readings, "checkable": checkable} | flagged


def build_dossier(
    config: GenerateRun, world: GameSpec, tell: Callable[[str], None], situation: str | None = None
) -> dict[str, Any]:
    """The dossier as JSON. Its `encounters` are by situation, unless one is asked for."""
    path, decided = load_decisions(config, world)
    judge = _open_reader(config, tell)
    with open_lore(config, world) as (store, species):
        teacher = open_teacher(config.teachers, "lore")
        dossier = _gather(store, species, world, judge, decided, teacher)
        found: Any = find_encounters(store, species, situation or "")
        if situation is None:
            listed = world.situations[: _MAX_SITUATIONS if found else 0]
            own = {"/".join(one): find_encounters(store, species, " ".join(one)) for one in listed}
            found = {"": found} | own
    as_rules = dossier.as_rules() if dossier.behaviours else None
    # With these, the studio can show the readings and check a correction without the game.
    game: dict[str, Any] = {"name": world.declaration.name, "outline": world.outline.to_json()}
    game["ranges"] = world.side.features.all_ranges
    game["circumstances"] = {one.words[0]: one.when for one in world.side.glossary.circumstances}
    reader = {"model": judge.name, "failure": judge.failure, "decisions": str(path)}
    return dossier.to_json() | {
        "encounters": found,
        "as_rules": as_rules,
        "game": game,
        "reader": reader,
    }


@contextmanager
def open_lore(config: GenerateRun, world: GameSpec) -> Iterator[tuple[LoreStore, str]]:
    """The store, and the species' name in it. Files of lore become a store in memory."""
    given, species = config.lore.store, config.lore.species or world.species
    is_on_s3 = given and given.lower().startswith("s3:")
    source = str(local_copy(given)) if given and is_on_s3 else given or world.default_lore
    is_files = not source or os.path.isdir(source) or str(source).lower().endswith(SUFFIXES)  # noqa: PTH112
    how: dict[str, Any] = {"create": True, "embedder": models.NO_EMBEDDER} if is_files else {}
    with open_store(IN_MEMORY if is_files else str(source), **how) as store:
        if is_files:
            store.add(load_lore(Path(source)) if source else {})
        if given and not (store.about(species) or find_encounters(store, species, "")):
            hint = " If the lore has another name for it, give lore.species=NAME."
            raise BadInput(
                f"The lore in {given if is_files else store.name} says nothing of the {species}."
                + hint * (not config.lore.species)
            )
        yield store, species


def load_decisions(
    config: GenerateRun, world: GameSpec
) -> tuple[Path, dict[tuple[str, ...], Decision]]:
    """Return the file that has them or would have them, and the decisions."""
    given = config.lore.readings
    path = local_copy(given).absolute() if given else default_decisions_path(config.lore.store)
    if given and not path.is_file():
        raise BadInput(f"lore.readings: there is no file {given}.")
    found = read_decisions(path)
    about = decision_key(world.declaration.name, config.lore.species or world.species, "")
    for one in (one for key, one in found.items() if key[:2] == about):
        try:
            one.check(world.outline)
        except BadInput as error:
            raise BadInput(f"{path}, in the reading of {one.sentence!r:.80}: {error}") from None
    return path, found


def find_encounters(store: LoreStore, species: str, situation: str) -> list[dict[str, Any]]:
    found = store.search(situation.strip() or species, _MAX_ENCOUNTERS, encounters_of=species)
    return [passage.to_json() for passage, _ in found]


def _open_reader(
    config: GenerateRun, tell: Callable[[str], None]
) -> PretrainedNliModel | NoNliModel:
    """The lore that a game comes with is in plain forms, so it needs no download."""
    name = config.lore.reader or (DEFAULT_READER if config.lore.store else NO_READER)
    if name == NO_READER:
        return NoNliModel()
    return PretrainedNliModel(name, config.teachers.cache, tell, is_optional=not config.lore.reader)


def _gather(
    store: LoreStore,
    species: str,
    world: GameSpec,
    judge: NliModel,
    decisions: Mapping[tuple[str, ...], Decision],
    teacher: Teacher | None,
) -> Dossier:
    """Behaviours come from the lore's own sentences, and never from a teacher's wording."""
    passages = [one for one in store.about(species) if sentences_about(species, one)]
    dossier = Dossier(
        species, world.match_config.rules.version if world.match_config.rules else None
    )
    glossary = Glossary(world.declaration, world.side, species)
    dossier.readings, dossier.outdated = read_passages(passages, glossary, judge, decisions)
    if teacher:
        statements, dossier.dropped = generate_statements(teacher, glossary, passages)
    else:
        statements = list(extract_statements(glossary, passages))
    habits = {one.text for one in dossier.readings if one.behaviours}
    for said in statements:
        is_habit = said.text in habits and said.section != "weaknesses"
        dossier.statements.append(said._replace(section="behaviour") if is_habit else said)
    if dossier.behaviours:
        review, book = _review(world)
        dossier.conflicts = list(_conflicts(dossier, world, review, book))
        dossier.contradictions = list(_contradictions(dossier, world, review))
    return dossier


def _conflicts(
    dossier: Dossier, world: GameSpec, review: ConditionSearch, book: Rulebook
) -> Iterator[dict[str, Any]]:
    """A behaviour and a rule that no action keeps both of, in a state where both apply."""
    for one, said in dossier.behaviours.items():
        keeping = _compliant_actions(one, world)
        when = parse_condition(one.when, world.outline)
        for rule, breaks, condition in zip(book.rules, book.breaks, book.conditions, strict=True):
            merely_competes = rule.verb == one.verb == "prefer"
            is_opposed = not merely_competes and breaks[keeping].all()
            if is_opposed and review.can_hold(("and", when, condition)):
                asked = f"{rule.verb} {', '.join(rule.actions)} when {rule.when}"
                yield _citation(said) | {"rule": rule.id, "which_says": asked}


def _contradictions(
    dossier: Dossier, world: GameSpec, review: ConditionSearch
) -> Iterator[dict[str, Any]]:
    """A habit of doing what it is also said to avoid just then."""
    listed = dossier.behaviours
    wanted, shunned = ([one for one in listed if one.verb == verb] for verb in ("prefer", "avoid"))
    for pair in product(wanted, shunned):
        if not (_compliant_actions(pair[0], world) & _compliant_actions(pair[1], world)).any():
            first, second = (parse_condition(one.when, world.outline) for one in pair)
            if review.can_hold(("and", first, second)):
                yield _citation(listed[pair[0]]) | {"against": _citation(listed[pair[1]])}


def _compliant_actions(one: Behaviour, world: GameSpec) -> Array:
    """[actions] bool."""
    tree = world.outline.tree
    is_named = tree.named[:, [tree.names.index(name) for name in one.actions]].any(1)
    return np.asarray(is_named == (one.verb == "prefer"))


def _review(world: GameSpec) -> tuple[ConditionSearch, Rulebook]:
    match = world.open(_SAMPLED_FIGHTS)
    rng = np.random.default_rng(0)
    seen = []
    with closing(match.game):
        match.begin(range(_SAMPLED_FIGHTS))
        for _ in range(_SAMPLED_TICKS):
            seen.append(match.observation.features)
            match.step(
                (rng.random(match.observation.masks.shape) * match.observation.masks).argmax(1)
            )
    return ConditionSearch(match.observer, np.concatenate(seen)), match.observer.rulebook


def _citation(said: Statement | Reading) -> dict[str, str]:
    return {"text": said.text, "passage": said.passage.id, "source": said.passage.place}


def _reading_json(reading: Reading) -> dict[str, Any]:
    return _citation(reading) | {
        "read_as": [one._asdict() for one in reading.read_as],
        "why": reading.why,
        "decision": reading.decision and reading.decision.decision,
        "behaviours": [one._asdict() for one in reading.behaviours],
    }


def dossier_prompts(dossier: Mapping[str, Any]) -> dict[str, str]:
    """By situation. What bears most on a fight comes first, and so is never what is cut."""
    first = sorted(
        DOSSIER_SECTIONS, key=lambda part: part not in ("weaknesses", "behaviour", "resistances")
    )
    said = _fit_prompt([f"{part}: {one['text']}" for part in first for one in dossier[part]])
    return {
        situation: "\n".join(said + _fit_prompt([f"encounter: {one['text']}" for one in logged]))
        for situation, logged in dossier["encounters"].items()
    }


def _fit_prompt(lines: list[str]) -> list[str]:
    room = _PROMPT_CHARACTERS
    return [line for line in lines if (room := room - len(line)) >= 0]


def dossier_warnings(dossier: Mapping[str, Any]) -> Iterator[str]:
    species = dossier["species"]
    if not any(dossier[part] for part in DOSSIER_SECTIONS):
        yield f"There is no lore of the {species}, so only rules shape it: give lore.store."
    elif not dossier["checkable"]:
        yield f"The lore of the {species} has no habit that was understood, so none can be checked."
    for one in dossier["conflicts"]:
        yield f"The lore {_quote(one)} conflicts with the rule {one['rule']}, and the rule wins."
    for one in dossier["contradictions"]:
        yield f"The lore {_quote(one)} contradicts {_quote(one['against'])}."
    if failure := dossier.get("reader", {}).get("failure"):
        yield f"Only the plain forms of lore were read. {failure}"
    for one in dossier.get("outdated", ()):
        said = json.dumps(one["text"], ensure_ascii=False)
        yield f"You {one['decision']} a reading of {said}, which is no longer in the lore."


def reading_lines(dossier: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a note for each sentence that is understood, and a warning for each that is not."""
    read = [one for one in dossier.get("readings", ()) if one["behaviours"] or one["decision"]]
    for one in read[:MAX_PRINTED]:
        asked = "; ".join(map(behaviour_line, one["behaviours"])) or "no rule"
        decided = f" ({one['decision']})" if one["decision"] else ""
        yield "note", f"From the lore {_quote(one)}: {asked}{decided}"
    if (more := len(read) - MAX_PRINTED) > 0:
        yield "note", _MORE.format(how="understood", count=more)
    partly_read = {one["text"] for one in read}
    for one in dossier["unread"][:MAX_PRINTED]:
        how = "understood only in part" if one["text"] in partly_read else "not understood"
        yield "warning", f"The lore {_quote(one)} is {how}: {one['why']}."
    if (more := len(dossier["unread"]) - MAX_PRINTED) > 0:
        yield "warning", _MORE.format(how="not understood", count=more)


def _quote(statement: Mapping[str, Any]) -> str:
    return f"{json.dumps(statement['text'], ensure_ascii=False)} ({statement['source']})"


def behaviour_line(one: Mapping[str, Any]) -> str:
    when = "" if one["when"] == "always" else f" when {one['when']}"
    return f"{one['verb']} {', '.join(one['actions'])}{when}"
