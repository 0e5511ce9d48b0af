import json
import os
import signal
from collections import Counter

import pytest

import tiltyard
from tests.chat_server import chat_server, obeying
from tests.fetch_models import PLANNER
from tests.running import as_arguments, rows, status, told, wait_until
from tests.toy_monsters import (
    JUMPER,
    LEARNING,
    PLODDER,
    SMALL,
    actions,
    need_model,
    plan,
    planned,
    train_monster,
)

FEW = {"generate.scenarios": 2, "generate.variants": 1, "generate.practice": 0}
ONE_ROUND = {"generate.practice": 1}  # for tests that need a trained prior, but no good one


def served(server, role="planner"):
    return {f"teachers.{role}": {"model": "sage", "url": server.url}, "teachers.cache": None}


def executions(trajectories):
    return Counter(one["params"]["execution"] for one in actions(trajectories))


def test_the_search_plays_three_variants_and_records_what_made_them(run):
    made = plan(run, ONE_ROUND | {"generate.scenarios": 4}, PLODDER)
    assert [one["variant"] for one in made] == [0, 1, 2] * 4
    assert len({json.dumps(one["steps"]) for one in made[:3]}) == 3
    assert made[0]["made_by"]["planner"] == "search"
    assert made[0]["made_by"]["lore_version"] in (run / "generate/lore.yaml").read_text()
    assert list(actions(made)[0]) == ["type", "target", "params", "timing", "metadata", "expected"]
    assert (made[0]["won"], made[0]["reward"], made[0]["lore_adherence"]) == (True, 1, 1)
    assert tiltyard.evaluate(run, episodes=4).metrics() == status(run / "generate")["scores"]


def test_a_weakness_in_the_lore_alone_changes_the_plans_where_it_applies(tmp_path):
    def jumps_by_wind(made):
        steps = [step for one in made if not one["variant"] for step in one["steps"]]
        winds = (float(one["prompt"].split("world.wind: ")[1].split()[0]) for one in steps)
        return {
            wind > 0.5
            for wind, one in zip(winds, steps, strict=True)
            if ': "Rash"' in one["reply"] and wind != 0.5
        }

    fearful = plan(tmp_path / "a", ONE_ROUND, f"{JUMPER}\n## Weaknesses\n\nIt dreads a gale.")
    assert jumps_by_wind(plan(tmp_path / "b", ONE_ROUND, JUMPER)) == {False, True}
    assert "Lore: avoid Rash" in json.dumps(fearful)
    plain = plan(tmp_path / "c", lore="# Climber\n\n## Weaknesses\n\nIt dreads a gale.")
    assert jumps_by_wind(plain) == {False}


def test_a_model_is_told_the_lore_and_revises_until_the_game_agrees(tmp_path):
    """This one always says the first thing that its schema allows."""
    with chat_server() as server:
        jumping = plan(tmp_path / "a", FEW | served(server), JUMPER)
        plodding = plan(tmp_path / "b", FEW | served(server), PLODDER)
    assert (set(executions(jumping)), set(executions(plodding))) == ({"Jump"}, {"Up"})
    assert jumping[0]["rejections"][:2] == ["character", "state"]
    assert jumping[0]["made_by"]["planner"] == {
        "model": "sage",
        "adapter": None,
        "temperature": 0.7,
    }
    system, _, _, feedback = next(one["messages"] for one in server.requests if one["messages"][2:])
    assert "behaviour: It jumps." in system["content"]
    assert "goes against the lore" in feedback["content"]
    rates = status(tmp_path / "b/generate")["made"]
    assert (rates["acceptance_rate"], rates["revision_rate"]) == (0.5, 1)


def test_a_model_that_cannot_plan_is_never_replaced_by_the_search(run):
    with chat_server(lambda _: "I would rather not.") as server:
        keys = FEW | served(server) | {"generate.revisions": 2}
        with pytest.raises(tiltyard.BadInput, match="no accepted step"):
            train_monster(run, keys, JUMPER)
    assert [(one["steps"], one["rejections"]) for one in planned(run)] == [([], ["schema"] * 3)] * 2
    assert status(run / "generate")["made"]["given_up_rate"] == 1


@pytest.mark.parametrize(("meant", "repairs"), [("Up", 1), ("Stay", 0)])
def test_the_verifiers_model_may_mend_the_structure_but_not_the_choice(run, meant, repairs):
    other = {"Up": "Stay", "Stay": "Up"}[meant]
    broken = f"<think>So.</think> Climb, Steady: {meant}, else {other}. I expect to go up"
    with (
        chat_server(lambda _: broken) as planner,
        chat_server(lambda request: obeying(request).replace('"down"', '"up"')) as mender,
    ):
        keys = FEW | served(planner) | served(mender, "verifier") | {"generate.most_steps": 1}
        made = plan(run, keys, PLODDER)[0]
    assert (made["repairs"], len(made["steps"])) == (repairs, repairs)


def test_smollm2_held_to_the_schema_gives_steps_that_srl_trains_on(run):
    keys = {
        "teachers.planner.model": need_model(PLANNER),
        "teachers.cache": None,
        "generate.most_steps": 1,
        "eval.episodes": 1,
        "stages": ["generate", "curate", "sft", "srl"],
    }
    train_monster(run, FEW | LEARNING | keys, PLODDER)
    assert status(run / "generate")["made"]["violation_rate"] == 0
    assert [one["metadata"] for one in actions(planned(run))] == [{"because": "model"}] * 2
    assert rows(run / "srl")[0]["train/tokens"] > 0


def test_a_resume_mends_a_torn_file_and_adds_what_one_run_would_have_made(tmp_path, run):
    whole = plan(tmp_path / "whole", ONE_ROUND | {"generate.scenarios": 5}, PLODDER)
    plan(run, ONE_ROUND | {"generate.scenarios": 3}, PLODDER)
    os.truncate(path := run / "generate/trajectories.jsonl", path.stat().st_size - 9)
    assert plan(run, ONE_ROUND | {"generate.scenarios": 5}, JUMPER, resume=True) == whole
    with pytest.raises(tiltyard.BadInput, match=r"cannot change generate\.variants, from 3 to 2"):
        plan(run, ONE_ROUND | {"generate.variants": 2}, resume=True)


@pytest.mark.usefixtures("shared_workers")
def test_planners_on_ray_make_the_same_plans_even_if_one_is_killed(tmp_path, run, launch):
    keys = ONE_ROUND | {"generate.scenarios": 2000, "generate.variants": 2, "generate.actors": 2}
    process = launch("monster", *as_arguments(SMALL | keys), "stages=[generate]", until_rows=0)
    path = run / "generate/status.json"
    wait_until(lambda: path.exists() and len(status(path.parent)["actors"]) == 2)
    os.kill(status(path.parent)["actors"][0]["pid"], signal.SIGKILL)
    assert process.wait() == 0, process.stdout.read()
    assert "Replacing planner" in told(run / "generate", "recovery")[0]
    assert len(planned(run)) == 4000
    assert planned(run)[:400] == plan(tmp_path / "here", keys | {"generate.scenarios": 200})
