"""What a collector makes of turns and of several players, move by move."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium import spaces
from pettingzoo.utils import parallel_to_aec

import tiltyard
from tests.running import Roles, make_plan, train
from tests.toy_contests import Nim, Story, contest, script
from tests.toy_worlds import Party, world
from tiltyard.learner.replay import NStepAdder
from tiltyard.policies.blueprint import write_weights
from tiltyard.workloads import base

PILE = 3  # The mask comes first among the features, and then the pile, one-hot.
ALONE = {"self_play.enabled": False, "eval.opponent": None}


def piles(observations):
    return observations[..., PILE:].argmax(-1)


@pytest.mark.parametrize("steps", [1, 2, 3, 16])
def test_a_transition_runs_to_the_seats_next_turn_wherever_rollouts_end(steps):
    roles = Roles(contest("Nim", pile=9, toll=0.125) | ALONE | {"collect.steps": steps})
    rollouts = [roles.collect() for _ in range(48 // steps)]
    endings = []
    for envelope, segment in rollouts:
        valid = segment.valid
        assert envelope.steps == valid.sum()
        assert np.argwhere(segment.ended).tolist() == segment.ending_places.tolist()
        before, after = piles(segment.observations[:-1]), piles(segment.next_observations())
        left = (before - segment.actions[..., 0] - 1)[valid]
        before, after, is_over = before[valid], after[valid], segment.terminated[valid]
        answer = left - after  # This is what the other player took in between.
        assert ((answer > 0) == (left > 0)).all()
        assert (answer <= 3).all()
        assert (is_over == (after == 0)).all()
        prize = is_over * np.where(left == 0, 1, -1)
        early = np.where(before < 9, segment.rewards[valid] - prize - answer / 8, 0)
        # The second player is also paid for the opening move, before it has made one of its own.
        assert ((early == 0) | (early == (9 - before) / 8)).all()
        assert (segment.masks[:-1][valid] == (np.arange(3) < before[:, None])).all()
        following = (np.arange(3) < after[:, None]) | is_over[:, None]
        assert (segment.next_masks()[valid] == following).all()
        endings += prize[is_over].tolist()

    returns = [total for envelope, _ in rollouts for total in envelope.returns]
    assert endings.count(1) == endings.count(-1) == len(returns) / 2 > 20
    assert np.add(returns[::2], returns[1::2]) == pytest.approx(9 / 8)
    taken = sum(envelope.steps for envelope, _ in rollouts)
    assert 48 * 4 - 4 * 2 <= taken <= 48 * 4  # Only each agent's latest move is still open.


@pytest.mark.parametrize("steps", [1, 7])
def test_three_agents_with_a_double_move_and_an_exit_against_worked_numbers(steps):
    roles = Roles(contest("Story") | {"env.count": 1, "collect.steps": steps})
    moves, returns = [], []
    for _ in range(7 // steps):
        envelope, segment = roles.collect()
        seat, turn = segment.observations[:-1].transpose(2, 0, 1)
        columns = seat, turn, segment.next_observations()[..., 1], segment.rewards
        moves += np.stack([*columns, segment.terminated], 2)[segment.valid].tolist()
        returns += envelope.returns
    assert sorted(moves) == [
        [0, 0, 1, 0, False],
        [0, 1, 4, 4 + 8 + 64, False],
        [0, 4, 6, 512, False],
        [0, 6, 7, 1024, False],
        [1, 2, 5, 1 + 256, False],
        [1, 5, 7, 2048, False],
        [2, 3, 5, 2 + 16 + 32 - 128, True],
    ]
    assert returns == [1612, 2305, -78]


def test_a_game_that_is_cut_off_counts_and_records_what_the_waiting_agents_are_owed(run):
    train(run, contest("Story") | {"eval.max_steps": 4, "stop.updates": 1})
    record = run.with_name("moves.parquet")
    assert tiltyard.evaluate(run, episodes=1, record=record).mean_return == (76 + 1 + 50) / 3
    moves = pq.read_table(record).to_pydict()
    assert (moves["reward"], moves["truncated"]) == ([0, 76, 1, 50], [False, True, True, True])


class LateMask(Story):
    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "c" else 2)

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.infos["c"] = {"action_mask": np.int8([0, 0, 1])}


def test_an_agent_whose_first_turn_comes_late_may_have_a_mask_in_its_info():
    segment = Roles({"env.id": f"{__name__}:LateMask", "agents.c": "late"}).collect()[1]["late"]
    assert set(segment.actions[segment.valid].flat) == {2}


def test_n_step_returns_keep_to_one_agent_and_lose_no_move():
    keys = {"agents.second": script("take_one"), "policy.name": "dqn", "collect.steps": 5}
    roles = Roles(contest("Nim", pile=20, toll=0.125) | keys)
    adder, count, taken = NStepAdder(3, 1.0, ignore_done=False), 0, 0
    for _ in range(10):
        envelope, segment = roles.collect()
        rows = adder.transitions(segment)
        count, taken = count + len(rows["rewards"]), taken + envelope.steps
        going_on = rows["discounts"] > 0
        gone = (piles(rows["observations"]) - piles(rows["next_observations"]))[going_on]
        rounds = rows["rewards"][going_on] * 8
        assert set(rounds) <= {1, 2, 3}
        assert ((2 * rounds <= gone) & (gone <= 4 * rounds)).all()
    assert taken - 2 * 4 <= count <= taken  # The adder holds back two steps of each column.


def test_each_agent_has_a_memory_of_its_own_that_moves_only_on_its_turns():
    keys = {"policy.model": "lstm", "policy.memory": 4, "collect.steps": 24}
    roles = Roles(contest("Nim", pile=9) | ALONE | keys)
    _, segment = roles.collect()
    network = roles.plan.blueprint.network()
    write_weights(network, roles.learner.broadcast().weights)
    memory = segment.columns["memory"]
    with torch.no_grad():
        features = torch.tensor(segment.observations[:-1]).flatten(0, 1)
        after = network.model(features, torch.tensor(memory).flatten(0, 1))[2].view(memory.shape)
    goes_on, follows_an_end = (segment.valid & ~segment.ended)[:-1], segment.terminated[:-1]
    assert goes_on.sum() > 20
    np.testing.assert_allclose(memory[1:][goes_on], after[:-1][goes_on], atol=1e-6)
    assert not memory[1:][follows_an_end].any()


def party_in_turns():
    return parallel_to_aec(Party(stays=((0, 2), (0, 4))))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "keys",
    [
        world("Party", stays=[[0, 2], [0, 4]]) | {"agents.*": "guests"},
        {"env.id": f"{__name__}:party_in_turns"},
    ],
)
def test_agents_leave_at_their_own_times_and_a_time_limit_is_no_terminal_state(keys):
    envelope, segment = Roles(keys | {"env.count": 1, "collect.steps": 12}).collect()
    seen, valid = segment.observations[:-1], segment.valid
    np.testing.assert_array_equal(segment.next_observations()[valid], seen[valid] + [0, 1])
    assert (segment.terminated == (valid & (seen == [0, 1]).all(2))).all()
    assert segment.truncated[(seen == [1, 3]).all(2)].all()
    named = segment.actions[..., 0] == seen[..., 0]
    np.testing.assert_array_equal(segment.rewards, valid * named * (seen[..., 0] + 1))
    assert envelope.lengths[:4] == [2, 4, 2, 4]


def test_a_reward_after_an_agent_has_left_goes_to_its_last_move():
    keys = {"env.id": "tests.envs.test_parallel:Will", "agents.heir": "random", "collect.steps": 1}
    roles = Roles(keys)
    segments = [roles.collect()[1] for _ in range(20)]
    gifts = np.concatenate([each.actions[each.terminated, 0] for each in segments])
    rewards = np.concatenate([each.rewards[each.terminated] for each in segments])
    assert (len(gifts), set(gifts)) == (16, {0, 1})
    np.testing.assert_array_equal(rewards, 10 * gifts)


def test_it_learns_from_a_wrappers_rewards_and_reports_the_games_own():
    keys = {"env.wrappers": [script("Tenfold")], "agents.second": "random"}
    envelope, segment = Roles(contest("Nim") | keys).collect()
    assert set(envelope.returns) == {1, -1}
    assert set(segment.rewards[segment.terminated]) == {10, -10}
    wrapped = envelope.tally.means()["wrapped_return"]
    assert wrapped == pytest.approx(10 * np.mean(envelope.returns))


class Undying(Nim):
    def _was_dead_step(self, action):
        pass


class Stuck(Nim):
    def observe(self, agent):
        return super().observe(agent) | {"action_mask": np.int8([self.pile > 2, 0, 0])}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"env.id": f"{__name__}:Undying"}, "keeps selecting .*_was_dead_step"),
        ({"env.id": f"{__name__}:Stuck"}, r"Agent \w+ in environment \d+ .* allows no action"),
        (
            contest("Nim") | {"agents.second": script("take_three")},
            "chose 3 for Second, .* forbids",
        ),
    ],
)
def test_a_faulty_game_or_script_is_named(keys, cause):
    with pytest.raises((tiltyard.BadInput, tiltyard.RunFailed), match=cause):
        Roles(keys).collect()


@pytest.mark.parametrize(
    ("keys", "is_contest"),
    [
        (contest("Nim"), True),
        (contest("Nim", prizes=[1, 0]), True),
        (contest("Quiz", sizes=[3, 3], contest=True), True),
        (contest("Nim", toll=-0.01), True),
        (contest("Nim", prizes=[1, 1]), False),
        (contest("Story"), False),
        (contest("Nim", prizes=[0, 0]), False),  # as a joint task that random play never solves
        (contest("Quiz", sizes=[3, 3]), False),
        (world("Party"), False),
    ],
)
def test_only_a_contest_gets_a_pool_and_an_opponent_unasked(keys, is_contest):
    stored = make_plan(keys).config.to_values()
    assert ("self_play" in stored) == is_contest
    assert stored["eval"].get("opponent") == (["random"] if is_contest else None)


def test_the_stored_config_repeats_a_run_whose_user_overruled_the_guess():
    stored = make_plan(contest("Nim") | ALONE).config.to_values()
    again = base.make_plan(base.build_workload(stored), machine=base.Machine())
    assert not again.lineup.opponents
    assert "If they compete, give self_play=true" in again.events[0][1]
