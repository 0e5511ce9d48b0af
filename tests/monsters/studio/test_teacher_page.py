"""The Teacher view, used in a real browser."""

import shutil

import pytest

import tiltyard
from tests.running import ROOT
from tests.studio_pages import expect, overflowing
from tests.studios import page_of, studio_in
from tests.toy_games import RASH_STAY
from tests.toy_monsters import JUMPER, train_monster
from tiltyard.monsters.playtest.simulation import load_monster
from tiltyard.monsters.studio.reference import ReferenceData, read_plans, replay_plans
from tiltyard.monsters.studio.routes.teacher import (
    compare_with_language_model,
    compare_with_network,
)


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    """The students in `run` have learned to climb steadily. The imp's have learned nothing."""
    folder = tmp_path_factory.mktemp("students")
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/monster.tar.xz", folder)
    tiltyard.approve(folder / "run")
    keys = {"generate.scenarios": 12, "generate.practice": 0, "env.count": 4}
    train_monster(
        folder / "imp", keys | {"stages": ["generate", "curate", "sft", "distil"]}, JUMPER
    )
    with studio_in(folder) as studio:
        yield studio


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})")


def test_the_planner_stands_beside_students_that_have_learned_nothing(visit):
    page = visit("teacher?monster=imp/distil")
    expect(page.locator("tbody q").first).to_contain_text("Jump")
    expect(page.locator(".divergence")).to_have_count(1)
    expect(page.locator(".sticks")).to_contain_text("self.height: ")
    page.get_by_role("link", name="Inspect that moment").click()
    expect(page.locator(".why")).to_contain_text("In the recording it is")
    expect(page.locator(".example q").first).to_be_visible()
    page.go_back()
    page.get_by_label("Student").select_option("imp/sft")
    expect(page.locator(".sticks")).to_contain_text("Its reply has no step.")
    column(page, 3).locator("q").first.evaluate("reply => reply.append('word '.repeat(500))")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 900})
        planner, student = (column(page, n).first.bounding_box() for n in (2, 3))
        assert planner["width"] == pytest.approx(student["width"], abs=1)
        assert overflowing(page, "html, .scrolls") == []


def test_trained_students_never_part_from_their_own_planner_alone(visit):
    page = visit("teacher?monster=run/distil")
    expect(page.get_by_label("Teacher")).to_have_value("run/generate")
    expect(column(page, 4)).to_have_text(["1.00"] * 2)
    expect(page.locator(".sticks")).to_contain_text("They never part")
    page.get_by_label("Student").select_option("run/sft")
    expect(column(page, 3).locator("q")).to_have_text(
        column(page, 2).locator("q").all_inner_texts()
    )
    expect(page.locator(".sticks")).to_contain_text("They never part")

    page.get_by_label("Teacher").select_option("imp/generate")
    expect(page.get_by_label("Student")).to_have_value("imp/sft")
    page.get_by_label("Student").select_option(label="run/distil")
    expect(page.locator(".told")).to_contain_text("not known to have learned from imp/generate")
    expect(page.locator(".sticks h2")).to_have_text("They first part at step 1, in the tactic")
    planners_steps = column(page, 2).all_inner_texts()
    visit("teacher?monster=run/distil&plans=imp/generate&writer=run/sft")
    expect(column(page, 3).first).to_contain_text('params.tactic is "Steady"')
    assert column(page, 2).all_inner_texts() == planners_steps


def test_a_bookmark_to_what_is_missing_shows_nothing_else(visit):
    page = visit("teacher?monster=imp/distil&plan=99")
    expect(page.get_by_role("alert")).to_contain_text("There is no fight 100 of imp/generate")
    visit("teacher?monster=imp/distil&writer=gone")
    expect(page.get_by_role("alert")).to_contain_text("gone is not a run folder")
    expect(page.get_by_label("Student")).to_have_value("gone")


def test_a_language_student_is_shown_with_no_network_in_the_folder(browser, studio, tmp_path):
    shutil.copytree(studio.folder / "imp/generate", tmp_path / "generate")
    with studio_in(tmp_path) as alone, page_of(browser, f"{alone.url}#teacher") as page:
        expect(page.locator(".empty")).to_have_text("No student of generate here yet")
        shutil.copytree(studio.folder / "imp/sft", tmp_path / ".copying").rename(tmp_path / "dpo")
        expect(page.get_by_label("Student")).to_have_value("dpo")
        expect(page.locator("tbody q").first).to_contain_text("Jump")
        expect(page.locator(".sticks")).to_contain_text("Its reply has no step.")
        expect(page.locator("main a")).to_have_count(0)  # No game is here to replay a moment.


@pytest.fixture(scope="module")
def plan(studio):
    return read_plans(studio.folder / "imp/generate")[0]


@pytest.mark.parametrize(
    ("old", "new", "level"),
    [
        ('"holds": 1', '"holds": 3', "step's length"),
        ('"otherwise": "Stay"', '"otherwise": "Jump"', "second choice of execution"),
        ('"nearest"', '"weakest"', "target"),
        ('"because": "', '"because": "no ', "reason given"),
        ('"up"', '"down"', "field expected.self.height"),
        ('"type"', '"mood": null, "type"', "field mood"),
        ("</action>", "", "form of the reply"),
        ("<think>", "<think>Another thought is no other step. ", None),
    ],
)
def test_they_part_wherever_the_similarity_is_under_one(plan, old, new, level):
    replies = {one.prompt: one.reply.replace(old, new) for one in plan.steps}
    found = compare_with_language_model(replies.get, plan)
    assert (found["divergence"] or {}).get("level") == level
    assert (found["steps"][0]["similarity"] == 1) == found["steps"][0]["is_alike"] == (not level)


def test_the_planners_step_is_the_one_it_wrote_where_its_second_choice_was_played(studio):
    loaded = load_monster(studio.folder / "imp/distil")
    plan = replay_plans(loaded, studio.folder / "imp/generate")[0]
    ticks = plan.recording.ticks
    ticks[0] = ticks[0]._replace(action=RASH_STAY)
    first = compare_with_network(ReferenceData(loaded), plan)["steps"][0]
    assert (first["teacher"]["action"], first["teacher"]["otherwise"]) == (
        "Climb/Rash/Jump",
        "Stay",
    )
    assert first["choices"][0]["teacher"] == "Climb/Rash/Stay"
