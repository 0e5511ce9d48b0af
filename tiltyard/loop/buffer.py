"""The driver's references to rollouts, and the bounds on how far collection may run ahead."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from tiltyard.actors.collector import CollectConfig
from tiltyard.core.payloads import Envelope, Settings
from tiltyard.loop.backend import Actor, Backend, Future


@dataclass
class _Lane:
    collector: Actor
    arrived: deque[tuple[Envelope, Future]] = field(default_factory=deque)
    busy: bool = False


class RolloutBuffer:
    """An update takes one rollout from each collector, in their order, so a seed repeats.

    A collector is asked for more only if the learner will take that rollout within `max_lag`
    versions of the weights that it is given. Nothing is collected only to be dropped.
    """

    def __init__(
        self, backend: Backend, collectors: Sequence[Actor], config: CollectConfig
    ) -> None:
        self._backend = backend
        self._config = config
        self._lanes = [_Lane(collector) for collector in collectors]
        self._running: dict[Future, tuple[_Lane, Future]] = {}
        self._rollout_bytes = 0  # the largest so far

    @property
    def running(self) -> list[Future]:
        return list(self._running)

    def issue(self, weights: Future, settings: Settings, *, learning: int, wanted: float) -> None:
        """`learning` counts the batches that the learner has; `wanted`, those and all to come."""
        batches = min(self._config.max_lag + 1, wanted, self._batches_that_fit())
        for lane in self._lanes:
            if not lane.busy and len(lane.arrived) + learning < batches:
                envelope, payload = lane.collector.call_for_pair("collect", weights, settings)
                self._running[envelope] = lane, payload
                lane.busy = True

    def _batches_that_fit(self) -> int:
        """One, until a rollout has shown its size: without that one nothing could be learned."""
        batch_bytes = self._rollout_bytes * len(self._lanes)
        return max(1, int(self._config.buffer_mb * 2**20 // batch_bytes)) if batch_bytes else 1

    def receive(self, ready: Future) -> None:
        lane, payload = self._running.pop(ready)
        envelope: Envelope = self._backend.get(ready)
        self._rollout_bytes = max(self._rollout_bytes, envelope.size_bytes)
        lane.arrived.append((envelope, payload))
        lane.busy = False

    def has_batch(self) -> bool:
        return all(lane.arrived for lane in self._lanes)

    def take(self) -> tuple[list[Envelope], list[Future]]:
        envelopes, payloads = zip(*(lane.arrived.popleft() for lane in self._lanes), strict=True)
        return list(envelopes), list(payloads)
