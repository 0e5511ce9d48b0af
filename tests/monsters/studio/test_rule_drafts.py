"""Unsaved edits, carried over to a file that has changed."""

from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.studio.routes.rules import RuleForm, RulesDraft, forms_of, merge_draft


def file_of(*rules):
    """Each rule is its name, a space, and its reason."""
    lines = ("- {{id: {}, never: A, reason: {}}}\n".format(*one.split()) for one in rules)
    return RuleFile.of(f"version: 1\nrules:\n{''.join(lines)}", "f")


def carried(ours, theirs):
    """Return the merged rules as `name reason place`, and the notes after the first."""
    old = file_of("a 1", "b 2", "c 3")
    blank = RuleForm(id="", when="always", verb="never", actions=["A"], reason="")
    known = {one.id: one for one in forms_of(old)}
    forms = [
        known.get(name, blank).model_copy(update={"id": name, "reason": reason})
        for name, reason in map(str.split, ours)
    ]
    new = merge_draft(RulesDraft(text=old.text, forms=forms), file_of(*theirs))
    assert new.text == file_of(*theirs).text
    return [f"{one.id} {one.reason} {one.place}" for one in new.forms], new.notes[1:]


def test_both_sides_keep_their_changes():
    ours, theirs = ["a ours", "b 2", "n new"], ["t added", "b theirs", "renamed 1", "c 3"]
    assert carried(ours, theirs) == (
        ["t added 0", "b theirs 1", "renamed ours 2", "n new None"],
        [],
    )


def test_our_order_is_kept_and_a_rule_that_both_added_comes_once():
    ours, theirs = ["c 3", "a 1", "b 2", "n new"], ["a 1", "c 3", "n new"]
    assert carried(ours, theirs) == (["c 3 1", "a 1 0", "n new 2"], [])


def test_each_conflict_keeps_our_edit_and_is_told():
    assert carried(["a ours", "b ours"], ["a theirs", "c theirs"]) == (
        ["a ours 0", "b ours None"],
        [
            "Your reason for a takes the place of the file's: theirs",
            "b was removed from the file. It is kept, since you edited it.",
            "c, which you removed, was changed in the file.",
        ],
    )
