"""A schedule spans the run, and no run goes on at a rate of 0 unasked."""

import itertools
import time

import pytest

import tiltyard
from tests.running import cli_here, column, status, told, toy, train
from tiltyard.actors.command import CommandActor, CommandSpec, RunLimits
from tiltyard.policies.ppo import PPO, PPOConfig
from tiltyard.recipes import shipped_recipes
from tiltyard.training.recipe import read_recipe

FALLING = {"start": 0.004, "end": 0}
COUNTING = toy("Counting")  # an update has 128 steps
IN_STEPS = COUNTING | {"stop.updates": None}


def rates(run):
    return [round(rate * 1000, 6) for rate in column(run, "settings/lr")]


def resume(run, keys):
    return tiltyard.train(None, keys, out=run, resume=True, local=True, quiet=True)


def test_a_schedule_with_no_length_follows_the_nearest_limit_across_a_resume(run):
    train(run, COUNTING | {"policy.lr": FALLING, "stop.updates": 2})
    resume(run, IN_STEPS | {"stop.steps": 512})
    assert rates(run) == [4, 2, 2, 1]
    assert status(run)["reason"] == "reached stop.steps"


def test_it_follows_the_clock_only_where_there_is_no_count(monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count(1, 10).__next__)

    def second_rate(limits, state=()):
        command = CommandActor(
            CommandSpec.of(PPO, PPOConfig(lr=FALLING)), dict(state), None, limits
        )
        command.request([])
        return command.request([]).learn["lr"]

    assert second_rate(RunLimits(seconds=40)) == pytest.approx(0.003)
    assert second_rate(RunLimits(seconds=40), {"seconds": 20}) == pytest.approx(0.001)
    assert second_rate(RunLimits(steps=100, seconds=40)) == second_rate(RunLimits()) == 0.004


def test_a_run_that_is_made_longer_takes_its_schedule_along(run):
    keys = IN_STEPS | {"policy.lr": FALLING | {"steps": 256}}
    keys |= {"policy.clip": keys["policy.lr"], "policy.entropy_coef": FALLING | {"steps": 128}}
    train(run, keys | {"stop.steps": 256})
    assert not told(run, "note") + told(run, "warning")
    for limit in (512, 1024):  # as a script does that is run again with a larger limit
        train(run, keys | {"stop.steps": limit}, resume=True)
    assert rates(run) == [4, 2, 2, 1, 2, 1.5, 1, 0.5]
    assert column(run, "settings/clip") == column(run, "settings/lr")
    assert column(run, "settings/entropy_coef") == [0.004] + [0] * 7


def test_so_does_a_recipe_whose_limit_is_raised_on_the_command_line(run):
    recipe = {"extend": "ppo", "policy.lr": FALLING | {"updates": 2}, "stop.updates": 2}
    train(run, {"stop.updates": 4}, recipe)
    assert rates(run) == [4, 3, 2, 1]


def test_a_run_ends_with_a_shorter_schedule_and_says_how_to_go_on(run):
    train(run, {"policy.lr": FALLING | {"updates": 2}, "stop.updates": 4})
    assert "falls to 0 after 2 updates, and the run will end there" in told(run, "warning")[0]
    advice = "policy.lr={start: 0.004, end: 0}"
    assert advice in told(run, "note")[0]
    resume(run, {})
    assert rates(run) == [4, 2]
    resume(run, [advice])
    assert rates(run) == [4, 2, 2, 1]


def test_a_schedule_that_was_set_ends_the_run_until_it_is_replaced(run):
    train(run, {"stop.updates": 1, "policy.lr": 0.004})
    cli_here("set", run, "policy.lr={start: 0.004, end: 0, updates: 2}")
    resume(run, {"stop.updates": 4})
    assert rates(run) == [4, 2]
    resume(run, {"policy.lr": 0.001})
    assert rates(run) == [4, 2, 1, 1]


@pytest.mark.parametrize("rate", [0, {"start": 0, "end": 0, "updates": 1}])
def test_a_rate_that_is_given_as_0_is_kept(run, rate):
    train(run, {"policy.lr": rate, "stop.updates": 3})
    assert rates(run) == [0, 0, 0]


def test_no_shipped_rate_falls_to_0_at_a_count_of_its_own():
    keys = [one for path in shipped_recipes().values() for one in read_recipe(path).keys.items()]
    schedules = [one for key, one in keys if key.endswith("policy.lr") and isinstance(one, dict)]
    given = {key for one in schedules if one["end"] == 0 for key in one}
    assert given - {"warmup"} == {"start", "end"}
