import pickle
import subprocess
import sys

import pytest

from tests.running import make_plan
from tiltyard.actors.command import CommandActor, CommandSpec
from tiltyard.core.payloads import Envelope, UpdateReport
from tiltyard.policies.command_modes import adapt_kl_coef

DECAYING = {"policy.name": "dqn", "policy.epsilon": {"start": 1, "end": 0, "steps": 100}}


def command(keys, state=()):
    policy = make_plan(keys).blueprint.policy
    return CommandActor(CommandSpec.of(type(policy), policy.config), dict(state))


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_the_command_actor_never_loads_torch(name):
    script = "import pickle, sys; pickle.load(sys.stdin.buffer).build().request([])"
    script += "; sys.exit('torch' in sys.modules)"
    role = pickle.dumps(make_plan({"policy.name": name}).command())
    subprocess.run([sys.executable, "-c", script], input=role, check=True)


def observe(actor, kl=None, returns=()):
    envelope = Envelope(0, 10, 0, {}, list(returns), [1] * len(returns), {})
    return actor.observe([envelope], UpdateReport({"kl": kl}, {}))


def test_epsilon_follows_the_counters_across_a_resume():
    actor = command(DECAYING)
    orders = [observe(actor) for _ in range(3)]
    assert [one.collect["epsilon"] for one in orders] == pytest.approx([0.9, 0.8, 0.7])
    assert observe(command(DECAYING, orders[-1].state)).collect == {"epsilon": pytest.approx(0.6)}


def test_a_request_holds_until_it_is_handed_back():
    actor = command(DECAYING)
    actor.request([{"epsilon": 0.3}])
    resumed = command(DECAYING, observe(actor).state)
    assert observe(resumed).collect["epsilon"] == 0.3
    assert resumed.request([{"epsilon": None}]).collect["epsilon"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("coef", "kl", "then"),
    [
        (0.1, 0.021, 0.15),
        (0.1, 0.02, 0.1),
        (0.1, 0.005, 0.1),
        (0.1, 0.004, 0.09),
        (0.9, 1, 1),
        (0.0105, 0, 0.01),
        (3, 1, 3),
    ],
)
def test_the_kl_rule(coef, kl, then):
    assert adapt_kl_coef(coef, kl, target=0.01) == pytest.approx(then)


def test_kl_coef_moves_once_for_each_update_and_never_when_read():
    actor = command({"policy.kl_coef": 0.1})
    observe(actor, kl=0.5)
    assert actor.request([]).learn["kl_coef"] == pytest.approx(0.15)
    state = observe(actor, kl=0.5).state
    assert command({"policy.kl_coef": 0.1}, state).request([]).learn["kl_coef"] == pytest.approx(
        0.225
    )
    assert command({"policy.kl_coef": 0.5}, state).request([]).learn["kl_coef"] == 0.5


def test_a_penalty_that_is_off_stays_off():
    assert observe(command({}), kl=0.5).learn["kl_coef"] == 0


def test_the_return_is_over_the_last_hundred_episodes_or_the_whole_update():
    actor = command({})
    assert observe(actor).metrics["mean_return"] is None
    assert observe(actor, returns=range(300)).metrics["mean_return"] == 149.5
    assert observe(actor, returns=[300]).metrics == {
        "mean_return": 250.5,
        "mean_length": 1,
        "episodes": 301,
    }
