"""Rules as a form: each mistake at its field, what the check finds, and what they would alter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel

from tiltyard.core.errors import BadInput, RunFailed, unknown_name
from tiltyard.monsters.bundles.describing import describe_rules
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.rules.checks import RuleFinding, check_rule_file, check_without_play
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.rules.file import LONGEST_ID, MOST_WEIGHT, SOFT_VERBS, WEIGHT, Rule, RuleFile
from tiltyard.monsters.rules.rewrite import rewrite_rules, rule_comments
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.studio.fights import Fight
from tiltyard.monsters.studio.subject import Subject

_SHOWN = 40

# Pasted text has no-break spaces, which a rule file's reader takes for plain ones.
Typed = Annotated[str, AfterValidator(lambda text: text.replace("\N{NO-BREAK SPACE}", " "))]


class Form(BaseModel):
    """One rule, as it stands in the editor."""

    place: int | None = None  # in the file that was opened
    id: Typed
    when: Typed
    verb: Literal["never", "only", "prefer", "avoid"]
    actions: list[str]
    weight: float | None = WEIGHT
    reason: Typed
    comments: list[str] = []  # they are only shown

    def rule(self) -> Rule:
        weight = {"weight": self.weight} if self.verb in SOFT_VERBS else {}
        fields = {"id": self.id, "when": self.when, "reason": self.reason, self.verb: self.actions}
        return Rule.model_validate(fields | weight)


def forms_of(file: RuleFile) -> list[Form]:
    return [
        Form(place=place, verb=rule.verb, actions=rule.actions, comments=said, **rule.model_dump())
        for place, (rule, said) in enumerate(zip(file.rules, rule_comments(file), strict=True))
    ]


def mistakes(forms: Sequence[Form], outline: GameLayout) -> list[dict[str, str]]:
    """Return each rule's mistakes, by field."""
    ids = [one.id.strip().lower() for one in forms]
    return [_mistakes_in(form, ids[:place], outline) for place, form in enumerate(forms)]


def _mistakes_in(form: Form, earlier_ids: Sequence[str], outline: GameLayout) -> dict[str, str]:
    found = {}
    own_id = form.id.strip().lower()
    if not 0 < len(own_id) <= LONGEST_ID:
        found["id"] = f"Give it a name of up to {LONGEST_ID} characters."
    elif own_id in earlier_ids:
        found["id"] = "Another rule has that name."
    try:
        parse_condition(form.when, outline)
    except BadInput as error:
        found["when"] = str(error)[0].upper() + str(error)[1:]
    known = {name.lower() for name in outline.tree.names}
    if strangers := [name for name in form.actions if name.lower() not in known]:
        found["actions"] = str(unknown_name("action", f"{strangers[-1]:.80}", outline.tree.names))
    if not form.actions:
        found["actions"] = "Choose one action at least."
    if form.verb in SOFT_VERBS and not 0 < (form.weight or 0) <= MOST_WEIGHT:
        found["weight"] = f"A weight is over 0, and at most {MOST_WEIGHT}."
    if not form.reason.strip():
        found["reason"] = "Say why, for whoever reads it next."
    return found


def _rules(subject: Subject, forms: Sequence[Form]) -> tuple[Rule, ...]:
    if any(mistakes(forms, subject.monster.outline)):
        raise BadInput("Mend the marked rules first.")
    return tuple(one.rule() for one in forms)


def _as_file(subject: Subject, rules: tuple[Rule, ...]) -> RuleFile:
    """Return the rules as a file that can be played, with no time spent on writing its text."""
    return replace(subject.rules, rules=rules)


def revised(subject: Subject, file: RuleFile, version: str, forms: Sequence[Form]) -> str:
    """Return the file's text with these rules."""
    places = (one.place for one in forms)
    return rewrite_rules(file, version, list(zip(places, _rules(subject, forms), strict=True)))


def review(subject: Subject, forms: Sequence[Form]) -> dict[str, Any]:
    """Return what `rules check` finds, and why the game was not played if it was not."""
    rules = _rules(subject, forms)
    file, unplayed = _as_file(subject, rules), None
    unnamed = tuple(one.model_copy(update={"id": "", "reason": ""}) for one in rules)
    try:
        findings = _findings(subject, unnamed) if rules else []
    except (BadInput, RunFailed) as error:
        observer = Observer(subject.declaration, subject.side_name, file, 1, flat=False)
        findings, unplayed = check_without_play(observer), str(error)
    listed = [
        {"isProblem": one.is_problem, "rules": one.rules, "message": one.message(file)}
        for one in findings
    ]
    return {"findings": listed, "unplayed": unplayed}


@lru_cache(16)
def _findings(subject: Subject, rules: tuple[Rule, ...]) -> list[RuleFinding]:
    """Play the game, but not again for a change to a name or a reason."""
    return check_rule_file(
        _as_file(subject, rules), subject.field.source, subject.field.terms
    ).findings


def preview(subject: Subject, forms: Sequence[Form], fights: Mapping[str, Fight]) -> dict[str, Any]:
    """Each decision is made anew from the memory that it had, under both sets of rules."""
    old = subject.monster
    book = Rulebook(_as_file(subject, _rules(subject, forms)), subject.monster.outline)
    new = Monster({**old.described, **describe_rules(book)}, old.weights)
    changes: dict[tuple[int, int], dict[str, Any]] = {}
    fired = np.zeros(len(book.rules), int)
    decisions = 0
    cornered = 0
    for name, fight in fights.items():
        moments = fight.moments()
        before, after = moments.decided(old), moments.decided(new)
        fired += book.firing(after.features).sum(0)
        decisions += len(after.actions)
        cornered += int(after.violates.sum())
        for tick in np.flatnonzero(before.actions != after.actions).tolist():
            pair = before.actions[tick], after.actions[tick]
            told = {"before": subject.actions[pair[0]], "after": subject.actions[pair[1]]}
            changes.setdefault(pair, told | {"fight": name, "tick": tick, "count": 0})["count"] += 1
    return {
        "fights": len(fights),
        "decisions": decisions,
        "altered": sum(one["count"] for one in changes.values()),
        "cornered": cornered,
        "fired": fired.tolist(),
        "changes": sorted(changes.values(), key=lambda one: -one["count"])[:_SHOWN],
    }
