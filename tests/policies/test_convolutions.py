import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.running import Roles
from tests.toy_worlds import world
from tiltyard.core.spaces import ObservationLayout
from tiltyard.core.spaces.layouts import Packing
from tiltyard.policies import optimiser
from tiltyard.policies.kernels import convolutions
from tiltyard.policies.networks.models import VisionEncoder


@pytest.mark.parametrize(
    "shapes",
    [[(4, 84, 84)], [(2, 40, 44, 3)], [(37, 39)], [(10, 10, 4)], [(5, 5), (2, 36, 36)]],
    ids=str,
)
@pytest.mark.parametrize("rows", [1, 3])
def test_the_kernels_give_the_outputs_and_gradients_of_autograd(shapes, rows, monkeypatch):
    monkeypatch.setattr(convolutions, "_PRODUCTS_FOR_A_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch.nn.init, "orthogonal_", lambda *_: None)  # It is slow.
    torch.manual_seed(0)
    images = [spaces.Box(0, 255, shape, np.uint8) for shape in shapes]
    layout = ObservationLayout(spaces.Tuple(images + [spaces.Box(0, 1, (2,))] * (len(images) - 1)))
    encoder, packing = VisionEncoder(layout), Packing(layout)
    for parameter in encoder.parameters():
        parameter.data += 0.01 * torch.randn(parameter.shape)
    packed = packing.pack(torch.rand(rows, layout.size).numpy())
    slopes = torch.randn(rows, encoder.size)

    def results(inputs):
        outputs = encoder(torch.tensor(inputs))
        return outputs, *torch.autograd.grad(outputs, list(encoder.parameters()), slopes)

    expected = results(features := packing.unpack(packed))
    convolutions.compile_convolutions(encoder)
    monkeypatch.delattr(torch.nn.Conv2d, "forward")
    for inputs in (packed, features):
        torch.testing.assert_close(results(inputs), expected, rtol=1e-4, atol=1e-4)


def test_an_update_from_bytes_and_recorded_values_is_the_plain_update():
    keys = world("Cockpit") | {"policy.epochs": 2, "policy.normalise_observations": True}
    fast, plain = (Roles(keys | {"policy.compiled": compiled}) for compiled in (True, False))
    assert "value" in fast.collect()[1].columns
    assert "value" not in plain.collect()[1].columns
    for _ in range(2):
        assert fast.update() == pytest.approx(plain.update(), rel=1e-3, abs=1e-5)


def test_recorded_values_spare_a_pass_only_while_they_are_the_learners_own():
    roles = Roles(world("Spot") | {"policy.epochs": 1})
    mode, (_, segment), passed = roles.learner._mode, roles.collect(), []
    mode.network.register_forward_pre_hook(lambda _, inputs: passed.append(len(inputs[0])))
    mode._make_batch(segment)
    assert sum(passed) == 2 * 4 + len(segment.ending_places)

    roles.learner.update(roles.orders.learn, segment)
    batch, _ = mode._make_batch(segment)
    torch.testing.assert_close(batch.values, mode.network(batch.features)[1])


def test_a_dead_units_moments_become_zero_and_not_denormal():
    layer = torch.nn.Linear(1, 1)
    adam = optimiser.ClippedAdam(layer, None)
    adam.step(layer(torch.full([1], 1e-24)).sum(), 0)
    for _ in range(optimiser._STEPS_BETWEEN_FLUSHES - 1):
        adam.step(layer(torch.zeros(1)).sum(), 0)
    weight, bias = adam.state_dict()["moments"].values()
    assert weight["exp_avg"].item() == 0
    assert bias["exp_avg"].item() == pytest.approx(1, abs=1e-4)
