"""The Telemetry view, used in a real browser."""

import json
import re
import shlex
import warnings

from benchmarks.players import empty_release
from tests.running import cli_here
from tests.studio_pages import expect
from tests.studios import page_of, studio_in
from tests.toy_bundles import altered, runtime_of, setup_of
from tests.toy_telemetry import line, players, write
from tiltyard.monsters.releases.evidence import Margins
from tiltyard.monsters.releases.registry import ModelRegistry, register
from tiltyard.monsters.releases.release import Release
from tiltyard.monsters.runtime.difficulty import Player


def test_telemetry_shows_both_arms_of_a_release(visit, studio):
    def idle(described, weights):
        weights["layer2.weight"][:], weights["layer2.bias"][:] = 0, [-9, 9, 0, 0, 0, 9, 0]

    bundle, registry = studio.folder / "bundle", ModelRegistry(studio.folder / "registry")
    release, setup = Release(registry, "ogre"), setup_of(bundle)
    for one in (bundle, altered(bundle, studio.folder / "idle", idle)):
        release.start(register(registry, one), None, Margins())
    for number in range(100):
        runtime = runtime_of(telemetry=studio.folder / "logs")
        runtime.follow(release.channel, str(number))
        npc = runtime.begin(Player(str(number)), level=1)
        if runtime.id == release.state()["stable"]:
            setup.play(runtime, setup.fight_specs([number]), [npc])
        else:
            runtime.act({npc: {}})
            runtime.end(npc, "died")
    page = visit("telemetry")
    stable, candidate = (page.locator("tbody tr").nth(n).locator("td") for n in (0, 1))
    expect(stable.nth(3)).to_have_text("0.0%")
    expect(stable.nth(5)).to_have_text(re.compile(r"0\.[789]|1"))
    expect(candidate.nth(3)).to_have_text("100.0%")
    expect(candidate.nth(7)).to_have_text("missing 100%")
    expect(page.locator(".chart")).to_have_count(3)
    arms = page.locator(".card", has_text="The release of ogre")
    expect(arms).to_contain_text("10% of players")
    expect(arms.locator("tr", has_text="Wins").locator("td").nth(1)).to_have_text("100.0%")


def test_each_folder_is_named_and_weighed_as_the_command_line_does(browser, tmp_path):
    state = empty_release(tmp_path).state()
    (tmp_path / "torn").mkdir()
    (tmp_path / "torn/upload.jsonl").write_text("<html>Bad gateway</html>\n")
    slow = players(state, "stable", 50) + players(state, "candidate", 50, latency_ms=50)
    write(tmp_path / "trial", slow)
    keen = [line(state, "stable", "keen") for _ in range(100)]
    rest = [line(state, "stable", str(number), outcome="died") for number in range(9)]
    write(tmp_path / "live/monday", [*keen, line(state, "candidate", "new")])
    write(tmp_path / "live/tuesday", [*rest, line(state, "candidate", None, broken="<b>fell</b>")])
    with studio_in(tmp_path) as studio, page_of(browser, f"{studio.url}#telemetry") as page:
        for folder in (listed := studio.ask("telemetry")["folders"]):
            (shown,) = studio.ask("telemetry", folder=folder)["releases"]
            with warnings.catch_warnings(action="ignore"):
                told = json.loads(cli_here(*shlex.split(shown["command"])[1:], "--json"))
            assert all(shown[key] == told[key] for key in ("arms", "objectives", "causes"))
        assert listed == ["live", "torn", "trial", "live/monday", "live/tuesday", "."]

        menu, view = page.get_by_role("combobox", name="Telemetry folder"), page.locator("main")
        expect(view).to_contain_text(f"2 files in {tmp_path}/live")
        expect(page.locator("tbody tr").first.locator("td").nth(4)).to_have_text("10.0%")
        expect(page.locator("tbody tr", has_text="Wins").locator("td").nth(1)).to_have_text("10.0%")
        expect(view).to_contain_text(
            "tuesday/fights.jsonl, line 10 (no player, broken: <b>fell</b>)"
        )
        menu.select_option("trial")
        expect(view).to_contain_text("would roll the candidate back, because it missed latency_ms")
        menu.select_option("torn")
        expect(view).to_contain_text("skipped: 1, from")
        expect(view).to_contain_text("No fight could be read")
