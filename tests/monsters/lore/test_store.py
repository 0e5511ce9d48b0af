"""One suite, on SQLite and on a real PostgreSQL."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.postgres_server import PASSWORD, postgres
from tests.running import ROOT, cli_here
from tests.toy_monsters import PLODDER, actions, need_model, plan
from tiltyard import BadInput
from tiltyard.monsters.lore import models
from tiltyard.monsters.lore.commands import add_lore, remove_lore, search_lore
from tiltyard.monsters.lore.dossier import find_encounters
from tiltyard.monsters.lore.passages import Passage
from tiltyard.monsters.lore.store import open_store

BESTIARY = """# Ghoul

It gnaws old bones in the crypt.

## Weaknesses

Daylight scorches its skin.

# Wyvern

It nests on the sea cliffs, and hoards amber.

The knight Zorvath slew the last one.
"""
HOARDER = """# Wyvern

It nests on the sea cliffs, and hoards amber. Its wings are grey, and span ten metres. It lays two
eggs in spring. Its tail ends in a sting. Music sends it to sleep. Fishermen pay it in herring.

# Banshee

She wails all night, and keeps the village awake.

# Satyr

He dances in the woods.
"""


@pytest.fixture(scope="module")
def server():
    with postgres() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "lore.sqlite")
    url, name = request.getfixturevalue("server"), f"lore_{uuid.uuid4().hex}"
    import psycopg

    with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url}/{name}"


@pytest.fixture
def bestiary(tmp_path):
    (path := tmp_path / "bestiary.md").write_text(BESTIARY)
    return path


def add(path, store, embedder="none"):
    found = add_lore([str(path)], store, embedder)
    return found["added"], found["removed"], found["passages"]


def texts(query, store, limit=5):
    return [one["text"] for one in search_lore(query, limit, store)["results"]]


def test_adding_again_changes_nothing_and_an_edit_replaces_only_what_it_touched(store, bestiary):
    assert add(bestiary, store) == (4, 0, 4)
    assert add(bestiary, store) == (0, 0, 4)
    bestiary.write_text(BESTIARY.replace("amber", "pearls"))
    assert add(bestiary, store) == (1, 1, 4)
    assert texts("amber", store) == []
    assert add(moved := bestiary.rename(bestiary.with_name("moved.md")), store) == (0, 0, 4)
    assert remove_lore(str(moved), store)["passages"] == 0


def test_a_search_finds_both_a_rare_name_and_a_meaning_that_shares_no_word(store, bestiary):
    need_model(models.DEFAULT_EMBEDDER)
    cli_here("lore", "add", bestiary, "--store", store)
    found = json.loads(
        cli_here("lore", "search", "zorvath", "--limit=2", "--json", "--store", store)
    )
    assert len(found["results"]) == 2
    assert found["results"][0]["source"] == "bestiary.md, line 13"
    assert texts("sunburn", store, 1) == ["Daylight scorches its skin."]
    with pytest.raises(BadInput, match="was made with --embedder"):
        add(bestiary, store, "none")


@pytest.mark.parametrize(
    "query", ['amber" OR "', "amber'); DROP TABLE lore_passages;--", "%amber* -\0"]
)
def test_a_query_stays_text(store, bestiary, query):
    add(bestiary, store)
    assert texts(query, store) == ["It nests on the sea cliffs, and hoards amber."]


def test_one_bad_file_stores_nothing_of_its_folder(store, bestiary, tmp_path):
    add(bestiary, store)
    (folder := tmp_path / "more").mkdir()
    (folder / "a.md").write_text("The imp cheats at cards.")
    (folder / "b.json").write_text('[{"name": ')
    with pytest.raises(BadInput, match=r"b\.json"):
        add(folder, store)
    assert texts("imp", store) == []


def test_writers_at_one_time_wait_for_each_other(store, bestiary, tmp_path):
    add(bestiary, store)
    for number in range(4):
        (tmp_path / f"{number}.txt").write_text(f"Imp {number} cheats.")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: add(tmp_path / f"{number}.txt", store), range(4)))
    assert len(texts("imp", store)) == 4


def test_the_ten_most_relevant_encounters_are_that_species_own(store, tmp_path):
    places = ["crypt"] * 3 + ["moor"] * 12
    lines = [f"ghoul,{place},{number},lost" for number, place in enumerate(places)]
    path = tmp_path / "log.csv"
    path.write_text("\n".join(["species,place,day,outcome", *lines, "imp,crypt,1,won"]))
    add(path, store)
    with open_store(store) as opened:
        found = find_encounters(opened, "ghoul", "crypt")
    assert [("crypt" in one["text"], one["title"]) for one in found] == [
        (place == "crypt", "ghoul") for place in places[:10]
    ]


def test_a_store_shapes_the_plans_and_its_password_is_never_stored(store, tmp_path, run):
    (tmp_path / "climber.md").write_text(PLODDER)
    add(tmp_path / "climber.md", store)
    made = plan(run, {"lore.store": store, "generate.scenarios": 2, "generate.practice": 0})
    assert "Jump" not in {one["params"]["execution"] for one in actions(made)}
    assert "Lore: avoid Jump" in made[0]["steps"][0]["prompt"]
    files = filter(lambda path: path.is_file(), run.rglob("*"))
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []


def test_a_wrong_password_is_refused_without_being_shown(server):
    with pytest.raises(BadInput, match="Cannot reach") as refusal:
        texts("imp", f"{server.replace(PASSWORD, 'mistyped')}/postgres")
    assert "mistyped" not in str(refusal.value)


def test_what_is_no_store_is_refused_and_left_alone(bestiary, tmp_path):
    with pytest.raises(BadInput, match="There is no lore store"):
        texts("imp", str(tmp_path / "none.sqlite"))
    with pytest.raises(BadInput, match="not a database"):
        add(bestiary, str(bestiary))
    assert bestiary.read_text() == BESTIARY


def test_a_store_of_format_1_opens_whole(tmp_path, bestiary):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/monster.tar.xz", tmp_path)
    store = str(tmp_path / "lore.sqlite")
    stored = Path(store).read_bytes()
    assert texts("jumping", store) == ["It never jumps."]
    assert Path(store).read_bytes() == stored
    assert add(bestiary, store, None) == (4, 0, 5)
    with open_store(store) as opened:
        assert [(one.text, one.context) for one in opened.about("climber")] == [
            ("It never jumps.", None)
        ]


def test_context_and_order_are_kept_through_an_edit(store):
    def item(text, *context):
        return Passage(("Imp",), text, "prose", "imp.md", ("imp",), context)

    first, second, third = item("flees", "It never:"), item("flees", "When hurt:"), item("It lies.")
    with open_store(store, create=True, embedder="none") as opened:
        opened.add({Path("imp.md"): [first, second]})
        opened.add({Path("imp.md"): [third, second, first]})
        assert opened.about("imp") == [third, second, first]


def test_one_sentence_of_a_long_passage_is_found_once_a_store_is_upgraded(store, bestiary):
    need_model(models.DEFAULT_EMBEDDER)
    bestiary.write_text(HOARDER)
    add(bestiary, store, None)

    def best():
        return search_lore("does a melody make anything drowsy", 1, store)["results"][0]["title"]

    assert best() == "Wyvern"
    with open_store(store) as opened:
        database = opened._database
        if "://" not in store:
            database.run("DROP TRIGGER lore_sentences_removed")
        database.run("DROP TABLE lore_sentences")
        for column in ("context", "position"):
            database.run(f"ALTER TABLE lore_passages DROP COLUMN {column}")
        database.run("UPDATE lore_settings SET format = 1")
        assert [one.context for one in opened.about("satyr")] == [None]
    assert best() != "Wyvern"
    assert add(bestiary, store, None) == (0, 0, 3)
    assert best() == "Wyvern"
    with open_store(store) as opened:
        assert [one.context for one in opened.about("satyr")] == [()]
        opened.remove(bestiary)
        assert opened._database.run("SELECT * FROM lore_sentences") == []


def test_a_store_of_format_2_opens_whole(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-2/lore.tar.xz", tmp_path)
    with open_store(store := str(tmp_path / "lore.sqlite")) as opened:
        assert [one.context for one in opened.about("imp")] == [("It never:",), ()]
    need_model(models.DEFAULT_EMBEDDER)
    assert texts("sunburn", store, 1) == ["It cheats at cards. Daylight scorches its skin."]
