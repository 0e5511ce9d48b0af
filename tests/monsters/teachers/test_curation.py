import json
import random

import pyarrow.parquet as pq
import pytest

from tests.running import cli_here
from tiltyard import BadInput
from tiltyard.monsters.policy.game_task import PlannerDataset
from tiltyard.monsters.teachers.curation import curate_data


def step(prompt, intent="Climb", **marks):
    action = {
        "type": intent,
        "target": "",
        "params": {},
        "timing": {},
        "metadata": {},
        "expected": {},
    }
    reply = f"<think>So.</think><action>{json.dumps(action)}</action>"
    return {"prompt": prompt, "reply": reply, **marks}


def fight(seed, *steps, **rest):
    who = {"format": 1, "game": "Ladder", "species": "imp", "family": "imps", "made_by": {}}
    where = {"scenario": f"s{seed}", "seed": seed, "settings": {}, "variant": 0}
    return who | where | {"steps": steps or [step(f"at {seed}")]} | rest


@pytest.fixture
def curate(tmp_path):
    def made(fights, *keys):
        file = tmp_path / "made.jsonl"
        file.write_text("\n".join(map(json.dumps, fights)))
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        card = json.loads(cli_here("data", "curate", file, *keys, "--out", out, "--json"))
        return card, {path.stem: pq.read_table(path).to_pylist() for path in out.glob("*.parquet")}

    return made


def test_the_card_says_what_was_dropped_and_why(curate):
    card, tables = curate(
        [
            *map(fight, range(10)),
            fight(0),
            fight(1, step("at 1"), step("x: 0.51"), step("X:  0.49"), variant=1),
            fight(2, step("off", trial=True), step("bad", worse=True), variant=1),
            fight(3, {"prompt": "p", "reply": "no action"}),
            fight(-1),
        ]
    )
    assert {(one["what"], one["why"]): one["count"] for one in card["dropped"]} == {
        ("trajectories", "invalid"): 2,
        ("trajectories", "exact duplicate"): 1,
        ("steps", "exact duplicate"): 1,
        ("steps", "near duplicate"): 1,
        ("steps", "a trial, not the planner's choice"): 1,
        ("steps", "clearly worse than another move"): 1,
    }
    assert card["dropped"][0]["examples"][1].startswith("made.jsonl, line 15: seed")
    assert len(tables["train"]) + len(tables["held_out"]) == 11


def test_no_scenario_is_on_both_sides_and_the_version_is_the_contents(curate):
    fights = [fight(n % 20, step(f"at {n}"), variant=n // 20) for n in range(60)]
    card, tables = curate(fights, "curate.held_out=0.25")
    train, held = ({row["scenario"] for row in tables[part]} for part in ("train", "held_out"))
    assert (len(train), len(held), train & held) == (15, 5, set())
    shuffled = random.Random(0).sample(fights, 60)
    assert curate(shuffled, "curate.held_out=0.25")[0]["version"] == card["version"]
    assert curate(fights[1:], "curate.held_out=0.25")[0]["version"] != card["version"]


@pytest.mark.parametrize("kind", ["species", "intents"])
def test_no_group_keeps_more_than_the_ratio_times_the_median(curate, kind):
    def of_group(seed, name):
        own = {"species": name} if kind == "species" else {}
        return fight(seed, step(f"at {seed}", "Climb" if own else name), **own)

    names = ["a"] * 100 + ["b"] * 10 + ["c"] * 10
    card, _ = curate(list(map(of_group, range(120), names)), "held_out=0.001", "ratio=2")
    assert card[kind]["a"] == 2 * max(card[kind]["b"], card[kind]["c"])


def test_one_long_scenario_does_not_swamp_the_rest(curate):
    long = fight(0, *(step(f"far {n}") for n in range(15)))
    _, tables = curate([long, *map(fight, range(1, 20))], "held_out=0.001")
    assert [row["scenario"] for row in tables["train"]].count("s0") == 3


def test_a_pair_is_where_a_better_and_a_worse_variant_part(curate):
    def variants(seed):
        same = step(f"start {seed}")
        yield fight(seed, same, step(f"fork {seed}", "Rest", trial=True), reward=0, variant=1)
        yield fight(seed, same, step(f"fork {seed}"), reward=1)

    (pair,) = curate([*variants(0), *variants(1)])[1]["pairs"]  # the other is held out
    assert pair["prompt"].startswith("fork")
    assert ("Climb" in pair["chosen"], "Rest" in pair["rejected"]) == (True, True)


def test_what_cannot_make_a_data_set_is_refused_and_leaves_nothing(tmp_path):
    file, out = tmp_path / "made.jsonl", tmp_path / "out"
    for fights, cause in [
        ([{"prompt": "2 + 2"}], "has no trajectory to keep"),
        ([fight(0)], "two scenarios"),
        ([fight(0, format=2)], "needs a newer Tiltyard"),
    ]:
        file.write_text("\n".join(map(json.dumps, fights)))
        with pytest.raises(BadInput, match=cause):
            curate_data([str(file)], str(out), None)
    assert not out.exists()


def test_files_of_two_versions_are_not_mixed(curate, tmp_path):
    curate(list(map(fight, range(3)))), curate(list(map(fight, range(4))))
    (tmp_path / "out1/train.parquet").replace(tmp_path / "out2/train.parquet")
    with pytest.raises(BadInput, match="is not of the version"):
        PlannerDataset(str(tmp_path / "out2")).steps("train")
