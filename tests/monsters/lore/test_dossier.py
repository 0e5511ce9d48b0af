import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chat_server import chat_server
from tests.running import cli_here
from tiltyard import BadInput
from tiltyard.monsters.lore.commands import dossier_of
from tiltyard.monsters.lore.dossier import is_supported
from tiltyard.monsters.lore.english import sentences
from tiltyard.monsters.lore.loaders import load_lore
from tiltyard.monsters.lore.passages import MAX_CHARACTERS, chunk_text

WOUNDED = "(self.health < 35%)"
FILES = {
    "a.md": "# Ghoul\n## Weaknesses\n- Sunlight burns it.\n## Habits\n- When wounded, it flees.",
    "b.md": "|Name|Weakness|Habit|\n|-|-|-|\n|Ghoul|Sunlight burns it.|When wounded, it flees.|",
    "c.txt": "\ufeffGHOUL\r\n\r\nWhen wounded, it flees.\r\n\r\nWeaknesses:\r\nSunlight burns it.",
    "d.csv": "Foes\n\nSPECIES;Weakness;Habits\nGhoul;Sunlight burns it.;When wounded, it flees.",
    "e.json": '[{"name": "Ghoul", "weaknesses": ["Sunlight burns it."], '
    '"habits": "When wounded, it flees."}]',
    "ghoul.txt": "Sunlight burns it. When wounded, it flees.",
}


def dossier(tmp_path, text, name="lore.md", keys=()):
    (tmp_path / name).write_text(text, newline="")
    return dossier_of("ghoul", "", str(tmp_path / name), {"lore.reader": "none", **dict(keys)})


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_statements_each_with_its_source(tmp_path, name):
    found = dossier(tmp_path, FILES[name], name)
    assert [one["text"] for one in found["weaknesses"]] == ["Sunlight burns it."]
    assert {(one["verb"], *one["actions"], one["when"]) for one in found["checkable"]} == {
        ("avoid", "Ambush", "Flank", "world.sunlight"),
        ("prefer", "Retreat", WOUNDED),
    }
    known = {one.id for one in load_lore(tmp_path / name)[tmp_path / name]}
    assert all(one["passage"] in known and name in one["source"] for one in found["checkable"])


def test_what_has_no_effect_is_a_resistance_under_whatever_heading(tmp_path):
    found = dossier(tmp_path, "# Ghoul\n## Weaknesses\nSilver has no effect on it.")
    assert (found["checkable"], len(found["resistances"])) == ([], 1)


def test_lore_at_odds_with_itself_is_flagged(tmp_path):
    found = dossier(tmp_path, "# Ghoul\nIt flees when hurt. It never flees. It bites at night.")
    assert [(one["text"], one["against"]["text"]) for one in found["contradictions"]] == [
        ("It flees when hurt.", "It never flees.")
    ]


@given(st.lists(st.sampled_from(["word ", "End. ", "\n", "x" * 700, "\x1b"]), max_size=20))
def test_cutting_into_passages_loses_no_letter(pieces):
    found = [one.text for one in chunk_text([], "".join(pieces), "prose", "")]
    assert all(len(text) <= MAX_CHARACTERS and "\x1b" not in text for text in found)
    assert list(filter(str.isalpha, "".join(found))) == list(filter(str.isalpha, "".join(pieces)))


def test_a_conflict_is_flagged_only_where_the_rule_and_the_habit_can_both_apply(tmp_path):
    by_day = dossier(tmp_path, "# Ghoul\nIt summons minions at dawn.")["conflicts"]
    assert [(one["rule"], one["source"]) for one in by_day] == [
        ("no-summons-by-day", "lore.md, line 2")
    ]
    assert "In conflict" in cli_here(
        "lore", "dossier", "ghoul", "--store", tmp_path / "lore.md", "lore.reader=none"
    )
    assert dossier(tmp_path, "# Ghoul\nIt summons minions at night.")["conflicts"] == []


def test_another_creatures_lore_is_left_out_and_a_missing_species_is_refused(tmp_path):
    found = dossier(tmp_path, "# Imp\nIt flees. It fears the ghoul by day.\n# Ghoul\nIt is grey.")
    assert found["checkable"] == []
    with pytest.raises(BadInput, match="says nothing of the ghoul"):
        dossier(tmp_path, "# Imp\nIt flees.")


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("The ghoul hunts in packs of 6.", True),
        ("It hunts in packs of 60.", False),
        ("It never hunts in packs.", False),
        ("It crosses running water.", False),
        ("It breathes fire.", False),
        ("It begs.", False),
        ("It sings.", False),
        ("It digs.", False),
    ],
)
def test_a_statement_needs_its_passages_words_numbers_and_negations(text, holds):
    said = "It hunts in packs of 6. Nobody knows why. It is grey. It never crosses running water."
    said += " It would sooner starve than beg. It is said to sing. It digs when it is cold."
    assert is_supported(text, *chunk_text(["Ghoul"], said, "prose", ""), sentences(said)) == holds


def test_a_models_statement_that_its_passage_does_not_support_is_dropped(tmp_path):
    def answer(request):
        cited = request["messages"][0]["content"].partition("[")[2][:12]
        said = [("It flees when wounded.", cited), ("It bites.", cited), ("It howls.", "made up")]
        listed = [{"section": "behaviour", "text": text, "passage": one} for text, one in said]
        return json.dumps({"statements": listed})

    with chat_server(answer) as server:
        keys = {"teachers.lore": {"model": "sage", "url": server.url}, "teachers.cache": None}
        found = dossier(tmp_path, "# Ghoul\nWhen wounded, it flees.", keys=keys)
    assert server.requests[0]["temperature"] == 0.3
    assert [one["actions"] for one in found["checkable"]] == [("Retreat",)]
    assert [one["text"] for one in found["dropped"]] == ["It bites.", "It howls."]
