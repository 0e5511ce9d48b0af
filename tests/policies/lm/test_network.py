"""Sampling and reading, on either path, against the model run one sequence at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.running import make_plan
from tests.toy_text import ARCHITECTURES, TINY
from tiltyard.core.errors import RunFailed
from tiltyard.core.payloads import TokenSequence
from tiltyard.policies.lm import forward
from tiltyard.policies.lm.forward import TokenSampler
from tiltyard.policies.lm.linear import FastLinear

PROMPTS = [np.arange(10, 19), np.arange(10, 19), np.array([40]), np.arange(30, 34)] * 2
# These begin alike, and one is the beginning of another.
ALIKE = [np.array([5, 6, 7, 8, *rest]) for rest in ([9, 10, 11], [9], [20, 10], [9, 10, 11])]
# Most of each is a system prompt.
INSTRUCTED = [np.concatenate([np.arange(41, 59), prompt]) for prompt in PROMPTS]
pytestmark = pytest.mark.filterwarnings("ignore:.*cannot share a group")

ENDS = range(60, 75)  # so many that rows end at different steps


def blueprint(architecture, keys=()):
    chosen = {"policy.name": "rlvr", "policy.model_kwargs.architecture": architecture}
    return make_plan(TINY | chosen | dict(keys)).blueprint


def shaken(network):
    """An adapter starts as nothing."""
    torch.manual_seed(1)
    for parameter in network.parameters():
        parameter.data += 0.03 * torch.randn(parameter.shape).to(parameter.device)
    return network


def sample(network, prompts=PROMPTS):
    rng = np.random.default_rng(0)
    sampler = TokenSampler([0.7] * len(prompts), [12] * len(prompts), ENDS, rng, lambda: False)
    network.generate(prompts, sampler)
    return [TokenSequence.of(prompt, *sampler.result(row)) for row, prompt in enumerate(prompts)]


def gradients(network, sequences):
    reading = network.forward(sequences, 0.7, entropy_grad=True)
    (reading.log_probs.sum() + reading.entropies.sum()).backward()
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_learner_and_the_bare_model_agree_with_the_collector(architecture):
    made = blueprint(architecture, {"policy.lora_rank": None})
    network, bare = made.network(), made.source.load(torch.float32)
    assert network.shares_prompts == (architecture in ("gpt2", "llama", "qwen2"))
    sequences = sample(network)
    assert len({len(one.tokens) for one in sequences}) > 2
    sampled = torch.tensor(np.concatenate([one.log_probs for one in sequences]))
    torch.testing.assert_close(
        network.forward(sequences, 0.7).log_probs, sampled, atol=2e-4, rtol=0
    )
    for one in sequences:
        logits = bare(torch.tensor([[*one.prompt, *one.tokens]])).logits[
            0, len(one.prompt) - 1 : -1
        ]
        wanted = (logits / 0.7).log_softmax(1)[range(len(one.tokens)), one.tokens]
        np.testing.assert_allclose(one.log_probs, wanted.detach(), atol=2e-4)
        assert not np.isin(one.tokens[:-1], ENDS).any()
        assert one.tokens[-1] in ENDS or len(one.tokens) == 12


def test_the_beginning_that_prompts_share_goes_through_the_model_once():
    network, seen = blueprint("llama").network(), []
    embeddings = network.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, given: seen.append(given[0][0].tolist())):
        network.forward(sample(network, ALIKE), 0.7)
    assert seen[0] == [5, 6, 7, 8, 9, 10, 11, 9, 20, 10]
    assert seen[-1][:9] == [5, 6, 7, 8, 9, 10, 8, 8, 20]  # A prompt's last token opens its tail.


def test_a_micro_batch_counts_the_shared_beginning_once():
    network = blueprint("llama", {"policy.micro_batch_tokens": 40}).network()

    def sizes(firsts):
        prompts = [np.array([first, *range(41, 60), 7 + n, 6, 6]) for n, first in enumerate(firsts)]
        units = [[TokenSequence.of(prompt, np.array([8, 9]))] for prompt in prompts]
        return list(map(len, network.micro_batches(units)))

    assert sizes([5] * 6) == [4, 2]  # 20 tokens are shared, and each sequence adds 5.
    assert sizes([5, 5, 6, 6]) == [2, 2]


@pytest.mark.parametrize("prompts", [PROMPTS, ALIKE, INSTRUCTED])
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_the_shared_prompt_and_checkpointing_change_no_sample_and_no_gradient(
    architecture, prompts, monkeypatch
):
    made = blueprint(architecture)

    def run(made):
        torch.manual_seed(0)
        network = shaken(made.network())
        sequences = sample(network, prompts)
        return network.shares_prompts, sequences, gradients(network, sequences)

    fast = run(made)
    monkeypatch.setattr("tiltyard.policies.lm.network.LOGITS_AT_ONCE", 500)
    checkpointed = run(replace(made, memory=replace(made.memory, checkpointing=True)))
    monkeypatch.setattr(forward, "_supports_packing", lambda *_: False)
    plain = run(replace(made, memory=replace(made.memory, max_tokens=99)))  # not the same backbone
    assert (fast[0], plain[0]) == (True, False)
    for other in (checkpointed, plain):
        assert [one.tokens.tolist() for one in other[1]] == [one.tokens.tolist() for one in fast[1]]
        torch.testing.assert_close(other[2], fast[2], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_attention_is_never_left_to_cudnn_and_the_users_switch_is_put_back(architecture):
    network = blueprint(architecture, {"policy.gradient_checkpointing": True}).network()
    allowed = []
    network.model.model.layers[0].self_attn.register_forward_pre_hook(
        lambda *_: allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
    )
    sequences = sample(network)
    decoding = len(allowed)
    gradients(network, sequences)
    assert allowed == [False] * (decoding + 2)  # the backward pass runs the layer again
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_no_cudnn_kernel_runs_on_a_gpu():
    keys = {"learner.device": "cuda", "policy.gradient_checkpointing": True}
    network = blueprint("llama", keys).network()
    with torch.profiler.profile() as profile:
        gradients(network, sample(network))
    names = [event.name for event in profile.events() if "scaled_dot_product" in event.name]
    assert names
    assert not any("cudnn" in name for name in names)


def test_checkpointing_keeps_less():
    def saved_bytes(checkpointing):
        network = blueprint("llama", {"policy.gradient_checkpointing": checkpointing}).network()
        sequences, sizes = sample(network), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), id):
            network.forward(sequences, 0.7)
        return sum(sizes)

    assert saved_bytes(True) < saved_bytes(False) / 3


def test_a_model_that_ignores_our_positions_keeps_the_plain_path():
    model = blueprint("gpt2").source.load(torch.float32)
    model.register_forward_pre_hook(
        lambda _, given, options: (given, options | {"position_ids": None}), with_kwargs=True
    )
    forward.try_packed_attention(model, 64)
    assert model.config._attn_implementation == "sdpa"


def test_adapters_share_one_backbone_and_are_all_of_the_state():
    made = blueprint("llama")
    first, second = made.network(), shaken(made.network())
    layers = [network.model.model.layers[0].mlp.up_proj for network in (first, second)]
    assert layers[0].weight is layers[1].weight
    assert layers[0].lora_B.count_nonzero() == 0 < layers[1].lora_B.count_nonzero()
    assert {name.rpartition(".")[2] for name in first.state_dict()} == {"lora_A", "lora_B"}
    assert len(first.state_dict()) == 2 * 7 * 2


@pytest.mark.parametrize("rank", [4, None])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bfloat16_computes_and_float32_is_trained(rank, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    keys = {"policy.dtype": "bf16", "policy.lora_rank": rank, "learner.device": device}
    network = shaken(blueprint("llama", keys).network())
    sequences = sample(network)
    sampled = np.concatenate([one.log_probs for one in sequences])
    gap = np.abs(network.forward(sequences, 0.7).log_probs.detach().cpu().numpy() - sampled)
    assert gap.mean() < 0.05
    assert gradients(network, sequences).dtype == torch.float32
    seen = []
    network.model.lm_head.register_forward_hook(lambda *called: seen.append(called[2].dtype))
    network.forward(sequences, 0.7)
    assert seen == [torch.bfloat16]


def test_tokens_are_drawn_by_their_tempered_probabilities():
    rows = np.arange(20_000)
    temperatures = [0] + [0.5] * (len(rows) - 1)
    sampler = TokenSampler(
        temperatures, [1] * len(rows), (), np.random.default_rng(0), lambda: False
    )
    tokens = sampler.sample(torch.tensor([0.0, 1, 3, 2, 0]).log().expand(len(rows), -1), rows)
    assert tokens[0] == 2
    np.testing.assert_allclose(
        np.bincount(tokens) / len(rows), [0, 1 / 14, 9 / 14, 4 / 14], atol=0.01
    )
    assert not np.isin(tokens, [0, 4]).any()


def test_nan_logits_are_named():
    sampler = TokenSampler([1], [1], (), np.random.default_rng(0), lambda: False)
    with pytest.raises(RunFailed, match="logits are NaN"):
        sampler.sample(torch.full((1, 4), torch.nan), np.arange(1))


@pytest.mark.parametrize("rows", [1, 8, 100])
def test_the_quick_layer_is_a_linear_layer(rows):
    layer, inputs = FastLinear(6, 5), torch.randn(1, rows, 6)
    torch.testing.assert_close(layer(inputs), torch.nn.Linear.forward(layer, inputs))
