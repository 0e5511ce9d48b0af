"""The rule that steers a KL penalty's coefficient."""

GROWTH, DECAY = 1.5, 0.9
LOWEST, HIGHEST = 0.01, 1.0


def adapt_kl_coef(coef: float, kl: float, target: float) -> float:
    """One step. A coefficient that starts outside the bounds moves only towards them."""
    if kl > 2 * target:
        return max(coef, min(coef * GROWTH, HIGHEST))
    if kl < target / 2:
        return min(coef, max(coef * DECAY, LOWEST))
    return coef
