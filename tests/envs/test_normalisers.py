"""Gymnasium's Normalize wrappers, whose statistics the policy keeps."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import wrappers

import tiltyard
from tests.running import Roles, make_plan, told, toy, train
from tests.toy_envs import Counting
from tiltyard.runs.folder import RunFolder

BOTH = ["NormalizeObservation", "NormalizeReward"]
OFF = {"policy.normalise_observations": False, "policy.normalise_rewards": False}


def as_in_cleanrl(squash=False):
    env = wrappers.NormalizeObservation(Counting(length=15))
    change = np.tanh if squash else lambda seen: np.clip(seen, -10, 10)
    env = wrappers.TransformObservation(env, change, env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10))


class Cutting(gymnasium.Wrapper):
    def __init__(self, env, position=None):
        super().__init__(env)
        self.position = position

    def step(self, action):
        answer = enumerate(self.env.step(action))
        return tuple(np.clip(one, -10, 10) if at == self.position else one for at, one in answer)


def cut(position):
    return toy("Counting", length=15) | {
        "env.wrappers": [*BOTH, {f"{__name__}:Cutting": {"position": position}}]
    }


def vector_of_them(num_envs, kind="SyncVectorEnv"):
    return getattr(gymnasium.vector, kind)([as_in_cleanrl] * num_envs)


def frozen():
    env = wrappers.NormalizeObservation(Counting(length=15))
    env.obs_rms.var, env.update_running_mean = np.full(2, 4.0), False
    return env


def own(name, **kwargs):
    return {"env.id": f"{__name__}:{name}", "env.kwargs": kwargs}


@pytest.mark.parametrize(
    "keys",
    [
        toy("Counting", length=15) | {"env.wrappers": BOTH},
        toy("vector_of", length=15) | {"env.wrappers": BOTH},
        own("as_in_cleanrl"),
        cut(None),
        own("vector_of_them"),
    ],
)
def test_the_policy_gets_raw_values_and_gathers_the_statistics_of_all(keys):
    roles = Roles(keys | {"env.count": 2, "collect.steps": 15})
    envelope, segment = roles.collect()
    assert segment.observations[:15, 0, 1].tolist() == list(range(15))
    assert segment.rewards[:, 1].tolist() == list(range(1, 16))
    assert envelope.returns == [120, 120]

    weights = roles.learner.update(roles.orders.learn, segment)[1].weights
    assert weights["normaliser.moments.count"] == 30
    assert weights["normaliser.moments.mean"].tolist() == [0, 7]
    assert roles.learner.state(0)["mode"]["reward_normaliser"]["count"] == 30


@pytest.mark.parametrize("recipe", ["ppo", "dqn"])
def test_a_run_is_the_same_as_with_the_policys_keys_and_exports_them(tmp_path, recipe):
    common = {"env.id": "Acrobot-v1", "eval.max_steps": 20, "stop.updates": 3}
    common |= {"policy.warmup_steps": 64} if recipe == "dqn" else {}
    plain = train(tmp_path / "plain", common | dict.fromkeys(OFF, True), recipe)
    run = train(tmp_path / "run", common | OFF | {"env.wrappers": BOTH}, recipe)
    weights = [RunFolder(one.path).checkpoints.choose("last").weights for one in (plain, run)]
    assert weights[1]["normaliser.moments.count"] == run.steps
    np.testing.assert_equal(*weights)
    assert tiltyard.evaluate(run).mean_return == run.best_return

    tiltyard.export_model(run, tmp_path / "onnx", format="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    seen = np.random.default_rng(0).normal(0, 0.1, (40, 6)).astype(np.float32)
    agent = tiltyard.load(run)
    assert session.run(None, {"observation": seen})[0].tolist() == list(map(agent.act, seen))
    assert train(run.path, common | OFF | {"stop.updates": 4}, recipe, resume=True).updates == 4


def test_dqn_divides_rewards_by_the_deviation_of_the_return():
    keys = {"policy.name": "dqn", "policy.gamma": 0, "policy.n_step": 1, "policy.warmup_steps": 0}
    roles = Roles(
        toy("Counting") | keys | {"env.wrappers": ["NormalizeReward"], "collect.steps": 6}
    )
    roles.update()
    mode, batch = roles.learner._mode, roles.learner._replay
    batch._minibatches_due = 1
    transitions = next(batch.minibatches())
    scaled = mode._make_batch(transitions, lambda seen: seen).rewards
    np.testing.assert_allclose(scaled, transitions.rewards / np.std([1, 2, 3]), rtol=1e-5)


def test_a_wrapper_with_frozen_statistics_is_left_as_it_is():
    roles = Roles(own("frozen") | {"env.count": 1, "collect.steps": 4})
    assert roles.collect()[1].observations[:, 0, 1].tolist() == pytest.approx([0, 0.5, 1, 1.5, 2])
    assert not roles.plan.config.policy.normalise_observations


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (own("as_in_cleanrl", squash=True), "put NormalizeObservation outside it"),
        (cut(0), "Cutting changes the values that NormalizeObservation has"),
        (cut(1), "Cutting changes the values that NormalizeReward has"),
        (own("vector_of_them", kind="AsyncVectorEnv"), "in a process of an AsyncVectorEnv"),
        (
            {"policy.name": "examples.a2c:A2C", "env.wrappers": BOTH},
            "only by a policy that has the key normalise_observations",
        ),
    ],
)
def test_what_the_policy_cannot_take_over_is_refused(keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        make_plan(keys)


def as_first_released(run, wrappers):
    store = RunFolder(run).checkpoints
    for kind in ("best", "last"):
        saved = store.newest(kind, with_state=True)
        del saved.spaces["wrappers"]
        saved.config["env"]["wrappers"] = [{"name": name, "kwargs": {}} for name in wrappers]
        store.save(kind, saved, keep=3)
    return store


def test_weights_that_learned_behind_a_working_wrapper_keep_it(run):
    train(run, {"stop.updates": 1})
    store = as_first_released(run, ["NormalizeObservation"])
    for updates in (2, 3):
        train(run, {"env.wrappers": ["NormalizeObservation"], "stop.updates": updates}, resume=True)
    assert sum("gathers them anew" in one for one in told(run, "warning")) == 2
    variances = store.choose("last").weights["normaliser.moments.variance"]
    assert variances.min() > 0.1  # the pole's raw angle has under 0.02


def test_weights_that_never_had_the_wrapper_do_not_meet_its_values(run, tmp_path):
    keys = {"policy.model": "tests.training.test_trained_on:Balancer", "policy.lr": 0}
    train(run, keys | {"stop.updates": 1})
    as_first_released(run, [])
    assert tiltyard.evaluate(run, {"env.wrappers": BOTH}).mean_return == 500
    with pytest.raises(tiltyard.BadInput, match="trained without NormalizeObservation"):
        train(tmp_path / "child", keys | {"init": run, "env.wrappers": BOTH})
