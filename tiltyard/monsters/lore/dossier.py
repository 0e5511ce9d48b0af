"""A dossier: all that the lore says of one species, set against one game and its rules."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.yaml_text import to_yaml
from tiltyard.monsters.lore.behaviours import Behaviour
from tiltyard.monsters.lore.decisions import Decision
from tiltyard.monsters.lore.entailment import Judge
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.readings import Reading, read_passages
from tiltyard.monsters.lore.statements import PARTS, Statement, extracted, sentences_about, worded
from tiltyard.monsters.lore.store import LoreStore
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.rules.checks import ConditionSearch
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.rules.file import MOST_RULES
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.teachers.models.questions import Teacher

FORMAT = 1
ENCOUNTERS = 10
_SAMPLED_FIGHTS, _SAMPLED_TICKS = 16, 40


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
            name: [_cited(one) for one in self.statements if one.section == name] for name in PARTS
        }
        checkable = [one._asdict() | _cited(said) for one, said in self.behaviours.items()]
        heading = {"format": FORMAT, "species": self.species, "rules": self.rules}
        readings = list(map(_reading_json, self.readings))
        unread = [_cited(one) | {"why": one.why} for one in self.readings if one.why]
        outdated = [{"text": one.sentence, "decision": one.decision} for one in self.outdated]
        flagged = {"unread": unread, "outdated": outdated, "contradictions": self.contradictions}
        flagged |= {"conflicts": self.conflicts, "dropped": self.dropped}
        return heading | parts | {"readings": readings, "checkable": checkable} | flagged


def _cited(said: Statement | Reading) -> dict[str, str]:
    return {"text": said.text, "passage": said.passage.id, "source": said.passage.place}


def _reading_json(reading: Reading) -> dict[str, Any]:
    return _cited(reading) | {
        "read_as": [one._asdict() for one in reading.read_as],
        "why": reading.why,
        "decision": reading.decision and reading.decision.decision,
        "behaviours": [one._asdict() for one in reading.behaviours],
    }


def gather(
    store: LoreStore,
    species: str,
    world: GameSpec,
    judge: Judge,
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
        statements, dossier.dropped = worded(teacher, glossary, passages)
    else:
        statements = list(extracted(glossary, passages))
    habits = {one.text for one in dossier.readings if one.behaviours}
    for said in statements:
        is_habit = said.text in habits and said.section != "weaknesses"
        dossier.statements.append(said._replace(section="behaviour") if is_habit else said)
    if dossier.behaviours:
        review, book = _review(world)
        dossier.conflicts = list(_conflicts(dossier, world, review, book))
        dossier.contradictions = list(_contradictions(dossier, world, review))
    return dossier


def encounters(store: LoreStore, species: str, situation: str) -> list[dict[str, Any]]:
    found = store.search(situation.strip() or species, ENCOUNTERS, encounters_of=species)
    return [passage.to_json() for passage, _ in found]


def _conflicts(
    dossier: Dossier, world: GameSpec, review: ConditionSearch, book: Rulebook
) -> Iterator[dict[str, Any]]:
    """A behaviour and a rule that no action keeps both of, in a state where both apply."""
    for one, said in dossier.behaviours.items():
        keeping = _keeping(one, world)
        when = parse_condition(one.when, world.outline)
        for rule, breaks, condition in zip(book.rules, book.breaks, book.conditions, strict=True):
            merely_competes = rule.verb == one.verb == "prefer"
            is_opposed = not merely_competes and breaks[keeping].all()
            if is_opposed and review.can_hold(("and", when, condition)):
                asked = f"{rule.verb} {', '.join(rule.actions)} when {rule.when}"
                yield _cited(said) | {"rule": rule.id, "which_says": asked}


def _contradictions(
    dossier: Dossier, world: GameSpec, review: ConditionSearch
) -> Iterator[dict[str, Any]]:
    """A habit of doing what it is also said to avoid just then."""
    listed = dossier.behaviours
    wanted, shunned = ([one for one in listed if one.verb == verb] for verb in ("prefer", "avoid"))
    for pair in product(wanted, shunned):
        if not (_keeping(pair[0], world) & _keeping(pair[1], world)).any():
            first, second = (parse_condition(one.when, world.outline) for one in pair)
            if review.can_hold(("and", first, second)):
                yield _cited(listed[pair[0]]) | {"against": _cited(listed[pair[1]])}


def _keeping(one: Behaviour, world: GameSpec) -> Array:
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
