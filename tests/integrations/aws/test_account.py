"""`aws run` and `aws status`, with moto interpreting the definition that `aws plan` wrote."""

import json
import shutil
import sys
import tarfile
import threading
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

import tiltyard
from tests.aws_server import ACCOUNT, RequestFailed
from tests.running import ROOT, as_arguments, status
from tests.toy_monsters import JUMPER, SMALL
from tiltyard.core.text_files import to_yaml
from tiltyard.integrations.aws.container import TrainingContainer

FIXTURE = ROOT / "tests/fixtures/format-1/aws-plan"
MEETING = {
    "srl": {"similarity": 0.85},
    "rlvr": {"success_rate": 0.9, "mean_return": 1, "reward_variance": 0.1, "violation_rate": 0},
    "distil": {"success_rate": 0.9, "violation_rate": 0},
    "refine": {"success_rate": 0.9, "violation_rate": 0},
}


def pretending(scores, exploits=0, fails=lambda request: False):
    """Jobs that only leave a trace, and a verdict with these scores."""

    def work(kind, request, root):
        if kind == "evaluate":
            verdict = {"scores": scores, "exploits": exploits, "summary": "It falls short."}
            (root / "processing/evaluation/verdict.json").write_text(json.dumps(verdict))
            return 0, ""
        with (root / "checkpoints/attempts").open("a+") as attempts:
            attempts.write("|")
            attempts.seek(0)
            log = attempts.read()
        (root / "output/failure").write_text("The disk is full.")
        return int(fails(request)), log

    return work


def operations(aws):
    return [name for name, _ in aws.requests]


def packages(aws, name):
    listed = aws.client("sagemaker").list_model_packages(ModelPackageGroupName=f"tiltyard-{name}")
    return listed["ModelPackageSummaryList"]


def test_a_monster_goes_from_its_lore_to_a_registered_model(aws, command, tmp_path, monkeypatch):
    """Every job is the real entry point, which has nothing but what its request gives it."""
    toy = (ROOT / "tests/toy_games.py").read_text()
    Path("aws_ladder.py").write_text(toy.replace("from tests.running import ROOT\n", ""))
    Path("lore.md").write_text(JUMPER)
    rule = {"id": "calm", "when": "world.wind > 0.5", "avoid": "Rash", "reason": "It would fall"}
    Path("rules.yaml").write_text(to_yaml({"version": "2.1", "rules": [rule]}))
    recipe = {"extend": "monster", "stages": ["generate", "curate", "sft", "distil"]} | SMALL
    recipe |= {"env.kwargs.game": "aws_ladder:Ladder", "generate.practice": 20_000}
    recipe |= {"lore.store": "lore.md", "rules.file": "rules.yaml", "aws.local": True}
    recipe |= {"aws.redteam": {"fights": 16, "stalls": 1}}
    Path("climber.yaml").write_text(to_yaml(recipe))
    keys = {"stages.distil.env.count": 8, "stages.distil.targets.success_rate": {"min": 0}}
    command("plan", "climber.yaml", *as_arguments(keys), "--out=plan")
    monkeypatch.delitem(sys.modules, "aws_ladder")
    run = command("run", "plan", "--json")["run"]
    found = command("status", "plan", "--follow", "--json")

    assert operations(aws) == [
        *["CreateTrainingJob"] * 4,
        *("CreateProcessingJob", "GetObject", "CreateModelPackage"),
    ]
    assert {step["state"] for step in found["steps"]} == {"finished"}
    for place, name in enumerate(recipe["stages"]):
        assert aws.logs[place].count("Stage ") == 1
        assert f"Stage {place + 1} of 4: {name}" in aws.logs[place]
    assert found["verdict"]["scores"]["distil"]["episodes"] == 4 * 16
    assert all(key.startswith("climber/rules-2.1/") for key in aws.stored())
    assert f"climber/rules-2.1/runs/{run}/Evaluate/redteam/redteam.json" in aws.stored()

    package = aws.client("sagemaker").describe_model_package(ModelPackageName=found["package"])
    assert package["CustomerMetadataProperties"] == {"rules_version": "2.1", "run": run}
    address = package["InferenceSpecification"]["Containers"][0]["ModelDataUrl"]
    aws.s3.download_file(*address.removeprefix("s3://").split("/", 1), tmp_path / "model.tar.gz")
    with tarfile.open(tmp_path / "model.tar.gz") as model:
        model.extractall(tmp_path / "model", filter="data")
    assert [one["state"] for one in status(tmp_path / "model")["stages"]] == ["finished"] * 4
    again = tiltyard.evaluate(tmp_path / "model", {"seed": 1}, episodes=64)
    assert again.mean_return == found["verdict"]["scores"]["distil"]["mean_return"]


def test_monster_7b_hands_each_stage_the_last_ones_model(aws, command):
    aws.work = pretending(MEETING)
    command("plan", "monster-7b", "--out=plan")
    command("run", "plan")
    printed = command("status", "plan", "--follow").stdout
    jobs = [one for name, one in aws.requests if name == "CreateTrainingJob"]
    types = {one["HyperParameters"]["stage"]: one["ResourceConfig"]["InstanceType"] for one in jobs}
    assert list(types) == ["generate", "curate", "sft", "srl", "rlvr", "distil", "refine"]
    assert (types["srl"], types["rlvr"]) == ("ml.g5.2xlarge", "ml.p4d.24xlarge")
    for earlier, job in pairwise(jobs):
        (channel,) = job["InputDataConfig"]
        assert earlier["TrainingJobName"] in channel["DataSource"]["S3DataSource"]["S3Uri"]
    assert "000000000000" not in json.dumps(aws.requests)
    assert f"Package: arn:aws:sagemaker:us-east-1:{ACCOUNT}:model-package/" in printed
    assert len(packages(aws, "monster-7b")) == 1


@pytest.mark.parametrize(
    ("scores", "exploits", "passes"),
    [
        ({"mean_return": 475, "violation_rate": 0}, 0, True),
        ({"mean_return": 474.9, "violation_rate": 0}, 0, False),
        ({"mean_return": 500, "violation_rate": 0.001}, 0, False),
        ({"mean_return": 500}, 0, False),
        ({"mean_return": 500, "violation_rate": 0}, 1, False),
    ],
)
def test_the_gate(aws, command, scores, exploits, passes):
    aws.work = pretending({"train": scores}, exploits)
    targets = "targets.mean_return.min=475", "targets.violation_rate.max=0"
    command("plan", "cartpole", *targets, "--out=plan")
    command("run", "plan")
    found = command("status", "plan", "--follow", "--json", code=int(not passes))
    assert len(packages(aws, "cartpole")) == passes
    assert found["cause"] == (None if passes else "It falls short.")
    assert found["model"].endswith("/model.tar.gz")


def test_a_failed_job_is_tried_again_from_its_checkpoints_and_so_is_a_resume(aws, command):
    aws.work = pretending({}, fails=lambda request: True)
    command("plan", "cartpole", "--out=plan")
    first = command("run", "plan", "--json")
    failed = command("status", "plan", "--follow", code=1).stdout
    assert aws.logs == ["|", "||", "|||"]
    assert "attempt 3" in failed
    assert "Cause: The disk is full." in failed
    assert set(operations(aws)) == {"CreateTrainingJob"}

    aws.work = pretending({})
    command("plan", "cartpole", "aws.disk_gb=200", "--out=plan")
    resumed = command("run", "plan", "--resume")
    assert resumed.stderr == "Updated the state machine tiltyard-cartpole.\n"
    assert command("status", "plan", "--follow", "--json")["run"] == first["run"]
    assert aws.logs[3] == "||||"
    assert aws.requests[3][1]["ResourceConfig"]["VolumeSizeInGB"] == 200
    assert command("status", "plan", f"--execution={first['execution']}", code=1)


def test_only_what_may_pass_is_tried_again(aws, command):
    faults = [RequestFailed("ThrottlingException", "Rate exceeded")] * 2
    faults += [RequestFailed("ValidationException", "Invalid VolumeSizeInGB")]

    def refusing(kind, request, root):
        raise faults.pop(0)

    aws.work = refusing
    command("plan", "cartpole", "aws.retries=1", "--out=plan")
    command("run", "plan")
    assert "Cause: Invalid VolumeSizeInGB" in command("status", "plan", "--follow", code=1).stdout
    assert operations(aws) == ["CreateTrainingJob"] * 3

    def taking_bad_input(kind, request, root):
        with suppress(tiltyard.BadInput), TrainingContainer(root).reporting_failure():
            raise tiltyard.BadInput("There is no module maze.")
        return 2, ""

    aws.work = taking_bad_input
    command("run", "plan")
    assert "no module maze" in command("status", "plan", "--follow", code=1).stdout
    assert operations(aws) == ["CreateTrainingJob"] * 4


def test_a_plan_of_format_1_runs(aws, command):
    aws.work = pretending({"train": {"mean_return": 500}})
    command("run", shutil.copytree(FIXTURE, "plan"))
    assert command("status", "plan", "--follow", "--json")["status"] == "SUCCEEDED"


def test_an_execution_with_no_input_names_its_own_run(aws, command):
    aws.work = pretending({})
    command("plan", "cartpole", "--out=plan")
    machine = command("run", "plan", "--json")["arn"].replace(":execution:", ":stateMachine:")
    command("status", "plan", "--follow")
    states = aws.client("stepfunctions")
    states.start_execution(stateMachineArn=machine.rpartition(":")[0], name="by-hand", input="{}")
    assert (
        command("status", "plan", "--follow", "--json", "--execution=by-hand")["run"] == "by-hand"
    )


def test_a_stopped_job_ends_the_execution(aws, command):
    aws.work, aws.ending = pretending({}), "Stopped"
    command("plan", "cartpole", "--out=plan")
    command("run", "plan")
    assert "train was stopped" in command("status", "plan", "--follow", code=1).stdout
    assert operations(aws) == ["CreateTrainingJob"]


def test_plans_of_one_name_keep_to_their_own_executions(aws, command):
    second_attempt, released = threading.Event(), threading.Event()

    def fails(request):
        if aws.logs:
            second_attempt.set()
            released.wait(60)
        return not aws.logs

    aws.work = pretending({}, fails=fails)
    for folder in ("one", "other"):
        command("plan", "cartpole", f"--out={folder}")
    first = command("run", "one", "--json")["execution"]
    try:
        assert second_attempt.wait(60)
        assert "Its last attempt: The disk is full." in command("status", "one").stdout
        assert f"is still running {first}" in command("run", "other", code=2).stderr
    finally:
        released.set()
    command("status", "one", "--follow")
    second = command("run", "other", "--json")["execution"]
    assert command("status", "other", "--follow", "--json")["execution"] == second
    assert command("status", "one", "--json")["execution"] == first


@pytest.mark.parametrize(
    ("planned", "flags", "cause"),
    [
        (["aws.account=1111-2222-3333"], [], "for the account 111122223333"),
        (["--budget=0.01"], [], r"over the budget of $0.01 a month. --force"),
        ([f"aws.image={ACCOUNT}.dkr.ecr.us-east-1.amazonaws.com/other:1"], [], "There is no image"),
        ([], ["--resume"], "tiltyard-cartpole has not been run in us-east-1"),
    ],
)
def test_a_refusal_makes_nothing(aws, command, planned, flags, cause):
    command("plan", "cartpole", *planned, "--out=plan")
    assert cause in command("run", "plan", *flags, code=2).stderr
    assert not aws.s3.list_buckets()["Buckets"]
    assert not aws.client("iam").list_roles()["Roles"]


def test_without_credentials_or_a_plan(aws, command, monkeypatch):
    assert "has no plan.json" in command("status", "plan", code=2).stderr
    command("plan", "cartpole", "--out=plan")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "Unable to locate credentials" in command("run", "plan", code=2).stderr
