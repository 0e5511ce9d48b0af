"""A whole update beside TRL's on the same model and completions: each step's loss and gradient."""

import copy
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests import trl_oracle
from tests.running import text_roles
from tests.toy_text import save_model

GROUP, LIMIT, LR = 4, 30, 1e-3
SHARED = {"temperature": 1.5, "group_size": GROUP, "max_new_tokens": LIMIT, "lr": LR}
PLAIN = {"lora_rank": None, "max_grad_norm": None, "kl_coef": 0, "entropy_coef": 0, "epochs": 2}
PLAIN |= {"loss_aggregation": "token"}  # as in TRL
# TRL divides a group's variance by n - 1, where Tiltyard divides by n.
BESSEL = (GROUP / (GROUP - 1)) ** 0.5
KL = {"use_bias_correction_kl": False, "beta": 0.5}
DR_GRPO = {"scale_rewards": False, "loss_aggregation": "constant"}
GSPO = {"importance_sampling_level": "sequence", "loss_aggregation": "sequence"}
TRL_GSPO = {"importance_sampling_level": "sequence", "loss_type": "grpo"}
# Each has Tiltyard's keys, TRL's options, and our loss as a multiple of TRL's.
CASES = {
    "grpo": (
        {"kl_coef": 0.5 * BESSEL, "entropy_coef": 0.1 * BESSEL},
        KL | {"entropy_coef": 0.1},
        BESSEL,
    ),
    "dr-grpo": (
        DR_GRPO | {"kl_coef": 0.5, "entropy_coef": 0.1, "mask_cut_off": True},
        {"scale_rewards": "none", "loss_type": "dr_grpo", "mask_truncated_completions": True}
        | (KL | {"entropy_coef": 0.1}),
        1,
    ),
    "dapo": (
        {"clip_high": 0.28, "overlong_penalty": 1, "overlong_buffer": 0.8, "minibatches": 2},
        {"epsilon_high": 0.28},
        BESSEL,
    ),
    "default": ({"loss_aggregation": "sequence"}, {"loss_type": "grpo"}, BESSEL),
    "masked": ({"mask_cut_off": True}, {"mask_truncated_completions": True}, BESSEL),
    "gspo": (
        GSPO | {"clip": 0.03, "clip_high": 0.04, "minibatches": 4, "kl_coef": 0.5 * BESSEL},
        TRL_GSPO | KL | {"epsilon": 0.03, "epsilon_high": 0.04},
        BESSEL,
    ),
}


def as_if_served(completion):
    """The server's log-probabilities are off by enough that some weights are truncated."""
    (turn,) = completion.sequences
    errors = np.random.default_rng(turn.tokens).normal(0, 0.4, len(turn.tokens)).astype(np.float32)
    turns = [replace(turn, log_probs=turn.log_probs + errors)]
    return replace(completion, sequences=turns, weights_checksum=None, is_served=True)


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    """Return a function that makes one update here and in TRL, and gives what each found."""
    folder = save_model(tmp_path_factory.mktemp("model"))

    def run(algorithm, keys, options):
        keys = SHARED | PLAIN | {"model": folder, "micro_batch_tokens": 100} | keys
        given = {f"policy.{key}": value for key, value in keys.items()}
        roles = text_roles("rlvr", given | {"collect.steps": 16})
        mode, groups, ours = roles.learner._mode, roles.collect()[1], []
        if "importance_cap" in keys:
            groups = [list(map(as_if_served, group)) for group in groups]
        config, apply = mode.config, mode.optimiser.apply

        def record(lr):
            named = mode.network.model.named_parameters()
            ours.append({name: weight.grad.numpy().copy() for name, weight in named})
            return apply(lr)

        mode.optimiser.apply = record
        order = copy.deepcopy(mode.rng).permutation(4) if config.minibatches > 1 else range(4)
        metrics = roles.learner.learn(roles.orders.learn, groups)

        completions = [completion for place in order for completion in groups[place]]
        lengths = {completion.length for completion in completions}
        assert LIMIT in lengths
        assert len(lengths) > 4
        options = options | {
            "temperature": config.temperature,
            "num_generations": GROUP,
            "max_completion_length": LIMIT,
            "learning_rate": LR,
            "steps_per_generation": config.minibatches,
            "num_iterations": config.epochs,
        }
        sequences = [completion.sequences[0] for completion in completions]
        rewards = [completion.reward for completion in completions]
        overlong = config.overlong_penalty and (LIMIT, config.overlong_buffer * LIMIT)
        arguments = algorithm, folder, sequences, rewards, overlong, options
        return metrics, ours, *pool.submit(trl_oracle.train, *arguments).result()

    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        yield run


def assert_same_gradients(ours, theirs, multiple):
    for step, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        found = np.concatenate([own[name].ravel() for name in other])
        wanted = multiple * np.concatenate([gradient.ravel() for gradient in other.values()])
        assert np.linalg.norm(found - wanted) <= 5e-4 * np.linalg.norm(wanted), f"step {step}"


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_every_steps_gradient_are_trls(compare, case):
    keys, options, multiple = CASES[case]
    metrics, ours, losses, theirs = compare("GRPO", keys, options)
    assert_same_gradients(ours, theirs, multiple)
    first_epoch = np.mean(losses[: len(losses) // 2])
    assert metrics["loss"] == pytest.approx(multiple * first_epoch, rel=5e-4, abs=1e-6)
    # Some ratios lie on each side of the clip, or the comparison would say nothing of it.
    assert 0.05 < (metrics["clip_fraction"] or metrics["sequence_clip_fraction"]) < 0.95


def test_truncated_importance_sampling_is_trls_correction_for_vllm(compare):
    keys = {"importance_cap": 1.5, "kl_coef": 0.5 * BESSEL, "minibatches": 2}
    correction = {"mode": "token_truncate", "clip_max": 1.5}
    options = {f"vllm_importance_sampling_{name}": value for name, value in correction.items()}
    metrics, ours, losses, theirs = compare("GRPO", keys, KL | options)
    assert_same_gradients(ours, theirs, BESSEL)
    assert metrics["loss"] == pytest.approx(BESSEL * np.mean(losses[:2]), rel=5e-4, abs=1e-6)
    assert 0.05 < metrics["truncated_share"] < 0.5


def test_the_leave_one_out_gradient_is_that_of_trls_rloo(compare):
    keys = DR_GRPO | {"baseline": "leave_one_out", "epochs": 1}
    _, ours, _, theirs = compare("RLOO", keys, {"beta": 0})
    assert_same_gradients(ours, theirs, 1 / LIMIT)  # RLOO sums over a completion's tokens.
