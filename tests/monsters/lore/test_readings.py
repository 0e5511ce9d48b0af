import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import lore_reading
from tests.fetch_models import READER
from tests.running import ROOT, cli_here
from tests.toy_monsters import arena_world, need_model
from tiltyard import BadInput
from tiltyard.monsters.lore import models
from tiltyard.monsters.lore.commands import dossier_of
from tiltyard.monsters.lore.context import put_in_context
from tiltyard.monsters.lore.dossier import (
    MAX_PRINTED,
    behaviour_line,
    dossier_warnings,
    reading_lines,
)
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.loaders import markdown_passages, text_passages
from tiltyard.monsters.lore.models import NoNliModel
from tiltyard.monsters.lore.passages import Passage
from tiltyard.monsters.lore.readings import read_passages
from tiltyard.monsters.rules.conditions import parse_condition

FIXTURE = ROOT / "tests/fixtures/format-1/lore.readings.yaml"
SHORT = {
    "(self.health < 35%)": "hurt",
    "(not world.sunlight)": "night",
    "(world.sunlight)": "sun",
    "world.sunlight": "sun",
    "(any(entity.foe and entity.distance < 3))": "near",
    "(count(entity.foe and entity.distance < 5) >= 2)": "crowd",
}


class Credulous:
    """A model that finds every affirmation entailed, so that only the reader's own checks count."""

    def entails(self, pairs):
        return [float("does not" not in hypothesis) for _, hypothesis in pairs]

    def nearest(self, text, others, count):
        return others[:count]


@pytest.fixture(scope="module")
def world():
    return arena_world()


def readings(world, text, nli=None, passages=markdown_passages):
    found = list(passages(f"# Ghoul\n\n{text}", Path("lore.md")))
    glossary = Glossary(world.declaration, world.side, "ghoul")
    return read_passages(put_in_context(found, glossary), glossary, nli or NoNliModel(), {})[0]


def rules(found):
    lines = [behaviour_line(one._asdict()) for each in found for one in each.behaviours]
    line = "; ".join(lines)
    for condition, word in SHORT.items():
        line = line.replace(condition, word)
    return line


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It flees when it is wounded.", "prefer Retreat when hurt"),
        ("The ghoul doesn't flee unless it is wounded.", "avoid Retreat when not hurt"),
        ("It never howls or pounces while a foe is near.", "avoid Roar, Leap when near"),
        ("It is unable to summon.", "avoid Call"),
        ("It would rather rot than run away.", "avoid Retreat"),
        ("It is too stubborn to hide.", "avoid Hide"),
        ("It never fails to bite.", "prefer Special"),
        ("It ceases to patrol once it is hurt.", "avoid Patrol when hurt"),
        ("It hides only in the dark.", "avoid Hide when not night"),
        ("It roars when its health is under 15%.", "prefer Roar when (self.health < 15%)"),
        ("In sunlight it flees.", "prefer Retreat when sun"),
        ("A ghoul that is hurt never bites.", "avoid Special when hurt"),
        ("Wounded ghouls flee.", "prefer Retreat when hurt"),
        ("It flees when hurt or pressed.", "prefer Retreat when hurt or near"),
        ("It bites unless hurt or pressed.", "prefer Special when not (hurt or near)"),
        ("It patrols, but not when hurt.", "prefer Patrol when not hurt"),
        ("It roars when hurt and hides at night.", "prefer Roar when hurt; prefer Hide when night"),
        ("No wounded ghoul flees.", "avoid Retreat when hurt"),
        ("Rarely does it flee.", "avoid Retreat"),
        ("It bites, never flees.", "prefer Special; avoid Retreat"),
        ("It flees at or below 10% health.", "prefer Retreat when (self.health <= 10%)"),
        ("It never:\n\n- hides, flees", "avoid Hide, Retreat"),
        ("- Flees: no\n- [x] Bites", "avoid Retreat; prefer Special"),
        ("**Speed:** 4\n**Never:** hides", "avoid Hide"),
        ("## \N{CROSSED SWORDS} Ghoul ecology\n\nIt [[Flight|flees]].", "prefer Retreat"),
        ("## Ghoul weaknesses\n\n- Sun, daylight", "avoid Ambush, Flank when sun"),
        ("| Never |\n|-|\n| Hides<br>Roars |", "avoid Hide, Roar"),
        (
            "| Hide | Bite |\n|-|-|\n| at night | \N{CROSS MARK} |",
            "prefer Hide when night; avoid Special",
        ),
        ("It flees.\n\n<p>It flees.</p>", "prefer Retreat"),
        ("It won't hide at night; it bites.", "avoid Hide when night; prefer Special when night"),
        ("Should a foe come near, it bites.", "prefer Special when near"),
        ("## Don'ts\n\n- Flee", "avoid Retreat"),
        ("Although hurt, it never flees.", "avoid Retreat when hurt"),
        ("It dreads the sun.", "avoid Ambush, Flank when sun"),
        ("It never:\n\n- flees\n- hides", "avoid Retreat; avoid Hide"),
        ("## Things it never does\n\n- Flee", "avoid Retreat"),
        ("**Things the ghoul never does**\n\n- Flee", "avoid Retreat"),
        ("## What it never does\n\n- It never flees.", "avoid Retreat"),
        ("When wounded:\n\n- It bites.\n\nIt roars.", "prefer Special when hurt; prefer Roar"),
        (
            "| When | Hide | Bite |\n|-|-|-|\n| Hurt | yes | no |",
            "prefer Hide when hurt; avoid Special when hurt",
        ),
        ("- Flees\n  - when hurt", "prefer Retreat when hurt"),
        ("When wounded:\n\nIt bites.", "prefer Special when hurt"),
        ("- At night\n  - Never\n    - Hides\n- Roars", "avoid Hide when night; prefer Roar"),
        ("~~It flees.~~ It <del>never</del> bites.", "prefer Special"),
        (
            "| State | It does | It never does |\n|-|-|-|\n| Hurt | Hides | Bites |\n"
            "| Cornered | Roars | - |",
            "prefer Hide when hurt; prefer Roar when crowd; avoid Special when hurt",
        ),
        (
            "| Move | Hurt | Night |\n|-|-|-|\n| Hide | yes | no |",
            "prefer Hide when hurt; avoid Hide when night",
        ),
        (
            "When wounded:\n\n| Does | Never |\n|-|-|\n| Hides | Bites |",
            "prefer Hide when hurt; avoid Special when hurt",
        ),
    ],
)
def test_a_plain_form_is_read_with_no_model(world, text, expected):
    found = readings(world, text)
    assert sorted(rules(found).split("; ")) == sorted(expected.split("; "))
    assert not any(one.why for one in found)


def test_what_others_do_in_a_concession_is_not_denied_of_the_monster(world):
    assert rules(readings(world, "Although its pups hide, it never flees.")) == "avoid Retreat"


def test_plain_text_has_lead_ins_too(world):
    text = "It never:\n- flees\n- hides\n\nWhen wounded:\n* bites\n* At night:\n    * roars"
    assert rules(readings(world, text, passages=text_passages)) == (
        "avoid Retreat; avoid Hide; prefer Special when hurt; prefer Roar when hurt and night"
    )


def test_a_label_within_a_paragraph_lasts_unless_it_is_a_statement(world):
    assert rules(readings(world, "When hurt: it hides. It roars.")).count("when hurt") == 2
    assert rules(readings(world, "It is vain: mirrors please it. It roars.")) == "prefer Roar"


def test_a_pronoun_means_the_monster_until_something_else_is_the_subject(world):
    assert rules(readings(world, "A wiry thing of the cliffs. It hides.")) == "prefer Hide"
    found = readings(world, "A rat follows the ghoul. It hides.")
    assert (rules(found), "pronoun" in found[-1].why) == ("", True)


def test_a_weakness_that_the_glossary_gives_no_effect_is_named_as_that(world):
    assert "if_feared" in readings(world, "It fears the dark.")[0].why


def test_a_wikis_export_keeps_its_levels_and_what_it_strikes_out(world):
    text = (
        "== Ghoul ==\nThe '''ghoul''' howls.<ref>Diary</ref>\n=== Trivia ===\n* It hides.\n"
        "=== Habits ===\n* At night:\n** Stalks\n* <s>It flees.</s>\n== Lich ==\nIt bites."
    )
    found = readings(world, text, passages=text_passages)
    assert rules(found) == "prefer Roar; prefer Stalk when night"
    assert [one.text for one in found if one.why] == ["Trivia: It hides."]


def test_a_short_line_of_plain_text_takes_no_habit_from_its_creature(world):
    text = "Flees when hurt\n\nEcology\n\nIt bites.\n\nLich\n\nIt hides."
    found = readings(world, text, passages=text_passages)
    assert rules(found) == "prefer Retreat when hurt; prefer Special"


def test_a_file_that_nests_too_deeply_is_refused_and_not_cut_short(world):
    def nested(levels):
        return "".join(f"{'  ' * level}- x\n" for level in range(levels)) + "\nIt flees."

    assert rules(readings(world, nested(48))) == "prefer Retreat"
    with pytest.raises(BadInput, match="48 levels"):
        readings(world, nested(49))


@pytest.mark.parametrize(
    "text",
    [
        "It flees from nobody.",
        "It is a legend that it flees when hurt.",
        "It can summon minions.",
        "It does not always flee.",
        "It used to patrol.",
        "It fled.",
        "Villagers flee when it is near water.",
        "Its minions flee.",
        "It hunts villagers. They flee.",
        "It flees when its prey is wounded.",
        "It bites when its foe is cornered.",
        "It lurks in caves.",
        "It bites anyone who flees.",
        "It flees. But only in winter.",
        "It flees, or so they say.",
        "It flees, they reckon.",
        "Hungry, it bites.",
        "Lacking help, it bites.",
        "Wound it and it flees.",
        "## How to fight it\n\n- Dodge",
        "It never rests for long.",
        "It never charges without roaring.",
        "It is the last to flee.",
        "Not all ghouls flee.",
        "Never flee from a ghoul.",
        "On hard difficulty, it never flees.",
        "It flees. (Not implemented.)",
        "It flees. This never happens in winter.",
        "At night it changes. It flees.",
        "It almost flees.",
        "It does not simply flee.",
        "It roars once a day.",
        "It never hides, flees.",
        "It avoids patrols.",
        "Blades go through it like smoke.",
        "It flees from dragons.",
        "It hates to flee, but it does.",
        "It flees when its health drops by more than 50%.",
        "Fire ghouls never flee.",
        "The lich fears the ghoul. It never bites.",
        "- \N{CROSS MARK} Flees",
        "- [ ] Flees",
        "Old behaviour: it flees.",
        "> It never flees.",
        "```\nIt flees.\n```",
        "<p>It flees.</p>",
        "<del>\n\nIt flees.\n\n</del>",
        "<details><summary>Last year</summary>\n\nIt flees.\n\n</details>",
        "**Lich**\n\n**Tactics**\n\nIt flees.",
        "## Nightmare difficulty\n\nIt flees.",
        "## Immunities\n\n- Stuns",
        "## Ghoul weaknesses\n\n- Ambushes",
        "It is not vulnerable to:\n\n- Fire",
        "# What they never do\n\n## Ghoul\n\n- Flees",
        "# Notes\n\n## Rumours\n\nThe ghoul flees.",
        "| Phase | It does |\n|-|-|\n| Ambush | Flees |",
        "## Ghoul Lord\n\nIt summons minions.",
        "## Rumours\n\nIt never flees.",
        "## History\n\nIt flees.",
        "## Enraged\n\nIt bites.",
        "## Abilities\n\n- Summon",
        "## How to beat one\n\n- Take cover",
        "## Things it never does\n\nIt bites.",
        "~~When wounded:~~\n\n- It flees.",
        "| Move | Damage |\n|-|-|\n| Pounce | 12 |",
        "| Phase | It does |\n|-|-|\n| 2 | Pounces |",
        "| When | It does |\n|-|-|\n| ~~Hurt~~ | Pounces |",
    ],
)
def test_what_entails_no_rule_is_listed_as_not_understood_whatever_a_model_says(world, text):
    class NoParaphrase(Credulous):
        def nearest(self, text, others, count):
            return []

    found = readings(world, text, NoParaphrase())
    assert rules(found) == ""
    assert found[-1].why


def test_to_be_away_from_something_is_not_to_be_near_it(world):
    assert rules(readings(world, "It bites when away from the sun.")) == ""
    assert "not any(" in rules(readings(world, "It bites when its foes are far away."))


def test_what_others_cannot_do_to_it_is_no_habit_of_its_own(world):
    class Denying(Credulous):
        def entails(self, pairs):
            return [1 - chance for chance in super().entails(pairs)]

    assert rules(readings(world, "It is immune to stuns.", Denying())) == ""
    assert rules(readings(world, "It is incapable of stunning.", Denying())) == "avoid Stun"


def test_a_store_of_format_1_gives_no_rule_where_it_lost_a_lead_in_or_a_row(world):
    def old(heading, text, kind="prose"):
        return Passage(("Ghoul", heading), text, kind, f"{heading}.csv", ("ghoul",), None)

    passages = [old("Habits", one) for one in ("Bites", "It roars.", "Never", "Rests")]
    passages += [old("Notes", one, "record") for one in ("It hides.", "when: Wounded.")]
    glossary = Glossary(world.declaration, world.side, "ghoul")
    found = read_passages(put_in_context(passages, glossary), glossary, NoNliModel(), {})[0]
    assert rules(found) == "prefer Special; prefer Roar"
    assert {"Rests", "It hides."} <= {one.text for one in found if "add its file" in str(one.why)}


def test_with_no_model_no_labelled_sentence_gives_a_wrong_rule():
    scores = [
        lore_reading.score(case, lore_reading.read(case, NoNliModel()))
        for case in lore_reading.cases_in("development")
    ]
    assert sum(one["wrong"] for one in scores) == 0
    assert sum(one["caught"] for one in scores) > 0.6 * sum(one["habits"] for one in scores)


def test_the_model_reads_other_wordings_and_refuses_what_they_do_not_entail(world):
    assert READER == models.DEFAULT_READER
    nli = models.PretrainedNliModel(need_model(READER), None, print, is_optional=False)
    for text, expected in {
        "It gives melee a wide berth.": "avoid Burst",
        "When encircled by its foes, it conjures bats.": "prefer Call when crowd",
        "It takes to its heels.": "prefer Retreat",
        "It punishes hiding.": "",
        "It never tires of stunning.": "prefer Stun",
        "It raises its voice.": "",
        "It cuts off any retreat.": "",
    }.items():
        assert rules(readings(world, text, nli)) == expected, text


_WORDS = "it its never only when unless near hurt bites , ; : but ghoul and or nor in who 5% below"
_MARKS = ["\n\n", "\n- ", "\n  - ", "\n## ", "\n| a | ", " |\n|-|-|\n| ", "~~", "."]


@given(st.lists(st.sampled_from(_WORDS.split() + _MARKS), max_size=25))
def test_whatever_is_read_is_a_rule_that_the_game_takes(world, words):
    for passages in (markdown_passages, text_passages):
        for reading in readings(world, " ".join(words), Credulous(), passages):
            assert reading.behaviours or reading.why
            for one in reading.behaviours:
                assert parse_condition(one.when, world.outline)
                assert set(one.actions) <= set(world.outline.tree.names)


def dossier(tmp_path, text, **keys):
    (tmp_path / "lore.md").write_text(text)
    keys = {"lore.reader": "none", "teachers.cache": None} | keys
    return dossier_of("ghoul", "", str(tmp_path / "lore.md"), keys)


def in_force(found):
    return sorted(map(behaviour_line, found["checkable"]))


def test_the_designers_decisions_outlive_edits_of_the_lore(tmp_path):
    (tmp_path / "lore.readings.yaml").write_text(FIXTURE.read_text().replace("Arena", "arena", 1))
    lore = "# Ghoul\nIt calls its kin. It bites its prey. It roars when it is hurt."
    decided = ["prefer Call", "prefer Roar when self.health < 10%"]
    assert in_force(dossier(tmp_path, lore)) == decided

    moved = "# Ghoul\n## Habits\n- It hides.\n- it ROARS, when it is hurt\n- It calls its *kin*."
    found = dossier(tmp_path, f"{moved}\n- It always bites its prey.")
    assert in_force(found) == sorted([*decided, "prefer Hide"])
    assert [one["why"] for one in found["unread"]] == [
        'you rejected the same reading of "It bites its prey."'
    ]

    found = dossier(tmp_path, lore.replace("It roars", "It never roars"))
    assert in_force(found) == ["avoid Roar when (self.health < 35%)", "prefer Call"]
    assert "no longer in the lore" in " ".join(dossier_warnings(found))


def test_a_decision_that_the_game_cannot_take_is_refused(tmp_path):
    (tmp_path / "lore.readings.yaml").write_text(FIXTURE.read_text().replace("Call", "Cal"))
    with pytest.raises(BadInput, match=r"lore.readings.yaml.*unknown action Cal\b.*Call"):
        dossier(tmp_path, "# Ghoul\nIt bites.")
    with pytest.raises(BadInput, match="there is no file"):
        dossier(tmp_path, "# Ghoul\nIt bites.", **{"lore.readings": str(tmp_path / "none.yaml")})


def test_without_the_default_model_plain_forms_are_read_and_a_named_one_is_needed(
    tmp_path, monkeypatch
):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.setattr(models, "DEFAULT_READER", str(empty))
    found = dossier(tmp_path, "# Ghoul\nIt bites. It takes to its heels.", **{"lore.reader": None})
    assert (in_force(found), len(found["unread"])) == (["prefer Special"], 1)
    assert "Only the plain forms" in " ".join(dossier_warnings(found))
    with pytest.raises(BadInput, match="cannot be loaded"):
        dossier(tmp_path, "# Ghoul\nIt takes to its heels.", **{"lore.reader": str(empty)})


def test_a_run_prints_each_sentence_or_says_how_many_more_there_are(tmp_path):
    lines = [f"It bites below {n}% health. It lurks in cave {n}." for n in range(1, 44)]
    lines.append("It always bites below 1% health.")  # Its rule is an earlier sentence's too.
    found = dossier(tmp_path, "\n\n".join(["# Ghoul", *lines]))
    told = [line for _, line in reading_lines(json.loads(json.dumps(found)))]
    assert sum("prefer Special" in one for one in told) == MAX_PRINTED
    assert sum("is not understood" in one for one in told) == MAX_PRINTED
    assert "are understood: 4." in told[MAX_PRINTED]
    assert "are not understood: 3." in told[-1]
    listed = cli_here(
        "lore", "dossier", "ghoul", "--store", tmp_path / "lore.md", "lore.reader=none"
    )
    assert " ".join(listed.split()).count("could not be read as") == 43
    assert listed.count("prefer Special") == 44
