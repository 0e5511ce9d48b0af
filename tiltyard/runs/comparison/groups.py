"""The runs of one config over several seeds: which of them count, and how groups are ordered."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from tiltyard.runs.comparison import statistics
from tiltyard.runs.comparison.scores import Progress

_STATES = ("running", "starting", "waiting", "stopped", "failed")  # A group shows its first.


@dataclass(frozen=True, eq=False)
class SeedRun:
    """One run of a group."""

    name: str
    seed: int | None
    state: str
    progress: Progress
    link: str | None = None  # from the page to the run's own report


@dataclass(frozen=True, eq=False)
class Group:
    """The runs that share a config, each with another seed."""

    label: str
    values: dict[str, Any]  # the keys that set it apart from other groups
    runs: Sequence[SeedRun]

    @cached_property
    def counted(self) -> list[SeedRun]:
        """The runs whose scores make up the group's.

        An unfinished run counts once it has trained as long as a finished one, or if none has
        finished. A failed run counts only if no other has a score.
        """
        scored = [run for run in self.runs if run.progress.score is not None]
        sound = [run for run in scored if run.state != "failed"] or scored
        bar = min((run.progress.steps for run in sound if run.state == "finished"), default=0)
        return [run for run in sound if run.progress.steps >= bar]

    @property
    def scores(self) -> list[float]:
        """The scores of the runs that count."""
        return [run.progress.score or 0.0 for run in self.counted]

    @property
    def mean(self) -> float | None:
        """The mean of the scores."""
        return fmean(self.scores) if self.counted else None

    @cached_property
    def iqm(self) -> float | None:
        """The interquartile mean of the scores."""
        return float(statistics.interquartile_mean(self.scores)) if self.counted else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The bootstrap interval of the interquartile mean, if there are enough scores."""
        return statistics.interval(self.scores)

    @property
    def steps(self) -> int:
        """The mean steps of the runs that count."""
        return round(fmean([run.progress.steps for run in self.counted] or [0]))

    @property
    def state(self) -> str:
        """The state of its least finished run."""
        states = {run.state for run in self.runs}
        return next((state for state in _STATES if state in states), "finished")

    @property
    def has_ended(self) -> bool:
        """Whether a run has finished, and every other has too or has failed."""
        return {run.state for run in self.runs} - {"failed"} == {"finished"}

    def to_json(self) -> dict[str, Any]:
        """Return the group as `--json` prints it."""
        runs = [
            {"name": run.name, "seed": run.seed, "state": run.state}
            | {"steps": run.progress.steps, "score": run.progress.score}
            | {"counted": run in self.counted}
            for run in self.runs
        ]
        return {
            "label": self.label,
            "values": self.values,
            "state": self.state,
            "seeds": [run.seed for run in self.counted],
            "scores": self.scores,
            "mean": self.mean,
            "iqm": self.iqm,
            "interval": self.interval and list(self.interval),
            "steps": self.steps,
            "runs": runs,
        }


def order_groups(groups: Iterable[Group], mode: str) -> list[Group]:
    """Sort groups from the best interquartile mean. A tie goes to fewer steps.

    Groups that were cut short or have lost seeds come after the others, since the seeds that are
    left may be the lucky ones.
    """
    sign = -1 if mode == "max" else 1

    def place(group: Group) -> tuple[float, ...]:
        share = len(group.counted) / len(group.runs)
        return not share, not group.has_ended, -share, sign * (group.iqm or 0), group.steps

    return sorted(groups, key=place)


def describe_uncertainty(*tasks: Sequence[Group]) -> list[str]:
    """Return what a reader must know of the intervals. Each task's groups come in their order."""
    least, enough = statistics.FEWEST_FOR_INTERVAL, statistics.FEWEST_FOR_CONFIDENCE
    counts = {len(group.counted) for groups in tasks for group in groups}
    notes = []
    if counts.intersection(range(1, least)):
        notes.append(f"An interval needs at least {least} seeds.")
    if counts.intersection(range(least, enough)):
        notes.append(
            f"With fewer than {enough} seeds, an interval is only the range of the scores, and is "
            f"less sure than {statistics.CONFIDENCE:.0%}."
        )
    for first, second in (groups[:2] for groups in tasks if len(groups) > 1):
        one, other = first.interval, second.interval
        if one and other and one[0] <= other[1] and other[0] <= one[1]:
            notes.append(
                f"The intervals of {first.label} and {second.label} overlap, so more seeds may "
                "change their order."
            )
    return notes
