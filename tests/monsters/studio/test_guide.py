"""The designer's guide, followed to the letter, but with far less training."""

import re
import shlex
from contextlib import ExitStack
from pathlib import Path

from typer.testing import CliRunner

from tests.running import ROOT, as_arguments
from tests.studios import page_of, studio_in
from tests.toy_bundles import QUICK
from tiltyard.cli.main import app
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.monsters.runtime.runtime import Runtime

GUIDE = (ROOT / "docs/guide.md").read_text()
BRIEFLY = [*as_arguments(QUICK), "stop.updates=1", "eval.episodes=1", "--local"]
# These players end a fight in seconds. Against others, an untrained hag runs out the clock.
MIGHTY = "env.kwargs.settings={players: 4, might: 10, skill: 1}"
ADDED = {
    "train": [*BRIEFLY, "curriculum.enabled=false", MIGHTY],
    "redteam": ["redteam.fights=16", "redteam.rounds=0", "redteam.steps=0"],
    "harden": [*BRIEFLY, "redteam.fights=16"],
    "registry": ["--force"],
}


def example_in(page):
    return re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def add_the_rule(browser, studio):
    with page_of(browser, studio.url) as page:
        page.get_by_role("link", name="Rules").click()
        page.get_by_role("button", name="Add a rule").click()
        rule = page.locator(".editing").last
        rule.get_by_label("Name").fill("holy-ground")
        rule.get_by_role("button", name="+ a test", exact=True).click()
        rule.get_by_label("Feature").select_option("world.altar_distance")
        rule.get_by_label("Value").fill("4")
        for name in ("Burst", "CrowdControl"):
            rule.get_by_label("Add an action").select_option(name)
        rule.get_by_label("Why").fill("She dares not.")
        page.get_by_role("button", name="Sign and save").click()
        page.locator(".saved").wait_for()


def test_its_commands_lead_from_a_species_to_a_release(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hag.yaml").write_text(example_in("guide.md"))
    with ExitStack() as running:
        for line in re.findall(r"^tiltyard (.*)", GUIDE, re.MULTILINE):
            command, *given = words = shlex.split(line)
            if command == "studio":
                studio = running.enter_context(studio_in(given[0], given[2]))
                continue
            if command == "bundle":
                add_the_rule(browser, studio)
            elif command == "harden":  # against so weak a monster, no tactic beats the script
                Path(given[1], "exploits.yaml").write_text(example_in("red-team.md"))
            elif "--telemetry" in given:
                runtime = Runtime(trusted_key="studio.pub", telemetry="runs/telemetry")
                runtime.follow("runs/registry/releases/hag", "robin")
                runtime.end(runtime.begin(), "left")
            result = CliRunner().invoke(
                app, [*words, *ADDED.get(command, ())], catch_exceptions=False
            )
            assert result.exit_code == (command == "redteam"), result.output
        (release,) = studio.ask("telemetry")["releases"]
    released = Bundle.read("runs/hag-3")
    assert (release["candidate"], release["percent"]) == (released.id, 10)
    assert b"when: world.altar_distance < 4" in released.files["rules.yaml"]


def test_its_pictures_are_there():
    named = re.findall(r"\(guide/(.*?)\)", GUIDE)
    assert sorted(named) == sorted(one.name for one in (ROOT / "docs/guide").iterdir())
