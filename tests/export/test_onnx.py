"""ONNX files, run as a user would and held to `tiltyard.load`."""

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import tiltyard
from tests.running import ROOT, SMALL, cli_here, toy, train, train_text
from tests.toy_envs import AnySpaces, Masked
from tests.toy_games import LADDER, ladder
from tests.toy_worlds import Cockpit, Cue, world
from tiltyard.core.spaces import ActionLayout
from tiltyard.core.spaces.trees import leaves, pick

MOVED = {"policy.lr": 0.01, "stop.updates": 2}
DQN = {"policy.name": "dqn", "policy.warmup_steps": 32}
PENDULUM = {"env.id": "Pendulum-v1", "policy.warmup_steps": 250, "policy.hidden": [16]}
CASES = {
    "ppo": (lambda: gymnasium.make("CartPole-v1"), {}),
    "continuous": (lambda: gymnasium.make("Pendulum-v1"), {"env.id": "Pendulum-v1"}),
    "nested": (AnySpaces, toy("AnySpaces")),
    "dqn with masks": (Masked, toy("Masked") | DQN),
    "mask in the observation": (lambda: Masked("observation"), toy("Masked", where="observation")),
    "images": (Cockpit, world("Cockpit")),
    "memory": (Cue, world("Cue") | {"policy.model": "lstm"}),
    "flat game": (lambda: ladder(flat=True), LADDER | {"env.kwargs.flat": True}),
    "dqn in a game": (ladder, LADDER | DQN),
    "sac": (lambda: gymnasium.make("Pendulum-v1"), PENDULUM | {"policy.name": "sac"}),
    "td3": (lambda: gymnasium.make("Pendulum-v1"), PENDULUM | {"policy.name": "td3"}),
    "own policy": (lambda: gymnasium.make("Pendulum-v1"), {"env.id": "Pendulum-v1"}),
}


@pytest.fixture(scope="module", params=CASES)
def trained(request, tmp_path_factory):
    (make, keys), folder = CASES[request.param], tmp_path_factory.mktemp("onnx")
    recipe = ROOT / "tests/fixtures/users-sac/sac.yaml" if request.param == "own policy" else "ppo"
    return make(), train(folder / "run", MOVED | keys, recipe).path


def session_of(run, form):
    path = tiltyard.export_model(run, run.with_name(form), format=form) / "model.onnx"
    model = onnx.load(path)
    onnx.checker.check_model(model)
    assert ([one.version for one in model.opset_import], model.ir_version) == ([15], 8)
    assert not {node.op_type for node in model.graph.node} & {"If", "Loop", "GRU"}
    assert onnx.TensorProto.DOUBLE not in {one.data_type for one in model.graph.initializer}
    return onnxruntime.InferenceSession(path)


def named(stem, space, value):
    return {".".join(map(str, [stem, *route])): pick(value, route) for route, _ in leaves(space)}


def test_it_takes_raw_observations_and_gives_the_environments_own_action(trained):
    env, run = trained
    session, agent, memory = session_of(run, "onnx"), tiltyard.load(run), None
    shapes, outputs = {one.name: one.shape for one in session.get_inputs()}, session.get_outputs()
    seen, info = env.reset(seed=0)
    for _ in range(20):
        given = named("observation", env.observation_space, seen)
        given |= {"action_mask": info.get("action_mask"), "memory": memory}
        if "memory" in shapes and memory is None:
            given["memory"] = np.zeros(shapes["memory"][1])
        found = session.run(None, {name: np.float32([given[name]] * 3) for name in shapes})
        action, memory = agent.act(seen, info.get("action_mask")), found[-1][0]
        wanted = named("action", env.action_space, action)
        assert [one.name for one in outputs][: len(wanted)] == list(wanted)
        for ours, theirs in zip(found, wanted.values(), strict=False):
            assert ours[2].shape == np.shape(theirs)
            np.testing.assert_allclose(ours[2], theirs, rtol=1e-4, atol=1e-5)
        seen, _, *ended, info = env.step(action)
        seen, info = env.reset() if any(ended) else (seen, info)


def test_for_ml_agents_it_has_unitys_names_and_runs_on_zeros(trained):
    env, run = trained
    session = session_of(run, "ml-agents")
    feed = {one.name: np.zeros([1, *one.shape[1:]], np.float32) for one in session.get_inputs()}
    found = dict(
        zip((one.name for one in session.get_outputs()), session.run(None, feed), strict=True)
    )
    layout = ActionLayout(env.action_space)
    assert ("obs_0" in feed, "action_masks" in feed) == (True, bool(layout.choices))
    assert found["version_number"].tolist() == [3]
    assert found["memory_size"].tolist() == [
        feed["recurrent_in"].size if "recurrent_in" in feed else 0
    ]
    for kind, shape, width in (
        ("discrete", [list(layout.choices)], len(layout.choices)),
        ("continuous", [layout.continuous], layout.continuous),
    ):
        if width:
            assert found[f"{kind}_action_output_shape"].tolist() == shape
            assert (
                found[f"{kind}_actions"].shape
                == found[f"deterministic_{kind}_actions"].shape
                == (1, width)
            )
    assert all(np.isfinite(one).all() for one in found.values())


class Moody(torch.nn.Module):
    def __init__(self, spaces):
        super().__init__()
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, features):
        outputs = self.layer(features) * (1 if len(features) == 2 else -1)
        return outputs[:, :2], outputs[:, 2]


class Wary(Moody):
    """It branches on speeds that a standard normal never reaches."""

    def forward(self, features):
        outputs = self.layer(features) * (-1 if features.abs().max() > 20 else 1)
        return outputs[:, :2], outputs[:, 2]


@pytest.mark.parametrize("model", [Moody, Wary])
def test_a_model_that_a_trace_gets_wrong_leaves_no_file(run, tmp_path, model):
    keys = {"policy.model": model, "policy.normalise_observations": False, "stop.updates": 1}
    train(run, SMALL | keys)
    with pytest.raises(tiltyard.RunFailed, match="acts differently from the policy"):
        tiltyard.export_model(run, tmp_path / "out", format="onnx")
    assert not (tmp_path / "out").exists()


def test_the_command_says_what_it_wrote_and_refuses_a_language_model(run, tmp_path):
    said = cli_here("export", train(run).path, "--format", "ONNX", "--out", tmp_path / "out")
    assert "Wrote model.onnx" in said
    with pytest.raises(tiltyard.BadInput, match="is for control policies"):
        tiltyard.export_model(train_text(tmp_path / "text", "sft"), tmp_path / "no", format="onnx")


def test_a_control_run_is_exported_as_onnx_by_default(run, tmp_path):
    exported = tiltyard.export_model(train(run, {"stop.updates": 1}), tmp_path / "model")
    assert [path.name for path in exported.iterdir()] == ["model.onnx"]
