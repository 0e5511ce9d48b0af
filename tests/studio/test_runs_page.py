"""The Runs view, used in a real browser."""

import json
import re

from tests.running import rows, wait_until
from tests.studio_pages import expect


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
