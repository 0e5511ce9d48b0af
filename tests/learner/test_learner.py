import numpy as np
import pytest
import torch

from tests.running import Roles, rows, train
from tests.toy_worlds import world
from tiltyard import RunFailed, load
from tiltyard.learner.learner import Learner
from tiltyard.policies.optimiser import CudaGraphStep
from tiltyard.runs.checkpoints import Checkpoint, CheckpointStore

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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("keys", [{"policy.minibatch": 25}, DQN])
def test_a_cuda_graph_gives_the_cpu_s_update_and_obeys_a_new_setting(keys):
    keys = (
        keys
        | {"policy.compiled": False}
        | ({"policy.priority_alpha": 0} if "policy.name" in keys else {})
    )
    cpu, gpu = Roles(keys), Roles(keys | {"learner.device": "cuda"})
    for lr in (1e-3, 1e-3, 0):
        before, segment = gpu.learner.broadcast().weights, cpu.collect()[1]
        wanted, found = (
            one.learner.update(cpu.orders.learn | {"lr": lr}, segment)[1].weights
            for one in (cpu, gpu)
        )
        for name in wanted:
            np.testing.assert_allclose(found[name], wanted[name], atol=5e-4, err_msg=name)
    np.testing.assert_equal(found, before)
    assert gpu.learner._mode._step.graph is not None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", [None, "lstm"])
def test_images_and_memory_give_the_cpu_s_loss_on_a_gpu(model):
    keys = world("Cockpit") | {"policy.model": model, "policy.epochs": 3, "policy.target_kl": None}
    cpu, gpu = Roles(keys), Roles(keys | {"learner.device": "cuda"})
    segment = cpu.collect()[1]
    wanted, found = (one.learner.learn(cpu.orders.learn, segment)["loss"] for one in (cpu, gpu))
    assert found == pytest.approx(wanted, rel=0.02, abs=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_that_cannot_be_captured_runs_plainly():
    def reading_the_device(numbers):
        return (numbers * numbers.sum().item(),)

    step, ones = CudaGraphStep(reading_the_device), torch.ones(2, device="cuda")
    with pytest.warns(UserWarning, match="cannot run as a CUDA graph"):
        answers = [step(ones * count)[0][0].item() for count in range(6)]
    assert (step.graph, answers) == (None, [2 * count**2 for count in range(6)])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_no_step_on_a_gpu_waits_for_the_device():
    roles = Roles({"learner.device": "cuda", "policy.minibatch": 8, "policy.epochs": 1})
    roles.update()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchroniz") as waits:
            roles.update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    tensors = len(roles.learner.broadcast().weights)
    assert len(waits) < 2 * tensors + 8  # to read the weights, values and measures; 16 steps ran
