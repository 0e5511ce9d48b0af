import numpy as np
import pytest
import torch

from tests.running import make_plan
from tiltyard.export.traceable import TraceablePolicy
from tiltyard.policies.ppo import PPOEval


class Contrary(PPOEval):
    def act(self, observations, masks):
        return self.network(self.tensor(observations))[0].argmin(1, keepdim=True).numpy()


class InNumPy(PPOEval):
    def act(self, observations, masks):
        return np.zeros((len(observations), 1), np.float32)


def mode_of(kind):
    mode = make_plan({}).blueprint.eval_mode()
    return kind(mode.config, mode.spaces, mode.network, mode.rng)


@pytest.mark.parametrize("kind", [PPOEval, Contrary])
@torch.no_grad()
def test_it_acts_as_the_mode_does_even_where_a_subclass_overrides_act(kind):
    mode, features = mode_of(kind), torch.randn(16, 4)
    policy = TraceablePolicy(mode)
    assert policy.has_torch_form == (kind is PPOEval)
    np.testing.assert_array_equal(policy(features, None)[0], mode.act(features.numpy(), None))


def test_a_mode_that_computes_in_numpy_is_refused():
    with pytest.raises(TypeError, match="computes with NumPy"):
        TraceablePolicy(mode_of(InNumPy))(torch.zeros(1, 4), None)
