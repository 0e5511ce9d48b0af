"""The Rules view, used in a real browser."""

import shlex
import shutil

import pytest

from tests.running import cli_here
from tests.studio_pages import button, expect, hurry
from tests.toy_bundles import own_key
from tests.toy_duels import RULES
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.signing import make_keys, read_private_key, sign_text

LINES = """# Ask first.
version: 4  # raise it
rules:
  # It has its pride.
  - id: proud
    reason: |
      It stands its ground,
      whatever comes.
    when: |
      SELF.Health>4
      and self.x < 9
    avoid:
      - Wait   # dull
      - Taunt  # duller
    weight: 3  # by ear

  - id: bites
    prefer: Bite
    reason: It is hungry.
    # Later: throws.
"""


def add_rule(page, name, when, verb, action):
    button(page, "Add a rule").click()
    rule = page.locator(".editing").last
    rule.get_by_label("Name").fill(name)
    rule.get_by_label("Condition").fill(when)
    rule.get_by_label("Verb").select_option(verb)
    rule.get_by_label("Add an action").select_option(action)
    rule.get_by_label("Why").fill("So.")
    return rule


def saved_files(studio):
    return sorted(one.name for one in studio.folder.glob("rules/*"))


def test_a_rule_is_built_from_menus_previewed_and_signed(visit, studio, tmp_path):
    page = visit("rules?monster=bundle")
    button(page, "Add a rule").click()
    rule = page.locator(".editing").last
    expect(rule.locator("[data-field=actions]")).to_have_text("Choose one action at least.")
    rule.get_by_label("Condition").fill("self.helth < 3")
    expect(rule.locator("[data-field=when]")).to_contain_text("Did you mean self.health?")
    rule.get_by_label("Condition").fill("always")
    button(rule, "+ a test of entities").click()
    rule.get_by_label("Feature").select_option("entity.health")
    rule.get_by_label("Comparison").select_option(label="is at most")
    rule.get_by_label("Value").fill("1")
    rule.get_by_label("Add an action").select_option("Bite")
    rule.get_by_label("Why").fill("It toys with its food: #1 rule.")
    expect(page.get_by_role("alert")).to_have_count(0)

    button(page, "Preview").click()
    expect(page.locator(".figure").first).to_have_text("128would change")  # each fight's last bite
    page.locator(".altered").first.click()
    expect(page.locator(".chosen")).to_contain_text("Bite")
    page.go_back()
    button(page, "Sign and save").dblclick()
    expect(page.locator(".saved")).to_contain_text("rules/ogre-2.yaml")
    expect(page.locator("[data-kind=signed]")).to_be_visible()
    expect(button(page, "Sign and save")).to_be_disabled()
    expect(page.get_by_role("alert")).to_have_count(0)
    saved = RuleFile.read(studio.folder / "rules/ogre-2.yaml", tmp_path / "designer.pub")
    assert saved.text.startswith(RULES.replace("version: 1", "version: 2"))
    assert (saved.rules[2].when, saved.rules[2].never) == ("any(entity.health <= 1)", ("Bite",))
    assert shlex.split(page.locator(".command").text_content())[1:] == [
        *("bundle", "update", "bundle", "--rules", "rules/ogre-2.yaml"),
        *("--key", str(tmp_path / "designer.key")),
    ]

    visit("runs")
    visit("rules?monster=bundle")  # The next version starts from the one that was saved.
    expect(page.locator(".editing")).to_have_count(3)
    expect(page.get_by_label("Version")).to_have_value("3")
    button(page, "Remove").first.click()
    button(page, "Discard the changes").click()
    expect(page.locator(".editing")).to_have_count(3)
    page.get_by_label("Rules").select_option(label="Those of bundle")
    expect(page.locator(".warning")).to_contain_text("a later version, rules/ogre-2.yaml")
    assert saved_files(studio) == ["ogre-2.yaml"]


def test_edits_outlast_a_reload_and_a_change_on_disk_and_change_nothing_else(visit, studio):
    (path := studio.folder / "lines.yaml").write_text(LINES)
    (studio.folder / "latin.yaml").write_text(f"# é\n{LINES}", "latin-1")
    page = visit("rules?monster=bundle&file=lines.yaml")
    proud = page.locator(".editing").first
    expect(proud.locator(".comments")).to_contain_text("It has its pride.")
    proud.get_by_label("Why").press("Control+End")
    page.keyboard.type(" Always.")
    proud.get_by_label("Value").last.fill("8")
    proud.get_by_label("Weight").fill("5")
    hurry(page)
    expect(proud.get_by_label("Weight")).to_have_value("5")

    theirs = LINES.replace("weight: 3", "weight: 4").replace("hungry", "starving")
    path.write_text(theirs)
    expect(page.locator(".warning")).to_contain_text("weight for proud takes the place of the")
    button(page, "Move down").first.click()
    page.get_by_label("Rules").select_option(label="latin.yaml (cannot be read)")
    expect(page.get_by_role("alert")).to_contain_text("line 1, is not UTF-8")
    page.get_by_label("Rules").select_option(label="lines.yaml (edited)")
    expect(page.get_by_label("Why").first).to_have_value("It is starving.")
    path.unlink()
    expect(page.get_by_role("alert")).to_contain_text("There is no file lines.yaml.")
    page.get_by_label("Version").fill("5")
    button(page, "Sign and save").click()
    expect(page.locator(".saved")).to_contain_text("rules/ogre-5.yaml")

    for old, new in (": 4  # r", ": 5  # r"), ("s.\n    when", "s. Always.\n    when"):
        theirs = theirs.replace(old, new)
    head, rest = theirs.replace("< 9", "< 8").replace("t: 4", "t: 5").split("rules:\n")
    first, second = rest.split("\n\n")
    saved = RuleFile.read(studio.folder / "rules/ogre-5.yaml")
    assert saved.document.text == f"{head}rules:\n{second}\n{first}\n"


def test_what_the_check_rejects_is_marked_and_not_signed_unasked(visit, studio, monkeypatch):
    page = visit("rules?monster=bundle")
    idle = add_rule(page, "idle", "self.health > 50", "never", "Wait")
    expect(idle.get_by_role("alert")).to_contain_text("idle never fires")
    add_rule(page, "torn", "always", "only", "Taunt")
    clash = page.locator(".editing").get_by_text("no-jeers-when-hurt and torn can leave no legal")
    expect(clash).to_have_count(2)
    button(page, "Sign and save").click()
    expect(page.get_by_text("Nothing was signed.")).to_contain_text("idle never fires")
    assert saved_files(studio) == []
    button(page, "Sign it with these problems").click()
    command = shlex.split(page.locator(".command").text_content())[1:]
    expect(clash).to_have_count(2)

    monkeypatch.chdir(studio.folder)
    with pytest.raises(AssertionError, match=r"(?s)idle never fires.*--force"):
        cli_here(*command, "--trusted-key", own_key())  # That signed the bundle.
    assert not (studio.folder / "bundle-rules-2").exists()


def save(studio, draft, version, file="", monster="bundle"):
    return studio.ask("save_rules", monster=monster, file=file, draft=draft, version=version)


def test_a_save_can_be_repeated_but_replaces_nothing(studio):
    draft = studio.ask("rules", monster="bundle", file="ogre.yaml")["draft"]
    assert save(studio, draft, "2", "ogre.yaml") == save(studio, draft, "2", "ogre.yaml")
    draft["forms"].pop()
    given = {"monster": "bundle", "file": "ogre.yaml", "draft": draft}
    assert "exists already" in studio.refusal("save_rules", **given, version="2")
    (studio.folder / "ogre.yaml").write_text(f"{RULES}# More.\n")
    assert save(studio, draft, "3", "ogre.yaml") == {"changed": True}
    assert saved_files(studio) == ["ogre-2.yaml"]


def test_the_latest_version_of_the_species_is_opened(studio):
    (studio.folder / "rules").mkdir()
    for name, version in ("ogre-10", 10), ("ogre-9", 9), ("ogre-king-11", 11), ("ogre-0", 0):
        (studio.folder / f"rules/{name}.yaml").write_text(f"version: {version}\nrules: []\n")
    opened = studio.ask("rules", monster="run", file=None)
    assert (opened["file"], opened["following"], opened["later"]) == (
        *("rules/ogre-10.yaml", "11", None),
    )
    assert opened["command"] == "tiltyard eval run rules.file=rules/ogre-10.yaml"


def test_each_signature_and_each_broken_file_is_called_what_it_is(studio, tmp_path):
    ours, theirs = tmp_path / "designer.key", make_keys(tmp_path / "other")[0]
    texts = {
        "unsigned": RULES,
        "signed": sign_text(RULES, read_private_key(ours)),
        "signed by another key": sign_text(RULES, read_private_key(theirs)),
        "changed since it was signed": sign_text(RULES, read_private_key(ours)).replace("16", "15"),
    }
    for standing, text in texts.items():
        (studio.folder / "ogre.yaml").write_text(text)
        assert studio.ask("rules", monster="bundle", file="ogre.yaml")["signature"] == standing
    broken = {
        "huge.yaml": RULES + "#" * 2**20,
        "misspelt.yml": RULES.replace("version", "verison"),
        "tab.yaml": RULES.replace("  - id", "\t- id"),
    }
    for name, text in (broken | {"other.yaml": "kind: Role\nrules: [{verbs: [get]}]\n"}).items():
        (studio.folder / name).write_text(text)
    contents = studio.ask("contents")
    assert contents["unreadable_rules"] == list(broken)
    assert set(contents["rules"]) == {*broken, "ogre.yaml"}


def test_rules_are_searched_for_problems_where_the_game_cannot_be_played(studio):
    shutil.rmtree(studio.folder / "bundle/origin")
    draft = studio.ask("rules", monster="bundle", file="")["draft"]
    reviewed = studio.ask("review_rules", monster="bundle", forms=draft["forms"])
    assert "players' copy" in reviewed["unplayed"]
    assert save(studio, draft, "2") == {"file": "rules/ogre-2.yaml"}
    draft["forms"][0]["when"] = "self.health > 50"
    assert "never fires" in save(studio, draft, "3")["problems"][0]
