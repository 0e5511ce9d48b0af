"""The Rules view, used in a real browser."""

from tests.studio_pages import button, expect
from tests.toy_duels import RULES
from tiltyard.envs.game.rules.file import RuleFile


def test_a_rule_is_built_from_menus_previewed_and_signed(visit, studio, tmp_path):
    page = visit("rules?monster=bundle&file=ogre.yaml")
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
    button(page, "Sign and save").click()
    expect(page.locator(".saved")).to_contain_text("rules/ogre-2.yaml signed")
    saved = RuleFile.read(studio.folder / "rules/ogre-2.yaml", tmp_path / "designer.pub")
    assert saved.text.startswith(RULES.replace("version: 1", "version: 2"))
    assert (saved.rules[2].when, saved.rules[2].never) == ("any(entity.health <= 1)", ("Bite",))
    button(page, "Sign and save").click()
    expect(page.get_by_role("alert")).to_contain_text("exists already")

    page = visit("rules?monster=bundle")
    expect(page.get_by_label("Version")).to_have_value("3")
    button(page, "Remove").first.click()
    button(page, "Discard the changes").click()
    expect(page.locator(".editing")).to_have_count(2)
