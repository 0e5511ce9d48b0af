"""The Telemetry view, used in a real browser."""

import re

from tests.studio_pages import expect
from tests.toy_bundles import altered, field_of, runtime_of
from tiltyard.api.registering import register
from tiltyard.runtime import Player
from tiltyard.runtime.releasing.evidence import Margins
from tiltyard.runtime.releasing.registry import Registry
from tiltyard.runtime.releasing.release import Release


def test_telemetry_shows_both_arms_of_a_release(visit, studio):
    def idle(described, weights):
        weights["layer2.weight"][:], weights["layer2.bias"][:] = 0, [-9, 9, 0, 0, 0, 9, 0]

    bundle, registry = studio.folder / "bundle", Registry(studio.folder / "registry")
    release, field = Release(registry, "ogre"), field_of(bundle)
    for one in (bundle, altered(bundle, studio.folder / "idle", idle)):
        release.start(register(registry, one), None, Margins())
    for number in range(100):
        runtime = runtime_of(telemetry=studio.folder / "logs")
        runtime.follow(release.channel, str(number))
        npc = runtime.begin(Player(str(number)), level=1)
        if runtime.id == release.state()["stable"]:
            field.play(runtime, field.bouts([number]), [npc])
        else:
            runtime.act({npc: {}})
            runtime.end(npc, "died")
    page = visit("telemetry")
    stable, candidate = (page.locator("tbody tr").nth(n).locator("td") for n in (0, 1))
    expect(stable.nth(2)).to_have_text("0%")
    expect(stable.nth(4)).to_have_text(re.compile(r"0\.[789]|1"))
    expect(candidate.nth(2)).to_have_text("100%")
    expect(candidate.nth(6)).to_have_text("missing 100.00%")
    expect(page.locator(".chart")).to_have_count(3)
    arms = page.locator(".card", has_text="The release of ogre")
    expect(arms).to_contain_text("10% of players")
    expect(arms.locator("tr", has_text="wins").locator("td").nth(1)).to_have_text("1")
