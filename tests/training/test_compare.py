"""`tiltyard compare` on folders whose scores are known."""

import json
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import ROOT, cli_here, train
from tests.s3_server import serving_s3
from tests.toy_runs import write_run, write_seeds
from tests.toy_trials import QUICK
from tiltyard.cli.main import app
from tiltyard.training.keys import nest

STORED = ROOT / "tests/fixtures/format-1"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def summary(*runs, fields=("label", "scores"), **options):
    groups = tiltyard.compare(*runs, **options).groups
    return [tuple(group[field] for field in fields) for group in groups]


def test_the_steady_config_beats_one_with_a_lucky_seed(tmp_path):
    write_seeds(tmp_path / "runs", "lucky", [1, 2, 4, 8, 100])
    write_seeds(tmp_path / "runs", "steady", [6, 7, 8], {"policy.lr": 0.2})
    printed = json.loads(cli_here("compare", "runs", "--json"))
    steady, lucky = printed["groups"]
    assert (steady["label"], steady["values"]) == ("policy.lr=0.2", {"policy.lr": 0.2})
    assert (lucky["seeds"], lucky["mean"]) == ([0, 1, 2, 3, 4], 23)
    assert [lucky["iqm"], *lucky["interval"]] == pytest.approx([14 / 3, 4 / 3, 208 / 3])
    assert "overlap" in printed["notes"][-1]
    assert printed["report"] == str(tmp_path / "runs/comparison.html")

    lines = cli_here("compare", *sorted((tmp_path / "runs").iterdir()), "--mode", "min").split("\n")
    assert [" ".join(line.split()) for line in lines[2:4]] == [
        "policy.lr=0.1 5 23 4.66667 1.33333 to 69.3333 20 finished",
        "policy.lr=0.2 3 7 7 6 to 8 20 finished",
    ]


def test_a_run_scores_its_last_evaluation_and_two_seeds_give_no_interval(tmp_path):
    runs = [write_run(tmp_path / f"{n}", [1, 900, n, None], {"seed": n}).path for n in (2, 4)]
    result = tiltyard.compare(runs)
    (group,) = result.groups
    assert (group["scores"], group["iqm"], group["interval"]) == ([2, 4], 3, None)
    assert (result.notes, result.report) == (["An interval needs at least 3 seeds."], None)


def test_real_runs_group_whatever_their_machinery_and_resumes_unless_they_were_steered(tmp_path):
    keys = QUICK | {"stop.updates": 3}
    train("a", keys)
    train("b", keys | {"seed": 1, "stop.updates": 2, "collect.actors": 2, "eval.episodes": 2})
    train("c", keys | {"seed": 2, "stop.updates": 1, "checkpoint.keep": 1})
    cli_here("set", "c", "policy.lr=0.5")
    for name in "bc":
        tiltyard.train(None, ["stop.updates=3"], out=name, resume=True, local=True, quiet=True)
    assert summary(tmp_path, fields=("label", "seeds")) == [
        ("ppo", [0, 1]),
        ('changed=["policy.lr=0.5"]', [2]),
    ]


def test_seeds_that_a_callback_steers_each_in_its_own_way_form_one_group(tmp_path):
    named = {"callbacks": ["hooks:Plateau"]}
    for name, seed, keys, rates in [
        *(("a", 0, {}, []), ("b", 0, {}, [0.5]), ("c", 1, {}, [0.3, 0.2])),
        *(("d", 0, named, []), ("e", 1, named, [0.5])),
    ]:
        run = write_run(tmp_path / name, [1], keys | {"seed": seed}, defaults={"callbacks": []})
        for rate in rates:
            message = f"policy.lr={rate}, by a callback"
            run.events.append({"update": 1, "kind": "set", "message": message})
    groups = tiltyard.compare(tmp_path).groups
    names = ["".join(run["name"] for run in group["runs"]) for group in groups]
    assert names == ["a", "bc", "de"]


def test_a_note_says_why_seeds_with_an_instance_each_are_not_grouped(tmp_path):
    for seed in (0, 1):
        write_run(tmp_path / str(seed), [1], {"seed": seed, "env.id": f"m:Maze (object {seed})"})
    assert "different objects as env.id" in tiltyard.compare(tmp_path).notes[0]


def test_a_key_from_a_later_release_parts_runs_only_where_it_changes_something(tmp_path):
    new = {"policy.share": 0.5, "policy.loss_aggregation": "token"}
    write_run(tmp_path / "old", [9])
    write_run(tmp_path / "new", [9], {"seed": 1}, defaults=new)
    write_run(tmp_path / "same", [9], {"seed": 2, "policy.share": 0.5}, defaults=new)
    write_run(tmp_path / "off", [9], {"seed": 3, "policy.decay": None}, defaults=new)
    write_run(tmp_path / "given", [3], {"policy.share": 0.9}, defaults=new)
    write_run(tmp_path / "argument", [2], {"env.kwargs.wind": False}, defaults=new)
    write_run(tmp_path / "moved", [1], defaults=new | {"policy.loss_aggregation": "sequence"})
    assert [(group["seeds"], group["values"]) for group in tiltyard.compare(".").groups] == [
        ([0, 1, 2, 3], new),
        ([0], new | {"policy.share": 0.9}),
        ([0], new | {"env.kwargs.wind": False}),
        ([0], new | {"policy.loss_aggregation": "sequence"}),
    ]


@pytest.mark.parametrize(
    ("given", "stored"),
    [({"self_play": True}, {"self_play.enabled": True}), ({"teams.red": "a"}, {"teams.red": "a"})],
)
def test_a_key_that_is_stored_only_when_in_use_is_not_taken_for_a_default(tmp_path, given, stored):
    write_run(tmp_path / "plain", [1])
    run = write_run(tmp_path / "other", [2], given | {"seed": 1})
    run.write_config(nest(run.read_config(), stored), run.read_origin())
    assert summary(".", fields=["scores"]) == [([2],), ([1],)]


def test_labels_are_short_and_different_and_each_task_stands_alone(tmp_path):
    many = {f"policy.key{number}": number + 1 for number in range(9)}
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [2], many | {"policy.name": "dqn"})
    write_run(tmp_path / "c", [9], {"env.id": "Other-v0"})
    assert summary(".", fields=("task", "label")) == [
        ("Maze-v0", "policy.name=dqn"),
        ("Maze-v0", "policy.name=ppo"),
        ("Other-v0", "ppo"),
    ]
    assert "differ in 9 more keys" in tiltyard.compare(".").notes[0]
    for name in "de":
        write_run(tmp_path / name, [1], {"env.kwargs.text": name + "x" * 99})
    (first,), (second,) = summary("d", "e", fields=["label"])
    assert (len(first), second) == (len("env.kwargs.text=") + 40, f"{first} (2)")


def test_runs_that_failed_or_lag_or_have_no_score_are_named_and_do_not_count(tmp_path):
    write_seeds(tmp_path, "done", [8, 10])
    write_run(tmp_path / "slow", [0, 0, 3], {"seed": 2}, state="stopped")
    live = write_run(tmp_path / "live", [1], {"seed": 3}, state="running")
    write_run(tmp_path / "killed", [0, 99], {"seed": 4}, state="running")
    write_run(tmp_path / "early", [None], {"seed": 5}, state="stopped")
    write_run(tmp_path / "whole", [2], {"policy.lr": 0.2})
    write_run(tmp_path / "nothing", [], {"policy.lr": 0.3}, state="failed")
    write_run(tmp_path / "torn", [1], {"seed": 6}).config_path.write_text("[")
    with live.claim(resume=True):
        result = tiltyard.compare(".", out="page.html")
    assert [(one["scores"], one["state"]) for one in result.groups] == [
        ([2], "finished"),
        ([8, 10, 3], "running"),
        ([], "failed"),
    ]
    assert result.notes[0].startswith("torn is left out.")
    assert result.notes[1:4] == [
        "live does not count, since it is running at 10 steps.",
        "killed does not count, since it failed.",
        "early does not count, since it has no eval/mean_return.",
    ]


def test_a_run_or_a_seed_that_is_given_twice_counts_once(tmp_path):
    write_run(tmp_path / "short", [5], state="stopped")
    write_run(tmp_path / "long", [5, 7])
    (tmp_path / "link").symlink_to("long")
    result = tiltyard.compare("short", "long", "link", tmp_path)
    assert [group["scores"] for group in result.groups] == [[7]]
    assert result.notes[:-1] == ["short is left out, since long has its config and its seed."]


def test_stored_runs_of_format_1_compare_with_stages_text_and_a_sweep(tmp_path):
    assert summary(STORED / "sweep") == [
        ("env.kwargs.pay=2 policy.lr=0.003157", [2]),
        ("env.kwargs.pay=1 policy.lr=0.0003219", [1]),
    ]
    result = tiltyard.compare(STORED, out="page.html")
    names = [run["name"].rpartition("/")[2] for one in result.groups for run in one["runs"]]
    assert {"dqn", "ppo", "racing", "rlvr", "srl-rlvr", "from-rllib"} < set(names)

    text = tiltyard.compare(STORED / "srl-rlvr/srl", STORED / "srl-rlvr", STORED / "srl-rlvr/rlvr")
    assert (text.metric, len(text.groups)) == ("eval/success_rate", 2)

    other = shutil.copytree(STORED / "srl-rlvr", tmp_path / "other")
    for path in other.rglob("config.yaml"):
        config = path.read_text().replace("seed: 0", "seed: 1")
        path.write_text(config.replace("init: /", "init: /elsewhere/"))
    for stage in ("", "rlvr"):
        (group,) = tiltyard.compare(STORED / "srl-rlvr" / stage, other / stage).groups
        assert (group["seeds"], group["mean"]) == ([0, 1], pytest.approx(-0.04))


def test_a_folder_of_runs_on_s3(tmp_path):
    write_seeds(tmp_path / "up", "run", [1, 3])
    write_run(tmp_path / "here", [5], {"seed": 2})
    with serving_s3() as s3:
        for path in filter(lambda path: path.is_file(), (tmp_path / "up").rglob("*")):
            s3.write(f"runs/{path.relative_to(tmp_path / 'up')}", path.read_bytes())
        s3.write("runs/notes.txt", b"not a run")
        s3.requests.clear()
        assert summary(s3.address("runs"), s3.address("runs/run-0/"), "here") == [
            ("ppo", [1, 3, 5])
        ]
        assert {method for method, _ in s3.requests} <= {"GET", "HEAD"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run missing", "missing is not a run folder"),
        ("run/run.json", "is not a run folder"),
        ("run --metric eval/mean_retrun", "Did you mean eval/mean_return"),
        ("run --mode most", "Valid: max, min"),
        ("run --out run/config.yaml", "is not a comparison"),
        ("run --out run/run.json/page.html", "Cannot write the page"),
        ("run --out s3://bucket/page.html", "on this machine"),
        ("run odd", "run.json of odd is damaged"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, arguments, cause):
    write_run(tmp_path / "run", [1])
    (write_run(tmp_path / "odd", [1]).path / "run.json").write_text('{"format": 1, "recipe": 3}')
    result = CliRunner().invoke(app, ["compare", *arguments.split()])
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert (cause in result.stderr, (tmp_path / "runs").exists()) == (True, False)


def test_users_text_stays_text_and_nothing_of_a_run_is_imported(tmp_path):
    markup = '"><script>alert(1)<\\script>\x1b[2J'
    keys = {"env.id": f"theirs:{markup}", f"env.kwargs.{markup}": markup}
    write_run(tmp_path / markup, [1], keys).report_path.touch()
    write_run(tmp_path / "other", [None], state=markup)
    program = "import sys; from tiltyard.cli.main import main\ntry: main()\nfinally: print("
    program += "{'torch', 'ray', 'theirs'} & sys.modules.keys())"
    (tmp_path / "theirs.py").touch()
    command = [sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r})\n{program}"]
    printed = subprocess.check_output([*command, "compare", "."], text=True)
    assert (printed.endswith("set()\n"), "\x1b" in printed) == (True, False)
    page = (tmp_path / "runs/comparison.html").read_text()
    assert (page.count("<script>"), "&lt;script&gt;alert" in page) == (1, True)
    assert 'href="../%22%3E%3Cscript' in page
