"""The Runs view, used in a real browser."""

import json
import re
import shutil

import pytest

from tests.running import rows, wait_until
from tests.studio_pages import button, expect, hurry, overflowing
from tests.studios import page_of, studio_in
from tests.toy_duels import ogre
from tiltyard.runs.disk import DiskStorage


def write_run(path, losses, setting="lr", state="finished"):
    """Write a run whose updates have 100 steps each. It appears all at once."""
    (hidden := path.with_name(".unfinished")).mkdir(parents=True)
    metrics = (
        {"steps": 100 * update, "train/loss": loss, f"settings/{setting}": 0.9999}
        for update, loss in enumerate(losses, 1)
    )
    files = {
        "config.yaml": "seed: 0",
        "run.json": json.dumps({"format": 1, "settings": {setting: [0, 1]}}),
        "status.json": json.dumps({"state": state, "policy": "ppo"}),
        "metrics.jsonl": "".join(f"{json.dumps(one)}\n" for one in metrics),
    }
    for name, text in files.items():
        (hidden / name).write_text(text)
    hidden.rename(path)


@pytest.fixture
def page(browser, tmp_path):
    with studio_in(tmp_path) as studio, page_of(browser, studio.url) as page:
        expect(page.locator("main")).to_contain_text("No run here yet")
        yield hurry(page)


def tick(page, *paths):
    page.evaluate("runs => location.hash = `runs?${new URLSearchParams({runs})}`", "\n".join(paths))


def test_runs_are_compared_followed_and_steered(visit, studio, run, launch):
    live, keys = studio.folder / "live", ["stop.steps=null", "stop.return=null", "env.count=2"]
    live.mkdir()
    run.symlink_to(live)
    process = launch("cartpole", *keys, "collect.steps=16", "--local", until_rows=2)
    with (live / "events.jsonl").open("a") as events:
        print(json.dumps({"update": 1, "kind": "warning", "message": "<b>KL</b>"}), file=events)
    page = visit("runs?runs=live")
    expect(page.locator(".warning").first).to_contain_text("<b>KL</b>")
    expect(page.locator("tr", has_text="learner")).to_contain_text(re.compile("working|waiting"))
    updates = page.locator(".figure", has_text="updates").first
    expect(updates).not_to_have_text(updates.text_content())

    page.get_by_label("clip", exact=True).fill("7")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("policy.clip=7")
    page.get_by_label("clip", exact=True).fill("0.125")
    page.keyboard.press("Enter")
    wait_until(lambda: rows(live)[-1]["settings/clip"] == 0.125)
    expect(page.locator("form", has_text="clip")).to_contain_text("0.125")

    page.locator(".runs label", has=page.get_by_text("run", exact=True)).click()
    expect(page.get_by_label("train/loss").locator("polyline")).to_have_count(2)
    process.kill()
    expect(page.locator(".runs label", has_text="live")).to_contain_text("lost")


def test_runs_come_go_and_are_replaced_while_the_page_is_open(page, tmp_path):
    write_run(tmp_path / "a", [1, 2])
    legend = page.locator(".legend li")
    expect(legend).to_have_text(["alatest2"])
    write_run(tmp_path / "b", [3, 4])
    (tmp_path / "b/events.jsonl").write_text('{"update": 1, "kind": "warning", "message": "Old"}\n')
    page.locator(".runs input[value=b]").check()
    expect(page.locator(".warning")).to_have_text("Update 1: Old")
    (typed := page.get_by_label("lr", exact=True).first).fill("0.5")

    shutil.rmtree(tmp_path / "b")
    expect(page.get_by_role("alert")).to_have_text("This folder has no such run.")
    expect(legend).to_have_text(["alatest2"])
    write_run(tmp_path / "b", [5], setting="epsilon")
    expect(legend).to_have_text(["alatest2", "blatest5"])
    expect(page.locator(".setting")).to_have_text(["lr0.9999Set", "epsilon0.9999Set"])
    expect(page.locator(".warning")).to_have_count(0)
    expect(typed).to_be_focused()
    expect(typed).to_have_value("0.5")

    (tmp_path / "b/run.json").write_text("{")
    expect(page.get_by_role("alert")).to_contain_text("run.json is damaged")
    expect(legend).to_have_text(["alatest2"])
    tick(page, "gone")
    expect(page.locator(".runs label", has=page.locator(":checked"))).to_have_text(["gonemissing"])
    expect(legend).to_have_count(0)


def test_a_chart_says_what_each_figure_is(page, tmp_path):
    names = ["long", "short", *(f"a-pipeline-with-a-long-name/stage-{n}" for n in range(10))]
    write_run(tmp_path / "long", [0] * 999 + [8])
    for name in names[1:]:
        write_run(tmp_path / name, [1e-9, -12345])
    tick(page, *names)
    legend, chart = page.locator(".legend li"), page.get_by_label("train/loss")
    expect(legend.locator(".swatch")).to_have_text(names)
    colours = "lines => lines.map(one => getComputedStyle(one).stroke)"
    assert len(set(chart.locator("polyline").evaluate_all(colours))) == len(names)
    expect(legend.first).to_have_text("longlatest8")
    expect(page.locator("figcaption")).to_contain_text("smoothed")
    plot = page.locator(".plot")
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 50})
    expect(legend.first).to_have_text("longmean near step 99.9K2")  # of 0, 0, 0 and 8
    expect(legend.nth(1)).to_have_text("shortends earlier\N{EN DASH}")
    plot.hover(position={"x": 2, "y": 50})
    expect(legend.nth(1)).to_have_text("shortat step 1001e-9")
    for width in (1000, 360):
        page.set_viewport_size({"width": width, "height": 900})
        assert overflowing(page, "html, .chart, .legend li") == []


def test_a_page_outlives_its_studio_and_needs_the_next_ones_token(browser, tmp_path):
    write_run(tmp_path / "a", [1], state="running")
    with DiskStorage(tmp_path / "a").held(), browser.browser.new_context() as profile:
        with studio_in(tmp_path) as first:
            (page := profile.new_page()).goto(f"{first.origin}#runs")
            expect(page.get_by_role("alert")).to_contain_text("Open the whole address")
            page.goto(first.url)
            states = page.locator(".badge")
            expect(states).to_have_text(["running"] * 2)
            assert (page.url, profile.cookies()) == (f"{first.origin}#runs?runs=a", [])
            expect(hurry(page).locator(".badge")).to_have_text(["running"] * 2)  # as a bookmark
        expect(page.get_by_role("alert")).to_contain_text("The studio has stopped")
        expect(states).to_have_text(["unknown"] * 2)

        with studio_in(tmp_path, port=first.port) as second:
            expect(page.get_by_role("alert")).to_contain_text("that of an earlier start")
            (tab := profile.new_page()).goto(second.url)
            expect(states).to_have_text(["running"] * 2)
            expect(page.get_by_role("alert")).to_have_count(0)
            tab.goto(first.url)  # The old address must not displace the new token.
            expect(tab.locator(".badge")).to_have_text(["running"] * 2)


def test_a_strangers_monster_is_noticed_and_opens_only_once_approved(page, tmp_path, monkeypatch):
    page.get_by_role("link", name="What if").click()
    expect(page.locator("main")).to_contain_text("No monster here yet")
    copy = shutil.copytree(ogre() / "bundle", tmp_path / ".copying")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home := tmp_path / ".another-user"))
    copy.rename(tmp_path / "ogre")
    expect(page.locator(".approval pre")).to_contain_text("tests.toy_duels:Corridor")
    assert not home.exists()
    button(page, "Approve and open").click()
    expect(page.locator(".chosen")).to_contain_text("Approach")

    page.evaluate("location.hash = 'what-if?monster=gone'")
    expect(page.get_by_role("alert")).to_contain_text("gone")
    expect(page.get_by_label("Monster")).to_have_value("gone")
