"""The comparison at the end of a monster's run, on scenarios that training never saw."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiltyard
from tests.running import cli_here, rows, status
from tests.toy_monsters import PLODDER, TAUGHT, train_monster
from tiltyard.monsters.pipeline.comparison_page import spread_labels, win_interval

# Nobody climbs 30 rungs in ten ticks, and anybody climbs one.
SCENARIOS = "places: {step: {top: 1}}\nheld_out: {places: {tower: {top: 30}}}\n"
SHORT = {"generate.scenarios": 8, "generate.practice": 0, "eval.episodes": 4, "env.count": 4}
COMPARED = {"compare.recipe": "game", "compare.ceiling": True, "compare.episodes": 6}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    run = tmp_path_factory.mktemp("compared") / "run"
    (path := run.with_name("scenarios.yaml")).write_text(SCENARIOS)
    keys = SHORT | COMPARED | {"scenarios": path, "stop.updates": 1}
    keys["stages"] = ["generate", "curate", "sft", "distil"]
    keys["env.kwargs.options"] = {"declaration": TAUGHT.replace("max_seconds: 3", "max_seconds: 1")}
    train_monster(run, keys, PLODDER)
    return run


def test_everyone_is_compared_on_the_held_out_fights_and_trained_on_the_others(compared):
    table = {row["name"]: row for row in status(compared)["comparison"]}
    assert list(table) == ["random", "planner", "sft", "distil", "ceiling", "game"]
    for row in table.values():
        assert (row["success_rate"], row["episodes"]) == (0, 6), row["name"]
        assert row["success_interval"] == pytest.approx([0, 0.3903], abs=1e-4)
    assert table["ceiling"]["lore_adherence"] == 1
    assert status(compared)["held_out"] == ["places"]
    assert status(compared / "generate")["scores"]["success_rate"] == 1
    assert rows(compared / "sft")[-1]["eval/success_rate"] == 1
    page = (compared / "report.html").read_text()
    assert "with places that training never saw" in page
    assert page.count("<circle") == len(table)


def test_eval_plays_the_held_out_fights_on_request(compared):
    def wins(*keys):
        return json.loads(cli_here("eval", compared / "generate", *keys, "--json"))["success_rate"]

    assert (wins(), wins("held_out=true")) == (1, 0)


@pytest.mark.parametrize(
    "keys",
    [
        {"held_out": True},
        {"held_out": True, "stages": ["sft"]},
        {"held_out": True, "stages": ["distil"]},
        {"eval.env.kwargs.held_out": True, "stages": ["distil"]},
    ],
)
def test_no_stage_trains_or_chooses_a_checkpoint_on_them(compared, run, keys):
    start = {"init": compared / "sft"} if "stages" in keys else {}
    with pytest.raises(tiltyard.BadInput, match="kept from training"):
        train_monster(run, keys | start | {"scenarios": compared.with_name("scenarios.yaml")})


def test_after_a_resume_that_changes_the_game_the_baseline_plays_the_new_one(compared, capsys):
    keys = {"compare.ceiling": False, "stages.distil.env.kwargs.settings": {"top": 1}}
    tiltyard.train(None, keys, out=compared, resume=True, local=True)
    assert "The game has changed since" in capsys.readouterr().err
    assert status(compared)["comparison"][-1]["success_rate"] == 1


def test_the_interval_is_wilsons():
    assert win_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=13).map(sorted))
def test_labels_stay_in_the_plot_and_clear_of_each_other(heights):
    placed = spread_labels(heights)
    assert 0 <= placed[0] <= placed[-1] <= 1 + 1e-9
    assert all(upper - lower > 0.0749 for lower, upper in pairwise(placed))
    if all(upper - lower > 0.076 for lower, upper in pairwise(heights)):
        assert placed == pytest.approx(heights)
