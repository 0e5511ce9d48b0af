"""The driver's references to rollouts, and the bounds on how far collection may run ahead."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from tiltyard.actors.collector import CollectConfig
from tiltyard.core.errors import ActorLost
from tiltyard.core.payloads import Envelope, Settings
from tiltyard.loop.backend import Actor, Backend, Future
from tiltyard.loop.fixed_opponents import FixedOpponents
from tiltyard.loop.pool import TrainingActors
from tiltyard.loop.self_play import SelfPlay


@dataclass
class _Queue:
    arrived: deque[tuple[Envelope, Future]] = field(default_factory=deque)
    running: tuple[Future, Future] | None = None  # These are an envelope and its payload.
    last_steps: int = 0


class RolloutBuffer:
    """The rollouts between the collectors and the learner, held as references.

    An update takes one rollout from each working collector, in their order, so a seed repeats. A
    collector is asked for more only if the learner will take that rollout within `max_lag` versions
    of the weights that it is given. Nothing is collected only to be dropped.
    """

    def __init__(
        self,
        backend: Backend,
        actors: TrainingActors,
        config: CollectConfig,
        opponents: SelfPlay | FixedOpponents | None = None,
    ) -> None:
        self._opponents = opponents
        self._backend = backend
        self._actors = actors
        self._config = config
        self._queues: dict[Actor, _Queue] = {}
        self._rollout_bytes = 0  # This is the largest rollout so far.

    @property
    def running(self) -> list[Future]:
        """The futures of the envelopes that are being collected."""
        return [queue.running[0] for queue in self._queues.values() if queue.running]

    def issue(
        self, weights: Future, settings: Settings, *, steps: int, in_learner: int, remaining: float
    ) -> None:
        """Ask each idle collector for a rollout, as far as the bounds allow.

        `in_learner` counts the batches that the learner already has. `remaining` counts those and
        all that the run is still sure to need.
        """
        self._sync_queues(admit_new=not self._queues)
        batches = min(self._config.max_lag + 1, remaining, self._batches_that_fit())
        for collector, queue in self._queues.items():
            if not queue.running and len(queue.arrived) + in_learner < batches:
                more: list[object] = [steps] * collector.role.takes_steps
                more += [feed(queue.last_steps)] if (feed := collector.role.feed) else []
                more += self._opponents.arguments_for(collector) if self._opponents else []
                queue.running = collector.call_for_pair("collect", weights, settings, *more)

    def _sync_queues(self, *, admit_new: bool) -> None:
        """Drop lost collectors. New ones join between batches, so that no other waits for them."""
        self._queues = {
            collector: self._queues.get(collector) or _Queue()
            for collector in self._actors.collectors
            if admit_new or collector in self._queues
        }

    def _batches_that_fit(self) -> int:
        """Return how many batches fit in `buffer_mb`. One is always allowed."""
        batch_bytes = self._rollout_bytes * len(self._queues)
        return max(1, int(self._config.buffer_mb * 2**20 // batch_bytes)) if batch_bytes else 1

    def receive(self, ready: Collection[Future]) -> None:
        """Queue the rollouts that are `ready`, and replace any collector that was lost."""
        for collector, queue in list(self._queues.items()):
            if queue.running and queue.running[0] in ready:
                try:
                    envelope: Envelope = self._backend.get(queue.running[0])
                except ActorLost as lost:
                    del self._queues[collector]
                    self._actors.replace(collector, lost)
                    continue
                self._actors.record_work(collector)
                self._rollout_bytes = max(self._rollout_bytes, envelope.size_bytes)
                queue.arrived.append((envelope, queue.running[1]))
                queue.running, queue.last_steps = None, envelope.steps

    def has_batch(self) -> bool:
        """Return whether a rollout has arrived from every working collector."""
        return bool(self._queues) and all(queue.arrived for queue in self._queues.values())

    def take(self) -> tuple[list[Envelope], list[Future]]:
        """Remove one batch, and return its envelopes and the references to its payloads."""
        taken = [queue.arrived.popleft() for queue in self._queues.values()]
        self._sync_queues(admit_new=True)
        return [envelope for envelope, _ in taken], [payload for _, payload in taken]
