"""Each view, used in a real browser."""

import json
import re
import shutil

import pytest

import tiltyard
from tests.running import ROOT, cli_here, rows, wait_until
from tests.studios import page_of, studio_in
from tests.toy_bundles import QUICK, altered, field_of
from tests.toy_duels import RULES, STUN, ogre
from tests.toy_games import build_mine
from tests.toy_monsters import JUMPER, train_monster
from tiltyard.api.registering import register
from tiltyard.api.subjects import open_subject
from tiltyard.envs.game.rules.file import RuleFile
from tiltyard.envs.game.rules.signing import make_keys
from tiltyard.runtime import Player, Runtime
from tiltyard.runtime.releasing.evidence import Margins
from tiltyard.runtime.releasing.registry import Registry
from tiltyard.runtime.releasing.release import Release
from tiltyard.studio.sparring import Sparring

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=90_000)


@pytest.fixture
def studio(tmp_path):
    shutil.copytree(ogre(), folder := tmp_path / "studio")
    with studio_in(folder, make_keys(tmp_path / "designer")[0]) as studio:
        yield studio


@pytest.fixture
def visit(browser, studio):
    with page_of(browser, studio.url) as page:

        def opened(place):
            page.goto(f"{studio.url}#{place}")
            return page

        yield opened


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drag(page, entity, pixels):
    box = page.locator(f"[data-entity='{entity}'] .body").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + pixels, y, steps=3)
    page.mouse.up()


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


def test_a_fight_is_played_scrubbed_and_explained_as_the_command_does(visit, studio, tmp_path):
    page = visit("inspector?monster=bundle&fight=seed/1/0.9")
    expect(page.locator(".chosen")).to_contain_text("Approach")
    expect(page.locator(".labels")).to_have_text("IntentExecution")
    button(page, "Play").click()
    expect(button(page, "Play")).to_be_visible()  # again, at the end
    expect(page.locator(".chosen")).to_contain_text("Bite")
    expect(page.locator(".rule").first).to_contain_text("<img src=x")
    expect(page.locator(".why")).to_contain_text("level 0.9")
    expect(page.locator(".example")).to_have_count(3)

    page.locator(".lanes").click(position={"x": 2, "y": 5})
    expect(page.locator(".clock")).to_have_text("0.0 s")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".why")).to_contain_text("It chose Hunt at 0.0 s")
    with page.expect_download() as download:
        button(page, "Save this state").click()
    download.value.save_as(state := tmp_path / "state.json")
    shown = studio.ask("explain", monster="bundle", fight="seed/1/0.9", tick=1)["explanation"]
    assert json.loads(cli_here("explain", studio.folder / "bundle", state, "--json")) == shown

    button(page, "Save this fight").click()
    expect(page.get_by_label("Fight", exact=True)).to_have_value("fights/ogre-1.jsonl")


def test_a_replay_shows_the_players_orders(visit, studio):
    def steer(played, asked):
        asked[played.ticks == 2, 1] = STUN

    subject = open_subject(studio.folder / "bundle")[0]
    played = Sparring(subject, subject.field.bouts([1]), recorded=True).play(steer)
    (studio.folder / "stun.jsonl").write_text(played.recordings[0].text())
    orders = visit("inspector?fight=file/0/stun.jsonl").locator(".lane").nth(2).locator("span")
    expect(orders).to_have_attribute("title", "Stun")


def test_a_running_game_is_followed_live(visit, studio):
    runtime = Runtime(studio.folder / "bundle", recording=studio.folder / "live")
    npc = runtime.begin()

    def tick(distance):
        foe = {"distance": distance, "x": 8 - distance, "health": 3}
        state = {"self": {"health": 20, "x": 8}, "entities": [foe]}
        runtime.act({npc: state | {"legal": ["Approach" if distance > 1 else "Bite"]}})

    tick(5)
    page = visit("inspector?monster=run")
    page.get_by_label("Fight", exact=True).select_option(index=1)
    expect(button(page, "● Live")).to_be_visible()
    expect(page.get_by_label("Monster")).to_have_value("bundle")
    tick(3), tick(1)
    expect(page.locator(".clock")).to_have_text("0.2 s")
    expect(page.locator(".chosen")).to_contain_text("Bite")
    runtime.end(npc, "died")
    expect(page.locator(".badge", has_text="died")).to_be_visible()
    page.get_by_role("link", name="What if…").click()
    expect(button(page, "Play on from here")).to_be_disabled()


def test_what_if_the_hero_stood_nearer(visit):
    page = visit("what-if?monster=bundle&fight=seed/1/1&tick=0")
    expect(page.locator(".chosen")).to_contain_text("Approach")
    ogres, heros = (page.locator(f"[data-entity='{n}'] .body").bounding_box() for n in (-1, 0))
    drag(page, 0, ogres["x"] - heros["x"] - 20)
    expect(page.locator(".after.other")).to_contain_text("Bite")
    button(page, "Undo all").click()
    page.get_by_label("Wanted action").select_option("Bite")
    button(page, "Find it").click()
    page.locator(".change").first.click()
    expect(page.locator(".after.other")).to_contain_text("Bite")
    page.get_by_label("self.health").fill("1")
    expect(page.locator(".outcome")).to_contain_text("no-jeers-when-hurt")
    button(page, "Play on from here").click()
    expect(page.locator(".toolbar .badge")).to_have_text("lost")


def test_heat_maps_show_where_it_goes_and_what_it_intends(visit):
    page = visit("heat?monster=bundle")
    expect(page.get_by_label("Position").locator(".cell")).to_have_count(8)  # from 10 to 3
    expect(page.locator(".card", has_text="Deaths")).to_contain_text("There was none.")
    expect(page.locator(".intents td[title]").first).to_contain_text("Hunt100%")
    page.get_by_label("From").select_option("recorded")
    expect(page.get_by_role("alert")).to_contain_text("No fight of it is recorded")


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


def test_telemetry_shows_both_arms_of_a_release(visit, studio):
    def idle(described, weights):
        weights["layer2.weight"][:], weights["layer2.bias"][:] = 0, [-9, 9, 0, 0, 0, 9, 0]

    bundle, registry = studio.folder / "bundle", Registry(studio.folder / "registry")
    release, field = Release(registry, "ogre"), field_of(bundle)
    for one in (bundle, altered(bundle, studio.folder / "idle", idle)):
        release.start(register(registry, one), None, Margins())
    for number in range(100):
        runtime = Runtime(telemetry=studio.folder / "logs")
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


def test_the_example_game_is_attacked_inspected_and_edited(visit, studio, tmp_path):
    keys = QUICK | {"env.kwargs.command": build_mine(tmp_path / "mine"), "stop.updates": 1}
    troll, found = studio.folder / "troll", studio.folder / "found"
    keys |= {"rules.file": ROOT / "examples/mine/rules.yaml", "eval.episodes": 2}
    tiltyard.train("game", keys, out=troll, local=True, quiet=True)
    brief = "redteam.fights=16", "redteam.rounds=1", "redteam.tactics=4", "redteam.steps=1"
    with pytest.raises(AssertionError, match=r"script: players win .* FAILS"):
        cli_here("redteam", troll, *brief, "--out", found)
    page = visit("inspector")
    page.get_by_label("Fight", exact=True).select_option("found/script.jsonl")
    expect(page.locator(".told")).to_contain_text("The game's own script plays.")
    expect(page.get_by_label("Monster")).to_have_value("troll")
    page = visit("what-if?monster=troll&fight=file/0/found/script.jsonl&tick=20")
    expect(page.locator(".outcome")).to_contain_text("As it was")
    expect(page.locator(".landmark")).to_contain_text("gold")
    drag(page, -1, 150)
    expect(page.locator(".changed")).to_contain_text("position")
    expect(page.locator(".outcome")).not_to_contain_text("cannot")
    button(page, "Play on from here").click()
    expect(page.locator(".told")).to_have_text("Played on from a change.")
