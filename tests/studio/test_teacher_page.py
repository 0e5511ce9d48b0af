"""The Teacher view, used in a real browser."""

from tests.studio_pages import expect
from tests.toy_monsters import JUMPER, train_monster


def test_the_planner_stands_beside_both_its_students(visit, studio):
    train_monster(
        studio.folder / "imp",
        {
            "generate.scenarios": 12,
            "generate.practice": 0,
            "stages": ["generate", "curate", "sft", "distil"],
            "env.count": 4,
        },
        JUMPER,
    )
    page = visit("teacher?monster=imp/distil")
    expect(page.locator("tbody q").first).to_contain_text("Jump")
    expect(page.locator(".parting")).to_have_count(1)  # it has learned next to nothing
    expect(page.locator(".sticks")).to_contain_text("self.height: ")
    page.get_by_role("link", name="Inspect that moment").click()
    expect(page.locator(".why")).to_contain_text("In the recording it is")
    expect(page.locator(".example q").first).to_be_visible()
    page.go_back()
    page.get_by_label("Student").select_option("imp/sft")
    expect(page.locator(".sticks")).to_contain_text("These fields differ")
