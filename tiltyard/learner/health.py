"""Health warnings: checks on the metrics that show training going wrong, each with advice."""

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from tiltyard.core.plugins import declared_table

_Row = Mapping[str, Any]

_MIN_WINDOW, _MAX_WINDOW = 10, 300  # Between these, the window is a third of the run's updates.
LASTING = 0.8  # A limit must be passed in this share of the window.
RISE = 0.02  # The return is rising if it gains this share from one half of the window to the next.
FALL, POOR = 0.2, 0.5  # It warns if explained variance drops by FALL and ends below POOR.


@dataclass(frozen=True)
class HealthCheck:
    """A limit on one metric, and what to try if the metric stays past it."""

    metric: str
    side: str
    limit: float
    advice: str

    def is_violated(self, value: float) -> bool:
        """Return whether the value is on the wrong side of the limit."""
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
        "Their completions score alike: try a higher policy.temperature, or other problems.",
    ),
    "KL": HealthCheck(
        "train/kl", "over", 1, "The model has drifted far: lower policy.lr or raise policy.kl_coef."
    ),
    "The clip fraction": CONTROL_CHECKS["The clip fraction"],
}
_DIVERGING = "diverging"
MAX_LOG_PROB_GAP = 0.1  # At lag 0, bfloat16 alone makes a gap of a few hundredths.
_MISMATCH = (
    "With the same weights, the collector's and the learner's log-probabilities differ by {:.2g} "
    "on average, which is more than rounding. The model is then not trained on what it samples: "
    "try policy.dtype=float32, and check that the model is not random in evaluation mode."
)
# A server in bfloat16 has been 0.1 from a learner in float32. Lag adds what has been learned since.
MAX_SERVER_GAP, MAX_LAGGING_GAP = 0.15, 0.5
_SERVER_MISMATCH = (
    "The sampling server's and the learner's log-probabilities differ by {:.2g} on average, and "
    "truncated importance sampling corrects only part of so large a gap. Check that the server has "
    "the same base model, quantised alike. Under lag, lower collect.max_lag or policy.lr."
)


class HealthMonitor:
    """A watcher of a run's metrics, which gives each warning once.

    It counts only the updates that bring a new return.
    """

    def __init__(self, goal: float | None, checks: HealthChecks = CONTROL_CHECKS) -> None:
        self._checks, self._alerts = checks, declared_table("alerts")
        self._goal = goal
        self._rows: deque[_Row] = deque(maxlen=_MAX_WINDOW)
        self._counted = 0
        self._episodes = 0
        self._evaluated = -math.inf
        self._warned: set[str] = set()

    def silence(self, metrics: Collection[str]) -> None:
        """Give no warning for these metrics, since another has explained them."""
        self._warned |= {name for name, check in self._checks.items() if check.metric in metrics}

    def observe(self, row: _Row) -> list[str]:
        """Take one row of metrics, and return any new warnings."""
        if row["eval/mean_return"] is not None:
            self._evaluated = row["eval/mean_return"]
        for metric, alert in self._alerts.items():
            if row.get(metric) and alert not in self._warned:
                self._warned.add(alert)
                return [alert]
        if _MISMATCH not in self._warned and (mismatch := _check_gap(row)):
            self._warned.add(_MISMATCH)
            return [mismatch]
        if (latest := self._latest_return(row)) is None:
            return []
        self._rows.append({**row, "return": latest})
        self._counted += 1
        length = min(max(_MIN_WINDOW, self._counted // 3), _MAX_WINDOW)
        # A long window changes slowly, and need not be judged at every update.
        if len(self._rows) < length or self._counted % (length // _MIN_WINDOW):
            return []
        warnings = self._check_window(list(self._rows)[-length:])
        fresh = [message for name, message in warnings.items() if name not in self._warned]
        self._warned |= warnings.keys()
        return fresh

    def _latest_return(self, row: _Row) -> float | None:
        """Return the row's return if it is new. Where no episode ends, evaluations supply it."""
        before, self._episodes = self._episodes, row["train/episodes"]
        source = "train/mean_return" if self._episodes else "eval/mean_return"
        return None if 0 < self._episodes == before else row[source]

    def _check_window(self, window: Sequence[_Row]) -> dict[str, str]:
        returns = _half_means(window, "return")
        assert returns is not None
        if returns[1] - returns[0] > RISE * abs(returns[0]):
            return _check_critic(window, returns)
        if self._goal is not None and max(returns[1], self._evaluated) >= self._goal:
            return {}
        return _failed_checks(window, self._checks)


def _check_gap(row: _Row) -> str | None:
    gap = row.get("train/log_prob_gap") or 0
    if gap <= MAX_LOG_PROB_GAP:
        return None
    is_lagging = row["policy_lag"] > 0
    if row.get("train/truncated_share") is None:  # No server has sampled.
        return None if is_lagging else _MISMATCH.format(gap)
    limit = MAX_LAGGING_GAP if is_lagging else MAX_SERVER_GAP
    return _SERVER_MISMATCH.format(gap) if gap > limit else None


def _failed_checks(window: Sequence[_Row], checks: HealthChecks) -> dict[str, str]:
    warnings = {}
    for name, check in checks.items():
        # A density's entropy depends on the units, and may be below 0 in a sound policy.
        if check.metric == "train/entropy" and "train/action_std" in window[-1]:
            continue
        values = _values(window, check.metric)
        if sum(map(check.is_violated, values)) >= LASTING * len(window):
            warnings[name] = (
                f"{name} has stayed {check.side} {check.limit:g} (about {median(values):.3g}) for "
                f"{len(window)} updates, and the return is not rising. {check.advice}"
            )
    return warnings


def _check_critic(window: Sequence[_Row], returns: tuple[float, float]) -> dict[str, str]:
    explained = _half_means(window, "train/explained_variance")
    if explained is None or explained[1] > min(explained[0] - FALL, POOR):
        return {}
    return {
        _DIVERGING: f"The return is rising ({returns[0]:.4g} to {returns[1]:.4g}) while explained "
        f"variance falls ({explained[0]:.2f} to {explained[1]:.2f}). The critic is not keeping "
        "up: raise policy.value_coef, and watch a few episodes for a loophole in the reward."
    }


def _values(rows: Sequence[_Row], metric: str) -> list[float]:
    return [row[metric] for row in rows if row.get(metric) is not None]


def _half_means(window: Sequence[_Row], metric: str) -> tuple[float, float] | None:
    middle = len(window) // 2
    earlier, later = _values(window[:middle], metric), _values(window[middle:], metric)
    return (fmean(earlier), fmean(later)) if earlier and later else None
