"""Unsaved edits of a rule file, and how they are carried over when the file changes."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from tiltyard.core.errors import BadInput
from tiltyard.monsters.rules.file import MOST_RULES, RuleFile
from tiltyard.monsters.studio.rule_editor import Form, forms_of

Forms = Annotated[list[Form], Field(max_length=MOST_RULES)]

_FIELDS = {
    "id": "name",
    "when": "condition",
    "verb": "verb",
    "actions": "actions",
    "weight": "weight",
    "reason": "reason",
}


class Draft(BaseModel):
    """The page keeps this. It holds the text that was opened, so it outlives the file."""

    text: str
    forms: Forms
    version: str | None = None  # the next free one, unless the designer has typed another
    notes: list[str] = []  # on what has happened to the file meanwhile

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        places = [one.place for one in self.forms if one.place is not None]
        if len(set(places)) < len(places):
            raise ValueError("has two rules from one place in the file")
        return self

    def opened(self, source: str) -> RuleFile:
        file = RuleFile.of(self.text, source)
        if any(one.place not in (None, *range(len(file.rules))) for one in self.forms):
            raise BadInput(f"The draft has a rule from a place that {source} does not have.")
        return file


def merged(draft: Draft, now: RuleFile) -> Draft:
    """Return the draft's edits, made anew on the file as it is now. In a conflict they prevail."""
    source = now.document.source
    old, new = forms_of(draft.opened(source)), forms_of(now)
    successors = _successors(old, new)
    notes = [f"{source} has changed on disk. These are its rules with your unsaved edits."]
    forms = []
    for form in draft.forms:
        if form.place is None:
            if all(_edits(one, form) for one in new):  # or else the file has gained just this rule
                forms.append(form)
        elif successor := successors.get(form.place):
            edits = _edits(old[form.place], form)
            notes += _conflicts(form, edits, _edits(old[form.place], successor))
            forms.append(successor.model_copy(update=edits))
        elif _edits(old[form.place], form):
            notes.append(f"{form.id} was removed from the file. It is kept, since you edited it.")
            forms.append(form.model_copy(update={"place": None, "comments": []}))
    for place in sorted(successors.keys() - {one.place for one in draft.forms}):
        if _edits(old[place], successors[place]):
            notes.append(f"{old[place].id}, which you removed, was changed in the file.")
    forms += [one for one in new if one not in successors.values()]
    if draft.forms == _in_file_order(draft.forms):
        forms = _in_file_order(forms)
    notes = list(dict.fromkeys([*draft.notes, *notes]))
    return Draft(text=now.text, forms=forms, version=draft.version, notes=notes)


def _edits(old: Form, new: Form) -> dict[str, Any]:
    before, after = (one.model_dump(include=set(_FIELDS)) for one in (old, new))
    return {name: value for name, value in after.items() if value != before[name]}


def _successors(old: Sequence[Form], new: Sequence[Form]) -> dict[int, Form]:
    """Return, by its old place, what each rule has become: one of its name, or itself renamed."""
    unclaimed = {one.id.lower(): one for one in new}
    found = {place: unclaimed.pop(one.id.lower(), None) for place, one in enumerate(old)}
    for place in (place for place, one in found.items() if not one):
        renamed = (key for key, one in unclaimed.items() if [*_edits(old[place], one)] == ["id"])
        found[place] = unclaimed.pop(next(renamed, ""), None)
    return {place: one for place, one in found.items() if one}


def _conflicts(form: Form, ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[str]:
    for name, value in theirs.items():
        if ours.get(name, value) != value:
            shown = ", ".join(value) if name == "actions" else value
            yield f"Your {_FIELDS[name]} for {form.id} takes the place of the file's: {shown}"


def _in_file_order(forms: Sequence[Form]) -> list[Form]:
    return sorted(forms, key=lambda one: MOST_RULES if one.place is None else one.place)
