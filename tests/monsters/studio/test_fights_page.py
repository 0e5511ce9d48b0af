"""The Inspector, What if and Heat maps views, used in a real browser."""

import json
import shutil
from unittest.mock import ANY

import pytest

import tiltyard
from tests.running import ROOT, cli_here
from tests.studio_pages import button, drag, expect
from tests.studios import studio_in
from tests.toy_bundles import QUICK, altered, runtime_of
from tests.toy_duels import STUN, ogre
from tests.toy_games import build_mine
from tiltyard.monsters.playtest.simulation import Simulation, load_monster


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

    button(page, "Save this fight").dblclick()
    expect(page.get_by_label("Fight", exact=True)).to_have_value("fights/ogre-1.jsonl")
    page.get_by_label("Monster").select_option("run")
    expect(page.locator(".toolbar").first).to_contain_text("bundle played it, and run is asked")
    assert [one.name for one in (studio.folder / "fights").iterdir()] == ["ogre-1.jsonl"]


def test_a_replay_shows_the_players_orders(visit, studio):
    def steer(played, asked):
        asked[played.ticks == 2, 1] = STUN

    loaded = load_monster(studio.folder / "bundle")
    played = Simulation(loaded, loaded.setup.fight_specs([1]), recorded=True).play(steer)
    (studio.folder / "stun.jsonl").write_text(played.recordings[0].to_jsonl())
    orders = visit("inspector?fight=file/0/stun.jsonl").locator(".lane").nth(2).locator("span")
    expect(orders).to_have_attribute("title", "Stun")


def test_a_running_game_is_followed_live(visit, studio):
    page = visit("inspector?monster=run")
    expect(page.locator(".chosen")).to_be_visible()  # The game starts after the page has opened.
    runtime = runtime_of(studio.folder / "bundle", recording=studio.folder / "live")
    npc = runtime.begin()

    def tick(distance):
        foe = {"distance": distance, "x": 8 - distance, "health": 3}
        state = {"self": {"health": 20, "x": 8}, "entities": [foe]}
        runtime.act({npc: state | {"legal": ["Approach" if distance > 1 else "Bite"]}})

    tick(5)
    page.get_by_label("Fight", exact=True).select_option(index=1)
    expect(button(page, "● Live")).to_be_visible()
    expect(page.get_by_label("Monster")).to_have_value("bundle")
    tick(3), tick(1)
    expect(page.locator(".clock")).to_have_text("0.2 s")
    expect(page.locator(".chosen")).to_contain_text("Bite")
    runtime.end(npc, "died")
    npc = runtime.begin()
    tick(4)
    expect(page.locator(".badge", has_text="died")).to_be_visible()
    expect(page.get_by_label("Which fight")).to_have_text("1: died, 3 ticks2: not ended")
    page.get_by_role("link", name="What if…").click()
    expect(button(page, "Play on from here")).to_be_disabled()


def test_what_if_the_hero_stood_nearer(visit):
    page = visit("what-if?monster=bundle&fight=seed/1/1&tick=0")
    expect(page.locator(".chosen")).to_contain_text("Approach")
    ogres, heros = (page.locator(f"[data-entity='{n}'] .body").bounding_box() for n in (-1, 0))
    drag(page, 0, ogres["x"] - heros["x"] - 20)
    expect(page.locator(".after.other")).to_contain_text("Bite")
    button(page, "Undo all").click()
    page.get_by_label("self.health").fill("17")
    page.get_by_label("Wanted action").select_option("Bite")
    button(page, "Find it").click()
    page.locator(".change", has_text="self.x").click()
    expect(page.locator(".after.other")).to_contain_text("Bite")
    expect(page.locator(".changed")).to_have_text(["health", "x"])
    page.get_by_label("self.health").fill("1")
    expect(page.locator(".change")).to_have_count(0)
    expect(page.locator(".outcome")).to_contain_text("no-jeers-when-hurt")
    button(page, "Play on from here").click()
    expect(page.locator(".toolbar .badge")).to_have_text("lost")


def test_edits_of_a_games_recording_stay_with_their_player_and_are_called_pretended(visit, studio):
    runtime = runtime_of(studio.folder / "bundle", recording=studio.folder / "live")
    npc = runtime.begin()
    for places in ([0, 12, 5], [12, 5], [12]):  # The ogre is at 8, and its foes fall one by one.
        foes = [{"distance": abs(8 - x), "x": x, "health": 1 + x} for x in places]
        runtime.act({npc: {"self": {"health": 20, "x": 8}, "entities": foes}})
    runtime.end(npc, "died")
    (file,) = (studio.folder / "live").iterdir()
    page = visit(f"what-if?monster=bundle&fight=file/0/live/{file.name}&tick=0")
    expect(page.locator(".unit .number")).to_have_text(["", "3", "2", "1"])

    page.get_by_label("Values of").select_option(label="foe 1")
    health, x = page.get_by_label("foe 1: health"), page.get_by_label("foe 1: x")
    health.fill("99")
    expect(health).to_have_value("20")
    expect(page.locator(".pretending")).to_contain_text("Only pretended: foe 1: health.")
    ogres, foes = (page.locator(f"[data-entity='{n}'] .body").bounding_box() for n in (-1, 2))
    drag(page, 2, 1.5 * (ogres["x"] - foes["x"]))
    page.get_by_label("foe 1: distance").fill("2")
    expect(x).to_have_value("10")
    page.get_by_label("foe 1: distance").fill("7")  # That is past the wall, which is 4 away.
    expect(page.locator(".field", has_text="distance")).to_contain_text("4 is used.")
    page.keyboard.press("Enter")
    expect(page.get_by_label("foe 1: distance")).to_have_value("4")

    page.get_by_role("button", name="Later").click()
    expect(page.locator(".unit")).to_have_count(3)
    expect(page.locator(".unit > title")).to_have_text(
        ["ogre, at 100%", "foe 2, at 65%", "foe 1, at 100%"]
    )
    page.get_by_role("button", name="Later").click()
    expect(page.locator(".outcome")).to_contain_text("made to somebody who is not in this moment")
    expect(page.locator(".unit > title").last).to_have_text("foe 1, at 65%")


def test_an_address_names_one_fight_or_none(studio):
    moment = {"monster": "bundle", "fight": "seed/1/1", "tick": 2}
    first = studio.ask("play_on", **moment, edits=[{"feature": "self.x", "value": 6}])["fight"]
    moment |= {"fight": first, "tick": 3}
    name = studio.ask("play_on", **moment, edits=[{"feature": "self.health", "value": 2}])["fight"]
    played = studio.ask("fight", monster="bundle", fight=name)
    assert [one["own"] for one in played["frames"][2:4]] == [[18, 6], [2, ANY]]
    with studio_in(studio.folder) as again:
        assert "does not play on from that" in again.refusal("fight", monster="run", fight=name)
        assert again.ask("fight", monster="bundle", fight=name) == played
        assert "no fight" in again.refusal("fight", monster="bundle", fight="changed/x/seed/1/1")

    shutil.rmtree(studio.folder / "bundle")
    altered(ogre() / "bundle", studio.folder / "bundle")
    assert "has new weights" in studio.refusal("explain", **moment, revision=played["revision"])


def test_heat_maps_count_each_recorded_fight_of_the_species_once(studio):
    for monster, seed in (("run", 1), ("run", 1), ("bundle", 2), ("bundle", 1)):
        studio.ask("save_fight", monster=monster, fight=f"seed/{seed}/1")
    saved = studio.folder / "fights"
    text = (saved / "ogre-1.jsonl").read_text()
    (saved / "orphan.jsonl").write_text(text.replace("../run", "../gone"))
    for monster in ("run", "bundle"):
        found = studio.ask("heat", monster=monster, source="recorded")
        assert found["fights"] == 2
        assert {one["file"]: one["why"] for one in found["files"]} == {
            "fights/ogre-1.jsonl": None,
            "fights/ogre-2.jsonl": None,
            "fights/ogre-3.jsonl": "It is a copy of another.",
            "fights/orphan.jsonl": "The monster that played is not in this folder.",
        }


def test_heat_maps_show_where_it_goes_and_what_it_intends(visit):
    page = visit("heat?monster=bundle")
    expect(page.get_by_label("Position").locator(".cell")).to_have_count(8)  # from 10 to 3
    expect(page.locator(".card", has_text="Deaths")).to_contain_text("There was none.")
    expect(page.locator(".intents td[title]").first).to_contain_text("Hunt100%")
    page.get_by_label("From").select_option("recorded")
    expect(page.get_by_role("alert")).to_contain_text("No fight of it is recorded")


def test_the_example_game_is_attacked_inspected_and_edited(visit, studio, tmp_path):
    mine = build_mine(tmp_path / "mine", max_seconds=15)  # Many fights run to the time limit.
    keys = QUICK | {"env.kwargs.command": mine, "stop.updates": 1}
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
