"""Rules as a form: each mistake at its field, what a change would alter, and a new version."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count, filterfalse
from pathlib import Path
from typing import Any, Literal

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel

from tiltyard.core.errors import BadInput, unknown
from tiltyard.core.outline import Outline
from tiltyard.core.runs.files import write_durably
from tiltyard.envs.game.rules.conditions import parse_condition
from tiltyard.envs.game.rules.file import WEIGHT, Rule, RuleFile
from tiltyard.envs.game.rules.rewriting import rewritten
from tiltyard.envs.game.rules.rulebook import Rulebook
from tiltyard.envs.game.rules.signing import signed
from tiltyard.export.describing import describe_rules
from tiltyard.runtime.monster import Monster
from tiltyard.studio.fights import Fight
from tiltyard.studio.subject import Subject

_SHOWN = 40


class Form(BaseModel):
    """One rule, as it stands in the editor."""

    place: int | None = None  # in the file that was opened
    id: str
    when: str
    verb: Literal["never", "only", "prefer", "avoid"]
    actions: list[str]
    weight: float | None = WEIGHT
    reason: str

    def rule(self) -> Rule:
        weight = {"weight": self.weight} if self.verb in ("prefer", "avoid") else {}
        fields = {"id": self.id, "when": self.when, "reason": self.reason, self.verb: self.actions}
        return Rule.model_validate(fields | weight)


def as_forms(file: RuleFile, is_taken: Callable[[str], bool]) -> dict[str, Any]:
    forms = [
        Form(place=place, verb=rule.verb, actions=getattr(rule, rule.verb), **rule.model_dump())
        for place, rule in enumerate(file.rules)
    ]
    start, number = re.findall(
        r"(?s)\A(.*?)(\d{0,9})\Z", "0" if file.version == "none" else file.version
    )[0]
    later = (f"{start}{'-' * (not number)}{one}" for one in count(int(number or 1) + 1))
    following = next(filterfalse(is_taken, later))
    listed = [one.model_dump() for one in forms]
    return file.identity().model_dump() | {"rules": listed, "following": following}


def mistakes(forms: Sequence[Form], outline: Outline) -> list[dict[str, str]]:
    """For each rule, by field."""
    found, ids = [], [one.id.strip().lower() for one in forms]
    for number, form in enumerate(forms):
        own = {}
        if not 0 < len(ids[number]) <= 100:
            own["id"] = "Give it a name of up to 100 characters."
        elif ids[number] in ids[:number]:
            own["id"] = "Another rule has that name."
        try:
            parse_condition(form.when, outline)
        except BadInput as error:
            own["when"] = str(error)[0].upper() + str(error)[1:]
        known = {name.lower() for name in outline.tree.names}
        for name in (name for name in form.actions if name.lower() not in known):
            own["actions"] = str(unknown("action", f"{name:.80}", outline.tree.names))
        if not form.actions:
            own["actions"] = "Choose one action at least."
        if form.verb in ("prefer", "avoid") and not 0 < (form.weight or 0) <= 20:
            own["weight"] = "A weight is over 0, and at most 20."
        if not form.reason.strip():
            own["reason"] = "Say why, for whoever reads it next."
        found.append(own)
    return found


def revised(file: RuleFile, version: str, forms: Sequence[Form], outline: Outline) -> RuleFile:
    if any(mistakes(forms, outline)):
        raise BadInput("Mend the marked rules first.")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,39}", version, re.ASCII):
        raise BadInput("A version has up to 40 letters, digits, dots and dashes.")
    text = rewritten(file, version, [(one.place, one.rule()) for one in forms])
    return RuleFile.of(
        text.replace("\n", "\r\n") if "\r\n" in file.text else text, file.document.source
    )


def preview(subject: Subject, rules: RuleFile, fights: Mapping[str, Fight]) -> dict[str, Any]:
    """Each decision is made anew from the memory that it had, under both sets of rules."""
    old, book = subject.monster, Rulebook(rules, subject.monster.outline)
    new = Monster({**old.described, **describe_rules(book)}, old.weights)
    changes: dict[tuple[int, int], dict[str, Any]] = {}
    fired, decisions, cornered = np.zeros(len(book.rules), int), 0, 0
    for name, fight in fights.items():
        moments = fight.moments()
        before, after = moments.decided(old), moments.decided(new)
        fired += book.firing(after.features).sum(0)
        decisions, cornered = decisions + len(after.actions), cornered + int(after.violates.sum())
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


def save(rules: RuleFile, path: Path, key: Ed25519PrivateKey | None) -> RuleFile:
    if path.exists():
        raise BadInput(f"{path.name} exists already, and is never replaced. Give another version.")
    path.parent.mkdir(exist_ok=True)
    write_durably(path, (signed(rules.text, key) if key else rules.text).encode())
    return RuleFile.read(path)
