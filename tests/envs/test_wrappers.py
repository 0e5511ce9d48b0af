from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import tiltyard
from tests.running import Roles, cli_here, column, make_plan, toy, train
from tests.toy_envs import Counting
from tiltyard.envs.source import EnvConfig, find_source
from tiltyard.runs.folder import RunFolder

COUNTING = toy("Counting") | {"env.count": 1, "collect.steps": 3}


class Paying(gymnasium.RewardWrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.reward = lambda reward: reward * times + plus


def rewards(wrappers, env=COUNTING):
    return Roles(env | {"env.wrappers": wrappers}).collect()[1].rewards[:, 0].tolist()


def test_wrappers_apply_in_order_with_their_arguments():
    double, raised = ({f"{__name__}:Paying": kwargs} for kwargs in ({"times": 2}, {"plus": 1}))
    assert rewards([double, raised]) == [3, 5, 7]
    assert rewards([raised, double]) == [4, 6, 8]


@pytest.mark.parametrize(
    "written",
    [
        [{"ClipReward": {"max_reward": 2}}],
        {"gymnasium.wrappers.ClipReward": {"max_reward": 2}},
        [{"name": "clipreward", "kwargs": {"max_reward": 2}}],
        [{"id": "gymnasium.wrappers:ClipReward", "max_reward": 2}],
    ],
)
def test_each_usual_way_to_write_one_is_read(written):
    assert rewards(written) == [1, 2, 2]


def test_a_vector_environment_takes_the_vector_form():
    assert rewards([{"ClipReward": {"max_reward": 2}}], COUNTING | toy("vector_of")) == [1, 2, 2]


def test_evaluation_and_resuming_keep_them(tmp_path):
    listed = "{TimeLimit: {max_episode_steps: 5}}, {FrameStackObservation: {stack_size: 3}}"
    wrappers = f"env.wrappers=[{listed}]"
    cli_here("train", "cartpole", wrappers, "stop.updates=1", "--local", "--out", tmp_path)
    cli_here("train", "--resume", "--out", tmp_path, "stop.updates=2", "--local")
    assert column(tmp_path, "train/mean_length") == [5, 5]
    assert tiltyard.evaluate(tmp_path).mean_return == 5
    assert tiltyard.load(tmp_path).act(np.zeros((3, 4))) in (0, 1)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("FrameStack", "Did you mean FrameStackObservation"),
        ("FrameStackObservation", "missing a required argument: 'stack_size'"),
        ({"TimeLimit": {"steps": 5}}, "takes max_episode_steps.*'steps'"),
        ("GrayscaleObservation", "GrayscaleObservation refuses"),
        (5, "should be a wrapper's name"),
    ],
)
def test_a_wrong_wrapper_is_refused_with_its_cause(written, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        make_plan({"env.wrappers": [written]})


@pytest.mark.parametrize(
    "written", ["FlattenObservation", {"FrameStackObservation": {"stack_size": 2}}]
)
def test_one_that_would_hide_the_mask_is_refused(written):
    with pytest.raises(tiltyard.BadInput, match="Observation would hide the observation's action_"):
        make_plan(toy("Masked", where="observation") | {"env.wrappers": [written]})
    assert make_plan(toy("Masked") | {"env.wrappers": [written]}).environment.spaces.masked


def test_arguments_get_the_types_that_gymnasium_insists_on():
    wrappers = [
        {"RescaleAction": {"min_action": [0], "max_action": [1]}},
        {"DtypeObservation": {"dtype": "float64"}},
        {"TimeLimit": {"max_episode_steps": 1e1}},
    ]
    found = make_plan({"env.id": "Pendulum-v1", "env.wrappers": wrappers}).environment
    assert found.spaces.action.space == gymnasium.spaces.Box(0, 1, (1,))
    assert (found.spaces.observation.space.dtype, found.source.step_limit) == (np.float64, 10)


class Skipping(gymnasium.Wrapper):
    """Takes a step within each reset, and two for each step."""

    def reset(self, **options):
        self.env.reset(**options)
        return self.env.step(0)[0], {}

    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class Scoring(gymnasium.Wrapper):
    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, 10.0, *rest


class TwoObjectives(Counting):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, 1]), *rest


def clipped_inside():
    return gymnasium.wrappers.ClipReward(Scoring(Counting()), max_reward=2)


def vector_clipped_inside(num_envs):
    return gymnasium.vector.SyncVectorEnv([clipped_inside] * num_envs)


CLIPPED = [{"ClipReward": {"max_reward": 2}}]


@pytest.mark.parametrize(
    ("keys", "learned", "own_return"),
    [
        ({"env.wrappers": CLIPPED}, [1, 2, 2], 6),
        (toy("vector_of") | {"env.wrappers": CLIPPED}, [1, 2, 2], 6),
        ({"env.wrappers": [f"{__name__}:Scoring"]}, [10, 10, 10], 6),
        (toy("Counting", length=7) | {"env.wrappers": [f"{__name__}:Skipping"]}, [3, 5, 7], 27),
        ({"env.id": f"{__name__}:clipped_inside"}, [2, 2, 2], 30),
        ({"env.id": f"{__name__}:vector_clipped_inside"}, [2, 2, 2], 30),
        (
            {"env.id": f"{__name__}:TwoObjectives", "env.wrappers": [f"{__name__}:Scoring"]},
            [10, 10, 10],
            30,
        ),
    ],
)
def test_it_learns_from_the_wrappers_reward_and_counts_the_environments(keys, learned, own_return):
    roles = Roles(COUNTING | keys)
    envelope, segment = roles.collect()
    assert (segment.rewards[:, 0].tolist(), envelope.returns) == (learned, [own_return])
    evaluator = roles.plan.evaluator().build(cancelled=lambda: False)
    evaluation = evaluator.evaluate(roles.learner.broadcast())
    assert evaluation.mean_return == own_return
    assert evaluation.details == envelope.tally.means() == {"wrapped_return": sum(learned)}


def test_a_run_is_ranked_and_stopped_by_the_environments_own_return(run):
    clipped = [{"ClipReward": {"min_reward": -1, "max_reward": 1}}]
    keys = {"env.id": "Pendulum-v1", "env.wrappers": clipped, "eval.every": 1, "stop.return": -250}
    result = train(run, keys)
    assert result.updates == 4
    assert result.best_return == tiltyard.evaluate(run, {"env.wrappers": []}).mean_return < -500


def test_returns_that_the_first_release_counted_behind_a_wrapper_do_not_stand(run):
    keys = toy("Counting") | {"env.wrappers": CLIPPED}
    train(run, keys | {"stop.updates": 1})
    store = RunFolder(run).checkpoints
    for kind in ("best", "last"):
        saved = store.newest(kind, with_state=True)
        del saved.spaces["wrappers"]
        saved.state.get("command", {})["returns"] = [99]
        store.save(kind, replace(saved, mean_return=99), keep=3)
    assert train(run, keys | {"stop.updates": 2}, resume=True).best_return == 6
    assert column(run, "train/mean_return") == [6, 6]


@pytest.mark.parametrize(("name", "told"), [("CartPole-v1", True), ("Acrobot-v1", False)])
def test_losing_the_batched_form_to_a_wrapper_gets_a_caution(name, told):
    source = find_source(EnvConfig(id=name, wrappers=["TimeAwareObservation"]))
    assert any("one at a time" in caution for caution in source.cautions()) == told
