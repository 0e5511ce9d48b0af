"""An advantage and a loss of your own, for RLVR on a language model.

python examples/own_objective.py
"""

import tiltyard


def brief_successes(rewards, lengths, log_metric, cost=0.01):
    """Charge each right completion for its tokens, and then compare it with its group."""
    charges = cost * lengths * (rewards > 0)
    log_metric("charge", charges)
    shaped = rewards - charges
    return shaped - shaped.mean()


def cispo(log_probs, ratios, advantages, clip_high, log_metric):
    """CISPO (arXiv:2506.13585) caps each token's weight, so a capped token keeps its gradient."""
    log_metric("capped", ratios > 1 + clip_high)
    weights = ratios.detach().clamp(max=1 + clip_high)
    return -weights * advantages * log_probs


if __name__ == "__main__":
    keys = {"policy.advantage": brief_successes, "policy.loss": cispo, "policy.minibatches": 2}
    tiltyard.train("lookup", keys)
