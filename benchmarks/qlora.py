"""The memory that `policy.quantize` saves on SmolLM2-360M-Instruct, and the time that it costs.

python -m benchmarks.qlora
"""

import multiprocessing
import resource
import sys
import time
from dataclasses import astuple, dataclass

import numpy as np
import psutil
import torch

from benchmarks import output
from tiltyard.core.payloads import TokenSequence
from tiltyard.policies.gpu import release_memory
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.forward import TokenSampler
from tiltyard.policies.lm.memory import frozen_bytes
from tiltyard.policies.lm.quantisation import import_bitsandbytes
from tiltyard.policies.rlvr import RLVRConfig

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ROWS, PROMPT_TOKENS, NEW_TOKENS = 8, 16, 12
HEADERS = (
    "",
    "base, estimated MB",
    "loaded MB",
    "training MB",
    "peak MB",
    "sampling s",
    "learning s",
)


@dataclass(frozen=True)
class Cost:
    estimated: float
    loaded: float
    training: float  # between the forward and the backward pass
    peak: float  # with the mapped file of weights
    sampling: float
    learning: float


def measure(quantize: str | None) -> Cost:
    """Memory is counted from what the process holds once it has imported everything."""
    torch.set_num_threads(1)
    import_bitsandbytes()
    spec = ModelSpec.of(RLVRConfig(name="rlvr", model=MODEL, quantize=quantize), 0)
    blueprint, process = spec.blueprint("cpu", PROMPT_TOKENS + NEW_TOKENS), psutil.Process()
    before = process.memory_info().rss
    network = blueprint.network()
    release_memory()
    loaded = process.memory_info().rss

    rng, began = np.random.default_rng(0), time.process_time()
    prompts = [rng.integers(1000, 2000, PROMPT_TOKENS)] * ROWS
    sampler = TokenSampler([1] * ROWS, [NEW_TOKENS] * ROWS, (), rng, lambda: False)
    network.generate(prompts, sampler)
    sampled = time.process_time()
    sequences = [TokenSequence.of(ids, *sampler.result(row)) for row, ids in enumerate(prompts)]
    loss = network.forward(sequences, 1).log_probs.sum()
    training = process.memory_info().rss
    loss.backward()
    learned = time.process_time()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    estimated = frozen_bytes(spec.model, spec.config, torch.float32)
    sizes = estimated, *(size - before for size in (loaded, training, peak))
    return Cost(*(size / 1e6 for size in sizes), sampled - began, learned - sampled)


def _cells(cost: Cost, plain: Cost) -> list[str]:
    pairs = zip(astuple(cost), astuple(plain), strict=True)
    return [f"{output.figure(own)} ({own / other:.2f})" for own, other in pairs]


if __name__ == "__main__":
    kinds = {"float32": None, "8bit": "8bit", "4bit": "4bit"}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        costs = dict(zip(kinds, pool.map(measure, kinds.values(), chunksize=1), strict=True))
    lines = [(name, *_cells(cost, costs["float32"])) for name, cost in costs.items()]
    output.show("QLoRA, with each figure's ratio to float32", HEADERS, lines)
    output.save("qlora", costs)
