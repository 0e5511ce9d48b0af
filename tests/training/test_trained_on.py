"""A saved policy meets what it was trained on, or is refused."""

import importlib
import sys
import types

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import tiltyard
from tests.running import column, train
from tiltyard import BadInput
from tiltyard.core import references
from tiltyard.runs.folder import RunFolder


class Signal(gymnasium.Env):
    """Repeating the signal, and not the noise, in the action's field `answer` pays 1."""

    def __init__(self, order=1, start=0):
        bit = spaces.Discrete(2)
        self.observation_space = spaces.Dict([("signal", bit), ("noise", bit)][::order])
        answer = spaces.Discrete(2, start=start)
        self.action_space = spaces.Dict([("answer", answer), ("idle", bit)][::order])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = dict(zip(("signal", "noise"), self.np_random.integers(2, size=2), strict=True))
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action["answer"] == self.seen["signal"]), True, False, {}


SIGNAL = {"env.id": f"{__name__}:Signal", "policy.lr": 0.01, "eval.episodes": 32}
REVERSED = {"env.kwargs.order": -1}


def test_dict_fields_match_by_name_in_eval_init_and_resume(tmp_path):
    run = train(tmp_path / "run", SIGNAL | {"stop.updates": 8})
    assert run.best_return == 1
    assert tiltyard.evaluate(run, REVERSED).mean_return == 1

    still = REVERSED | {"policy.lr": 0}
    child = train(tmp_path / "child", SIGNAL | still | {"init": run.path, "stop.updates": 1})
    assert child.best_return == 1
    assert train(run.path, SIGNAL | still | {"stop.updates": 9}, resume=True).best_return == 1
    for folder in (run, child):
        assert tiltyard.evaluate(folder, {"env.kwargs.order": 1}).mean_return == 1
        assert tiltyard.load(folder).act({"noise": 0, "signal": 1})["answer"] == 1

    shifted, cause = {"env.kwargs.start": 1}, r"action\['answer'\] in Discrete\(2\), where"
    with pytest.raises(BadInput, match=cause):
        tiltyard.evaluate(run, shifted)
    with pytest.raises(BadInput, match=cause):
        train(run.path, SIGNAL | shifted | {"stop.updates": 10}, resume=True)
    with pytest.raises(BadInput, match=cause):
        train(tmp_path / "other", SIGNAL | shifted | {"init": run.path})
    stages = {"stages": [{"name": "first"}, {"name": "second"} | shifted]}
    with pytest.raises(BadInput, match="second cannot take over the weights of first"):
        train(tmp_path / "staged", SIGNAL | stages)


def test_fields_in_another_order_beneath_a_wrapper_that_flattens_them_are_refused(run):
    train(run, SIGNAL | {"env.wrappers": ["FlattenObservation"], "stop.updates": 1})
    with pytest.raises(BadInput, match=r"fields signal, noise, where this .* has noise, signal"):
        tiltyard.evaluate(run, REVERSED)


def test_a_wrapper_that_rescales_observations_cannot_be_dropped(run):
    rescaled = [{"RescaleObservation": {"min_obs": [0, 0, 0], "max_obs": [1, 1, 1]}}]
    train(run, {"env.id": "Pendulum-v1", "env.wrappers": rescaled, "stop.updates": 1})
    with pytest.raises(BadInput, match=r"trained with observation in Box\(0.0, 1.0"):
        tiltyard.evaluate(run, {"env.wrappers": []})


class Transposed(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (3, 2))
    action_space = spaces.Discrete(2)

    def __init__(self, shape=(3, 2)):
        self.seen = np.zeros(shape, np.float32)

    def reset(self, *, seed=None, options=None):
        return self.seen, {}

    def step(self, action):
        return self.seen, 0.0, True, False, {}


def test_a_transposed_observation_is_refused_in_training_and_in_act(tmp_path):
    keys = {"env.id": f"{__name__}:Transposed", "stop.updates": 1}
    with pytest.raises(BadInput, match=r"its shape is \(2, 3\), not \(3, 2\)"):
        train(tmp_path / "wrong", keys | {"env.kwargs.shape": [2, 3]})
    with pytest.raises(BadInput, match=r"its shape is \(2, 3\), not \(3, 2\)"):
        tiltyard.load(train(tmp_path / "right", keys)).act(np.zeros((2, 3)))


NOTEBOOK = """
import gymnasium, numpy
class Settings:
    def __init__(self):
        self.limits = numpy.array([{limit}])
SETTINGS = Settings()
MADE = []
def make():
    MADE.append(1)
    return gymnasium.make("CartPole-v1", max_episode_steps=int(SETTINGS.limits[0]))
unnamed = [lambda: make()]
"""


@pytest.fixture
def restart(monkeypatch):
    """Begins a notebook anew, and runs its one cell."""

    def run_cell(limit, blank_lines=0):
        notebook = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", notebook)
        monkeypatch.setattr(references, "_registered", {})
        exec("\n" * blank_lines + NOTEBOOK.format(limit=limit), vars(notebook))
        return notebook

    return run_cell


def test_a_lambda_of_another_program_never_stands_in(tmp_path, restart):
    old = train(tmp_path / "old", {"env.id": restart(3).unnamed[0], "stop.updates": 1})
    assert tiltyard.evaluate(old).mean_return == 3
    train(tmp_path / "new", {"env.id": restart(5).unnamed[0], "stop.updates": 1})
    with pytest.raises(BadInput, match="Give it again"):
        tiltyard.evaluate(old)
    with pytest.raises(BadInput, match="Give it again"):
        tiltyard.train(None, {"stop.updates": 2}, out=old, resume=True, local=True)
    train(old.path, {"env.id": restart(3).unnamed[0], "stop.updates": 2}, resume=True)
    assert column(old, "train/mean_return") == [3, 3]


def test_a_notebooks_function_is_found_again_only_if_it_is_the_same(run, restart):
    train(run, {"env.id": restart(3).make, "stop.updates": 1})
    restart(3, blank_lines=7).limits = "a global with the name of an attribute"
    assert tiltyard.evaluate(run).mean_return == 3
    references.reference_to(restart(5).make)
    with pytest.raises(BadInput, match="this program's make differs from it"):
        tiltyard.evaluate(run)


def test_an_id_that_a_notebook_registers_must_be_the_same_too(run, restart, monkeypatch):
    def register(limit):
        spec = gymnasium.envs.registration.EnvSpec("Mine-v0", restart(limit).unnamed[0])
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    register(3)
    assert tiltyard.evaluate(train(run, {"env.id": "Mine-v0", "stop.updates": 1})).mean_return == 3
    register(3)
    assert tiltyard.evaluate(run).mean_return == 3
    register(2)
    with pytest.raises(BadInput, match="Mine-v0 that this program has registered differs"):
        tiltyard.evaluate(run)
    accepted = {"env.id": "Mine-v0", "env.module": None, "stop.updates": 2}
    assert train(run, accepted, resume=True).best_return == 2


def test_a_module_of_the_same_name_from_another_folder_never_stands_in(tmp_path, monkeypatch):
    for name, limit in (("first", 3), ("second", 5)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "namesake.py").write_text(NOTEBOOK.format(limit=limit))
    keys = {"env.id": "namesake:make", "python_path": [str(tmp_path / "first")]}
    run = train(tmp_path / "run", keys | {"stop.updates": 1})
    monkeypatch.delitem(sys.modules, "namesake")
    monkeypatch.syspath_prepend(tmp_path / "second")
    importlib.import_module("namesake")
    with pytest.raises(BadInput, match="has already imported another namesake"):
        tiltyard.evaluate(run)


class Balancer(torch.nn.Module):
    """Pushes the cart towards the side to which the pole is falling."""

    def __init__(self, spaces=None):
        super().__init__()
        self.actor, self.critic = torch.nn.Linear(4, 2, bias=False), torch.nn.Linear(4, 1)
        self.actor.weight.data = torch.tensor([[0, 0, 0, 0], [0.1, 0.5, 10, 2]])

    def forward(self, features):
        return self.actor(features), self.critic(features)


@pytest.mark.parametrize("model", [Balancer(), f"{__name__}:Balancer"])
def test_a_trained_network_of_the_users_gets_the_features_that_it_knows(run, model):
    assert train(run, {"policy.model": model, "policy.lr": 0, "stop.updates": 2}).best_return == 500
    agent, observations = tiltyard.load(run), np.random.default_rng(0).normal(size=(50, 4))
    wanted = Balancer()(torch.tensor(observations).float())[0].argmax(1).tolist()
    assert [agent.act(one) for one in observations] == wanted


@pytest.mark.parametrize(
    "keys",
    [{"policy.model": "lstm"}, {"policy.model": Balancer(), "policy.normalise_observations": True}],
)
def test_our_own_models_and_those_that_ask_are_normalised(run, keys):
    train(run, keys | {"stop.updates": 1})
    assert RunFolder(run).read_config()["policy"]["normalise_observations"]


class LateMask(Transposed):
    def reset(self, *, seed=None, options=None):
        self.episodes = getattr(self, "episodes", 0) + 1
        return self.seen, {"action_mask": [1, 0]} if self.episodes > 2 else {}


def test_a_mask_that_comes_late_is_never_ignored(run):
    with pytest.raises(BadInput, match="gave an action mask, but none at its first reset"):
        train(run, {"env.id": f"{__name__}:LateMask"})


def test_a_resume_cannot_add_an_argument_of_the_model(run):
    train(run, {"policy.model": f"{__name__}:Balancer", "stop.updates": 1})
    with pytest.raises(BadInput, match=r"cannot change policy\.model_kwargs\.gain"):
        train(run, {"policy.model_kwargs.gain": 2}, resume=True)
