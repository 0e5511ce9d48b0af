"""Where a run's time went, and what to try about it."""

from collections.abc import Mapping
from dataclasses import dataclass

from tiltyard.runs.report.formats import percent
from tiltyard.runs.report.history import History

WALL_CLOCK = {
    "collect": "Waiting for rollouts",
    "learn": "Waiting for the learner",
    "evaluate": "Waiting for the evaluator",
    "checkpoint": "Saving checkpoints",
    "loop": "The rest of the loop",
}
COLLECTOR = {"environment": "Stepping environments", "inference": "Choosing actions"}
TEXT_COLLECTOR = {"environment": "Scoring", "inference": "Sampling, or reading data"}

# Overlap saves at most the shorter of collecting and learning; below this share it is not worth
# the stale data.
WORTH_OVERLAPPING = 0.2


@dataclass(frozen=True)
class TimeShare:
    """The time that one part of a run took, and its fraction of the whole."""

    part: str
    label: str
    seconds: float
    fraction: float


def time_shares(history: History, labels: Mapping[str, str]) -> list[TimeShare]:
    """Return how the labelled parts divide their total, or nothing if no time was recorded."""
    spent = {part: max(history.seconds_spent.get(f"time/{part}", 0), 0) for part in labels}
    total = sum(spent.values())
    if not total:
        return []
    return [TimeShare(part, labels[part], spent[part], spent[part] / total) for part in labels]


def describe_bottleneck(history: History) -> str | None:
    """Return one sentence on what bounds the run, with settings between backticks."""
    shares = {share.part: share for share in time_shares(history, WALL_CLOCK)}
    if not shares:
        return None
    largest = max(shares.values(), key=lambda share: share.seconds)
    subject, remedy = _diagnose(history, shares, largest.part)
    return f"{subject} bounds this run, at {percent(largest.fraction)} of the wall clock: {remedy}."


def _diagnose(history: History, shares: Mapping[str, TimeShare], part: str) -> tuple[str, str]:
    match part:
        case "collect" if history.is_text:
            return "Collecting", "try a smaller `policy.max_new_tokens` or `policy.refills`"
        case "learn" if history.is_text:
            return (
                "Learning",
                "a GPU is the remedy, and `policy.kl_coef=0` saves the reference pass"
                if "train/kl" in history.curves
                else "a GPU is the remedy",
            )
        case "collect":
            return "Collecting", _overlap(history, shares) or _collect_faster(history, shares)
        case "learn":
            return "Learning", _overlap(history, shares) or _learn_faster(history)
        case "evaluate":
            return "Evaluation", "try a larger `eval.every` or fewer `eval.episodes`"
        case "checkpoint":
            return "Checkpointing", "try a larger `checkpoint.every`"
        case _:
            return "The loop's own work", "try a larger `collect.steps`, for fewer, longer updates"


def _overlap(history: History, shares: Mapping[str, TimeShare]) -> str | None:
    lag = history.curves.get("policy_lag")
    synchronous = lag is not None and lag.high == 0
    saving = min(shares["collect"].fraction, shares["learn"].fraction)
    if synchronous and saving >= WORTH_OVERLAPPING:
        return "collecting and learning take turns, so try `collect.max_lag=1` to overlap them"
    return None


def _collect_faster(history: History, shares: Mapping[str, TimeShare]) -> str:
    busy = sum(share.seconds for share in time_shares(history, COLLECTOR))
    if 0 < busy < shares["collect"].seconds / 2:
        return (
            "collectors are busy for under half of that wait, "
            "so try a larger `collect.steps` to spread the cost of each call"
        )
    return "try more `collect.actors`, if there are cores to spare"


def _learn_faster(history: History) -> str:
    if "train/epochs" in history.curves:
        return "try fewer `policy.epochs` or a larger `policy.minibatch`"
    return "try fewer gradient steps for each update, or a faster `learner.device`"
