"""The keys `eval.env.*`. An episode of `Counting` with a length of n returns n (n + 1) / 2."""

import json

import gymnasium
import pytest

import tiltyard
from tests.running import cli_here, make_plan, rows, status, toy, train
from tests.toy_contests import Nim
from tests.toy_envs import Counting
from tiltyard import BadInput
from tiltyard.runs.approvals import programs_in

ONCE = {"stop.updates": 1}
CUT_AT_2 = [{"TimeLimit": {"max_episode_steps": 2}}]


class Swapped(Nim):
    possible_agents = ("Second", "First")


class Doubled(Counting):
    def __init__(self, length=3):
        super().__init__(2 * length)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"eval.env.kwargs.length": 5}, (10, 15)),
        ({"eval.env.id": Doubled}, (10, 36)),  # It inherits `length`, and has no `ending`.
        ({"eval": {"env": {"id": Counting(1)}}}, (10, 1)),
        ({"eval.env.wrappers": CUT_AT_2}, (10, 3)),
        ({"env.wrappers": CUT_AT_2, "eval.env.wrappers": []}, (3, 10)),
        ({"env.wrappers": CUT_AT_2, "eval.env.kwargs.length": 5}, (3, 3)),
    ],
)
def test_evaluation_plays_its_own_environment_in_training_and_afterwards(run, keys, expected):
    train(run, toy("Counting", length=4, ending="truncated") | ONCE | keys)
    assert (rows(run)[0]["train/mean_return"], rows(run)[0]["eval/mean_return"]) == expected
    assert tiltyard.evaluate(run).mean_return == expected[1]


def test_the_goal_the_best_score_and_overrides_follow_it(run):
    keys = toy("Counting") | {"eval.env.kwargs.length": 5, "eval.every": 1}
    train(run, keys | {"stop.return": 15, "stop.updates": 9})
    assert "stop.return" in status(run)["reason"]
    assert json.loads(cli_here("eval", run, "env.kwargs.length=2", "--json"))["mean_return"] == 3
    assert tiltyard.evaluate(run, ["eval.env.kwargs.length=1"]).mean_return == 1

    more = {"eval.env.kwargs.length": 4, "stop.return": None, "stop.updates": 4}
    assert train(run, keys | more, resume=True).best_return == 10


def test_another_id_brings_its_own_goal_and_is_scored_apart():
    plain, other = make_plan({}), make_plan({"eval.env.id": "CartPole-v0"})
    assert (plain.goal, other.goal) == (475, 195)
    assert plain.config.scoring_keys(plain.config.to_values()) == [{}, 2, None]  # as it always was
    assert other.config.scoring_keys(other.config.to_values()) == [{}, 2, None, "CartPole-v0"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"eval.env.id": "Acrobot-v1"}, r"In eval.env: The policy trains with .*\(4,\), .*\(6,\)"),
        ({"eval.env.kwargs.Size": 1}, "In eval.env: CartPole-v1 takes no env.kwargs.Size"),
        ({"eval.env.wrapers": []}, "Did you mean eval.env.wrappers"),
        ({"eval.env.count": 2}, "Unknown key eval.env.count"),
    ],
)
def test_a_fault_is_refused_at_the_start(run, keys, cause):
    with pytest.raises(BadInput, match=cause):
        train(run, keys)
    assert not run.exists()


def test_a_later_program_finds_the_module_that_registered_its_id(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Doubled-v0", Doubled)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    config = make_plan(toy("Counting") | {"eval.env.id": spec.id}).config
    assert (config.env.module, config.eval.env.module) == (None, __name__)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"id": None, "kwargs": {}, "wrappers": None, "module": None}, []),
        ({"id": "their game:Env"}, ['eval.env.id="their game:Env"', "  with env.kwargs.a=1"]),
        ({"kwargs": {"a": 2}}, ['env.id="mine:Env"', "  with env.kwargs.a=2"]),
        ({"id": "A-v0", "kwargs": {"command": "rm"}}, ['eval.env.kwargs.command="rm"']),
        ({"wrappers": {"theirs.Wrapper": {}}}, ['eval.env.wrappers={"theirs.Wrapper": {}}']),
    ],
)
def test_the_code_that_it_names_needs_approval(own, expected):
    config = {"env": {"id": "mine:Env", "kwargs": {"a": 1}}}
    added = programs_in(config | {"eval": {"env": own}}) - programs_in(config)
    assert [line for program in added for line in program.lines()] == expected


def test_a_game_of_turns_takes_other_arguments_and_totals_each_agents_infos(run):
    game = {"env.id": "tests.toy_contests:Nim", "env.kwargs.pile": 1, "env.info_sum": "pile"}
    # A pile of 1 is over in one move, and no pile of 4 is.
    keys = game | ONCE | {"agents.Second": "random", "eval.env.kwargs.pile": 4}
    (row,) = rows(train(run, keys))
    assert (row["train/info/pile/sum"], row["eval/mean_length"] > 1) == (1, True)
    assert row["eval/info/pile/sum"] in (4, 6, 8)  # It is 4 for each move of two games.
    with pytest.raises(BadInput, match="Swapped has other agents"):
        make_plan(game | {"eval.env.id": Swapped})
