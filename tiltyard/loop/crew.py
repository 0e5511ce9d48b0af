"""The run's actors: who is at work, and the replacing of a lost collector or evaluator."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tiltyard.core.errors import ActorLost
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import Actor, Backend, Future, Role
from tiltyard.loop.faults import Faults
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder

ROLL_CALL_SECONDS = 0.25
PLACING_SECONDS = 10.0  # before the user is told that a role waits for room


@dataclass
class _Post:
    actor: Actor
    successor: Callable[[Counters], Role] | None  # None for a role whose state the run needs
    whereabouts: dict[str, Any] | None = None  # once it is built
    tell_of_wait_at: float = field(default_factory=lambda: time.monotonic() + PLACING_SECONDS)
    was_missed: bool = False
    losses: int = 0


class Crew:
    def __init__(self, backend: Backend, plan: Plan, recorder: Recorder, faults: Faults) -> None:
        self._backend = backend
        self._recorder = recorder
        self._faults = faults
        self._called_at = 0.0
        self._posts: list[_Post] = []
        self.learners = [self._hire(role, None).actor for role in plan.learners()]
        self.command = self._hire(plan.command(), None).actor
        self._collectors = [
            self._hire(role, partial(plan.collector, place))
            for place, role in enumerate(plan.collectors())
        ]
        self._evaluator = self._hire(plan.evaluator(), lambda _: plan.evaluator())

    def _hire(self, role: Role, successor: Callable[[Counters], Role] | None) -> _Post:
        self._posts.append(_Post(self._backend.start(role), None if role.beside else successor))
        return self._posts[-1]

    @property
    def collectors(self) -> list[Actor]:
        """Those at work."""
        return [post.actor for post in self._collectors if post.whereabouts]

    @property
    def evaluator(self) -> Actor:
        return self._evaluator.actor

    @property
    def has_evaluator(self) -> bool:
        """At work, so that a question would be answered in the usual time."""
        return self._evaluator.whereabouts is not None

    def is_ready(self, *, whole: bool) -> bool:
        """Short of `whole`, it does without collectors for which there is no room."""
        starting = [post for post in self._posts if not post.whereabouts]
        needed = [post for post in starting if whole or not (post.successor and post.was_missed)]
        return not needed and bool(self.collectors)

    def introduce_learners(self) -> list[Future]:
        first, *others = self.learners
        if not others:
            return []
        place = first.call("host_meeting", *(learner.started for learner in self.learners))
        return [learner.call("meet", place, learner.started) for learner in self.learners]

    def roll_call(self, seconds: float = 0) -> None:
        """Finds the lost among the idle too. Raises `ActorLost` for one that cannot be replaced."""
        if not seconds and time.monotonic() - self._called_at < ROLL_CALL_SECONDS:
            return
        self._called_at = time.monotonic()
        for post in self._posts:  # the learners first: their loss explains any other
            if post.whereabouts and (lost := post.actor.loss()):
                self.replace(post.actor, lost)
        if starting := {post.actor.started: post for post in self._posts if not post.whereabouts}:
            ready = self._backend.wait(list(starting), seconds)
            for future in ready:
                self._welcome(starting.pop(future))
            self._tell_of_waits(list(starting.values()))
            built = len(self._posts) - len(starting)
            self._recorder.show_start(f"{built} of {len(self._posts)} roles are ready")
            if ready:
                self._publish()

    def _welcome(self, post: _Post) -> None:
        try:
            post.whereabouts = self._backend.get(post.actor.started)
        except ActorLost as lost:
            self.replace(post.actor, lost)
            return
        if post.was_missed and self._recorder.status["state"] == "running":
            self._recorder.tell("recovery", f"{_capital(post.actor.role.title)} is at work again.")

    def _tell_of_waits(self, starting: list[_Post]) -> None:
        now = time.monotonic()
        late = [one for one in starting if now > one.tell_of_wait_at and one.actor.awaits_room()]
        for post in late:
            post.tell_of_wait_at, post.was_missed = float("inf"), True
        if late:
            role = late[0].actor.role
            more = f", like {len(late) - 1} more" * (len(late) > 1)
            self._recorder.tell(
                "note",
                f"{_capital(role.title)} is waiting for a node with {role.needs} free{more}, "
                "or is slow to start. "
                f"{len(self.collectors)} of {len(self._collectors)} collectors are ready.",
            )

    def note_work(self, actor: Actor) -> None:
        self._faults.note_work(actor.role.title)

    def replace(self, actor: Actor, lost: ActorLost) -> None:
        post = next((post for post in self._posts if post.actor is actor), None)
        if post is None:  # replaced already
            return
        if post.successor is None:
            raise lost
        self._backend.dismiss(actor)
        self._faults.note_loss(
            actor.role.title, lost, is_under_way=self._recorder.counters.updates > 0
        )
        gap = "\n" if "\n" in str(lost) else " "  # a traceback's last line stays as it is
        self._recorder.tell("recovery", f"{lost}{gap}Replacing {actor.role.title}.")
        post.losses += 1
        # Seeds follow from the update. With the same ones, a successor would meet the same fault.
        now = self._recorder.counters
        role = post.successor(Counters(now.updates + post.losses, now.steps))
        post.actor = self._backend.start(role)
        post.whereabouts, post.was_missed = None, True
        post.tell_of_wait_at = time.monotonic() + PLACING_SECONDS
        self._called_at = 0.0
        self._publish()

    def _publish(self) -> None:
        self._recorder.list_actors(
            [
                {"role": one.actor.role.name, **one.whereabouts}
                for one in self._posts
                if one.whereabouts
            ]
        )


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
