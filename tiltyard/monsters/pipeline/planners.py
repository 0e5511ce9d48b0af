"""A pool of planner actors. When one is lost, it is replaced and its call is made again."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tiltyard.core.errors import ActorLost
from tiltyard.loop.backend import POLL_SECONDS, Actor, Backend, Future, Role
from tiltyard.loop.pool import ActorPool, FailureCounter
from tiltyard.loop.stopping import StopSignals


class Planners(ActorPool):
    """Interchangeable planners that share out a list of calls."""

    def __init__(
        self,
        backend: Backend,
        roles: Sequence[Role],
        signals: StopSignals,
        log_event: Callable[[str, str], None] = lambda *_: None,
        list_actors: Callable[[list[dict[str, Any]]], None] = lambda _: None,
    ) -> None:
        super().__init__(backend, FailureCounter(), log_event, list_actors)
        self._signals = signals
        if note := backend.check_room(roles):
            log_event("note", note)
        for role in roles:
            self._start_actor(role, lambda _, same=role: same)  # type: ignore[misc]

    def answers(self, calls: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
        """Yield the calls' results in order. A call is a method's name, then its arguments."""
        waiting, results = deque(range(len(calls))), dict[int, Any]()
        running: dict[Future, tuple[Actor, int]] = {}
        for wanted in range(len(calls)):
            while wanted not in results:
                self._signals.check()
                busy = {actor for actor, _ in running.values()}
                for slot in self._slots:
                    if waiting and slot.location and slot.actor not in busy:
                        index = waiting.popleft()
                        running[slot.actor.call(*calls[index])] = slot.actor, index
                starting = self._starting()
                for future in self._backend.wait([*running, *starting], POLL_SECONDS):
                    if future in starting:
                        self._finish_start(starting[future])
                        self._publish()
                        continue
                    actor, index = running.pop(future)
                    try:
                        results[index] = self._backend.get(future)
                        self.record_work(actor)
                    except ActorLost as lost:
                        waiting.appendleft(index)
                        self.replace(actor, lost)
            yield results.pop(wanted)

    def replace(self, actor: Actor, lost: ActorLost) -> None:
        self._signals.check()  # The signal that stops the run may be what killed the actor.
        super().replace(actor, lost)
