"""The Rules view: rules as forms, their checks and previews, and the versions saved in `rules/`.

The server keeps no draft. The page holds it, and sends it with each request.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_validator

from tiltyard.core.errors import BadInput, RunFailed, unknown_name
from tiltyard.core.text_files import read_text
from tiltyard.monsters.bundles.description import describe_rules
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.playtest.simulation import LoadedMonster
from tiltyard.monsters.rules.checks import RuleFinding, check_rule_file, check_without_play
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.rules.file import (
    LONGEST_ID,
    LONGEST_VERSION,
    MOST_RULES,
    MOST_WEIGHT,
    SOFT_VERBS,
    WEIGHT,
    Rule,
    RuleFile,
)
from tiltyard.monsters.rules.rewrite import rewrite_rules, rule_comments
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.rules.signing import key_name, read_private_key, sign_text
from tiltyard.monsters.runtime.bundle import MANIFEST, ORIGIN
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.studio.folder import StudioFolder, rules_version
from tiltyard.monsters.studio.library import Library
from tiltyard.monsters.studio.routes import Json
from tiltyard.runs.files import write_atomically

_SHOWN = 40
_LIMIT_MESSAGES = {
    "id": f"Give it a name of up to {LONGEST_ID} characters.",
    "weight": f"A weight is over 0, and at most {MOST_WEIGHT}.",
    "reason": "Say why, for whoever reads it next.",
}
# Pasted text has no-break spaces, which a rule file's reader takes for plain ones.
_TypedText = Annotated[str, AfterValidator(lambda text: text.replace("\N{NO-BREAK SPACE}", " "))]
_FIELD_LABELS = {"id": "name", "when": "condition"}


class RuleForm(BaseModel):
    """One rule, as it stands in the editor."""

    place: int | None = None  # This is the rule's index in the file that was opened.
    id: _TypedText
    when: _TypedText
    verb: Literal["never", "only", "prefer", "avoid"]
    actions: list[str]
    weight: float | None = WEIGHT
    reason: _TypedText
    comments: list[str] = []  # These are shown, and cannot be edited.

    def rule(self) -> Rule:
        """Return the rule that the form describes, or raise `ValidationError`."""
        weight = {"weight": self.weight or 0} if self.verb in SOFT_VERBS else {}
        fields = {"id": self.id, "when": self.when, "reason": self.reason, self.verb: self.actions}
        return Rule.model_validate(fields | weight)


_Forms = Annotated[list[RuleForm], Field(max_length=MOST_RULES)]


class RulesDraft(BaseModel):
    """A rule file's unsaved edits. It holds the text that was opened, so it outlives the file."""

    text: str
    forms: _Forms
    version: str | None = None  # With None, the next free version is used.
    notes: list[str] = []  # These say what has happened to the file meanwhile.

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        places = [form.place for form in self.forms if form.place is not None]
        if len(set(places)) < len(places):
            raise ValueError("has two rules from one place in the file")
        return self

    def opened(self, source: str) -> RuleFile:
        """Return the rule file that the draft started from."""
        file = RuleFile.of(self.text, source)
        if any(form.place not in (None, *range(len(file.rules))) for form in self.forms):
            raise BadInput(f"The draft has a rule from a place that {source} does not have.")
        return file


class RuleRoutes:
    """The rule editor's routes. `file` is a path from the folder, or "" for the monster's own."""

    def __init__(self, library: Library, key_path: Path | None) -> None:
        self._folder = library.folder
        self._library = library
        self._key_path = key_path
        self._key = read_private_key(key_path) if key_path else None

    def rules(self, monster: str, file: str | None) -> Json:
        """Return a file as an unedited draft. With no `file`, that is the latest version."""
        loaded = self._library.monster(monster)
        saved = _SavedVersions(self._folder, loaded.stem)
        trained = _Version(loaded.rules.version, "", self._folder.find(monster).stat().st_mtime_ns)
        file = saved.latest(trained).file if file is None else file
        path = self._folder.find(file or monster)
        where = {"file": file, "folder": str(self._folder.root)}
        try:
            opened, draft = self._open(monster, file)
        except BadInput as error:
            following = saved.free_after(saved.latest(trained).name)
            return where | {"unreadable": str(error), "following": following}
        latest = saved.latest(_Version(opened.version, file, path.stat().st_mtime_ns))
        return where | {
            "draft": draft.model_dump(),
            "version": opened.version,
            "signature": self._signature(opened),
            "later": latest.file if latest.file != file else None,
            "following": saved.free_after(latest.name),
            "command": self._command(monster, file) if file and not opened.is_altered else None,
        }

    def merge_rules(self, monster: str, file: str, draft: RulesDraft) -> Json:
        """Carry a draft's edits over to the file as it is now."""
        return merge_draft(draft, self._open(monster, file)[0]).model_dump()

    def check_rules(self, monster: str, forms: _Forms) -> Json:
        """Return each form's mistakes by field, without playing the game."""
        outline = self._library.monster(monster).monster.outline
        return {"mistakes": _mistakes(forms, outline)}

    def review_rules(self, monster: str, forms: _Forms) -> Json:
        """Return what `tiltyard rules check` finds in the forms."""
        return _review(self._library.monster(monster), forms)

    def preview_rules(self, monster: str, forms: _Forms) -> Json:
        """Decide the monster's fights again with these rules, and list the changed decisions."""
        fights = self._library.sample_fights(monster, recorded=True)
        loaded = self._library.monster(monster)
        old, labels = loaded.monster, loaded.actions
        book = Rulebook(replace(loaded.rules, rules=_rules(loaded, forms)), old.outline)
        new = Monster({**old.described, **describe_rules(book)}, old.weights)
        changes: dict[tuple[str, str], Json] = {}
        fired = np.zeros(len(book.rules), int)
        decisions = cornered = 0
        for name, fight in fights.items():
            inputs = fight.inputs()
            before, after = inputs.decide(old), inputs.decide(new)
            fired += book.firing(after.features).sum(0)
            decisions += len(after.actions)
            cornered += int(after.violates.sum())
            for tick in np.flatnonzero(before.actions != after.actions).tolist():
                was, now = labels[before.actions[tick]], labels[after.actions[tick]]
                first = {"before": was, "after": now, "fight": name, "tick": tick, "count": 0}
                changes.setdefault((was, now), first)["count"] += 1
        return {
            "fights": len(fights),
            "decisions": decisions,
            "altered": sum(change["count"] for change in changes.values()),
            "cornered": cornered,
            "fired": fired.tolist(),
            "changes": sorted(changes.values(), key=lambda change: -change["count"])[:_SHOWN],
        }

    def save_rules(
        self, monster: str, file: str, draft: RulesDraft, version: str, force: bool = False
    ) -> Json:
        """Return the new `file`, or what stood in its way: `problems`, or a file that `changed`."""
        loaded = self._library.monster(monster)
        if len(version) > LONGEST_VERSION or not re.fullmatch(r"(?a)[A-Za-z0-9][\w.-]*", version):
            raise BadInput(
                f"A version has up to {LONGEST_VERSION} letters, digits, dots and dashes."
            )
        if self._has_changed(monster, file, draft):
            return {"changed": True}
        opened, places = draft.opened(file or monster), [form.place for form in draft.forms]
        rules = list(zip(places, _rules(loaded, draft.forms), strict=True))
        text = rewrite_rules(opened, version, rules)
        if self._key and not force:
            findings = _review(loaded, draft.forms)["findings"]
            if problems := [finding["message"] for finding in findings if finding["isProblem"]]:
                return {"problems": problems}
        text = sign_text(text, self._key) if self._key else text
        return {"file": _SavedVersions(self._folder, loaded.stem).save(version, text)}

    def _open(self, monster: str, file: str) -> tuple[RuleFile, RulesDraft]:
        if not file:
            return _parse_rules(self._library.monster(monster).rules.text, f"{monster}/rules.yaml")
        if not (path := self._folder.find(file)).is_file():
            raise BadInput(f"There is no file {file}.")
        return _parse_rules(read_text(path), file)

    def _has_changed(self, monster: str, file: str, draft: RulesDraft) -> bool:
        """Return whether the file differs from the draft's. One that is gone or broken does not."""
        try:
            return self._open(monster, file)[0].text != draft.text
        except BadInput:
            return False

    def _signature(self, file: RuleFile) -> str:
        if not file.is_intact:
            return "changed since it was signed" if file.is_altered else "unsigned"
        is_anothers = self._key and key_name(self._key) != file.signer
        return "signed by another key" if is_anothers else "signed"

    def _command(self, monster: str, file: str) -> str | None:
        """Return the command that tries the rules. A players' copy has nothing to update from."""
        path, monster = self._folder.find(monster), _as_argument(monster)
        if not (path / MANIFEST).is_file():
            return shlex.join(["tiltyard", "eval", monster, f"rules.file={file}"])
        if not (path / ORIGIN).is_dir():
            return None
        key = ["--key", str(self._key_path)] if self._key_path else []
        rules = ["--rules", _as_argument(file)]
        return shlex.join(["tiltyard", "bundle", "update", monster, *rules, *key])


@lru_cache(4)
def _parse_rules(text: str, source: str) -> tuple[RuleFile, RulesDraft]:
    file = RuleFile.of(text, source)
    return file, RulesDraft(text=text, forms=forms_of(file))


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith(("-", "~")) else path


def forms_of(file: RuleFile) -> list[RuleForm]:
    """Return one form for each rule of the file."""
    return [
        RuleForm(place=i, verb=rule.verb, actions=rule.actions, comments=lines, **rule.model_dump())
        for i, (rule, lines) in enumerate(zip(file.rules, rule_comments(file), strict=True))
    ]


def _mistakes(forms: Sequence[RuleForm], outline: GameLayout) -> list[dict[str, str]]:
    """Return each rule's mistakes, by field."""
    ids = [form.id.strip().lower() for form in forms]
    return [_mistakes_in(form, ids[:index], outline) for index, form in enumerate(forms)]


def _mistakes_in(form: RuleForm, earlier_ids: Sequence[str], outline: GameLayout) -> dict[str, str]:
    mistakes = {}
    if form.id.strip().lower() in earlier_ids:
        mistakes["id"] = "Another rule has that name."
    try:
        form.rule()
    except ValidationError as error:
        invalid = {problem["loc"] for problem in error.errors()}
        mistakes |= {name: text for name, text in _LIMIT_MESSAGES.items() if (name,) in invalid}
    try:
        parse_condition(form.when, outline)
    except BadInput as error:
        mistakes["when"] = str(error)[0].upper() + str(error)[1:]
    known = {name.lower() for name in outline.tree.names}
    if unknown := [name for name in form.actions if name.lower() not in known]:
        mistakes["actions"] = str(unknown_name("action", f"{unknown[-1]:.80}", outline.tree.names))
    if not form.actions:
        mistakes["actions"] = "Choose one action at least."
    return mistakes


def _rules(loaded: LoadedMonster, forms: Sequence[RuleForm]) -> tuple[Rule, ...]:
    if any(_mistakes(forms, loaded.monster.outline)):
        raise BadInput("Mend the marked rules first.")
    return tuple(form.rule() for form in forms)


def _review(loaded: LoadedMonster, forms: Sequence[RuleForm]) -> Json:
    """Return what `rules check` finds, and why the game was not played if it was not."""
    rules = _rules(loaded, forms)
    file, unplayed = replace(loaded.rules, rules=rules), None
    unnamed = tuple(rule.model_copy(update={"id": "", "reason": ""}) for rule in rules)
    try:
        findings = _findings(loaded, unnamed) if rules else []
    except (BadInput, RunFailed) as error:
        observer = Observer(loaded.declaration, loaded.side_name, file, 1, flat=False)
        findings, unplayed = check_without_play(observer), str(error)
    listed = [
        {"isProblem": finding.is_problem, "rules": finding.rules, "message": finding.message(file)}
        for finding in findings
    ]
    return {"findings": listed, "unplayed": unplayed}


@lru_cache(16)
def _findings(loaded: LoadedMonster, rules: tuple[Rule, ...]) -> list[RuleFinding]:
    """Play the game, but not again for a change to a name or a reason."""
    file = replace(loaded.rules, rules=rules)
    return check_rule_file(file, loaded.setup.source, loaded.setup.match_config).findings


def merge_draft(draft: RulesDraft, now: RuleFile) -> RulesDraft:
    """Return the draft's edits, made anew on the file as it is now. In a conflict they prevail."""
    source = now.document.source
    old, new = forms_of(draft.opened(source)), forms_of(now)
    successors = _successors(old, new)
    notes = [f"{source} has changed on disk. These are its rules with your unsaved edits."]
    forms = []
    for form in draft.forms:
        if form.place is None:
            if all(_edits(other, form) for other in new):  # The file may have gained this rule.
                forms.append(form)
        elif successor := successors.get(form.place):
            edits = _edits(old[form.place], form)
            notes += _conflicts(form, edits, _edits(old[form.place], successor))
            forms.append(successor.model_copy(update=edits))
        elif _edits(old[form.place], form):
            notes.append(f"{form.id} was removed from the file. It is kept, since you edited it.")
            forms.append(form.model_copy(update={"place": None, "comments": []}))
    for place in sorted(successors.keys() - {f.place for f in draft.forms}):
        if _edits(old[place], successors[place]):
            notes.append(f"{old[place].id}, which you removed, was changed in the file.")
    forms += [f for f in new if f not in successors.values()]
    if draft.forms == _in_file_order(draft.forms):
        forms = _in_file_order(forms)
    notes = list(dict.fromkeys([*draft.notes, *notes]))
    return RulesDraft(text=now.text, forms=forms, version=draft.version, notes=notes)


def _edits(old: RuleForm, new: RuleForm) -> Json:
    before, after = (form.model_dump(exclude={"place", "comments"}) for form in (old, new))
    return {name: value for name, value in after.items() if value != before[name]}


def _successors(old: Sequence[RuleForm], new: Sequence[RuleForm]) -> dict[int, RuleForm]:
    """Return, by its old place, what each rule has become: one of its name, or itself renamed."""
    unclaimed = {form.id.lower(): form for form in new}
    successors = {place: unclaimed.pop(form.id.lower(), None) for place, form in enumerate(old)}
    for place in (place for place, form in successors.items() if not form):
        renamed = (key for key, form in unclaimed.items() if [*_edits(old[place], form)] == ["id"])
        successors[place] = unclaimed.pop(next(renamed, ""), None)
    return {place: form for place, form in successors.items() if form}


def _conflicts(form: RuleForm, ours: Json, theirs: Json) -> Iterator[str]:
    for name, value in theirs.items():
        if ours.get(name, value) != value:
            shown = ", ".join(value) if name == "actions" else value
            label = _FIELD_LABELS.get(name, name)
            yield f"Your {label} for {form.id} takes the place of the file's: {shown}"


def _in_file_order(forms: Sequence[RuleForm]) -> list[RuleForm]:
    return sorted(forms, key=lambda form: MOST_RULES if form.place is None else form.place)


class _Version(NamedTuple):
    name: str
    file: str  # This is a path from the folder, or "" for the monster's own rules.
    written: int  # in nanoseconds

    def follows(self, other: "_Version") -> bool:
        """Return whether this is later: by number if both are numbered alike, or else by time."""
        ours, theirs = (re.split(r"([0-9]+)", version.name) for version in (self, other))
        if ours[::2] == theirs[::2]:
            return list(map(int, ours[1::2])) > list(map(int, theirs[1::2]))
        return self.file != other.file and self.written > other.written


class _SavedVersions:
    """The files `rules/SPECIES-VERSION.yaml` of one species."""

    def __init__(self, folder: StudioFolder, stem: str) -> None:
        self._folder, self._stem = folder, stem

    def file_for(self, version: str) -> str:
        return f"rules/{self._stem}-{version}.yaml"

    def latest(self, opened: _Version) -> _Version:
        """Return the last version after the opened one, or that one itself."""
        versions = (self._version_at(path) for path in self._folder.root.glob(self.file_for("*")))
        for version in sorted(filter(None, versions), key=lambda v: v.written):
            opened = version if version.follows(opened) else opened
        return opened

    def _version_at(self, path: Path) -> _Version | None:
        if not (self._folder.holds(path) and path.is_file()):
            return None
        named, stat = path.stem.removeprefix(f"{self._stem}-"), path.stat()
        version = rules_version(path) or named
        is_of_another_species = named.endswith(f"-{version}")  # ogre-king-2 is not an ogre's.
        file = self._folder.name_of(path)
        return None if is_of_another_species else _Version(version, file, stat.st_mtime_ns)

    def free_after(self, version: str) -> str:
        """Return a free version: `v1.10` after `v1.9`, `draft-2` after `draft`, 1 after `none`."""
        plain = "0" if version == "none" else re.sub(r"(?a)[^\w.-]+", "-", version).lstrip("_.-")
        stem, digits = re.findall(r"\A(.*?)(\d{0,9})\Z", plain or "0")[0]
        if not digits:
            stem, digits = f"{stem}-", "1"
        following = (f"{stem}{number}" for number in count(int(digits) + 1))
        root = self._folder.root
        return next(name for name in following if not os.path.lexists(root / self.file_for(name)))

    def save(self, version: str, text: str) -> str:
        """Write a new file and return its name. To save the same text twice is no mistake."""
        path, content = self._folder.find(file := self.file_for(version)), text.encode()
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content, concurrent=True)
        elif path.read_bytes() != content:
            raise BadInput(f"{file} exists already, and is never replaced. Give another version.")
        return file
