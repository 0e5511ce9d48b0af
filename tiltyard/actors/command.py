"""The command actor: turns counters, metrics and users' requests into the others' settings."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from tiltyard.actors.curriculum import Curriculum
from tiltyard.core.payloads import Ending, Envelope, Metrics, Settings, Tally, UpdateReport
from tiltyard.core.schedules import Counters, Schedule, read_number, value_at
from tiltyard.envs.lessons import without_counts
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

    @classmethod
    def of(cls, policy: Any, config: Any) -> Self:
        """Take the parts from an `Algorithm` class and its config."""
        if policy.command_mode.__module__ == CommandMode.__module__:
            # These modes read only values. Unpickling the config's class would import torch.
            config = SimpleNamespace(**vars(config))
        return cls(
            policy.command_mode, config, policy.learn_mode.settings, policy.collect_mode.settings
        )


class CommandActor:
    """The role that owns the counters, schedules and curriculum, and never a tensor."""

    def __init__(
        self,
        spec: CommandSpec,
        state: Mapping[str, Any],
        curriculum: Callable[[Mapping[str, Any]], Curriculum] | None = None,
        limits: RunLimits = _NO_LIMITS,
    ) -> None:
        self._spec = spec
        self._limits = limits
        self._seconds: float = state.get("seconds", 0.0)
        self._timed_at: float | None = None
        self._curriculum = curriculum(state.get("curriculum", {})) if curriculum else None
        self._mode = spec.mode(spec.config, (*spec.learn_settings, *spec.collect_settings))
        self._mode.memory = dict(state.get("memory", {}))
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
        return replace(self._output(), lesson_message=lesson_message)

    def request(self, requests: Sequence[Mapping[str, Any]]) -> CommandOutput:
        """Apply users' requests. Each overrides its schedule or controller until set to None."""
        for changes in requests:
            self._requested |= changes
        self._requests_seen += len(requests)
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
        rate = requested.get("lr", getattr(self._mode.config, "lr", None))
        is_cut_short = settings.get("lr") == 0 and counters.progress < 1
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
            ending=self._mode.ending
            or (_schedule_ending(rate, counters) if is_cut_short else None),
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
