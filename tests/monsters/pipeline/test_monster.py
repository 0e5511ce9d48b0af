"""The whole pipeline, on the ladder."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml

import tiltyard
from tests.running import ROOT, cli_here, rows, status
from tests.toy_games import JUMP, UP, build_mine, ladder
from tests.toy_gpus import GB, pretend_gpu
from tests.toy_monsters import JUMPER, LEARNING, PLODDER, TAUGHT, planned, train_monster
from tiltyard.monsters.bundles.exporting import data_provenance
from tiltyard.monsters.pipeline.families import FamilyStore
from tiltyard.monsters.playtest.simulation import load_monster
from tiltyard.monsters.studio.folder import StudioFolder, list_contents
from tiltyard.monsters.workloads.config import GameRun
from tiltyard.monsters.workloads.distil import DistilWorkload
from tiltyard.policies.gpu import GPU
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.base import Machine, make_plan

STAGES = ["generate", "curate", "sft", "srl", "rlvr", "distil", "refine"]


@pytest.fixture(scope="module")
def plodder(tmp_path_factory):
    run = tmp_path_factory.mktemp("plodder") / "run"
    keys = {"families.store": run.with_name("families"), "compare.recipe": "game"}
    train_monster(run, LEARNING | keys | {"generate.practice": 1, "samples.groups": 1}, PLODDER)
    return run


def actions_taken(run):
    agent, env, taken = tiltyard.load(run), ladder(declaration=TAUGHT), set()
    for seed in range(5):
        (seen, info), is_over = env.reset(seed=seed), False
        while not is_over:
            taken.add(action := int(agent.act(seen, info["action_mask"])))
            seen, _, *ended, info = env.step(action)
            is_over = any(ended)
    return taken


def weights(run):
    return RunFolder.existing(run).checkpoints.choose("best").weights


def test_every_stage_is_evaluated_and_set_beside_the_others(plodder):
    for stage in STAGES:
        found = json.loads(cli_here("eval", plodder / stage, "--json"))
        assert found.keys() >= {"mean_return", "violation_rate", "success_rate"}
        assert ("similarity" in found) == (stage != "refine")
        assert (found["violation_rate"], found["lore_adherence"]) == (0, 1), stage
        assert found["success_rate"] == 1
        assert stage not in STAGES[2:6] or found["similarity"] > 0.9
    compared = {row["name"]: row for row in status(plodder)["comparison"]}
    assert list(compared) == ["random", "planner", *STAGES[2:], "game"]
    assert compared["random"]["success_rate"] < 1
    assert compared["random"]["lore_adherence"] is not None
    page = (plodder / "report.html").read_text()
    assert 'href="baseline/report.html"' in page
    assert page.index('"srl, update 1"') < page.index('"rlvr, update 1"')


def test_the_stages_that_sample_save_samples_and_a_family_gets_none(plodder):
    assert {path.parent.name for path in plodder.parent.rglob("samples.parquet")} == {"srl", "rlvr"}
    for name in STAGES[3:5]:
        (step,) = RunFolder(plodder / name).read_samples().groups(1)
        assert (step.expected.endswith("</action>"), step.samples[0].turns) == (True, 1)


def test_the_studio_and_a_bundle_know_what_the_later_stages_came_from(plodder):
    assert sorted(list_contents(StudioFolder(plodder)).language_models) == sorted(STAGES[2:5])
    loaded = load_monster(plodder)
    origin, version = loaded.find_origin(), status(plodder / "curate")["version"]
    assert data_provenance(origin.config, origin.run)["data_set"] == version
    assert loaded.pipeline == plodder


def test_a_habit_in_the_lore_alone_changes_the_distilled_policy(plodder, run):
    keys = {"stages": ["generate", "curate", "sft", "distil"], "generate.practice": 1}
    train_monster(run, LEARNING | keys, JUMPER)
    assert (actions_taken(plodder), actions_taken(run)) == ({UP}, {JUMP})


def test_the_teacher_takes_a_gpu_where_it_can_and_otherwise_says_why_not(plodder, monkeypatch):
    def placed(free=80, **keys):
        values = RunFolder.existing(plodder / "distil").read_config()
        config = GameRun.build(values).changed("collect", actors=3, gpus=keys.pop("gpus", 0))
        config = config.changed("policy", teacher=str(plodder / "rlvr")).changed("learner", **keys)
        plan = make_plan(
            DistilWorkload(config), machine=Machine(probe_gpu=lambda _: GPU(free * GB, 80 * GB))
        )
        return (
            plan.teacher.blueprint.memory.device,
            plan.collectors()[0].resources,
            " ".join(plan.notes),
        )

    assert placed(gpus=1) == ("cuda", {"GPU": 1}, "")  # from a head that has none
    if torch.cuda.is_available():
        return
    assert placed() == ("cpu", {}, "")  # so small a teacher is no news
    monkeypatch.setattr("tiltyard.monsters.workloads.distil.GPU_FROM_PARAMETERS", 1000)
    assert "The teacher runs on the CPU. This machine has no GPU" in placed()[2]
    pretend_gpu(monkeypatch)
    assert placed() == ("cuda", {"GPU": 0.3333}, "")
    for keys, why in [({"device": "cuda"}, "learners have every GPU"), ({"free": 3}, "1.0 GB is")]:
        device, resources, note = placed(**keys)
        assert (device, resources, why in note) == ("cpu", {}, True)


def test_illegal_proposals_are_counted_and_teach_nothing(plodder, run):
    train_monster(run, {"stages": ["sft", "distil"], "init": plodder / "curate"})
    assert rows(run / "sft")[-1]["eval/violation_rate"] == 1
    assert rows(run / "sft")[-1]["eval/lore_adherence"] == 0  # whatever stood in for it
    first = rows(run / "distil")[0]
    assert (first["train/teacher_violation_rate"], first["train/labelled"]) == (1, 0)


def test_a_stage_runs_alone_and_resumes_after_its_whole_run_has_moved(plodder, tmp_path):
    train_monster(tmp_path / "old", {"stages": ["curate", "srl"], "init": plodder / "generate"})
    moved = (tmp_path / "old").rename(tmp_path / "new")
    tiltyard.train(None, {"stop.updates": 3}, out=moved, resume=True, local=True, quiet=True)
    assert [row["update"] for row in rows(moved / "srl")] == [1, 2, 3]
    assert tiltyard.evaluate(moved).details["similarity"] is not None


def test_a_resume_refuses_a_key_for_a_stage_that_it_has_gone_past(plodder):
    with pytest.raises(tiltyard.BadInput, match="is for the stage generate"):
        tiltyard.train(None, {"generate.scenarios": 50}, out=plodder, resume=True, local=True)
    assert status(plodder)["state"] == "finished"


def test_a_weakness_in_the_lore_alone_changes_the_distilled_policy(tmp_path):
    def jumps(name, lore):
        keys = LEARNING | {"stages": ["generate", "curate", "sft", "distil", "refine"]}
        keys |= {"env.kwargs.options": {"declaration": TAUGHT.replace("> 0.5", ">= 0")}}
        train_monster(tmp_path / name, keys, lore)
        return JUMP in actions_taken(tmp_path / name)

    assert jumps("bold", "# Climber\n\nIt is thin.")
    assert not jumps("fearful", "# Climber\n\nIt is thin. It fears the wind.")
    policies = [status(tmp_path / name / "refine")["policy"] for name in ("bold", "fearful")]
    assert policies == ["ppo", "ppo-lagrangian"]  # The first lore has no behaviour.
    alone = {"stages": ["refine"], "init": tmp_path / "bold/distil", "stop.updates": 1}
    alone["env.kwargs.options"] = {"declaration": TAUGHT.replace("> 0.5", ">= 0")}
    train_monster(tmp_path / "alone", alone)
    assert status(tmp_path / "alone/refine")["policy"] == "ppo"


def test_training_from_the_runs_own_config_repeats_it(tmp_path, run):
    train_monster(run, {"stages": STAGES[:3], "generate.practice": 0}, PLODDER)
    assert str(run / "curate") not in (run / "config.yaml").read_text()
    tiltyard.train(run / "config.yaml", out=tmp_path / "again", local=True, quiet=True)
    assert planned(tmp_path / "again") == planned(run)
    np.testing.assert_equal(weights(tmp_path / "again"), weights(run))


def test_dpo_learns_from_the_curated_pairs(run):
    keys = {"stages": ["generate", "curate", "dpo"], "env.kwargs.settings": {"top": 30}}
    train_monster(
        run, keys | {"generate.practice": 1, "stop.updates": 4, "policy.lr": 1e-3}, PLODDER
    )
    losses = [row["train/loss"] for row in rows(run / "dpo")]
    assert losses[-1] < losses[0] == pytest.approx(np.log(2), abs=1e-4)


def test_refining_keeps_nearer_its_start_with_a_larger_coefficient(plodder, tmp_path):
    def drift(coefficient):
        keys = {
            "stages": ["refine"],
            "init": plodder / "distil",
            "stop.updates": 6,
            "env.count": 16,
        }
        keys |= {"policy.start_kl_coef": coefficient, "policy.entropy_coef": 2, "policy.lr": 3e-3}
        train_monster(out := tmp_path / str(coefficient), keys, recipe="monster-refined")
        return rows(out / "refine")[-1]["train/start_kl"]

    assert drift(20) < drift(0.001) / 3


def test_a_family_starts_from_the_nearest_and_leaves_it_unchanged(plodder, tmp_path, run):
    store = shutil.copytree(plodder.with_name("families"), tmp_path / "families")
    (first,), prompt = planned(plodder)[:1], planned(plodder)[0]["steps"][0]["prompt"]
    assert tiltyard.Families(store).load("Climber").generate(prompt).endswith("</action>")
    said = tiltyard.Families(store).load(first["family"]).generate(prompt)

    keys = {"families.store": store, "families.start": "nearest", "stages": STAGES[:3]}
    keys |= {"env.kwargs.options": {"declaration": TAUGHT.replace("climber:", "Imp:")}}
    train_monster(run, keys | {"policy.lr": 1e-4, "seed": 1}, PLODDER.replace("Climber", "Imp"))
    assert rows(run / "sft")[0]["train/loss"] < rows(plodder / "sft")[0]["train/loss"] / 3
    listed = json.loads(cli_here("families", "list", store, "--json"))["families"]
    assert list(listed) == ["climber", "imp"]
    assert tiltyard.Families(store).load("climber").generate(prompt) == said
    np.testing.assert_equal(weights(store / "climber"), weights(plodder / "rlvr"))

    with pytest.raises(tiltyard.BadInput, match="share one backbone"):
        train_monster(tmp_path / "other", keys | {"policy.lora_rank": 4})


def test_a_store_compares_the_layers_and_the_quantisation_and_reads_an_older_card(tmp_path):
    older = {"model": "base", "model_kwargs": {}, "lora_rank": 4, "lora_alpha": 8}
    (tmp_path / "imp").mkdir()
    (tmp_path / "imp/family.json").write_text(json.dumps({"format": 1, "backbone": older}))
    FamilyStore(tmp_path).check(older | {"quantize": None, "lora_targets": None}, None)
    for key, value in (("quantize", "4bit"), ("lora_targets", ["q_proj"])):
        with pytest.raises(tiltyard.BadInput, match=f"policy.{key}=null.*share one backbone"):
            FamilyStore(tmp_path).check(older | {key: value}, None)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"stages.rlvr.policy.lrr": 1}, "In the stage rlvr: Unknown key policy.lrr"),
        ({"stages.generate.policy.lr": 1}, "The stage generate takes no policy.lr"),
        ({"stages.srl.policy.lora_rank": 2}, "srl cannot take over the weights of sft"),
        ({"generate.scenario": 1}, "Did you mean generate.scenarios"),
        ({"lore.store": "missing.sqlite"}, "There is no lore store"),
        ({"teachers.planner.url": "http://127.0.0.1:1"}, "needs a model"),
        ({"families.start": "nearest"}, "needs families.store"),
        ({"stages": ["srl"]}, "task.data is missing"),
        ({"stages": ["generate", "srl"]}, "follows the stage curate"),
        ({"env.kwargs.flat": True}, "plays the full game"),
    ],
)
def test_what_any_stage_would_refuse_is_refused_before_the_first_starts(run, keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        train_monster(run, keys)
    assert not (run / "config.yaml").exists()


def test_plans_from_another_game_are_refused(plodder, run):
    keys = {"stages": ["srl"], "init": plodder / "sft", "env.kwargs.settings": {"top": 1}}
    keys["env.kwargs.options"] = {"declaration": TAUGHT.replace("world.wind]", "world.time]")}
    with pytest.raises(tiltyard.BadInput, match="go otherwise in this game"):
        train_monster(run, keys)


def test_the_example_game_goes_through_the_same_pipeline(tmp_path, run):
    build_mine(tmp_path, max_seconds=4)
    keys = {"generate.scenarios": 3, "generate.practice": 0, "eval.episodes": 2, "stop.updates": 1}
    keys |= {"collect.steps": 8, "env.count": 4, "compare.recipe": None}
    keys |= {"policy.practice": 64, "policy.head_start": 0}
    keys["policy.model_kwargs"] = {"width": 64, "layers": 1}
    tiltyard.train(tmp_path / "monster.yaml", keys, out=run, local=True, quiet=True)
    assert [stage["state"] for stage in status(run)["stages"]] == ["finished"] * 7
    assert len(yaml.safe_load((run / "distil/lore.yaml").read_text())["rules"]) >= 2


def test_what_was_stored_in_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/monster.tar.xz", tmp_path)
    tiltyard.approve(tmp_path / "run")
    run, stored = tmp_path / "run", status(tmp_path / "run")["comparison"]
    for stage, row in zip(["generate", "sft", "distil"], stored[1:], strict=True):
        found = tiltyard.evaluate(run / stage, episodes=row["episodes"]).metrics()
        assert found["success_rate"] == row["success_rate"]
        assert found["similarity"] == pytest.approx(row["similarity"], abs=0.02)
    card = json.loads(cli_here("data", "curate", run, "--out", tmp_path / "data", "--json"))
    assert card["version"] == status(run / "curate")["version"]
    prompt = planned(run)[0]["steps"][0]["prompt"]
    assert '"type": "Climb"' in tiltyard.Families(tmp_path / "families").load("climber").generate(
        prompt
    )
    tiltyard.train(
        None, {"stages.distil.stop.updates": 9}, out=run, resume=True, local=True, quiet=True
    )
    assert rows(run / "distil")[-1]["update"] == 9
