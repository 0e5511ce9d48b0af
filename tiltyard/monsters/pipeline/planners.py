"""The planners at work on a back end. One that is lost is replaced, and its work done again."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tiltyard.core.errors import ActorLost
from tiltyard.loop.backend import Backend, Future, Role
from tiltyard.loop.driver import POLL_SECONDS
from tiltyard.loop.faults import Faults
from tiltyard.loop.stopping import StopSignals

Call = tuple[Any, ...]  # a method's name, and its arguments


class Planners:
    def __init__(
        self,
        backend: Backend,
        roles: Sequence[Role],
        signals: StopSignals,
        tell: Callable[[str, str], None] = lambda *_: None,
        list_actors: Callable[[list[dict[str, Any]]], None] = lambda _: None,
    ) -> None:
        self._backend = backend
        self._signals = signals
        self._faults = Faults()
        self._tell, self._list_actors = tell, list_actors
        if wait := backend.check_room(roles):
            tell("note", wait)
        self._actors = list(map(backend.start, roles))
        self._whereabouts: dict[int, dict[str, Any]] = {}  # of those that are built

    def answers(self, calls: Sequence[Call]) -> Iterator[Any]:
        """In the calls' order, whichever is done first."""
        waiting, done = deque(range(len(calls))), dict[int, Any]()
        busy: dict[int, tuple[Future, int]] = {}
        for number in range(len(calls)):
            while number not in done:
                self._signals.check()
                for place in sorted(self._whereabouts.keys() - busy.keys())[: len(waiting)]:
                    busy[place] = self._actors[place].call(*calls[waiting[0]]), waiting.popleft()
                for place, future in self._ready(busy):
                    job = busy.pop(place)[1] if place in busy else None
                    try:
                        self._take(place, self._backend.get(future), job, done)
                    except ActorLost as lost:
                        waiting.extendleft(() if job is None else [job])
                        self._replace(place, lost)
            yield done.pop(number)

    def _ready(self, busy: dict[int, tuple[Future, int]]) -> list[tuple[int, Future]]:
        places = {future: place for place, (future, _) in busy.items()} | {
            actor.started: place
            for place, actor in enumerate(self._actors)
            if place not in self._whereabouts
        }
        return [(places[one], one) for one in self._backend.wait(list(places), POLL_SECONDS)]

    def _take(self, place: int, answer: Any, job: int | None, done: dict[int, Any]) -> None:
        if job is None:
            self._whereabouts[place] = {"role": "planner", **answer}
            self._list_actors(list(self._whereabouts.values()))
        else:
            done[job] = answer
            self._faults.note_work(self._actors[place].role.title)

    def _replace(self, place: int, lost: ActorLost) -> None:
        self._signals.check()
        role = self._actors[place].role
        self._backend.dismiss(self._actors[place])
        self._faults.note_loss(role.title, lost)
        self._tell("recovery", f"{lost} Replacing {role.title}.")
        self._whereabouts.pop(place, None)
        self._actors[place] = self._backend.start(role)
