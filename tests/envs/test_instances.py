"""One environment that the user has made, as `env.id`."""

import random
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.utils import EzPickle
from PIL import Image

import tiltyard
from tests.running import make_plan, rows, train
from tests.toy_envs import Counting
from tiltyard import BadInput
from tiltyard.core import references
from tiltyard.envs.instances import Copier


class Homemade(Counting):
    """Has generators that `reset` does not seed, and a lambda that reads the environment."""

    def __init__(self):
        super().__init__()
        self.dice = np.random.default_rng(1), np.random.RandomState(1), random.Random(1)
        self.same_dice, self.closed = self.dice[0], False
        self.steps_taken = lambda: self.count

    def close(self):
        self.closed = True

    def render(self):
        return np.full((4, 4, 3), self.count, np.uint8) if self.render_mode else None


def test_copies_share_no_state_and_no_random_numbers():
    copier = Copier(original := Homemade())
    first, second = copier(0), copier(1)
    for env in (original, first, second):
        env.reset()
    first.step(0)
    assert [env.steps_taken() for env in (original, first, second)] == [0, 1, 0]
    assert len({dice.random() for env in (first, second) for dice in env.dice}) == 6
    assert first.same_dice is first.dice[0]


def test_a_wrapped_instance_trains_and_is_left_as_it_was(run, tmp_path, monkeypatch):
    bare = Homemade()
    bare.length = 10  # A change after its construction counts.
    env = gymnasium.wrappers.TimeLimit(bare, 4)
    env.reset()
    train(run, {"env.id": env, "stop.updates": 1})
    assert rows(run)[0]["train/mean_return"] == 1 + 2 + 3 + 4
    assert tiltyard.evaluate(run, video=tmp_path / "play.gif").mean_return == 10
    with Image.open(tmp_path / "play.gif") as video:
        assert video.size == (128, 128)  # Its 4 x 4 frames are enlarged.
    train(run, {"env.id": env, "stop.updates": 2}, resume=True)
    assert (bare.closed, bare.episode, bare.render_mode, env.step(0)[1]) == (False, 0, None, 1)

    monkeypatch.setattr(references, "_registered", {})  # This is a later program.
    assert tiltyard.load(run).act([0, 0]) in (0, 1)
    with pytest.raises(BadInput, match=r"Homemade \(object .* Give it again"):
        tiltyard.evaluate(run)
    assert tiltyard.evaluate(run, {"env.id": Counting(2)}).mean_return == 3


def test_an_instance_of_an_id_keeps_its_goal_and_its_time_limit():
    plan = make_plan({"env.id": gymnasium.make("CartPole-v1", max_episode_steps=20_000)})
    assert (plan.goal, plan.config.eval.step_limit(plan.environment)) == (475, 20_000)


def test_an_instance_that_has_rendered_is_copied_without_its_window(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    (env := gymnasium.make("CartPole-v1", render_mode="rgb_array")).reset()
    picture = env.render()
    np.testing.assert_equal(Copier(env)(0).render(), picture)


def test_the_members_of_a_sync_vector_are_copied_in_turn():
    vector = gymnasium.vector.SyncVectorEnv([lambda: Counting(2), lambda: Counting(5)])
    batch = make_plan({"env.id": vector}).environment.open(3, 1)
    assert [env.length for env in batch.envs] == [5, 2, 5]


def test_a_changed_mujoco_model_is_copied_and_others_that_rebuild_themselves_are_named():
    pytest.importorskip("mujoco")
    (env := gymnasium.make("InvertedPendulum-v5")).unwrapped.model.opt.gravity[2] = -1
    copier = Copier(env)
    played = []
    for each in (copier(0), env):
        each.reset(seed=0)
        played.append([each.step(np.ones(1, np.float32))[0] for _ in range(3)])
    np.testing.assert_equal(*played)
    assert list(copier.cautions()) == []

    class Rebuilt(Counting, EzPickle):
        def __init__(self):
            Counting.__init__(self)
            EzPickle.__init__(self)

    (note,) = make_plan({"env.id": Rebuilt()}).notes
    assert "Rebuilt is made from its constructor's arguments" in note


def test_what_cannot_be_copied_is_refused_with_the_remedy(run):
    (locked := Counting()).lock = threading.Lock()
    for keys, cause in [
        ({"env.id": locked}, "Counting cannot be copied: .*lock.* a class or a function"),
        ({"env.id": gymnasium.make_vec("CartPole-v1", 2)}, "CartPoleVectorEnv, since each"),
        ({"env.id": Counting(), "env.kwargs.length": 2}, "takes no env.kwargs.length"),
    ]:
        with pytest.raises(BadInput, match=cause):
            train(run, keys)
    assert not run.exists()
