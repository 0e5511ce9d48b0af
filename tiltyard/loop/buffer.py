"""The driver's references to rollouts, and the bounds on how far collection may run ahead."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from tiltyard.actors.collector import CollectConfig
from tiltyard.core.errors import ActorLost
from tiltyard.core.payloads import Envelope, Settings
from tiltyard.loop.backend import Actor, Backend, Future
from tiltyard.loop.crew import Crew


@dataclass
class _Lane:
    arrived: deque[tuple[Envelope, Future]] = field(default_factory=deque)
    running: tuple[Future, Future] | None = None  # an envelope and its payload


class RolloutBuffer:
    """An update takes one rollout from each collector at work, in their order, so a seed repeats.

    A collector is asked for more only if the learner will take that rollout within `max_lag`
    versions of the weights that it is given. Nothing is collected only to be dropped.
    """

    def __init__(self, backend: Backend, crew: Crew, config: CollectConfig) -> None:
        self._backend = backend
        self._crew = crew
        self._config = config
        self._lanes: dict[Actor, _Lane] = {}
        self._rollout_bytes = 0  # the largest so far

    @property
    def running(self) -> list[Future]:
        return [lane.running[0] for lane in self._lanes.values() if lane.running]

    def issue(self, weights: Future, settings: Settings, *, learning: int, wanted: float) -> None:
        """`learning` counts the batches that the learner has; `wanted`, those and all to come."""
        self._follow_crew(admit=not self._lanes)
        batches = min(self._config.max_lag + 1, wanted, self._batches_that_fit())
        for collector, lane in self._lanes.items():
            if not lane.running and len(lane.arrived) + learning < batches:
                lane.running = collector.call_for_pair("collect", weights, settings)

    def _follow_crew(self, *, admit: bool) -> None:
        """A newcomer is admitted between two batches, so that the others do not wait for it."""
        self._lanes = {
            collector: self._lanes.get(collector) or _Lane()
            for collector in self._crew.collectors
            if admit or collector in self._lanes
        }

    def _batches_that_fit(self) -> int:
        """One, until a rollout has shown its size: without that one nothing could be learned."""
        batch_bytes = self._rollout_bytes * len(self._lanes)
        return max(1, int(self._config.buffer_mb * 2**20 // batch_bytes)) if batch_bytes else 1

    def receive(self, ready: Collection[Future]) -> None:
        for collector, lane in list(self._lanes.items()):
            if lane.running and lane.running[0] in ready:
                try:
                    envelope: Envelope = self._backend.get(lane.running[0])
                except ActorLost as lost:
                    del self._lanes[collector]
                    self._crew.replace(collector, lost)
                    continue
                self._crew.note_work(collector)
                self._rollout_bytes = max(self._rollout_bytes, envelope.size_bytes)
                lane.arrived.append((envelope, lane.running[1]))
                lane.running = None

    def has_batch(self) -> bool:
        return bool(self._lanes) and all(lane.arrived for lane in self._lanes.values())

    def take(self) -> tuple[list[Envelope], list[Future]]:
        taken = [lane.arrived.popleft() for lane in self._lanes.values()]
        self._follow_crew(admit=True)
        return [envelope for envelope, _ in taken], [payload for _, payload in taken]
