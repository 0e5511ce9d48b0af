from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tiltyard
from tests.running import Roles, cli_here, make_plan, toy, train
from tests.toy_worlds import Cue, world
from tiltyard.policies.ppo_lstm import cut_sequences

LSTM = {"policy.model": "lstm", "policy.memory": 16}


def test_sequences_stop_at_endings_gaps_and_their_length():
    ended, valid = np.zeros((6, 2), bool), np.ones((6, 2), bool)
    ended[1, 0], valid[2, 0] = True, False
    found = cut_sequences(SimpleNamespace(ended=ended, valid=valid), 4)
    assert [one.tolist() for one in found] == [[0, 2], [6, 8, 10], [1, 3, 5, 7], [9, 11]]


def test_memory_is_reset_for_one_environment_at_a_time_and_runs_on_across_rollouts():
    roles = Roles(world("Cue") | LSTM)
    roles.collect()
    _, segment = roles.collect()
    is_blank = ~segment.columns["memory"].any(2)
    np.testing.assert_array_equal(is_blank, segment.observations[:-1, :, 0] != 0)
    assert (is_blank.any(1) & ~is_blank.all(1)).any()
    assert not is_blank[0].all()


@pytest.mark.parametrize(
    "env",
    [
        world("Cue"),
        world("Cockpit"),
        world("Party"),
        toy("Masked"),
        toy("vector_of", mode="NextStep"),
        toy("vector_of", mode="SameStep"),
    ],
    ids=lambda env: str(env),
)
def test_replaying_a_sequence_gives_the_policy_that_acted(env):
    roles = Roles(env | LSTM | {"policy.lr": 0, "policy.sequence": 3, "policy.epochs": 1})
    with torch.no_grad():  # so that the memory matters to the actions
        roles.learner._network.model.heads.actor.linears[-1].weight.mul_(300)
    assert [roles.update()["kl"] for _ in range(2)] == pytest.approx([0, 0], abs=1e-8)


def test_an_episode_that_is_cut_off_is_valued_with_its_own_memory():
    roles = Roles(toy("Counting", ending="truncated") | LSTM | {"env.count": 1, "collect.steps": 5})
    _, segment = roles.collect()
    mode = roles.learner._mode
    seen, endings = (
        torch.tensor(segment.observations[:, 0]),
        torch.tensor(segment.ending_observations),
    )
    values, ending_values = mode._values(segment, seen, endings)

    def from_the_start(rows):
        places = torch.arange(len(rows)), torch.zeros(len(rows), dtype=int)
        return mode.network.model(rows, torch.zeros(1, 32), places, len(rows))[1].tolist()

    first = from_the_start(torch.cat([seen[:3], endings]))
    assert [*values[:3], *ending_values] == pytest.approx(first, abs=1e-5)
    assert values[3:].tolist() == pytest.approx(from_the_start(seen[3:]), abs=1e-5)


def test_it_solves_a_task_that_no_memoryless_policy_can(tmp_path):
    keys = world("Cue") | {"env.count": 16, "policy.lr": 3e-3, "policy.minibatch": 128}
    keys |= {"policy.epochs": 4, "eval.every": 2, "eval.episodes": 64, "stop.return": 1}
    train(tmp_path / "lstm", keys | LSTM | {"stop.updates": 60})
    train(tmp_path / "mlp", keys | {"stop.updates": 60, "eval.every": None})
    scores = [
        tiltyard.evaluate(tmp_path / run, {"seed": 7}, episodes=400) for run in ("lstm", "mlp")
    ]
    assert [one.mean_return for one in scores] == [1, pytest.approx(0.5, abs=0.08)]

    agent, env = tiltyard.load(tmp_path / "lstm"), Cue()
    for seed in range(10):
        agent.reset()
        seen, over = env.reset(seed=seed)[0], False
        while not over:
            seen, reward, over, *_ = env.step(agent.act(seen))
        assert reward == 1
    with pytest.raises(AssertionError, match="with a memory cannot be written"):
        cli_here("export", tmp_path / "lstm", "--format", "rllib", "--out", tmp_path / "module")


def test_dqn_is_told_to_stack_frames_instead():
    with pytest.raises(tiltyard.BadInput, match=r"lstm is for ppo.*FrameStackObservation"):
        make_plan({"policy.name": "dqn", "policy.model": "lstm"})
