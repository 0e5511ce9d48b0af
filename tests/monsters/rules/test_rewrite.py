"""Changed rules, written into the text that a person wrote."""

import difflib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiltyard.monsters.rules.file import Rule, RuleFile
from tiltyard.monsters.rules.rewrite import rewrite_rules, rule_comments

# A comment that begins with a rule's id belongs to that rule. The others belong to none.
BY_HAND = """# Règles du troll
format: 1
version: 4   # Raised on Fridays

rules:
  # === Caves ===
  - id: r0   # r0: ticket 12
    when: world.dark    # r0: from dusk
    never: Roar
    reason: "Echoes bring the roof down. # still the reason"

  # r1: the testers asked for this.
  - id: r1
    # r1: an arm's length
    when: any(entity.distance < 2)
    never: [Nap]   # r1: was [Nap, Eat]
    reason: >
      A troll that dozes off while somebody
      is hitting it looks foolish.

  # ---- Bridges ----
  - id: r2
    reason: |
      It keeps its bridge,
      come what may.
    when: |  # r2: both
      self.health > 20%
      and world.players > 1
    prefer:
      - Guard   # r2: first
      # - Hide    r2: too dull
      - Block   # r2: second
    weight: 7.50  # r2: by ear

  - id: r3
    avoid: Kick, Bite
    weight: 4
    reason: 'It is a gentleman'

  - { id: r4, when: self.wet, avoid: Run, reason: It slips. }  # r4: short

  - ID: r5
    when: SELF.Health > 90%
      and world.dark
    avoid: flee
    reason: It is vain.
    # r5: try 80%

  # - id: parked
  #   never: Sing

# The end
"""
ONE = {"id": "r0", "never": "A", "reason": "c"}
TWO = {"id": "r1", "when": "x", "prefer": ["A", "B"], "weight": 2, "reason": "é"}
LAYOUTS = {
    "by hand": BY_HAND,
    "CRLF": BY_HAND.replace("\n", "\r\n"),
    "wide": re.sub(r"(?m)^( +)(- )?", lambda m: m[1] * 2 + "-   " * bool(m[2]), BY_HAND),
    "narrow": re.sub(r"(?m)^  ", "", BY_HAND),
    "lone dashes": "Rules:\n  - # r0: 1\n    weight: 3\n    # r0: 2\n    id: r0\n"
    "    avoid:\n    - A\n    never:\n    reason:\n      Two\n      lines\n"
    "  -\n    {id: r1, only: A, reason: c}\nversion: '1'",
    "flow": "version: 1\nrules: [  # All\n  # r0: 1\n  {id: r0, never: A, reason: c},  # r0: a, b\n"
    "  {id: r1, avoid: [A,  # r1: 1\n    B], reason: c},\n]\n",
    "line": "{version: 1, rules: [{id: r0, never: A, reason: c}, {id: r1, only: B, reason: c}]}",
    "JSON": json.dumps({"version": 1, "rules": [ONE, TWO]}, indent=4) + "\n",
    "tight JSON": json.dumps({"rules": [ONE, TWO], "version": "1"}, separators=(",", ":")),
    "JSON, none": '{"version": 1, "rules": []}\n',
    "empty": "version: 1 # One\nrules: []  # Two\n",
    "null": "version: '1' # One\nrules:\n# Two\n",
    "absent": "# One\nversion: 1\n",
}
ANCHORS = """version: 1
rules:
  - &base
    id: r0  # r0: 1
    when: &hurt self.health < 20%
    prefer: &ways [A, &b B]
    weight: &much 4
    reason: Fear.
  - {<<: *base, id: r1}  # r1: 1
  - id: r2
    when: *hurt
    avoid: *ways
    weight: *much
    reason: *b
"""
TEXTS = (
    st.text(max_size=30)
    | st.lists(st.sampled_from([*"#:-,'\"\n\n  ", "word", "No", "1.10", "7"])).map("".join)
).filter(lambda one: one and one.strip() == one and "\xa0" not in one)
VALUES = {
    "id": st.sampled_from(["new", "no", "12", "a: b"]),
    "when": TEXTS,
    "reason": TEXTS,
    "verb": st.sampled_from(["never", "only", "prefer", "avoid"]),
    "actions": st.lists(st.sampled_from(["A", "B", "No", "Guard"]), min_size=1, unique=True),
    "weight": st.sampled_from([10.0, 0.5, 3.0, 1e-5]),
}


def changed(rule, **changes):
    values = rule.model_dump(include={"id", "when", "reason", "weight"}) | changes
    verb, actions = values.pop("verb", rule.verb), values.pop("actions", rule.actions)
    if verb in ("never", "only"):
        del values["weight"]
    return Rule(**values, **{verb: actions})


def edit(text, place, **changes):
    """Return the lines that differ after one rule is changed."""
    file = RuleFile.of(text, "rules")
    drafts = dict(enumerate(file.rules)) | {place: changed(file.rules[place], **changes)}
    return differences(text, rewrite_rules(file, file.version, list(drafts.items())))


def differences(old, new):
    lines = difflib.unified_diff(old.split("\n"), new.split("\n"), n=0)
    return [one for one in list(lines)[2:] if not one.startswith("@@")]


@pytest.mark.parametrize("text", [*LAYOUTS.values(), ANCHORS], ids=[*LAYOUTS, "anchors"])
def test_an_unchanged_form_gives_the_same_bytes(text):
    file = RuleFile.of(text, "rules")
    drafts = list(enumerate(file.rules))
    assert rewrite_rules(file, file.version, drafts) == text
    raised = re.sub(r"(version\W+)\d", r"\g<1>9", text)
    assert rewrite_rules(file, "9", drafts) == raised != text
    assert RuleFile.of(rewrite_rules(file, "1.10", drafts), "").version == "1.10"


@pytest.mark.parametrize(
    ("place", "changes", "lines"),
    [
        (2, {"weight": 8}, ["-    weight: 7.50  # r2: by ear", "+    weight: 8  # r2: by ear"]),
        (
            2,
            {"reason": "It keeps its bridge,\nrain or shine."},
            ["-      come what may.", "+      rain or shine."],
        ),
        (
            2,
            {"when": "self.health > 30%\nand world.players > 1"},
            ["-      self.health > 20%", "+      self.health > 30%"],
        ),
        (
            1,
            {"reason": "A troll that dozes off while somebody is hitting it looks silly."},
            ["-      is hitting it looks foolish.", "+      is hitting it looks silly."],
        ),
        (2, {"actions": ["Guard", "Block", "Roar"]}, ["+      - Roar"]),
        (2, {"actions": ["Guard"]}, ["-      - Block   # r2: second"]),
        (2, {"actions": ["Block"]}, ["-      - Guard   # r2: first"]),
        (2, {"verb": "only"}, ["-    prefer:", "+    only:", "-    weight: 7.50  # r2: by ear"]),
        (
            0,
            {"when": "a\nor b"},
            [
                "-    when: world.dark    # r0: from dusk",
                *("+    when: |-    # r0: from dusk", "+      a", "+      or b"),
            ],
        ),
        (3, {"when": "self.wet"}, ["+    when: self.wet"]),
        (3, {"actions": ["Kick", "Run"]}, ["-    avoid: Kick, Bite", "+    avoid: Kick, Run"]),
        (3, {"reason": "It's so"}, ["-    reason: 'It is a gentleman'", "+    reason: 'It''s so'"]),
        (
            3,
            {"reason": "One,\ntwo"},
            ["-    reason: 'It is a gentleman'", "+    reason: |-", "+      One,", "+      two"],
        ),
        (
            4,
            {"weight": 2},
            [
                "-  - { id: r4, when: self.wet, avoid: Run, reason: It slips. }  # r4: short",
                "+  - { id: r4, when: self.wet, avoid: Run, weight: 2, reason: It slips. }  # r4: short",  # noqa: E501
            ],
        ),
    ],
)
def test_a_value_keeps_its_style_and_its_comments(place, changes, lines):
    assert edit(BY_HAND, place, **changes) == lines


def test_an_anchored_value_changes_in_the_edited_rule_alone():
    assert edit(ANCHORS, 2, when="x") == ["-    when: *hurt", "+    when: x"]
    assert edit(ANCHORS, 0, id="s") == ["-    id: r0  # r0: 1", "+    id: s  # r0: 1"]
    assert [one for one in edit(ANCHORS, 0, weight=5) if one[0] == "+"] == [
        "+    weight: &much 5",
        "+  - {<<: *base, id: r1, weight: 4}  # r1: 1",
        "+    weight: 4",
    ]


def test_a_new_rule_takes_no_comment_and_a_removed_one_takes_only_its_own():
    file = RuleFile.of(BY_HAND, "rules")
    drafts = [*enumerate(file.rules), (None, Rule(id="r6", never="A, B", reason="Why."))]
    new = "\n  - id: r6\n    when: always\n    never: [A, B]\n    reason: Why.\n"
    assert rewrite_rules(file, "4", drafts) == BY_HAND.replace("try 80%\n", f"try 80%\n{new}")
    first = BY_HAND[BY_HAND.index("  - id: r0") : BY_HAND.index("  # r1: the")]
    assert rewrite_rules(file, "4", drafts[1:-1]) == BY_HAND.replace(first, "")
    assert rule_comments(file)[0] == ["# r0: ticket 12", "# r0: from dusk"]


def test_json_stays_as_a_program_would_write_it():
    file = RuleFile.of(LAYOUTS["JSON"], "rules")
    drafts = [(1, changed(file.rules[1], actions=["B", "C"], verb="only")), (None, file.rules[0])]
    rules = [
        {"id": "r1", "when": "x", "only": ["B", "C"], "reason": "é"},
        {"id": "r0", "when": "always"} | ONE,
    ]
    wanted = json.dumps({"version": "v2", "rules": rules}, indent=4) + "\n"
    assert rewrite_rules(file, "v2", drafts) == wanted


@settings(max_examples=40)
@given(st.sampled_from(["by hand", "CRLF", "wide", "narrow", "JSON"]), st.data())
def test_one_edit_changes_only_the_lines_of_its_value(layout, data):
    file = RuleFile.of(text := LAYOUTS[layout], "rules")
    place = data.draw(st.integers(0, len(file.rules) - 1))
    name = data.draw(st.sampled_from(["id", "when", "reason", "actions", "weight"]))
    rule = changed(file.rules[place], **{name: data.draw(VALUES[name])})
    new = rewrite_rules(
        file, file.version, list((dict(enumerate(file.rules)) | {place: rule}).items())
    )
    assert RuleFile.of(new, "new").rules[place] == rule

    key = rule.verb if name == "actions" else name
    lines, first = text.split("\n"), file.document.line(["rules", place, key]) - 1
    if not re.search(rf"(?i)\b{key}\b", lines[first]):  # the rule had no such key
        assert [one for one in differences(text, new) if one[0] == "-" and "r4" not in one] == []
        return
    depth, end = len(re.match("[- ]*", lines[first])[0]), first + 1
    while lines[end].startswith((" " * (depth + 1), " " * depth + "]")):
        end += 1
    assert new.startswith("\n".join(lines[:first]))
    assert new.endswith("\n".join(lines[end:]))
    assert new.split("\n")[first].endswith("".join(re.findall("# r.:.*", lines[first])))


@settings(max_examples=50)
@given(st.sampled_from([*LAYOUTS.values(), ANCHORS]), st.booleans(), st.data())
def test_each_comment_stays_with_its_rule_whatever_is_added_removed_or_moved(text, edits, data):
    file = RuleFile.of(text, "rules")
    places = data.draw(st.permutations([*range(len(file.rules)), None, None]))
    drafts = []
    for place in places[: data.draw(st.integers(0, len(places)))]:
        rule = Rule(**ONE | {"id": f"n{len(drafts)}"}) if place is None else file.rules[place]
        names = data.draw(st.sets(st.sampled_from([*VALUES][1:]))) if edits else []
        drafts.append((place, changed(rule, **{n: data.draw(VALUES[n]) for n in sorted(names)})))
    new = RuleFile.of(rewrite_rules(file, "2.0", drafts), "new")
    assert (new.version, new.rules) == ("2.0", tuple(rule for _, rule in drafts))
    assert set(re.findall("# (?:[A-Z=]|--|- id).*", text)) <= set(re.findall("#.*", new.text))
    if text.startswith('{"') and not edits:
        json.loads(new.text)
    starts = [new.document.line(["rules", n]) - 1 for n in range(len(drafts))]
    for number, line in enumerate(new.text.splitlines()):
        if owner := re.search(r"#.* (r\d):", line):  # it lies in its rule, or just above it
            place = [rule.id for rule in new.rules].index(owner[1])
            assert starts[place] - 2 <= number < [*starts, 1000][place + 1]
    for rule in () if edits else new.rules:
        assert new.text.count(f" {rule.id}: ") == text.count(f" {rule.id}: ")
