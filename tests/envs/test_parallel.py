import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.test import parallel_api_test
from PIL import Image

import tiltyard
from tests.running import Roles, column, make_plan, train
from tests.toy_worlds import Party, world


def test_the_toy_follows_pettingzoos_api():
    parallel_api_test(Party(stays=((0, 2), (0, 4))))


def test_each_agent_has_its_own_episodes_as_it_joins_and_leaves():
    envelope, segment = Roles(world("Party") | {"env.count": 1, "collect.steps": 5}).collect()
    assert segment.valid.T.astype(int).tolist() == [[1, 1, 0, 0, 1], [1] * 5, [0, 1, 1, 0, 0]]
    assert np.argwhere(segment.terminated).tolist() == [[1, 0], [2, 2]]
    assert np.argwhere(segment.truncated).tolist() == [[3, 1]]
    steps, guests = np.nonzero(segment.valid)
    seen = np.column_stack([guests, steps % 4])
    np.testing.assert_array_equal(segment.observations[steps, guests], seen)
    np.testing.assert_array_equal(segment.next_observations()[steps, guests], np.add(seen, [0, 1]))
    named = segment.actions[..., 0] == np.arange(3)
    np.testing.assert_array_equal(segment.rewards, segment.valid * named * [1, 2, 3])
    assert (envelope.steps, envelope.lengths) == (10, [2, 4, 2])


@pytest.mark.parametrize("recipe", ["ppo", "dqn"])
def test_one_policy_learns_for_all_of_them(tmp_path, recipe):
    best = (2 * 1 + 4 * 2 + 2 * 3) / 3
    keys = {"policy.lr": 3e-3, "eval.every": 2, "stop.return": best - 0.01, "stop.updates": 40}
    train(tmp_path, world("Party") | keys, recipe)
    evaluation = tiltyard.evaluate(tmp_path, video=tmp_path / "party.gif")
    assert (evaluation.mean_return, evaluation.mean_length) == (pytest.approx(best), 4)
    assert column(tmp_path, "train/info/left_at")[-1] == pytest.approx(3)
    with Image.open(tmp_path / "party.gif") as video:
        assert video.n_frames == 4


class Will(ParallelEnv):
    """The donor acts twice and leaves. Its last action, 0 or 1, pays it 10 times that at step 5.

    The heir is paid 3 at the first step, and joins at the second.
    """

    possible_agents = ("donor", "heir")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.count, self.agents = 0, ["donor"]
        return {"donor": np.zeros(1, np.float32)}, {}

    def step(self, actions):
        self.count += 1
        self.gift = actions.get("donor", getattr(self, "gift", 0))
        self.agents = {1: ["donor", "heir"], 5: []}.get(self.count, ["heir"])
        seen = {one: np.float32([self.count]) for one in (*actions, *self.agents)}
        paid = {1: {"donor": 1, "heir": 3}, 5: {"donor": 10 * self.gift}}.get(self.count, {})
        return seen, paid, {one: one not in self.agents for one in seen}, {}, {}


WILL = {"env.id": f"{__name__}:Will", "env.count": 1}


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 5, 7, 20])
def test_a_late_reward_goes_to_the_agents_last_step_wherever_rollouts_end(steps):
    roles = Roles(WILL | {"collect.steps": steps})
    rollouts = [roles.collect() for _ in range(-(-40 // steps))]
    last_steps, returns = [], [one for envelope, _ in rollouts for one in envelope.returns]
    for _, segment in rollouts:
        assert not segment.rewards[~segment.valid].any()
        assert np.argwhere(segment.ended).tolist() == segment.ending_places.tolist()
        seen, following = segment.observations[:-1, 0, 0], segment.next_observations()[:, 0, 0]
        valid = segment.valid[:, 0]
        assert (following[valid] == seen[valid] + 1).all()
        assert (segment.terminated[:, 0] == (seen == 1))[valid].all()
        chosen = valid & (seen == 1)
        gifts, rewards = segment.actions[chosen, 0, 0], segment.rewards[chosen, 0]
        last_steps += zip(gifts.tolist(), rewards.tolist(), strict=True)

    gifts = [(total - 1) / 10 for total in returns[::2]]
    assert (set(gifts), set(returns[1::2])) == ({0, 1}, {3})
    # Until the game has once paid late, a last step may also be sent before its reward is known.
    paid = [pair for pair in last_steps if pair != (1, 0)]
    assert len(last_steps) - len(paid) <= 1
    assert paid[: len(gifts)] == [(gift, 10 * gift) for gift in gifts]


@pytest.mark.parametrize(
    ("recipe", "keys"),
    [("ppo", {}), ("ppo", {"policy.model": "lstm"}), ("dqn", {"policy.warmup_steps": 100})],
)
def test_a_policy_learns_from_rewards_that_always_come_in_a_later_rollout(run, recipe, keys):
    short = {"env.count": 32, "collect.steps": 2, "policy.lr": 0.01, "stop.updates": 25}
    assert train(run, WILL | keys | short, recipe).best_return == (11 + 3) / 2
    assert column(run, "train/mean_return")[-1] > (6 + 3) / 2 + 0.5 * (recipe == "ppo")


class Unequal(Party):
    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "guest_0" else 5)


class Respawning(Party):
    def step(self, actions):
        for agent in self.agents:
            actions[agent]
        seen, paid, done, cut_off, infos = super().step(actions)
        return seen, paid, done | {"guest_1": True}, cut_off, infos


def test_an_agent_that_has_ended_and_must_still_act_is_named():
    with pytest.raises(tiltyard.BadInput, match="wants an action from guest_1, which it has ended"):
        Roles({"env.id": f"{__name__}:Respawning"}).collect()


def test_gymnasiums_wrappers_are_refused():
    with pytest.raises(tiltyard.BadInput, match="FlattenObservation is for one agent"):
        make_plan(world("Party") | {"env.wrappers": ["FlattenObservation"]})


def test_what_one_policy_cannot_play_is_refused():
    cause = r"guest_0 has Discrete\(2\), and guest_1 has .* as in agents.guest_1=other"
    with pytest.raises(tiltyard.BadInput, match=cause):
        make_plan({"env.id": f"{__name__}:Unequal"})
