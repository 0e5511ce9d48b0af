"""The Lore view, used in a real browser, and the file of decisions that it keeps."""

import json

import pytest

from tests.studio_pages import button, expect
from tests.studios import page_of, studio_in
from tests.toy_monsters import GAME
from tiltyard.monsters.lore.commands import dossier_of
from tiltyard.monsters.lore.readings import Decision, change_decision, read_decisions

LORE = """# Climber

## Habits

It jumps. It never rests. In the wind it never jumps. Only a <b>fool</b> expects it to climb.
"""


def make_dossier(folder, lore=LORE):
    """The lore lies beside the studio's folder, as it does for `tiltyard studio runs`."""
    (folder / "lore.md").write_text(lore)
    (folder / "runs").mkdir(exist_ok=True)
    found = dossier_of("climber", "", str(folder / "lore.md"), GAME | {"lore.reader": "none"})
    (folder / "runs/dossier.json").write_text(json.dumps(found))
    return found


def habits(dossier):
    return {f"{one['verb']} {one['actions'][0]} {one['when']}" for one in dossier["checkable"]}


def test_readings_are_decided_and_that_outlasts_an_edit_of_the_lore(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_dossier(tmp_path)
    with studio_in(tmp_path / "runs") as studio, page_of(browser, f"{studio.url}#lore") as page:
        fool, jumps, rests, wind = (page.locator("section.sentence").nth(n) for n in range(4))
        expect(fool).to_contain_text("Only a")
        expect(fool).to_contain_text("Not understood: ")
        expect(wind).to_contain_text("Avoids Jump when: wind")
        button(fool, "Correct").click()
        button(fool, "Save").click()
        expect(fool.get_by_role("alert")).to_contain_text("Choose at least one action")
        fool.get_by_label("Verb").select_option("avoid")
        fool.get_by_label("Add an action").select_option("Climb")
        fool.get_by_label("Circumstance").select_option(label="wind")
        button(jumps, "Reject").dblclick()  # The open form outlasts this decision.
        expect(jumps).to_contain_text("This applies from the next run.")
        button(fool, "Save").click()
        expect(fool).to_contain_text("Avoids Climb when: wind")
        button(rests, "Reject").click()
        button(rests, "Undo").click()
        button(wind, "Accept").click()
        expect(page.locator(".figure b")).to_have_text(["0", "1", "1", "1", "1"])

        edited = LORE.replace("In the wind it never jumps.", "").replace(
            "It jumps.", "\nIt  jumps!"
        )
        found = make_dossier(tmp_path, edited)
        assert habits(found) == {"avoid Rest always", "avoid Climb world.wind > 0.5"}
        button(page.locator("div.sentence", has_text="In the wind"), "Remove").click()
        expect(page.locator(".sentence")).to_have_count(3)
        expect(page.get_by_text("This applies from the next run.")).to_have_count(0)
    assert len(read_decisions(tmp_path / "lore.readings.yaml")) == 2


@pytest.mark.parametrize("named", ["../elsewhere/lore.readings.yaml", "lore.md", "x.readings.yaml"])
def test_no_other_file_outside_the_folder_is_written(tmp_path, monkeypatch, named):
    for name in ("work", "elsewhere"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(work := tmp_path / "work")
    (work / "x.readings.yaml").symlink_to(work / "lore.md")
    found = make_dossier(work)
    found["reader"]["decisions"] = str(work / named)
    found["readings"][1] |= {"decision": "rejected", "behaviours": []}
    (work / "runs/dossier.json").write_text(json.dumps(found))
    with studio_in(work / "runs") as studio:
        given = {"dossier": "dossier.json", "sentence": "It jumps."}
        shown = studio.ask("decide_lore", **given, decision="accepted")
        wrong = [{"verb": "avoid", "actions": ["Jump"], "when": "self.hieght > 1"}]
        refusal = studio.refusal("decide_lore", **given, decision="corrected", behaviours=wrong)
    assert "Did you mean self.height?" in refusal
    kept = work / "runs/climber.readings.yaml"
    assert (shown["file"], shown["isASubstitute"]) == (str(kept), True)
    assert [one.decision for one in read_decisions(kept).values()] == ["rejected", "accepted"]
    assert (list(tmp_path.glob("elsewhere/*")), (work / "lore.md").read_text()) == ([], LORE)


def test_an_earlier_releases_dossier_is_shown_and_a_damaged_one_is_named(tmp_path):
    said = {"text": "It jumps.", "passage": "1", "source": "lore.md, line 1"}
    habit = said | {"verb": "prefer", "actions": ["Jump"], "when": "always"}
    unread = said | {"text": "It sulks.", "why": "it names no action"}
    old = {"format": 1, "species": "imp", "rules": "1", "checkable": [habit], "unread": [unread]}
    (tmp_path / "dossier.json").write_text(json.dumps(old))
    (tmp_path / "torn-dossier.json").write_text(json.dumps(old)[:-9])
    with studio_in(tmp_path) as studio:
        contents, rows = studio.ask("contents"), studio.ask("lore", dossier="dossier.json")["rows"]
        assert "is not a dossier" in studio.refusal("lore", dossier="torn-dossier.json")
    assert (contents["dossiers"], contents["rules"]) == (["dossier.json", "torn-dossier.json"], [])
    assert [(one["status"], len(one["behaviours"])) for one in rows] == [
        ("not understood", 0),
        ("understood", 1),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "# Ours.\nformat: 1\ndecisions:\n    # Ask Ann.\n    - game: G\n      species: s\n"
        "      sentence: One  # Line 3.\n      decision: rejected\n# The end.\n",
        '{"decisions": [{"game": "G", "species": "s", "sentence": "One", "decision": "rejected"}]}',
    ],
    ids=["by hand", "JSON"],
)
def test_a_decision_changes_only_its_own_entry(tmp_path, text):
    (path := tmp_path / "lore.readings.yaml").write_text(text)
    (one,) = read_decisions(path).values()
    kept = {"decision": "corrected", "behaviours": [{"verb": "avoid", "actions": ["A"]}]}
    changed, two = (Decision(game="G", species="s", sentence=s, **kept) for s in ("One", "Two"))
    for decision in (two, changed):
        change_decision(path, decision.key, decision)
    assert list(read_decisions(path).values()) == [changed, two]
    change_decision(path, two.key, None)
    change_decision(path, one.key, one)
    assert path.read_text() == text
    for decision in (None, two):
        change_decision(path, (decision or one).key, decision)
    assert list(read_decisions(path).values()) == [two]
