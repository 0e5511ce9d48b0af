"""Changed rules, written into the text that a person wrote."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.envs.game.rules.file import Rule, RuleFile
from tiltyard.envs.game.rules.rewriting import rewritten

BY_HAND = """# Ours. Ask first!
version: 1.10  # bumped on Fridays
Rules:
    # About the sun.
    -   id: shade   # 1
        when: >     # 2
          world.sunlight
          and self.health < 50%
        # 3
        never:
          - Summon  # 4
          - Call
        reason: "It's #1: 'burns'"

    # About its skin.
    - {id: skin, prefer: [Retreat], weight: 3, reason: Fear.}  # 5
format: 1
# The end.
"""
OTHERS = [
    "version: 1\nrules:\n  - # 1\n    {id: a, never: b, reason: c}\n",
    "version: 1 # 1\nrules: []  # 2\n",
    "version: '1' # 1\nrules:\n# 2\n",
    "# 1\nversion: 1\n",
    "# 1\n" + json.dumps({"version": 1, "rules": [{"id": "a", "never": "b", "reason": "c"}]}),
    "version: 1\nrules:\n- &a {id: a, never: b, reason: c} # 1\n- {<<: *a, id: d}\n",
    "version: 1\nrules: [{id: a, never: b, reason: c}, # 1\n  {id: d, never: b, reason: c}]\n",
]
TEXTS = st.text(min_size=1, max_size=30).filter(
    lambda one: one.strip() == one and "\xa0" not in one
)


def comments(text):
    return re.findall(r"(?:^| )(# (?:[0-9]|[A-Z].*[.!]|bumped on Fridays))$", text, re.MULTILINE)


def test_only_what_changes_is_written_anew():
    file = RuleFile.of(BY_HAND, "rules")
    shade, skin = file.rules
    assert rewritten(file, "1.10", [(0, shade), (1, skin)]) == BY_HAND.replace("1.10", '"1.10"')
    changed = Rule(
        id="shade", when="world.sunlight", avoid="Summon", weight=2.5, reason="It burns."
    )
    lines = rewritten(file, "2", [(0, changed), (1, skin)]).split("\n")
    assert lines[1:12] == [
        "version: 2  # bumped on Fridays",
        "Rules:",
        "    # About the sun.",
        "    - id: shade  # 1",
        "      when: world.sunlight  # 2",
        "      # 3",
        "      # 4",
        "      avoid: Summon",
        "      weight: 2.5",
        "      reason: It burns.",
        "",
    ]
    assert lines[12:] == BY_HAND.split("\n")[14:]


def test_a_dash_may_stand_alone():
    file = RuleFile.of("version: 1\nrules:\n  - # 1\n    id: a\n    never: b\n    reason: c\n", "")
    written = rewritten(file, "2", [(0, Rule(id="a", only="b", reason="c"))])
    assert written.startswith("version: 2\nrules:\n  # 1\n  - id: a\n")


@pytest.mark.parametrize("text", [BY_HAND, *OTHERS])
@given(st.data())
def test_any_change_reads_back_and_loses_no_comment(text, data):
    file, drafts = RuleFile.of(text, "rules"), []
    for number, place in enumerate([*range(len(file.rules)), None]):
        how = data.draw(st.sampled_from(["keep", "change", "remove"]))
        if how == "change":
            verb = data.draw(st.sampled_from(["never", "prefer"]))
            values = {"id": f"r{number}", "when": data.draw(TEXTS), "reason": data.draw(TEXTS)}
            drafts.append((place, Rule(**values, **{verb: ["A", "No"][: 1 + number % 2]})))
        elif how == "keep" and place is not None:
            drafts.append((place, file.rules[place]))
    new = RuleFile.of(rewritten(file, "2.0", drafts), "new")
    assert (new.version, new.rules) == ("2.0", tuple(rule for _, rule in drafts))
    assert set(comments(new.text)) >= set(comments(text)) != set()
