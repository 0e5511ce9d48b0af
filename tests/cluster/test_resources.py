import os

import pytest

from tests.running import make_plan, train_text
from tests.toy_gpus import pretend_gpu
from tests.toy_text import TINY
from tiltyard import BadInput
from tiltyard.cluster import ray_backend
from tiltyard.cluster.private_ray import connected
from tiltyard.policies.gpu import GPU

RIGS = {"collect.actors": 3, "collect.cpus": 2, "collect.resources": {"rig": 0.5}}
LAUNCHER = """
head_node_type: head
available_node_types:
  head: {resources: {CPU: 2}, max_workers: 0}
  rigs: {resources: {CPU: 4, rig: 1}, max_workers: %d}
"""


@pytest.fixture
def check(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))

    def on(*nodes, labels=None):
        listed = [{"Alive": True, "Resources": one, "Labels": labels or {}} for one in nodes]
        monkeypatch.setattr(ray_backend.ray, "nodes", lambda: listed)
        return ray_backend.check_resources(make_plan(RIGS).roles())

    return on


def test_a_request_is_met_node_by_node_and_not_in_sum(check):
    assert check({"CPU": 4, "rig": 1}, {"CPU": 2, "rig": 1}) is None
    asked = "asks for 3 collectors with 2 CPU, 0.5 rig each, and the cluster has 2 nodes with 3 CPU"
    with pytest.raises(BadInput, match=asked):
        check({"CPU": 3, "rig": 1}, {"CPU": 3, "rig": 1})


def test_under_an_autoscaler_it_waits_and_says_so(check):
    note = check({"CPU": 2}, labels={"ray.io/node-group": "head"})
    assert note.endswith("has 1 node with 2 CPU, 0 rig. Waiting for the autoscaler.")


def test_what_the_launcher_s_limits_rule_out_is_refused(check, tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(LAUNCHER % 2)
    assert "Waiting for the autoscaler" in check({"CPU": 2})
    (tmp_path / "ray_bootstrap_config.yaml").write_text(LAUNCHER % 1)
    with pytest.raises(BadInput, match=r"can grow to .* and 1 node with 4 CPU, 1 rig"):
        check({"CPU": 2})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"collect.resources": {"gpu": 1}}, "as collect.gpus"),
        ({"collect.gpus": 1.5}, "cannot reserve 1.5 GPU"),
        (TINY | {"policy.name": "rlvr", "collect.shared": True, "collect.cpus": 1}, "reserve noth"),
    ],
)
def test_what_ray_could_not_reserve_is_refused(keys, words):
    with pytest.raises(BadInput, match=words):
        make_plan(keys)


def test_each_learner_of_a_language_model_hosts_a_collector():
    keys = TINY | {"policy.name": "rlvr", "learner.count": 2, "collect.actors": 2}
    assert [role.beside for role in make_plan(keys).collectors()] == ["learner 1", "learner 2"]
    placed = make_plan(keys | {"collect.cpus": 2}).collectors()
    assert [(role.beside, role.threads) for role in placed] == [(None, 2)] * 2


def test_a_head_with_no_gpu_sizes_a_model_for_the_cluster_s():
    keys = TINY | {"policy.name": "rlvr", "learner.device": "cuda"}
    plan = make_plan(keys, probe_gpu=lambda _: GPU(24 * 2**30, 24 * 2**30))
    assert (plan.blueprint.memory.device, plan.learners()[0].resources) == ("cuda", {"GPU": 1})
    with pytest.raises(BadInput, match=r"GPU memory .* 0\.1 GB is free"):
        make_plan(keys, probe_gpu=lambda _: GPU(10**8, 24 * 2**30))


def test_a_gpu_is_measured_in_a_process_that_ray_has_given_it_to(monkeypatch, run):
    """Ray hands out two pretended GPUs, and the first is taken. The second has almost no room."""
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def measure():
        return GPU(10**8 * (1 + int(os.environ["CUDA_VISIBLE_DEVICES"])), 10**10)

    monkeypatch.setattr(ray_backend, "_measure", measure)
    with connected():
        occupant = ray_backend.ray.remote(num_gpus=1)(type("Occupant", (), {})).remote()
        ray_backend.ray.get(occupant.__ray_ready__.remote())
        pretend_gpu(monkeypatch, count=2)  # as the driver sees GPU 0
        with pytest.raises(BadInput, match=r"GPU memory .* 0\.2 GB is free"):
            train_text(run, "rlvr", {"learner.device": "auto"}, local=False)
    assert not run.exists()
