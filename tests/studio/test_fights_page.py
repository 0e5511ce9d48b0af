"""The Inspector, What if and Heat maps views, used in a real browser."""

import json

import pytest

import tiltyard
from tests.running import ROOT, cli_here
from tests.studio_pages import button, drag, expect
from tests.toy_bundles import QUICK
from tests.toy_duels import STUN
from tests.toy_games import build_mine
from tiltyard.api.subjects import open_subject
from tiltyard.runtime import Runtime
from tiltyard.studio.sparring import Sparring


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
