"""Signs in the metrics that training is going wrong, each with what to try."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

_Row = Mapping[str, Any]

FEWEST_UPDATES, MOST_UPDATES = 10, 300  # in the window, which is otherwise a third of the run
LASTING = 0.8  # the share of the window in which a sign must show
RISE = 0.02  # of the return's size, from the window's first half to its second
FALL, POOR = 0.2, 0.5  # how far explained variance must fall, likewise, and to below what


@dataclass(frozen=True)
class HealthCheck:
    metric: str
    side: str
    limit: float
    advice: str

    def shows(self, value: float) -> bool:
        return value < self.limit if self.side == "under" else value > self.limit


HealthChecks = Mapping[str, HealthCheck]

CONTROL_CHECKS = {
    "Entropy": HealthCheck(
        "train/entropy",
        "under",
        0.1,
        "The policy has stopped exploring: raise policy.entropy_coef or lower policy.lr.",
    ),
    "The actions' spread": HealthCheck(
        "train/action_std",
        "under",
        0.05,
        "With so little entropy the policy has stopped exploring: raise policy.entropy_coef "
        "or policy.initial_std.",
    ),
    "KL": HealthCheck(
        "train/kl",
        "over",
        0.1,
        "Each update moves the policy too far: lower policy.lr or set policy.target_kl.",
    ),
    "Explained variance": HealthCheck(
        "train/explained_variance",
        "under",
        0,
        "The critic is worse than a constant: try a larger collect.steps, and "
        "policy.normalise_rewards=true if it is off.",
    ),
    "The gradient norm": HealthCheck(
        "train/grad_norm",
        "over",
        10,
        "Scale the rewards down (for PPO, policy.normalise_rewards=true), or lower policy.lr.",
    ),
    "The clip fraction": HealthCheck(
        "train/clip_fraction",
        "over",
        0.3,
        "Many samples give no gradient: lower policy.lr, policy.epochs or collect.max_lag.",
    ),
}
TEXT_CHECKS = {
    "The share of completions cut off": HealthCheck(
        "train/cut_off", "over", 0.5, "Raise policy.max_new_tokens, or ask for shorter answers."
    ),
    "The share of groups dropped": HealthCheck(
        "train/dropped_groups",
        "over",
        0.9,
        "Their attempts earn the same: try a higher policy.temperature, or other problems.",
    ),
    "KL": HealthCheck(
        "train/kl", "over", 1, "The model has drifted far: lower policy.lr or raise policy.kl_coef."
    ),
    "The clip fraction": CONTROL_CHECKS["The clip fraction"],
}
_DIVERGING = "diverging"
_CRASHED = (
    "The game crashed and was started again. Its fights were cut off there, and train/crash_rate "
    "counts them. `tiltyard game check` may show the cause."
)
MAX_LOG_PROB_GAP = 0.1  # between log-probabilities at lag 0; bfloat16 rounds by a few hundredths
_MISMATCH = (
    "With the same weights, the collector's and the learner's log-probabilities differ by {:.2g} "
    "on average, which is more than rounding. The model is then not trained on what it samples: "
    "try policy.dtype=float32, and check that the model is not random in evaluation mode."
)
_NOTHING_KEPT = (
    "Every group of the first update was dropped, since its attempts all earned about the same, "
    "so nothing was learned. If that goes on, the run stops and says what to try."
)


class HealthMonitor:
    """Gives each warning once. It counts only the updates that bring news of the return."""

    def __init__(self, goal: float | None, signs: HealthChecks = CONTROL_CHECKS) -> None:
        self._signs = signs
        self._goal = goal
        self._rows: deque[_Row] = deque(maxlen=MOST_UPDATES)
        self._counted = 0
        self._episodes = 0
        self._evaluated = -math.inf
        self._given: set[str] = set()

    def observe(self, row: _Row) -> list[str]:
        if row["eval/mean_return"] is not None:
            self._evaluated = row["eval/mean_return"]
        if row.get("train/dropped_groups") == 1 and row["update"] == 1:
            return [_NOTHING_KEPT]
        if row.get("train/crash_rate") and _CRASHED not in self._given:
            self._given.add(_CRASHED)
            return [_CRASHED]
        gap = row.get("train/log_prob_gap") or 0
        if gap > MAX_LOG_PROB_GAP and row["policy_lag"] == 0 and _MISMATCH not in self._given:
            self._given.add(_MISMATCH)
            return [_MISMATCH.format(gap)]
        if (latest := self._news(row)) is None:
            return []
        self._rows.append({**row, "return": latest})
        self._counted += 1
        length = min(max(FEWEST_UPDATES, self._counted // 3), MOST_UPDATES)
        # A long window changes slowly, and need not be judged at every update.
        if len(self._rows) < length or self._counted % (length // FEWEST_UPDATES):
            return []
        found = self._judge(list(self._rows)[-length:])
        fresh = [message for name, message in found.items() if name not in self._given]
        self._given |= found.keys()
        return fresh

    def _news(self, row: _Row) -> float | None:
        """Where episodes never end, the evaluations are all that there is."""
        before, self._episodes = self._episodes, row["train/episodes"]
        source = "train/mean_return" if self._episodes else "eval/mean_return"
        return None if 0 < self._episodes == before else row[source]

    def _judge(self, window: Sequence[_Row]) -> dict[str, str]:
        returns = _halves(window, "return")
        assert returns is not None
        if returns[1] - returns[0] > RISE * abs(returns[0]):
            return _diverging(window, returns)
        if self._goal is not None and max(returns[1], self._evaluated) >= self._goal:
            return {}
        return _lasting_signs(window, self._signs)


def _lasting_signs(window: Sequence[_Row], signs: HealthChecks) -> dict[str, str]:
    found = {}
    for name, sign in signs.items():
        # A density's entropy depends on the units, and may be below 0 in a sound policy.
        if sign.metric == "train/entropy" and "train/action_std" in window[-1]:
            continue
        values = _known(window, sign.metric)
        if sum(map(sign.shows, values)) >= LASTING * len(window):
            found[name] = (
                f"{name} has stayed {sign.side} {sign.limit:g} (about {median(values):.3g}) for "
                f"{len(window)} updates, and the return is not rising. {sign.advice}"
            )
    return found


def _diverging(window: Sequence[_Row], returns: tuple[float, float]) -> dict[str, str]:
    explained = _halves(window, "train/explained_variance")
    if explained is None or explained[1] > min(explained[0] - FALL, POOR):
        return {}
    return {
        _DIVERGING: f"The return is rising ({returns[0]:.4g} to {returns[1]:.4g}) while explained "
        f"variance falls ({explained[0]:.2f} to {explained[1]:.2f}). The critic is not keeping "
        "up: raise policy.value_coef, and watch a few episodes for a loophole in the reward."
    }


def _known(rows: Sequence[_Row], metric: str) -> list[float]:
    return [row[metric] for row in rows if row.get(metric) is not None]


def _halves(window: Sequence[_Row], metric: str) -> tuple[float, float] | None:
    middle = len(window) // 2
    earlier, later = _known(window[:middle], metric), _known(window[middle:], metric)
    return (fmean(earlier), fmean(later)) if earlier and later else None
