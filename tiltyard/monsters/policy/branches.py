"""Credit for a single step: moves that branch from the same state are tried in copies of it.

The copies share the fight's random numbers, so their results differ only by the move.
"""

from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.policy.expert import GAMMA, Expert
from tiltyard.monsters.policy.verifier import FightBatch, StepVerifier


class Branches(NamedTuple):
    """What came of the moves that were tried. Both arrays begin with [fights, moves]."""

    values: Array  # -inf for a move that was not tried
    changes: Array  # for each stake, an index into `CHANGES`


def try_branches(
    verifier: StepVerifier, expert: Expert, fights: FightBatch, tried: Array
) -> Branches:
    """Play each move that is `tried`. Its value is its reward, and what the critic expects next."""
    rows, moves = np.nonzero(tried)
    trial, count = verifier.copy(fights, rows), len(rows)
    began = trial.match.statistics.steps[:count].copy()
    changes = trial.play(np.arange(count), moves, np.ones(count, int))
    discounts = np.zeros(count)
    discounts[trial.running] = (
        GAMMA ** (trial.match.statistics.steps[:count] - began)[trial.running]
    )
    following = expert.values(expert.inputs(trial.features, trial.masks))
    branches = Branches(
        np.full(tried.shape, -np.inf), np.zeros((*tried.shape, len(changes.T)), int)
    )
    branches.values[tried] = trial.returns + discounts * following
    branches.changes[tried] = changes
    return branches


def improved_policy(log_probs: Array, values: Array, temperature: float) -> Array:
    """Return each row's shares p exp(value / temperature), scaled to sum to 1.

    This policy has the most value, less `temperature` times its KL divergence from p. It is the
    target of MPO (Abdolmaleki et al. 2018, arXiv:1806.06920).
    """
    logits = log_probs + values / temperature
    shares = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(shares / shares.sum(1, keepdims=True))
