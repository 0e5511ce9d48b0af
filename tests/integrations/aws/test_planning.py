"""`aws plan`, which has no credentials and no server here."""

import json
import math
import os
import shutil
import sys
import tarfile
import uuid
from pathlib import Path

import pytest
from botocore.session import get_session
from hypothesis import given
from hypothesis import strategies as st
from statelint.linter import Linter

from tests.running import ROOT, SMALL, as_arguments, cli_here, status, train
from tests.toy_demonstrations import RECORDING
from tests.toy_games import build_mine, write_rules
from tests.toy_text import TINY
from tiltyard.core.errors import BadInput
from tiltyard.integrations.aws import planning
from tiltyard.integrations.aws.instances import PRICES, read_prices
from tiltyard.integrations.aws.planning import Project
from tiltyard.integrations.aws.training_job import read_hyperparameters, write_hyperparameters
from tiltyard.recipes import shipped_recipes
from tiltyard.runs.paths import relocate_paths
from tiltyard.training.keys import read_overrides

LACKING = {  # what these recipes leave to their user
    ("ppo", "dqn"): {"env.id": "CartPole-v1"},
    ("bc",): {"demonstrations": str(RECORDING)},
    ("sac", "td3"): {"env.id": "Pendulum-v1"},
    ("game", "exploiter", "harden", "retrain"): {"env.id": "tiltyard/Arena-v0"},
    ("sft", "srl", "rlvr", "dpo", "srl-rlvr", "sft-srl-rlvr", "dapo", "dr-grpo", "gspo"): TINY,
    ("gsm8k-7b",): {"task.data": TINY["task.data"]},
    ("distil",): TINY | {"policy.teacher": TINY["policy.model"]},
}
IMAGE = "123456789012.dkr.ecr.us-east-2.amazonaws.com/ours:1"
HEADER = "instance,dollars_per_hour,cpus,memory_gib\n"


@pytest.fixture
def plan(command):
    return lambda *arguments: command("plan", *arguments, "--out=plan", "--json")


def written(name):
    return json.loads(Path("plan", name).read_text())


def jobs(found):
    return {job["name"]: job for job in found["estimate"]["jobs"]}


@pytest.mark.parametrize("recipe", [one for one in shipped_recipes() if "bench" not in one])
def test_every_shipped_recipe_has_a_definition_that_statelint_passes(plan, recipe):
    keys = next((keys for names, keys in LACKING.items() if recipe in names), {})
    if recipe in ("refine", "ceiling"):
        keys = {"env.kwargs.lore": str(write_rules(Path.cwd(), {"avoid": "Patrol"}))}
    plan(recipe, *as_arguments(keys))
    definition = written("state-machine.json")
    assert Linter.validate(json.dumps(definition)) == []
    states = definition["States"]
    for task in (state for state in states.values() if state["Type"] == "Task"):
        assert task["Retry"]
        caught = task["Catch"][0]["Next"]
        assert states[states[caught].get("Default", caught)]["Type"] == "Fail"


def test_the_longest_names_are_within_what_aws_allows(plan):
    stage, region = "s" * 64, "ap-southeast-1"
    keys = {"aws.name": "n" * 32, "aws.region": region, "aws.bucket": "b" * 63, "stages": [stage]}
    names = plan("cartpole", *as_arguments(keys))["names"]
    definition = written("state-machine.json")
    assert max(map(len, definition["States"])) <= 80
    assert len(names["states_role"].rpartition("/")[2]) <= 64
    name = definition["States"][stage]["Parameters"]["TrainingJobName.$"].split("'")[1]
    assert len(name.format(uuid.uuid4())) <= 63


def test_statelint_can_fail(plan):
    plan("cartpole")
    assert Linter.validate(Path("plan/state-machine.json").read_text().replace("Next", "Then"))


def test_monster_7b_is_sized_and_uses_all_that_it_rents(plan):
    found = plan("monster-7b")
    sized = jobs(found)
    assert 7.6 * 2 < sized["srl"]["gpu_memory_gb"] <= 24  # its weights alone take the first
    assert (sized["rlvr"]["gpus"], sized["curate"]["gpus"], sized["Evaluate"]["gpus"]) == (8, 0, 0)
    given = written("state-machine.json")["States"]["rlvr"]["Parameters"]["HyperParameters"]
    assert given["stages.rlvr.learner.count"] == given["stages.rlvr.collect.actors"] == "8"
    assert found["warnings"] == []
    fewer = plan("monster-7b", "stages.rlvr.collect.steps=2")
    assert fewer["warnings"] == ["rlvr uses 2 of the 8 GPUs of ml.p4d.24xlarge."]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            "monster-7b stages.srl.policy.dtype=float32",
            "on each GPU, and ml.g5.2xlarge has 24. ml.g6e",
        ),
        (
            "monster-7b stages.srl.aws.instance=ml.m5.4xlarge",
            "srl needs 1 GPUs, and ml.m5.4xlarge has 0",
        ),
        ("monster-7b policy.lora_rank=null", "Nothing in the price table would do"),
        ("cartpole-dqn policy.replay_size=1000000000 aws.instance=ml.m5.xlarge", "GB of memory"),
        ("cartpole aws.instance=ml.g5.2xlarg", "Did you mean ml.g5.2xlarge?"),
        ("cartpole aws.eval_instance=ml.p4d.24xlarge", "no processing jobs on ml.p4d.24xlarge"),
        ("cartpole aws.instanse=x", "Did you mean aws.instance?"),
        ("cartpole aws.bucket=a'b{}", "aws.bucket="),
        ("cartpole aws.include=gone", "aws.include: there is no"),
        ("cartpole aws.redteam.fihgts=20", "Did you mean aws.redteam.fights?"),
        (f"cartpole aws.redteam.side={'a' * 238}", "SageMaker allows it 256 characters"),
        ("cartpole stop.steps=null stop.return=null", "Nothing would end the job"),
        ("cartpole env.id=CartPol-v1", "CartPol"),
        ("cartpole init=gone", "gone is not a run folder"),
        (f"pendulum init={ROOT}/tests/fixtures/format-1/ppo", "this environment has"),
        ("reasoning task.reward=tests.toy_text:lenght", "Did you mean length?"),
        (f"cartpole aws.region=eu-west-1 aws.image={IMAGE}", "aws.image is in us-east-2"),
        ("cartpole --budget=nan", "--budget"),
        ("cartpole --from=gone", "gone is not a run folder"),
        ("reasoning stages.srl.aws.bucket=mine", "aws.bucket is the whole plan's"),
        ("reasoning stages.rlvr.policy.lrr=1", "In the stage rlvr: Unknown key policy.lrr"),
        ("cartpole env.kwargs.render_mode=null targets.a'b.min=1", "The gate cannot read"),
    ],
)
def test_bad_input_leaves_no_plan(command, arguments, cause):
    assert cause in command("plan", *arguments.split(), "--out=plan", code=2).stderr
    assert not Path("plan").exists()


def test_the_users_files_are_packed_and_no_others(plan, tmp_path, monkeypatch):
    Path("aws_envs").mkdir()
    maker = "import gymnasium\ndef make(**_): return gymnasium.make('CartPole-v1')"
    Path("aws_envs/maze.py").write_text(maker)
    for name in ("sim", "map.txt", "notes.txt", ".env", "venv/pyvenv.cfg", "venv/six.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("sim").chmod(0o755)
    (outside := tmp_path / "walls.csv").touch()
    keys = {"env.id": "aws_envs.maze:make", "aws.include": "sim"}
    keys["env.kwargs"] = {"map": "./map.txt", "walls": str(outside), "logs": "s3://logs/a*b"}
    monkeypatch.syspath_prepend(Path.cwd())
    found = plan("ppo", *as_arguments(keys))
    monkeypatch.delitem(sys.modules, "aws_envs.maze")
    with tarfile.open("plan/project.tar") as archive:
        modes = {one.name: one.mode for one in archive}
    copy = f".tiltyard/outside{outside}"
    assert modes == {"aws_envs/maze.py": 0o644, "map.txt": 0o644, "sim": 0o755, copy: 0o644}
    given = written("state-machine.json")["States"]["train"]["Parameters"]["HyperParameters"]
    assert given["env.kwargs.map"] == "/opt/ml/project/map.txt"
    assert given["python_path"] == '["/opt/ml/project"]'
    assert "arn:aws:s3:::logs/a${*}b*" in json.dumps(written("iam-job-policy.json"))

    assert relocate_paths([given["env.kwargs.map"], given["env.kwargs.walls"]]) == [
        str(Path("map.txt").absolute()),
        str(outside),
    ]

    os.utime("map.txt", (0, 0))
    assert plan("ppo", *as_arguments(keys))["project"] == found["project"]
    Path("map.txt").write_text("#")
    assert plan("ppo", *as_arguments(keys))["project"] != found["project"]


def test_links_are_followed_once_and_only_real_plans_stay_out(tmp_path):
    for folder in (Path("assets"), tmp_path / "maps"):
        folder.mkdir()
        (folder / "plan.json").touch()
    Path("assets/maps").symlink_to(tmp_path / "maps")
    Path("assets/round").symlink_to(".")
    (packed := Project()).include({"aws.include": str(Path("assets").absolute())})
    assert sorted(packed.files) == ["assets/maps/plan.json", "assets/plan.json"]


def test_the_example_game_plays_from_its_packed_files_alone(plan, tmp_path):
    build_mine(Path("game"))
    found = plan("game/recipe.yaml")
    assert found["warnings"] == []
    with tarfile.open("plan/project.tar") as archive:
        archive.extractall(tmp_path / "job", filter="data")
    shutil.rmtree("game")
    assert cli_here("game", "check", tmp_path / "job/game/mine")


def test_a_target_that_nothing_measures_is_named_now(plan):
    (warning,) = plan("cartpole", "targets.mean_retrun.min=4")["warnings"]
    assert warning.endswith("so the gate will refuse it. Did you mean mean_return?")


def test_planning_again_keeps_an_edited_definition(plan, command):
    plan("cartpole")
    Path("plan/iam-policy.json").write_text(json.dumps(written("iam-policy.json")))
    plan("cartpole")
    edited = json.dumps(written("state-machine.json") | {"TimeoutSeconds": 60})
    Path("plan/state-machine.json").write_text(edited)
    assert "would lose your edits" in command("plan", "cartpole", "--out=plan", code=2).stderr
    assert Path("plan/state-machine.json").read_text() == edited


def test_what_a_project_refuses(monkeypatch):
    with pytest.raises(BadInput, match="has a password"):
        Project().include({"lore.store": "postgresql://me:secret@db/lore"})
    monkeypatch.setattr(planning, "MAX_FILES", 3)
    with pytest.raises(BadInput, match="over 3 files"):
        Project().include({"aws.include": [str(ROOT / "examples")]})


def test_the_policies_name_their_resources(plan):
    plan("cartpole", "aws.region=eu-west-1", "aws.account=012345678901", "aws.bucket=ours")
    both = written("iam-policy.json")["Statement"] + written("iam-job-policy.json")["Statement"]
    assert not [action for one in both for action in one["Action"] if "*" in action]
    anywhere = [action for one in both if "*" in one["Resource"] for action in one["Action"]]
    assert anywhere == ["ecr:GetAuthorizationToken", "cloudwatch:PutMetricData"]
    for resource in (each for one in both for each in one["Resource"] if each != "*"):
        assert ":012345678901:" in resource or resource.startswith("arn:aws:s3:::ours")
        assert "us-east-1" not in resource


def test_hours_and_cost_follow_an_earlier_run_and_the_edited_prices(plan, command, run):
    train(run)  # 4 updates
    Path(run, "status.json").write_text(json.dumps(status(run) | {"steps": 512, "seconds": 1800}))
    keys = *as_arguments(SMALL), "aws.instance=ml.m5.xlarge", "aws.hosts=2", f"--from={run}"
    job = jobs(plan("ppo", *keys, "stop.steps=5120"))["train"]
    assert (job["hours"], job["basis"]) == (pytest.approx(5.1), "measured")
    assert job["dollars"] == pytest.approx(5.1 * 2 * 0.23)
    assert jobs(plan("ppo", *keys, "stop.updates=4", "env.count=8"))["train"]["hours"] == 1.1
    assert jobs(plan("ppo", *keys, "stop.seconds=360"))["train"]["hours"] == 0.2
    assert jobs(other := plan("dqn", *keys))["train"]["basis"] == "guessed"
    assert "--from has no stage with the policy, model and game of train." in other["warnings"]

    Path("plan/prices.csv").write_text(f"{HEADER}ml.m5.xlarge,100,4,16\n")
    estimate = plan("ppo", *keys, "stop.steps=5120")["estimate"]
    assert estimate["dollars"] == pytest.approx(5.1 * 200 + 0.25 * 100)
    assert (estimate["budget"], estimate["runs_a_month"]) == (5000, 4)
    over = command("plan", "ppo", *keys, "stop.steps=5120", "--budget=1000", "--out=plan")
    assert "One run, at $1,045.00, is over the budget of $1,000 a month." in over.stdout


def test_a_folder_of_other_things_is_left_alone(command):
    Path("notes.txt").touch()
    assert "holds something else" in command("plan", "cartpole", "--out=.", code=2).stderr


def test_sagemaker_has_every_instance_of_the_price_table():
    model = get_session().get_service_model("sagemaker")
    for name, one in read_prices(PRICES).items():
        assert name in model.shape_for("TrainingInstanceType").enum
        assert one.processing == (name in model.shape_for("ProcessingInstanceType").enum)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffPrices\n\nInstance;Dollars per hour;CPUs;Memory_GiB\nML.M5.XLARGE;1,515;4;16\n",
        f"{HEADER}ml.m5.xlarge, $1.515 ,4,16\n,,,\nml.m5.xlarge,1.515,4,16\n",
    ],
)
def test_prices_as_a_spreadsheet_saves_them(text):
    Path("prices.csv").write_text(text)
    assert read_prices(Path("prices.csv"))["ml.m5.xlarge"].dollars_per_hour == 1.515


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("ml.m5.xlarge,cheap,4,16", "line 2: dollars_per_hour='cheap'"),
        ("ml.m5.xlarge,,4,16", "line 2: dollars_per_hour is missing"),
        ('ml.m5.xlarge,1,4,"1,152"', "1,152 could be two numbers"),
        ("ml.m5.xlarge,1,4,1.152", "1.152 could be two numbers"),
        ("ml.m5.xlarge,1,4,16\nml.m5.xlarge,2,4,16", "line 3, gives ml.m5.xlarge again"),
    ],
)
def test_bad_prices(rows, cause):
    Path("prices.csv").write_text(HEADER + rows)
    with pytest.raises(BadInput, match=cause):
        read_prices(Path("prices.csv"))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False).filter(math.isfinite)
    | st.text(max_size=20) | st.sampled_from(["no", "1e-3", "null", '"a"', "[1]", "NaN", ""]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)  # fmt: skip


@given(st.sampled_from(["policy.lr", "task.system", "env.kwargs.Name"]), VALUES)
def test_any_value_survives_as_a_hyperparameter(key, value):
    assert read_hyperparameters(write_hyperparameters({key: value})) == {key: value}


@pytest.mark.parametrize("text", ["!!str a/b.txt", "[{c: !!str ./a}, 'NO', 1e-05]"])
def test_a_text_in_the_form_of_a_path_is_text_in_the_job_too(text):
    keys = read_overrides(f"env.kwargs.name={text}")
    assert read_hyperparameters(write_hyperparameters(keys)) == keys


@pytest.mark.parametrize("text", ["[64, 64]", "[64,64]", '"[64, 64]"'])
def test_a_hyperparameter_may_be_quoted(text):
    assert read_hyperparameters({"policy.hidden": text}) == {"policy.hidden": [64, 64]}


@pytest.mark.parametrize(
    "keys", [{"a": "b" * 2501}, {"a.$": 1}, dict.fromkeys(map(str, range(101)))]
)
def test_what_no_hyperparameter_can_hold(keys):
    with pytest.raises(BadInput, match="in a recipe file"):
        write_hyperparameters(keys)


def test_training_here_ignores_where_it_would_run(run):
    train(run, {"aws.instance": "ml.g5.2xlarge", "stop.updates": 1})
    assert "aws" not in Path(run, "config.yaml").read_text().replace(str(Path.cwd().parent), "")
