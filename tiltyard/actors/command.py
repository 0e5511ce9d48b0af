"""The command actor: turns counters, metrics and users' requests into the others' settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from tiltyard.actors.curriculum import Curriculum
from tiltyard.core.payloads import Ending, Envelope, Metrics, Settings, UpdateReport
from tiltyard.core.schedules import Counters, read_number, value_at
from tiltyard.core.tallies import Tally
from tiltyard.envs.lessons import without_counts
from tiltyard.policies.base import Algorithm, PolicyConfig

RECENT_EPISODES = 100


@dataclass(frozen=True)
class Orders:
    """Where the run stands, and what the roles are to use next."""

    counters: Counters
    collect: Settings
    learn: Settings
    requests_seen: int
    metrics: Metrics  # of the training episodes
    state: Mapping[str, Any]  # all that a new command actor needs to go on from here
    ending: Ending | None = None
    news: str | None = None  # of the curriculum, for the log


class Command:
    def __init__(
        self,
        policy: type[Algorithm],
        config: PolicyConfig,
        state: Mapping[str, Any],
        curriculum: Callable[[Mapping[str, Any]], Curriculum] | None = None,
    ) -> None:
        self._policy = policy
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

    def observe(self, envelopes: Sequence[Envelope], report: UpdateReport) -> Orders:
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

    def request(self, requests: Sequence[Mapping[str, Any]]) -> Orders:
        """A requested value holds, over any schedule or controller, until it is set to None."""
        for changes in requests:
            self._requested |= changes
        self._requests_seen += len(requests)
        return self._orders()

    def _orders(self) -> Orders:
        settings = self._mode.decide(self._counters) | {
            name: value_at(read_number(number), self._counters)
            for name, number in self._requested.items()
            if number is not None
        }
        lessons = self._curriculum.settings() if self._curriculum else {}
        return Orders(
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
            ending=self._mode.ending,
        )

    def _state(self) -> dict[str, Any]:
        return {
            "counters": asdict(self._counters),
            "episodes": self._episodes,
            "returns": self._returns[-RECENT_EPISODES:],
            "lengths": self._lengths[-RECENT_EPISODES:],
            "memory": dict(self._mode.memory),
            "requested": dict(self._requested),
            "requests_seen": self._requests_seen,
        } | ({"curriculum": self._curriculum.state()} if self._curriculum else {})
