import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import tiltyard
from tests.running import cli_here, column, make_plan, train
from tiltyard.core.spaces import ObservationLayout
from tiltyard.core.spaces.layouts import Packing
from tiltyard.envs.minigrid import GridObservations

DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"
BRIEF = {"stop.updates": 1, "policy.epochs": 1, "eval.max_steps": 5}


@pytest.mark.parametrize(
    ("space", "axes"),
    [
        (spaces.Box(0, 1, (10, 10, 4), bool), (1, 10, 10, 4)),
        (spaces.Box(0, 1, (10, 10, 10), bool), (1, 10, 10, 10)),
        (spaces.Box(0, 1, (3, 10, 10, 4), bool), (3, 10, 10, 4)),
        (spaces.MultiBinary((2, 6, 7)), (2, 6, 7, 1)),
        (spaces.MultiDiscrete(np.broadcast_to([3, 2], (5, 6, 2))), (1, 5, 6, 5)),
    ],
)
def test_a_grid_is_an_image_that_travels_as_bytes_and_is_not_normalised(space, axes):
    layout = ObservationLayout(space)
    [image] = layout.images
    assert (image.frames, image.height, image.width, image.depth) == axes
    assert not layout.measured().any()
    features, packing = layout.encode_batch(space.sample()[None], 1), Packing(layout)
    assert packing.size == layout.size
    np.testing.assert_array_equal(packing.unpack(packing.pack(features)), features)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 1, (10, 10), bool),
        spaces.MultiBinary((3, 3, 3)),
        spaces.MultiDiscrete(np.arange(2, 52).reshape(5, 5, 2)),
        spaces.Dict(action_mask=spaces.MultiBinary((8, 8, 3))),
    ],
)
def test_small_boards_uneven_cells_and_masks_are_no_images(space):
    assert not ObservationLayout(space).images


def test_minigrids_cells_become_a_plane_for_each_value():
    found = make_plan({"env.id": DOOR_KEY}).environment
    layout, seen = found.spaces.observation, gymnasium.make(DOOR_KEY).reset(seed=0)[0]
    layout.encode(seen, features := np.empty(layout.size, np.float32))
    planes = features[layout.images[0].columns].reshape(7, 7, 21)
    values = [part.argmax(2) for part in np.split(planes, [11, 17], axis=2)]
    np.testing.assert_array_equal(np.stack(values, 2), seen["image"])
    assert list(layout.space) == ["direction", "image"]
    assert found.source.registered_by is None


@pytest.mark.parametrize("name", ["MiniGrid-GoToDoor-5x5-v0", "BabyAI-GoToObj-v0"])
def test_missions_that_differ_look_different(name):
    env, numbers = GridObservations(gymnasium.make(f"minigrid:{name}")), {}
    for seed in range(12):
        seen = env.reset(seed=seed)[0]
        assert env.observation_space.contains(seen)
        numbers[env.unwrapped.mission] = tuple(seen["mission"])
    assert len(set(numbers.values())) == len(numbers) > 2


@pytest.mark.parametrize(
    ("wrapper", "is_grid"),
    [("ImgObsWrapper", True), ("FullyObsWrapper", True), ("RGBImgPartialObsWrapper", False)],
)
def test_only_a_rendered_view_stays_pixels(wrapper, is_grid):
    plan = make_plan({"env.id": DOOR_KEY, "env.wrappers": [f"minigrid.wrappers:{wrapper}"]})
    layout = plan.environment.spaces.observation
    assert (len(layout.images), len(layout.grids)) == (1, is_grid)


def test_a_loaded_or_exported_policy_takes_minigrids_own_observation(run, tmp_path):
    train(run, {"env.id": DOOR_KEY} | BRIEF, "minigrid")
    assert tiltyard.load(run).act(gymnasium.make(DOOR_KEY).reset(seed=0)[0]) in range(7)
    tiltyard.export_model(run, tmp_path / "out", format="onnx")  # It checks the file's actions.
    assert (tmp_path / "out/model.onnx").is_file()


class Flags(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (6, 6, 2), bool)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random((6, 6, 2)) < 0.5, {}

    def step(self, action):
        return self.reset()[0], 1.0, False, False, {}


@pytest.mark.parametrize(
    "keys",
    [
        {"env.id": f"{__name__}:Flags"},
        {"env.id": DOOR_KEY, "env.wrappers": ["minigrid.wrappers:ImgObsWrapper"]},
    ],
)
def test_a_run_from_before_grids_keeps_its_network(keys, run, monkeypatch):
    with monkeypatch.context() as before:
        before.setattr("tiltyard.core.spaces.layouts._grid_of", lambda *_: None)
        before.setattr("tiltyard.envs.source.with_grid_observations", lambda env, **_: env)
        train(run, keys | BRIEF | {"policy.compiled": False})
    assert make_plan(keys).environment.spaces.observation.grids

    tiltyard.train(None, {"stop.updates": 2}, out=run, resume=True, local=True, quiet=True)
    assert column(run, "update") == [1, 2]
    later = make_plan(keys | {"init": str(run), "policy.normalise_observations": True})
    assert not later.environment.spaces.observation.grids
    assert tiltyard.evaluate(run).episodes == 2
    tiltyard.load(run)


def test_minatar_gets_convolutions_and_a_video_that_can_be_seen(run, tmp_path):
    plan = make_plan(keys := {"env.id": "MinAtar/Seaquest-v1"})
    assert [image.depth for image in plan.environment.spaces.observation.images] == [10]
    assert not plan.notes
    train(run, keys | BRIEF, "minatar")
    cli_here("eval", run, "--video", film := tmp_path / "game.gif")
    with Image.open(film) as picture:
        assert picture.size == (320, 320)
