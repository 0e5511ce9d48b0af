"""The command actor: turns counters, metrics and users' requests into the others' settings."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

from tiltyard.actors.curriculum import Curriculum
from tiltyard.core.payloads import Ending, Envelope, Metrics, Settings, Tally, UpdateReport
from tiltyard.core.schedules import Counters, Schedule, read_number, value_at
from tiltyard.envs.lessons import without_counts
from tiltyard.policies.base import Algorithm, PolicyConfig

RECENT_EPISODES = 100


@dataclass(frozen=True)
class CommandOutput:
    """Where the run stands, and what the roles are to use next."""

    counters: Counters
    collect: Settings
    learn: Settings
    requests_seen: int
    metrics: Metrics  # of the training episodes
    state: Mapping[str, Any]  # all that a new command actor needs to go on from here
    ending: Ending | None = None
    news: str | None = None  # of the curriculum, for the log


class Limits(NamedTuple):
    """The lengths at which a run ends."""

    steps: int | None = None
    updates: int | None = None
    seconds: float | None = None


ENDLESS = Limits()


class CommandActor:
    def __init__(
        self,
        policy: type[Algorithm],
        config: PolicyConfig,
        state: Mapping[str, Any],
        curriculum: Callable[[Mapping[str, Any]], Curriculum] | None = None,
        limits: Limits = ENDLESS,
    ) -> None:
        self._policy = policy
        self._limits = limits
        self._seconds: float = state.get("seconds", 0.0)
        self._timed_at: float | None = None
        self._curriculum = curriculum(state.get("curriculum", {})) if curriculum else None
        self._mode = policy.command_mode(config, policy.settings())
        self._mode.memory = dict(state.get("memory", {}))
        self._counters = Counters(**state.get("counters", {}))
        self._episodes: int = state.get("episodes", 0)
        self._returns: list[float] = state.get("returns", [])
        self._lengths: list[int] = state.get("lengths", [])
        self._requested: dict[str, Any] = dict(state.get("requested", {}))
        self._requests_seen: int = state.get("requests_seen", 0)
        self._tallied: Metrics = {}

    def observe(self, envelopes: Sequence[Envelope], report: UpdateReport) -> CommandOutput:
        """Once for each update."""
        steps = sum(envelope.steps for envelope in envelopes)
        self._counters = Counters(self._counters.updates + 1, self._counters.steps + steps)
        returns = [one for envelope in envelopes for one in envelope.returns]
        lengths = [one for envelope in envelopes for one in envelope.lengths]
        kept = max(RECENT_EPISODES, len(returns))
        self._episodes += len(returns)
        self._returns = (self._returns + returns)[-kept:]
        self._lengths = (self._lengths + lengths)[-kept:]
        tally = Tally.merged(envelope.tally for envelope in envelopes)
        self._tallied = without_counts(tally.means())
        self._mode.observe({"steps": steps} | self._tallied | report.metrics)
        kl = report.metrics.get("kl")
        news = self._curriculum.observe(tally, kl) if self._curriculum else None
        return replace(self._orders(), news=news)

    def request(self, requests: Sequence[Mapping[str, Any]]) -> CommandOutput:
        """A requested value holds, over any schedule or controller, until it is set to None."""
        for changes in requests:
            self._requested |= changes
        self._requests_seen += len(requests)
        return self._orders()

    def _orders(self) -> CommandOutput:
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
            collect={name: settings[name] for name in self._policy.collect_mode.settings} | lessons,
            learn={name: settings[name] for name in self._policy.learn_mode.settings},
            requests_seen=self._requests_seen,
            metrics={
                "mean_return": fmean(self._returns) if self._returns else None,
                "mean_length": fmean(self._lengths) if self._lengths else None,
                "episodes": self._episodes,
                **self._tallied,
            },
            state=self._state(),
            ending=self._mode.ending or (_end_of(rate, counters) if is_cut_short else None),
        )

    def _progress(self) -> float:
        """The clock counts only where no count does, so that a seed repeats."""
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


def _end_of(rate: object, counters: Counters) -> Ending | None:
    """A run ends with its learning rate's schedule. A rate that was given as 0 is left alone."""
    if not (isinstance(rate, Schedule) and rate.stops_at_zero and rate.share_done(counters) >= 1):
        return None
    return Ending(
        f"policy.lr has fallen to 0 after {rate.length}, so nothing more would be learned. "
        f"To go on, resume with 'policy.lr={{start: {rate.start:g}, end: 0}}', which spans the run."
    )
