import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.policies.lm.nucleus import keep_nucleus, log_nucleus_mass

LOG_PROBS = torch.tensor([[0.125, 0.5, 0.0625, 0.25, 0.0625]]).log()


@pytest.mark.parametrize(
    ("top_p", "weights"),
    [
        (1e-9, [0, 1, 0, 0, 0]),
        (0.6, [0, 2, 0, 1, 0]),
        (0.8, [1, 4, 0, 2, 0]),
        (0.9, [2, 8, 1, 4, 1]),  # The last two tie.
    ],
)
def test_the_nucleus_by_worked_numbers(top_p, weights):
    kept = keep_nucleus(LOG_PROBS, top_p).exp()[0]
    np.testing.assert_allclose(kept, np.divide(weights, sum(weights)), rtol=1e-6)


def test_a_token_that_has_left_the_nucleus_is_counted_in():
    masses = log_nucleus_mass(LOG_PROBS.expand(2, -1), torch.tensor([3, 2]), 0.6)
    np.testing.assert_allclose(masses.exp(), [0.75, 0.8125], rtol=1e-6)


@given(st.floats(0.05, 0.99))
def test_nuclei_of_every_size_are_those_of_transformers(top_p):
    from transformers import TopPLogitsWarper

    noise = torch.randn(3, 3000, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    log_probs = (noise * torch.tensor([[8], [2], [0.1]])).log_softmax(1)
    wanted = TopPLogitsWarper(top_p)(None, log_probs).log_softmax(1)
    torch.testing.assert_close(keep_nucleus(log_probs, top_p), wanted)
