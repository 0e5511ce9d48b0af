"""How a language model is sized for a GPU. Only the answers of `torch.cuda` are pretended."""

import pytest
import torch

from tests.running import make_plan
from tests.toy_gpus import GB, pretend_gpu
from tests.toy_text import TINY
from tiltyard import BadInput
from tiltyard.policies.gpu import GPU

KEYS = TINY | {"policy.name": "rlvr", "learner.device": "cuda"}


def gigabytes(fit):
    """The free memory that it was sized for. A tiny model leaves nine tenths, less the runtime."""
    return round((fit.sampling_bytes + 2**30) / 0.9 / GB)


def cluster(free, total):
    return lambda share: GPU(free * GB, total * GB)


@pytest.mark.parametrize(
    ("has_bfloat16", "asked", "dtype"),
    [(True, "auto", "bfloat16"), (False, "auto", "float32"), (False, "bf16", "bfloat16")],
)
def test_auto_is_bfloat16_only_on_a_card_that_has_it(monkeypatch, has_bfloat16, asked, dtype):
    pretend_gpu(monkeypatch, has_bfloat16=has_bfloat16)
    assert make_plan(KEYS | {"policy.dtype": asked}).blueprint.memory.dtype == getattr(torch, dtype)


def test_a_process_keeps_within_its_memory_fraction(monkeypatch):
    pretend_gpu(monkeypatch, free=70, own=10, allowed=0.5)
    assert gigabytes(make_plan(KEYS).blueprint.memory) == 30


@pytest.mark.parametrize(
    ("gpus", "actors", "free", "each"),
    [(1, 2, 60, 60), (2, 1, 60, 60), (0.25, 2, 80, 20), (0.5, 4, 60, 30), (0.5, 1, 45, 40)],
)
def test_a_collector_is_sized_for_its_share(gpus, actors, free, each):
    keys = KEYS | {"collect.gpus": gpus, "collect.actors": actors, "learner.device": "cpu"}
    plan = make_plan(keys, probe_gpu=cluster(free, 80))
    (blueprint,) = [one for one in plan.collectors()[0].build.args if hasattr(one, "memory")]
    assert (blueprint.memory.device, gigabytes(blueprint.memory)) == ("cuda", each)
    assert plan.blueprint.memory.device == "cpu"


def test_a_share_that_is_too_small_is_refused():
    with pytest.raises(BadInput, match=r"collect\.gpus=0\.01, .* and 0\.8 GB is free"):
        make_plan(KEYS | {"collect.gpus": 0.01}, probe_gpu=cluster(80, 80))


def test_each_role_sizes_itself_again_for_the_gpu_that_it_is_given(monkeypatch):
    plan = make_plan(KEYS | {"collect.gpus": 0.5}, probe_gpu=cluster(60, 80))
    pretend_gpu(monkeypatch, free=10, own=4, total=16, has_bfloat16=False)
    learner, collector = plan.blueprint.replan(), plan.collector_blueprint.replan()
    assert (gigabytes(learner), gigabytes(collector), learner.dtype) == (14, 8, torch.float32)
    pretend_gpu(monkeypatch, free=140, total=140)
    assert plan.blueprint.replan() == plan.blueprint.memory
    pretend_gpu(monkeypatch, free=1)
    with pytest.raises(BadInput, match=r"1\.0 GB is free"):
        plan.blueprint.network()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_gpu_counts_this_processs_tensors_only_when_asked():
    held = torch.empty(GB, dtype=torch.uint8, device="cuda")
    plain, with_own = GPU.measure(), GPU.measure(counting_own=True)
    assert plain.free + 0.9 * held.nbytes < with_own.free <= plain.total
    assert plain.has_bfloat16 == (torch.cuda.get_device_capability()[0] >= 8)
