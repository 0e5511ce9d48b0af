import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tiltyard
from tests.running import Roles, column, make_plan, train
from tests.toy_worlds import Cockpit, Spot, world
from tiltyard.core.spaces import ObservationLayout
from tiltyard.core.spaces.layouts import Packing
from tiltyard.learner.replay import ReplayBuffer, transition_bytes
from tiltyard.policies.base import LearnMode, ReplayConfig
from tiltyard.policies.networks.models import VisionEncoder, unpack_on_device
from tiltyard.policies.ppo import PPO

STACKED = {"env.wrappers": [{"FrameStackObservation": {"stack_size": 4}}]}


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((84, 84), (1, 84, 84, 1)),
        ((210, 160, 3), (1, 210, 160, 3)),
        ((4, 84, 84), (4, 84, 84, 1)),
        ((16, 10, 10), (16, 10, 10, 1)),
        ((4, 96, 64, 3), (4, 96, 64, 3)),
        ((2, 3, 5, 5), (6, 5, 5, 1)),
        ((7, 7, 20), (1, 7, 7, 20)),
        ((4, 8, 8, 12), (4, 8, 8, 12)),
        ((36, 36, 1), (1, 36, 36, 1)),
    ],
)
def test_each_usual_shape_of_image_is_read_and_convolved(shape, axes):
    layout = ObservationLayout(pixels(*shape))
    [image] = layout.images
    assert (image.frames, image.height, image.width, image.depth) == axes
    encoder = VisionEncoder(layout)
    assert encoder(torch.rand(2, layout.size)).shape == (2, encoder.size)


@pytest.mark.parametrize("space", [pixels(128), pixels(4, 128), spaces.Box(0, 1, (8, 8, 3))])
def test_memory_dumps_and_floats_are_no_images(space):
    assert not ObservationLayout(space).images


class Floating(Spot):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (8, 8, 3), np.float32)


def test_a_picture_of_floats_gets_a_note():
    assert "gets no convolutions" in make_plan({"env.id": f"{__name__}:Floating"}).notes[0]
    assert not make_plan(world("Spot")).notes


@pytest.mark.parametrize("shape", [(8, 8), (3, 8, 8), (8, 8, 3)])
def test_a_stack_is_known_by_how_its_frames_move(shape):
    plans = (make_plan(world("Spot", shape=shape) | keys) for keys in ({}, STACKED))
    assert [plan.environment.stack_size for plan in plans] == [1, 4]


def test_weights_are_refused_for_an_image_of_another_shape(tmp_path):
    train(tmp_path, world("Spot", shape=(8, 12, 3)) | {"stop.updates": 1})
    with pytest.raises(tiltyard.BadInput, match=r"\(8, 12, 3\).*\(12, 8, 3\)"):
        tiltyard.evaluate(tmp_path, {"env.kwargs.shape": [12, 8, 3]})


def test_channels_reach_the_convolutions_as_planes():
    layout = ObservationLayout(pixels(2, 6, 7, 3))
    convolutions = VisionEncoder(layout).images[0]
    convolutions.layers = torch.nn.Identity()
    stack = torch.rand(2, 6, 7, 3)
    assert torch.equal(convolutions(stack.reshape(1, -1))[0, 4], stack[1, :, :, 1])


@given(st.integers(0, 2**32), st.integers(0, 3))
def test_packing_loses_nothing(seed, count):
    space = Cockpit().observation_space
    space.seed(seed)
    layout = ObservationLayout(space)
    features, packing = np.empty((count, layout.size), np.float32), Packing(layout)
    for row in features:
        layout.encode(space.sample(), row)
    packed = packing.pack(features)
    assert (packed.dtype, packed.shape) == (np.uint8, (count, 3 * 4 + 7 * 7 * 3 + 4))
    np.testing.assert_array_equal(packing.unpack(packed), features)
    np.testing.assert_allclose(unpack_on_device(packing, torch.tensor(packed)), features, rtol=1e-6)


def test_a_rollout_holds_a_byte_for_each_pixel():
    envelope, segment = Roles(world("Spot", shape=(40, 40, 3))).collect()
    assert segment.observations.dtype == segment.ending_observations.dtype == np.uint8
    assert envelope.size_bytes < 1.2 * 33 * 4 * 40 * 40 * 3


def test_the_learner_sees_what_the_collector_saw_with_other_fields_normalised():
    roles = Roles(world("Cockpit") | {"policy.lr": 0, "policy.normalise_observations": True})
    assert [roles.update()["kl"] for _ in range(2)] == pytest.approx([0, 0], abs=1e-9)
    assert roles.learner.broadcast().weights["normaliser.moments.mean"][-1] == pytest.approx(
        504.5, abs=0.5
    )


class Peeking(LearnMode):
    def update(self, data, settings):
        return {"loss": 0, "brightest": data[0].next_observations().max()}


class Peeker(PPO):
    learn_mode = Peeking
    command_mode = tiltyard.CommandMode


def test_a_users_policy_is_given_features():
    roles = Roles(world("Spot") | {"policy.name": f"{__name__}:Peeker"})
    assert roles.update()["brightest"] == 1


def filled(size, rollouts, shape=(40, 40)):
    roles = Roles(world("Spot", shape=shape, length=50) | STACKED)
    config, found = ReplayConfig(replay_size=size, warmup_steps=0, n_step=3), roles.plan.environment
    segments = [roles.collect()[1] for _ in range(rollouts)]
    tracemalloc.start()
    replay = ReplayBuffer(config, found.spaces, np.random.default_rng(0))
    for segment in segments:
        replay.add([segment])
    del replay.newest
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return replay, held, found, segments


def test_the_replay_holds_each_frame_once_and_frees_those_that_it_overwrites():
    replay, held, found, _ = filled(1000, 24)
    assert replay.size * 40 * 40 < held < 1.25 * replay.size * 40 * 40  # not eight times
    assert held == pytest.approx(1000 * transition_bytes(found.spaces, found.stack_size), rel=0.15)
    assert len(replay.state(2e6 + 1e5)["rows"]["frames"]) < 1.1 * replay.size * 40 * 40
    assert 0.8e6 < len(replay.state(1e6)["rows"]["frames"]) < 1e6


def test_shared_frames_give_the_transitions_that_plain_rows_do_also_after_a_checkpoint():
    replay, _, found, segments = filled(300, 4, (6, 6))
    restored = ReplayBuffer(replay._config, found.spaces, np.random.default_rng(0))
    restored.restore(replay.state(1e9))
    packing, floats = Packing(found.spaces.observation), spaces.Box(0, 1, (4, 6, 6))
    plain_spaces = tiltyard.Spaces(ObservationLayout(floats), found.spaces.action)
    first = ReplayBuffer(replay._config, plain_spaces, None)
    for segment in segments:
        first.add([packing.unpacked(segment)])
    plain = ReplayBuffer(replay._config, plain_spaces, np.random.default_rng(0))
    plain.restore(first.state(1e9))
    batches = list(zip(restored.minibatches(), plain.minibatches(), strict=True))
    assert len(batches) == 128
    for ours, theirs in batches:
        np.testing.assert_array_equal(ours.observations, theirs.observations)
        np.testing.assert_array_equal(ours.next_observations, theirs.next_observations)


QUICK = {"policy.lr": 1e-3, "policy.gamma": 0.1, "eval.every": 2, "eval.episodes": 8}
QUICK |= {"stop.return": 9.8, "stop.updates": 60}


def test_ppo_learns_from_images_on_ray(tmp_path):
    train(tmp_path, world("Spot") | QUICK | {"collect.actors": 1}, local=False)
    assert tiltyard.evaluate(tmp_path, {"seed": 9}, episodes=20).mean_return > 9


def test_dqn_learns_from_stacked_images_and_resumes(tmp_path):
    keys = world("Spot", shape=(8, 8)) | STACKED | QUICK | {"policy.warmup_steps": 200}
    keys |= {"stop.updates": 3, "stop.return": None, "policy.n_step": 1}
    train(tmp_path, keys, "dqn")
    tiltyard.train(None, {"stop.updates": 12}, out=tmp_path, resume=True, local=True, quiet=True)
    assert column(tmp_path, "train/loss")[3] is not None
    assert tiltyard.evaluate(tmp_path, {"seed": 9}, episodes=20).mean_return > 9
