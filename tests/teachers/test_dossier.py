import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chat_server import chat_server
from tests.running import cli_here
from tests.toy_monsters import arena_world
from tiltyard import BadInput
from tiltyard.api.lore import dossier_of
from tiltyard.envs.game.rules.conditions import parse_condition
from tiltyard.teachers.lore.behaviours import Glossary
from tiltyard.teachers.lore.circumstances import Unread
from tiltyard.teachers.lore.passages import LONGEST, passages_of
from tiltyard.teachers.lore.reading import read_lore
from tiltyard.teachers.lore.statements import is_supported

WOUNDED, NEAR = "(self.health < 35%)", "(any(entity.foe and entity.distance < 3))"
FILES = {
    "a.md": "# Ghoul\n## Weaknesses\n- Sunlight burns it.\n## Habits\n- When wounded, it flees.",
    "b.md": "|Name|Weakness|Habit|\n|-|-|-|\n|Ghoul|Sunlight burns it.|When wounded, it flees.|",
    "c.txt": "\ufeffGHOUL\r\n\r\nWhen wounded, it flees.\r\n\r\nWeaknesses:\r\nSunlight burns it.",
    "d.csv": "Foes\n\nSPECIES;Weakness;Habits\nGhoul;Sunlight burns it.;When wounded, it flees.",
    "e.json": '[{"name": "Ghoul", "weaknesses": ["Sunlight burns it."], '
    '"habits": "When wounded, it flees."}]',
    "ghoul.txt": "Sunlight burns it. When wounded, it flees.",
}


@pytest.fixture(scope="module")
def world():
    return arena_world()


def dossier(tmp_path, text, name="lore.md", keys=()):
    (tmp_path / name).write_text(text, newline="")
    return dossier_of("ghoul", "", str(tmp_path / name), dict(keys))


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_statements_each_with_its_source(tmp_path, name):
    found = dossier(tmp_path, FILES[name], name)
    assert [one["text"] for one in found["weaknesses"]] == ["Sunlight burns it."]
    assert {(one["verb"], *one["actions"], one["when"]) for one in found["checkable"]} == {
        ("avoid", "Ambush", "Flank", "world.sunlight"),
        ("prefer", "Retreat", WOUNDED),
    }
    known = {one.id for one in read_lore(tmp_path / name)[tmp_path / name]}
    assert all(one["passage"] in known and name in one["source"] for one in found["checkable"])


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("It flees when it is wounded.", [("prefer", ("Retreat",), WOUNDED)]),
        (
            "The ghoul doesn't flee unless it is wounded.",
            [("avoid", ("Retreat",), f"not {WOUNDED}")],
        ),
        ("It never howls or pounces while a foe is near.", [("avoid", ("Roar", "Leap"), NEAR)]),
        ("It is unable to summon.", [("avoid", ("Call",), "always")]),
        ("The ghoul quickly flees when badly hurt.", [("prefer", ("Retreat",), WOUNDED)]),
        ("Wounded, the ghoul screams and flees.", [("prefer", ("Retreat",), WOUNDED)]),
        ("In sunlight it flees.", [("prefer", ("Retreat",), "(world.sunlight)")]),
        ("It flees when hurt or pressed.", [("prefer", ("Retreat",), f"{WOUNDED} or {NEAR}")]),
        ("It flees if hurt, or when pressed.", [("prefer", ("Retreat",), f"{WOUNDED} or {NEAR}")]),
        (
            "It bites unless hurt or pressed.",
            [("prefer", ("Special",), f"not {WOUNDED} and not {NEAR}")],
        ),
        ("It breathes fire whenever it can.", [("prefer", ("Blast",), "always")]),
        ("Villagers flee from it.", []),
        ("A ghoul hunter flees at dawn.", []),
        ("It is charmed by music.", []),
        ("It has a deadly bite.", []),
        ("It can summon rats.", []),
        ("Its hide is thick, and it casts no shadow.", []),
    ],
)
def test_a_sentence_asks_only_what_the_monster_itself_does(world, sentence, expected):
    assert list(Glossary(world.side, "ghoul").habits(sentence)) == expected


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("It flees when below half health.", "no words for its condition"),
        ("It flees when hurt and hungry.", "no words for its condition"),
        ("It lurks in caves.", "no words for its condition"),
        ("It howls when its pack leader dies.", "another creature"),
        ("It pounces when its prey is wounded.", "another creature"),
        ("## Ghoul Lord\nIt summons rats.", "under Ghoul Lord"),
    ],
)
def test_a_habit_that_is_not_understood_is_listed_and_not_guessed_at(tmp_path, text, why):
    found = dossier(tmp_path, f"# Ghoul\n{text}")
    assert found["checkable"] == []
    assert why in found["unread"][0]["why"]
    assert "Not understood" in cli_here("lore", "dossier", "ghoul", "--store", tmp_path / "lore.md")


def test_what_has_no_effect_is_a_resistance_under_whatever_heading(tmp_path):
    found = dossier(tmp_path, "# Ghoul\n## Weaknesses\nSilver has no effect on it.")
    assert (found["checkable"], len(found["resistances"])) == ([], 1)


def test_lore_at_odds_with_itself_is_flagged(tmp_path):
    found = dossier(tmp_path, "# Ghoul\nIt flees when hurt. It never flees. It bites at night.")
    assert [(one["text"], one["against"]["text"]) for one in found["contradictions"]] == [
        ("It flees when hurt.", "It never flees.")
    ]


_WORDS = "it never when unless near hurt bites , ; but ghoul and or nor in who"


@given(st.lists(st.sampled_from(_WORDS.split())))
def test_whatever_is_read_from_a_sentence_is_a_rule_that_the_game_takes(world, words):
    with suppress(Unread):
        for one in Glossary(world.side, "ghoul").habits(" ".join(words)):
            assert parse_condition(one.when, world.outline)
            assert set(one.actions) <= set(world.outline.tree.names)


@given(st.lists(st.sampled_from(["word ", "End. ", "\n", "x" * 700, "\x1b"]), max_size=20))
def test_cutting_into_passages_loses_no_letter(pieces):
    found = [one.text for one in passages_of([], "".join(pieces), "prose", "")]
    assert all(len(text) <= LONGEST and "\x1b" not in text for text in found)
    assert list(filter(str.isalpha, "".join(found))) == list(filter(str.isalpha, "".join(pieces)))


def test_a_conflict_is_flagged_only_where_the_rule_and_the_habit_can_both_apply(tmp_path):
    by_day = dossier(tmp_path, "# Ghoul\nIt summons rats at dawn.")["conflicts"]
    assert [(one["rule"], one["source"]) for one in by_day] == [
        ("no-summons-by-day", "lore.md, line 2")
    ]
    assert "In conflict" in cli_here("lore", "dossier", "ghoul", "--store", tmp_path / "lore.md")
    assert dossier(tmp_path, "# Ghoul\nIt summons rats at night.")["conflicts"] == []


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
    ],
)
def test_a_statement_needs_its_passages_words_numbers_and_negations(text, holds):
    said = "It hunts in packs of 6. Nobody knows why. It is grey. It never crosses running water."
    assert is_supported(text, *passages_of(["Ghoul"], said, "prose", "")) == holds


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
