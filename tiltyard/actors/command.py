"""The command actor: turns counters, metrics and users' requests into the others' settings.

It also runs the curriculum, which promotes collectors from one lesson to the next.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.payloads import Alert, Ending, Envelope, Metrics, Settings, Tally, UpdateReport
from tiltyard.core.schedules import Counters, Schedule, read_number, value_at
from tiltyard.envs.lessons import MEASURES, lesson_metric, without_counts
from tiltyard.policies.command_modes import CommandMode

RECENT_EPISODES = 100


@dataclass(frozen=True)
class CommandOutput:
    """The run's counters, and the settings that the roles are to use next."""

    counters: Counters
    collect: Settings
    learn: Settings
    requests_seen: int
    metrics: Metrics  # These describe the training episodes.
    state: Mapping[str, Any]  # A new command actor can go on from this alone.
    ending: Ending | None = None
    lesson_message: str | None = None  # The curriculum gives this when a lesson ends.
    alerts: Sequence[Alert] = ()  # The command mode gives these for this update.


class RunLimits(NamedTuple):
    """The steps, updates and seconds at which a run ends."""

    steps: int | None = None
    updates: int | None = None
    seconds: float | None = None


_NO_LIMITS = RunLimits()


class CommandSpec(NamedTuple):
    """The parts of a policy that its command actor needs."""

    mode: type[CommandMode[Any]]
    config: Any
    learn_settings: tuple[str, ...]
    collect_settings: tuple[str, ...]
    advice: Mapping[str, str]  # The workload's own takes the place of the mode's.

    @classmethod
    def of(cls, policy: Any, config: Any, advice: Mapping[str, str] | None = None) -> Self:
        """Take the parts from an `Algorithm` class and its config."""
        if policy.command_mode.__module__ == CommandMode.__module__:
            # These modes read only values. Unpickling the config's class would import torch.
            config = SimpleNamespace(**vars(config))
        settings = policy.learn_mode.settings, policy.collect_mode.settings
        return cls(policy.command_mode, config, *settings, advice or {})


class CommandActor:
    """The role that owns the counters, schedules and curriculum, and never a tensor."""

    def __init__(
        self,
        spec: CommandSpec,
        state: Mapping[str, Any],
        curriculum: Callable[[Mapping[str, Any]], "Curriculum"] | None = None,
        limits: RunLimits = _NO_LIMITS,
    ) -> None:
        self._spec = spec
        self._limits = limits
        self._seconds: float = state.get("seconds", 0.0)
        self._timed_at: float | None = None
        self._curriculum = curriculum(state.get("curriculum", {})) if curriculum else None
        self._mode = spec.mode(spec.config, (*spec.learn_settings, *spec.collect_settings))
        self._mode.memory = dict(state.get("memory", {}))
        self._mode.advice = {**self._mode.advice, **spec.advice}
        self._counters = Counters(**state.get("counters", {}))
        self._episodes: int = state.get("episodes", 0)
        self._returns: list[float] = state.get("returns", [])
        self._lengths: list[int] = state.get("lengths", [])
        self._requested: dict[str, Any] = dict(state.get("requested", {}))
        self._requests_seen: int = state.get("requests_seen", 0)
        self._tallied: Metrics = {}

    def observe(self, envelopes: Sequence[Envelope], report: UpdateReport) -> CommandOutput:
        """Count one update and its episodes, and return the next settings."""
        steps = sum(envelope.steps for envelope in envelopes)
        self._counters = Counters(self._counters.updates + 1, self._counters.steps + steps)
        returns = [value for envelope in envelopes for value in envelope.returns]
        lengths = [value for envelope in envelopes for value in envelope.lengths]
        kept = max(RECENT_EPISODES, len(returns))
        self._episodes += len(returns)
        self._returns = (self._returns + returns)[-kept:]
        self._lengths = (self._lengths + lengths)[-kept:]
        tally = Tally.merged(envelope.tally for envelope in envelopes)
        self._tallied = without_counts(tally.means())
        self._mode.observe({"steps": steps} | self._tallied | report.metrics)
        kl = report.metrics.get("kl")
        lesson_message = self._curriculum.observe(tally, kl) if self._curriculum else None
        alerts = self._mode.alerts(replace(self._counters, progress=self._progress()))
        return replace(self._output(), lesson_message=lesson_message, alerts=alerts)

    def request(self, requests: Sequence[Mapping[str, Any]]) -> CommandOutput:
        """Apply users' requests. Each overrides its schedule or controller until set to None."""
        for changes in requests:
            self._requested |= changes
        self._requests_seen += len(requests)
        return self._output()

    def change(self, changes: Mapping[str, Any]) -> CommandOutput:
        """Apply a callback's changes as a request's, though the run's folder has no file for it."""
        self._requested |= changes
        return self._output()

    def _output(self) -> CommandOutput:
        now = time.monotonic()
        self._seconds, self._timed_at = self._seconds + now - (self._timed_at or now), now
        counters = replace(self._counters, progress=self._progress())
        requested = {
            name: read_number(number)
            for name, number in self._requested.items()
            if number is not None
        }
        settings = self._mode.decide(counters)
        settings |= {name: value_at(number, counters) for name, number in requested.items()}
        for name, other in self._mode.fallbacks.items():
            settings.setdefault(name, settings[other])
        rate = requested.get("lr", getattr(self._mode.config, "lr", None))
        is_cut_short = settings.get("lr") == 0 and counters.progress < 1
        ending = _schedule_ending(rate, counters) if is_cut_short else None
        lessons = self._curriculum.settings() if self._curriculum else {}
        return CommandOutput(
            counters=self._counters,
            collect={name: settings[name] for name in self._spec.collect_settings} | lessons,
            learn={name: settings[name] for name in self._spec.learn_settings},
            requests_seen=self._requests_seen,
            metrics={
                "mean_return": fmean(self._returns) if self._returns else None,
                "mean_length": fmean(self._lengths) if self._lengths else None,
                "episodes": self._episodes,
                **self._tallied,
            },
            state=self._state(),
            ending=self._mode.ending or ending,
        )

    def _progress(self) -> float:
        """Return the share of the run that is done. Counts beat the clock, so a seed repeats."""
        limits, counters = self._limits, self._counters
        counted = (counters.steps, limits.steps), (counters.updates, limits.updates)
        shares = [count / limit for count, limit in counted if limit]
        return max(shares, default=self._seconds / limits.seconds if limits.seconds else 0.0)

    def _state(self) -> dict[str, Any]:
        return {
            "counters": {"updates": self._counters.updates, "steps": self._counters.steps},
            "seconds": self._seconds,
            "episodes": self._episodes,
            "returns": self._returns[-RECENT_EPISODES:],
            "lengths": self._lengths[-RECENT_EPISODES:],
            "memory": dict(self._mode.memory),
            "requested": dict(self._requested),
            "requests_seen": self._requests_seen,
        } | ({"curriculum": self._curriculum.state()} if self._curriculum else {})


def _schedule_ending(rate: object, counters: Counters) -> Ending | None:
    """End the run with its learning rate's schedule, but not for a rate that was given as 0."""
    if not (isinstance(rate, Schedule) and rate.stops_at_zero and rate.share_done(counters) >= 1):
        return None
    return Ending(
        f"policy.lr has fallen to 0 after {rate.length}, so nothing more would be learned. "
        f"To go on, resume with 'policy.lr={{start: {rate.start:g}, end: 0}}', which spans the run."
    )


class CurriculumConfig(Section):
    """The `curriculum.*` keys."""

    enabled: bool = True
    success: float = Field(0.8, ge=0, le=1)
    compliance: float = Field(0.9, ge=0, le=1)
    kl: float = Field(0.1, gt=0)
    # Each lesson has a budget of episodes. The last budget serves any further lessons.
    episodes: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        (1000, 2000, 3000, 5000), min_length=1
    )
    window: int = Field(100, ge=1, le=100_000)  # It judges by at least this many episodes.
    review: float = Field(0.25, ge=0, lt=1)  # This share of episodes goes to earlier lessons.


class Curriculum:
    """The present lesson, and the rule for promotion to the next."""

    def __init__(
        self,
        config: CurriculumConfig,
        lessons: Sequence[str],
        env_count: int,
        state: Mapping[str, Any],
    ) -> None:
        self._config, self._lessons = config, lessons
        # The first episodes to end are the short ones: alone they would bias the scores.
        self._window = max(config.window, env_count)
        if state.get("lesson") not in lessons:
            state = {}
        self._lesson = lessons.index(state["lesson"]) if state else 0
        self._episodes: int = state.get("episodes", 0)
        self._is_over: bool = state.get("is_over", False) and self._lesson == len(lessons) - 1
        # Each update has its episodes, then the total and the count of each of `MEASURES`.
        self._recent: list[list[float]] = list(state.get("recent", []))

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the curriculum."""
        return {
            "lesson": self._lessons[self._lesson],
            "episodes": self._episodes,
            "is_over": self._is_over,
            "recent": list(self._recent),
        }

    def settings(self) -> dict[str, float]:
        """Return the settings from which collectors draw their lessons."""
        return {"lesson": self._lesson + 1, "review": self._config.review}

    def observe(self, tally: Tally, kl: float | None) -> str | None:
        """Take one update's scores, and return a message if the lesson has ended."""
        name = self._lessons[self._lesson]
        episodes = tally.total(lesson_metric(name, "episodes"))[1]
        if self._is_over or not episodes:
            return None
        self._episodes += episodes
        sums = [part for score in MEASURES for part in tally.total(lesson_metric(name, score))]
        self._recent.append([episodes, *sums])
        while sum(update[0] for update in self._recent[1:]) >= self._window:
            del self._recent[0]
        reason = self._reason_to_promote(kl)
        return reason and self._promote(reason)

    def _reason_to_promote(self, kl: float | None) -> str | None:
        """Return why the lesson has ended, if it has. A score that is not measured never blocks."""
        config = self._config
        episodes, wins, judged, kept, obliged = np.sum(self._recent, axis=0).tolist()
        success, compliance = wins / judged if judged else None, kept / obliged if obliged else None
        figures = {"success": success, "compliance": compliance, "KL": kl}
        summary = ", ".join(
            f"{key} {value:.3g}" for key, value in figures.items() if value is not None
        )
        if (
            episodes >= self._window
            and (success is not None and success >= config.success)
            and (compliance is None or compliance >= config.compliance)
            and (kl is None or kl < config.kl)
        ):
            return f"is mastered after {self._episodes:,} episodes ({summary})"
        budget = config.episodes[min(self._lesson, len(config.episodes) - 1)]
        if self._episodes >= budget:
            scores = f" ({summary})" if summary else ""
            return f"has used its budget of {budget:,} episodes{scores}"
        return None

    def _promote(self, reason: str) -> str:
        ended = f"Lesson {self._lesson + 1}, {self._lessons[self._lesson]}, {reason}."
        self._episodes, self._recent = 0, []
        if self._lesson == len(self._lessons) - 1:
            self._is_over = True
            return f"{ended} It is the last, so training stays there."
        self._lesson += 1
        return f"{ended} Promoted to lesson {self._lesson + 1}, {self._lessons[self._lesson]}."
