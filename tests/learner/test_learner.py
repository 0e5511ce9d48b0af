import numpy as np
import pytest
import torch

from tests.running import Roles, rows, train
from tiltyard import RunFailed, load
from tiltyard.core.runs.checkpoints import Checkpoint, CheckpointStore
from tiltyard.learner.learner import Learner

DQN = {
    "policy.name": "dqn",
    "policy.warmup_steps": 0,
    "policy.n_step": 1,
    "policy.target_every": 50,
}


@pytest.mark.parametrize("keys", [{}, DQN])
@pytest.mark.parametrize("compiled", [True, False])
def test_a_restored_learner_goes_on_bit_for_bit(tmp_path, keys, compiled):
    roles = Roles(keys | {"policy.compiled": compiled, "policy.normalise_observations": True})
    roles.update()
    roles.update()
    store, weights = CheckpointStore(tmp_path), roles.learner.broadcast().weights
    store.save("last", Checkpoint(2, 0, {}, {}, weights, state=roles.learner.state(2**30)), 1)
    saved = store.newest("last", with_state=True)
    restored = Learner(roles.plan.blueprint, "cpu", 99, saved.weights, saved.state)

    _, segment = roles.collect()
    first, second = (one.update(roles.orders.learn, segment) for one in (roles.learner, restored))
    assert first[0] == second[0]
    np.testing.assert_equal(vars(first[1]), vars(second[1]))


@pytest.mark.parametrize("keys", [{}, DQN])
@pytest.mark.parametrize("compiled", [True, False])
def test_divergence_is_named(keys, compiled):
    roles = Roles(
        keys | {"policy.compiled": compiled, "policy.lr": 1e38, "policy.activation": "relu"}
    )
    with pytest.raises(RunFailed, match=r"Update 1 diverged: .*gradient.* Lower policy.lr"):
        roles.update()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", ["ppo", "dqn"])
def test_a_gpu_run_resumes_and_loads_on_the_cpu(run, recipe):
    train(run, {"learner.device": "cuda", "stop.updates": 12}, recipe)
    train(run, {"learner.device": "cpu", "stop.updates": 14}, recipe, resume=True)
    assert rows(run)[-1]["train/loss"] is not None
    assert load(run).act(np.zeros(4)) in (0, 1)
