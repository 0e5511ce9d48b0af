"""Named policies and fixed opponents, through the whole life of a run."""

import json
import shutil

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tiltyard
from tests.running import cli_here, column, make_plan, rows, train
from tests.toy_contests import contest, perfect, script
from tiltyard.runs.approvals import programs_in
from tiltyard.runs.folder import RunFolder
from tiltyard.training.serving import serve_policies

QUICK = {"env.count": 8, "collect.actors": 1, "policy.lr": 0.01, "eval.every": None}
PAIR = {"agents": {"red_*": "Red", "blue_0": "blue"}, "policies.blue.hidden": [8]}


def weights_of(run, policy=None):
    model = tiltyard.load(run, policy=policy, checkpoint="last").model
    return np.concatenate([tensor.numpy().ravel() for tensor in model.state_dict().values()])


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two policies with other spaces and other models, which have learned to name their cues."""
    keys = {"policies.blue.lr": {"start": 0.02, "end": 0.01}, "stop.updates": 8}
    keys |= {"eval.episodes": 30}
    return train(tmp_path_factory.mktemp("pair"), contest("Quiz") | QUICK | PAIR | keys).path


@pytest.fixture(scope="module")
def champion(tmp_path_factory):
    """DQN with no key for the game but its name, which learns Nim from both seats."""
    keys = {"policy.warmup_steps": 200, "policy.hidden": [32], "policy.target_every": 20}
    keys |= {"policy.epsilon": 0.2, "stop.updates": 16}
    return train(tmp_path_factory.mktemp("champion"), contest("Nim") | QUICK | keys, "dqn").path


def test_each_policy_learns_with_its_own_spaces_model_and_settings(pair):
    first, *_, last = rows(pair)
    for name in ("red", "blue"):
        assert first[f"train/policy/{name}/mean_return"] < 0.7
        assert last[f"eval/policy/{name}/mean_return"] == 1
    losses = last["train/policy/red/loss"], last["train/policy/blue/loss"]
    assert last["train/loss"] == pytest.approx(np.mean(losses))
    assert (first["settings/lr"], first["settings/blue/lr"]) == (0.01, 0.02)
    assert last["settings/blue/lr"] < 0.012
    blue = tiltyard.load(pair, policy="blue")
    assert [blue.act(cue) for cue in range(3)] == [0, 1, 2]
    assert blue.model.actor.linears[0].out_features == 8


def test_one_policy_is_evaluated_exported_and_served_by_its_name(pair, tmp_path):
    with pytest.raises(tiltyard.BadInput, match=r"trained the policies red, blue.+Name one"):
        tiltyard.load(pair)
    with pytest.raises(tiltyard.BadInput, match="Did you mean blue"):
        tiltyard.evaluate(pair, policy="bleu")
    arguments = "--policy=blue", "--baseline=random", "--episodes=60", "--json"
    scores = json.loads(cli_here("eval", pair, *arguments))
    assert scores["mean_return"] == scores["policy/blue/mean_return"] < 0.6
    assert scores["policy/red/mean_return"] == 1
    cli_here("export", pair, "--policy=blue", "--format=onnx", f"--out={tmp_path}/blue")
    session = onnxruntime.InferenceSession(next((tmp_path / "blue").glob("*.onnx")))
    assert session.run(["action"], {"observation": np.float32([2, 1])})[0].tolist() == [2, 1]
    served = serve_policies(str(pair))
    request = served["blue"].read("act", {"observations": [2, 0]})
    assert served["blue"].answer("act", [request]) == [{"actions": [2, 0]}]


def test_init_takes_policies_by_name_or_one_for_a_run_of_its_own(pair, tmp_path):
    still = QUICK | {"init": pair, "policy.lr": 0, "stop.updates": 1}
    train(tmp_path / "both", contest("Quiz") | still | {"agents": PAIR["agents"]})
    train(tmp_path / "one", contest("Quiz", sizes=[3, 3]) | still | {"init_policy": "blue"})
    for run, policy in ((tmp_path / "both", "blue"), (tmp_path / "one", None)):
        np.testing.assert_array_equal(weights_of(run, policy), weights_of(pair, "blue"))
    with pytest.raises(tiltyard.BadInput, match="Name one: init_policy=NAME"):
        make_plan(contest("Quiz", sizes=[3, 3]) | {"init": pair})


def test_a_run_with_one_learner_lends_its_frozen_policy_to_a_seat_of_other_spaces(pair, run):
    keys = {"init": pair, "policies.blue.frozen": True, "stop.updates": 1}
    train(run, contest("Quiz") | QUICK | PAIR | keys)
    lineup = make_plan(contest("Quiz") | {"agents.blue_0": run}).lineup
    assert lineup.seats[1].blueprint.config.hidden == (8,)


def test_several_policies_resume_but_cannot_become_others(pair, run):
    shutil.copytree(pair, run)
    resume = {"out": run, "resume": True, "local": True, "quiet": True}
    for keys, cause in (
        ({"policies.blue.activation": "relu"}, "cannot change policies.blue.activation"),
        ({"agents.blue_0": "random"}, "cannot change which policies learn"),
    ):
        with pytest.raises(tiltyard.BadInput, match=cause):
            tiltyard.train(None, keys, **resume)
    tiltyard.train(None, {"stop.updates": 9}, **resume)
    assert column(run, "train/policy/blue/mean_return")[-1] > 0.8


def test_a_turn_based_game_needs_no_key_and_is_scored_against_random_play(champion, tmp_path):
    scores = json.loads(cli_here("eval", champion, "--episodes=200", "--json"))
    assert scores["success_rate"] > 0.75
    assert scores["mean_return"] == pytest.approx(scores["success_rate"] - scores["loss_rate"])
    files = {"video": tmp_path / "nim.gif", "record": tmp_path / "nim.parquet"}
    # Whoever begins can win, so two perfect players win half each only if they change seats.
    keys = {"eval.opponent": perfect, "eval.opening": 0}
    assert tiltyard.evaluate(champion, keys, episodes=40, **files).details["success_rate"] == 0.5
    with Image.open(files["video"]) as video:
        assert video.n_frames == 4  # the start, and three moves
    steps = pq.read_table(files["record"]).to_pydict()
    assert (len(steps["reward"]), sum(steps["terminated"]), sum(steps["reward"])) == (60, 40, 0)


def test_a_clone_of_a_turn_based_run_is_scored_against_random_play_too(champion, run):
    keys = {"demonstrations": champion, "policy.teacher_episodes": 40, "stop.updates": 1}
    tiltyard.train(
        keys | {"policy.name": "bc", "eval.episodes": 20}, out=run, local=True, quiet=True
    )
    last = rows(run)[-1]
    assert last["eval/success_rate"] + last["eval/loss_rate"] == 1
    assert "train/elo" not in last


def test_a_draw_is_no_win(champion):
    scores = tiltyard.evaluate(champion, {"env.kwargs.prizes": [0, 0]}).details
    assert (scores["success_rate"], scores["draw_rate"]) == (0, 1)


def test_two_players_who_never_vary_get_openings_that_favour_neither(champion):
    keys = {"eval.opponent": champion, "env.kwargs.pile": 20, "eval.episodes": 40}
    varied = tiltyard.evaluate(champion, keys).details
    assert (varied["success_rate"], varied["distinct_games"] > 15) == (0.5, True)
    assert tiltyard.evaluate(champion, keys | {"eval.opening": 0}).details["distinct_games"] == 2


def test_a_frozen_policy_never_changes_and_outlives_the_run_that_it_came_from(champion, run):
    source = shutil.copytree(champion, run.with_name("Old champion"))
    opponents = {"agents.second": source, "eval.opponent": [script("take_one"), source]}
    train(run, contest("Nim") | QUICK | opponents | {"stop.updates": 2})
    shutil.rmtree(source)
    tiltyard.train(None, {"stop.updates": 3}, out=run, resume=True, local=True, quiet=True)
    np.testing.assert_array_equal(weights_of(run, "old-champion"), weights_of(champion))
    last = rows(run)[-1]
    assert last["train/policy/main/mean_return"] == -last["train/policy/old-champion/mean_return"]
    each = [last[f"eval/against/{name}/mean_return"] for name in ("take_one", "old-champion")]
    assert tiltyard.evaluate(run, checkpoint="last").mean_return == pytest.approx(np.mean(each))
    assert RunFolder(run).read_config()["policies"]["old-champion"]["name"] == "dqn"


def test_two_learners_in_a_contest_are_each_scored_against_random_play(run):
    game = contest("Quiz", contest=True) | {"eval.episodes": 100, "stop.return": 0.4}
    result = train(run, QUICK | PAIR | game | {"eval.every": 2, "stop.updates": 20})
    assert result.updates < 20
    assert set(column(run, "train/mean_return")) == {0}


@pytest.mark.parametrize(
    ("teams", "sides"),
    [([], [{0, 2}, {1, 3}]), ([["red_0", "blue_0"], "*_1"], [{0, 1}, {2, 3}])],
)
def test_teams_go_by_the_agents_names_unless_they_are_given(teams, sides):
    keys = contest("Quiz", sizes=[2] * 4, contest=True) | {"self_play.teams": teams}
    assert list(make_plan(keys).lineup.sides) == sides


def test_a_crowd_is_not_scored_from_each_of_its_seats():
    keys = contest("Quiz", sizes=[2] * 40) | {"eval.opponent": "random"}
    keys["self_play.teams"] = [f"{side}_{n}" for n in range(20) for side in ("red", "blue")]
    assert make_plan(keys).evaluator().build.args[1].lineup.sides[:2] == ({0}, {3})


def test_an_old_run_of_a_parallel_contest_goes_on_as_it_was_trained(run):
    off = {"self_play.enabled": None, "eval.opponent": None, "stop.updates": 1}
    with pytest.MonkeyPatch.context() as patch:  # It stores none of the new keys.
        module = "tiltyard.workloads.control.workload"
        patch.setattr(f"{module}.with_contest_keys", lambda config, _: config)
        train(run, contest("Quiz", sizes=[3, 3], contest=True) | off)
    tiltyard.train(None, {"stop.updates": 2}, out=run, resume=True, local=True, quiet=True)
    assert "train/elo" not in rows(run)[-1]
    assert tiltyard.evaluate(run).mean_return == 0


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"agents.thrid": "random"}, "no such agent.* It has First, Second"),
        ({"agents": {"red": ["First", "Second"]}}, "Write agents: {First: red, Second: red}"),
        ({"agents.first": {"frozen": True}}, "as in agents.first=red .*policies.red.frozen=true"),
        ({"agents": str.upper}, "as in agents: {player_0: red"),
        ({"policies": {"red", "blue"}}, "as in policies: {red: {lr"),
        ({"policy_mapping_fn": "a:b"}, "Here that is agents"),
        ({"agents.first": "red", "policies.red.trainable": False}, "Valid: frozen, init, "),
        ({"agents": {"first": "ppo", "second": "dqn"}}, "dqn cannot learn by dqn"),
        ({"eval.opponent": {"run": "runs/four"}}, "should be random, .* or a run's folder"),
        ({"agents.first": "frozen"}, "named frozen would learn"),
        ({"agents.first": "red", "policies.red.kl_penalty_target": 1}, "would do nothing"),
        ({"env.id": "pettingzoo.classic.tictactoe_v3"}, "pettingzoo.classic.tictactoe_v3:env"),
        ({"env.id": "pettingzoo.classic:tictactoe_v3"}, "pettingzoo.classic.tictactoe_v3:env"),
        ({"agents.*": "random"}, "No agent is left to a policy that learns"),
        ({"agents.first": "red", "policies.rde.lr": 0.1}, "policies.rde plays no agent"),
        ({"agents.first": "red", "policies.red.hiden": [8]}, "Did you mean policies.red.hidden"),
        ({"agents.first": "red", "policies.red.name": "dqn"}, "one algorithm of policy.name"),
        ({"agents.first": "red", "policies.red.frozen": "maybe"}, "policies.red.frozen='maybe'"),
        ({"agents.first": script("Nim")}, "should be a function of the observation"),
        ({"eval.opponent": "main"}, "no frozen policy has that name"),
        ({"agents.first": "random", "self_play": True}, "needs two sides that learn"),
        ({"self_play.teams": ["*", "first"]}, "must put First in one team"),
        ({"env.id": "CartPole-v1", "eval.opponent": "random"}, "is for a PettingZoo game"),
    ],
)
def test_a_mistake_in_the_lineup_is_named(keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        make_plan(contest("Nim") | keys)


def test_scripts_and_models_in_a_lineup_need_approval():
    lineup = {"agents": {"a": "one:script", "b": "random"}, "eval": {"opponent": ["two:script"]}}
    lineup["policies"] = {"red": {"model": "three:Model", "model_kwargs": {"size": 3}}}
    assert [line for program in sorted(programs_in(lineup)) for line in program.lines()] == [
        'agents.a="one:script"',
        'eval.opponent="two:script"',
        'policies.red.model="three:Model"',
        "  with policies.red.model_kwargs.size=3",
    ]
