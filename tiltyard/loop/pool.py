"""The actors of a run, and how one that is lost is replaced."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tiltyard.core.errors import ActorLost, RunFailed
from tiltyard.core.schedules import Counters
from tiltyard.envs.batch import EnvironmentRaised
from tiltyard.loop.backend import Actor, Backend, Future, Role
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder

MAX_FAILURES = 5  # The run gives up when one role fails this often with no calm spell between.
CALM_SECONDS = 300.0
# One piece of work counts for at most this long, since the rest may have been another role's hang.
_MAX_CREDIT_SECONDS = 10.0
_HEALTH_CHECK_SECONDS = 0.25
PLACEMENT_SECONDS = 10.0  # After this long, the user is told that a role is waiting for a node.


@dataclass(eq=False)
class Slot:
    """A position in an `ActorPool`, which keeps its identity when its actor is replaced."""

    actor: Actor
    # This makes the next role from the number of restarts. It is None if the role holds state.
    replacement: Callable[[int], Role] | None
    location: dict[str, Any] | None = None  # The pid, node and address come once it is built.
    restarts: int = 0
    started_at: float = field(default_factory=time.monotonic)
    is_overdue: bool = False  # The user has been told that this actor is waiting for a node.

    @property
    def was_missed(self) -> bool:
        """Whether the run has had to do without this slot's actor."""
        return self.is_overdue or self.restarts > 0


class ActorPool:
    """Actors on a back end. One that is lost is replaced, unless its role keeps failing."""

    def __init__(
        self,
        backend: Backend,
        failures: "FailureCounter",
        log_event: Callable[[str, str], None],
        list_actors: Callable[[list[dict[str, Any]]], None],
    ) -> None:
        self._backend = backend
        self._failures = failures
        self._log_event = log_event
        self._list_actors = list_actors
        self._slots: list[Slot] = []

    def record_work(self, actor: Actor) -> None:
        """Note that the actor has finished a call, which in time clears its role's failures."""
        self._failures.record_work(actor.role.title)

    def replace(self, actor: Actor, lost: ActorLost) -> None:
        """Start a new actor in the lost one's slot, or raise `lost` if it cannot be replaced."""
        slot = next((slot for slot in self._slots if slot.actor is actor), None)
        if slot is None:  # It has been replaced already.
            return
        if slot.replacement is None:
            raise lost
        self._backend.dismiss(actor)
        self._record_failure(actor, lost)
        gap = "\n" if "\n" in str(lost) else " "  # A traceback's last line stays as it is.
        self._log_event("recovery", f"{lost}{gap}Replacing {actor.role.title}.")
        slot.restarts += 1
        slot.actor = self._backend.start(slot.replacement(slot.restarts))
        slot.location, slot.started_at, slot.is_overdue = None, time.monotonic(), False
        self._publish()

    def _record_failure(self, actor: Actor, lost: ActorLost) -> None:
        self._failures.record_failure(actor.role.title, lost)

    def _start_actor(self, role: Role, replacement: Callable[[int], Role] | None = None) -> Slot:
        """Start the role in a new slot. A role in another's process cannot be replaced alone."""
        self._slots.append(Slot(self._backend.start(role), None if role.beside else replacement))
        return self._slots[-1]

    def _starting(self) -> dict[Future, Slot]:
        return {slot.actor.started: slot for slot in self._slots if not slot.location}

    def _finish_start(self, slot: Slot) -> None:
        """Put an actor whose `started` is ready to work, or replace it if it failed to build."""
        try:
            slot.location = self._backend.get(slot.actor.started)
        except ActorLost as lost:
            self.replace(slot.actor, lost)

    def _publish(self) -> None:
        built = [(slot.actor.role.name, slot.location) for slot in self._slots if slot.location]
        self._list_actors([{"role": name, **location} for name, location in built])


class TrainingActors(ActorPool):
    """The learners, command actor, collectors and evaluator of a training run.

    The learners and the command actor hold the run's state, so their loss is raised to `run_loop`.
    """

    def __init__(
        self, backend: Backend, plan: Plan, recorder: Recorder, failures: "FailureCounter"
    ) -> None:
        super().__init__(backend, failures, recorder.log_event, recorder.list_actors)
        self._plan = plan
        self._recorder = recorder
        self._checked_at = 0.0
        self.learners = [self._start_actor(role).actor for role in plan.learners()]
        self.command = self._start_actor(plan.command()).actor
        self._collectors = [
            self._start_actor(role, partial(self._next_collector, index))
            for index, role in enumerate(plan.collectors())
        ]
        self._evaluator = self._start_actor(plan.evaluator(), lambda _: plan.evaluator())

    @property
    def collectors(self) -> list[Actor]:
        """The collectors that are built and can take work."""
        return [slot.actor for slot in self._collectors if slot.location]

    @property
    def evaluator(self) -> Actor:
        """The current evaluator, which may still be starting."""
        return self._evaluator.actor

    @property
    def has_evaluator(self) -> bool:
        """Whether the evaluator is built, and so would answer in the usual time."""
        return self._evaluator.location is not None

    def is_ready(self, *, need_all: bool) -> bool:
        """Return whether training can begin. Only `need_all` waits for actors that were missed."""
        return bool(self.collectors) and all(
            not need_all and slot.replacement and slot.was_missed
            for slot in self._starting().values()
        )

    def connect_learners(self) -> list[Future]:
        """Have several learners form their process group, and return a future for each."""
        first, *others = self.learners
        if not others:
            return []
        store = first.call("host_rendezvous", *(learner.started for learner in self.learners))
        return [learner.call("join_team", store, learner.started) for learner in self.learners]

    def check_health(self, seconds: float = 0) -> None:
        """Replace lost actors, even idle ones, and wait up to `seconds` for those that start."""
        if not seconds and time.monotonic() - self._checked_at < _HEALTH_CHECK_SECONDS:
            return
        self._checked_at = time.monotonic()
        for slot in self._slots:  # The learners come first, since their loss explains any other.
            if slot.location and (lost := slot.actor.loss()):
                self.replace(slot.actor, lost)
        if starting := self._starting():
            ready = self._backend.wait(list(starting), seconds)
            for future in ready:
                self._finish_start(starting.pop(future))
            self._log_overdue(list(starting.values()))
            built = len(self._slots) - len(starting)
            self._recorder.show_start(f"{built} of {len(self._slots)} roles are ready")
            if ready:
                self._publish()

    def _next_collector(self, index: int, restarts: int) -> Role:
        # Seeds follow from the update. With the same ones, the new actor would meet the same fault.
        now = self._recorder.counters
        return self._plan.collector(index, Counters(now.updates + restarts, now.steps))

    def _record_failure(self, actor: Actor, lost: ActorLost) -> None:
        # An exception before the first update is far likelier to be a mistake than a mishap.
        if isinstance(lost, EnvironmentRaised) and not self._recorder.counters.updates:
            raise RunFailed(str(lost)) from lost.__cause__
        super()._record_failure(actor, lost)
        self._checked_at = 0.0

    def _finish_start(self, slot: Slot) -> None:
        super()._finish_start(slot)
        if slot.location and slot.was_missed and self._recorder.status["state"] == "running":
            self._log_event("recovery", f"{slot.actor.role.title.capitalize()} is at work again.")

    def _log_overdue(self, starting: list[Slot]) -> None:
        deadline = time.monotonic() - PLACEMENT_SECONDS
        overdue = [
            slot
            for slot in starting
            if slot.started_at < deadline and not slot.is_overdue and slot.actor.awaits_room()
        ]
        for slot in overdue:
            slot.is_overdue = True
        if overdue:
            role = overdue[0].actor.role
            more = f", like {len(overdue) - 1} more" if len(overdue) > 1 else ""
            self._log_event(
                "note",
                f"{role.title.capitalize()} is waiting for a node with {role.needs} free{more}, "
                "or is slow to start. "
                f"{len(self.collectors)} of {len(self._collectors)} collectors are ready.",
            )


@dataclass
class _Failures:
    count: int
    seen_at: float
    calm_seconds: float = 0.0


class FailureCounter:
    """Each role's recent failures, to tell a recurring fault from the losses of any long run."""

    def __init__(self) -> None:
        self._recent: dict[str, _Failures] = {}

    def record_work(self, title: str, max_seconds: float = _MAX_CREDIT_SECONDS) -> None:
        """Count work towards a calm spell. Time alone is no proof, since a hung role is quiet."""
        if failures := self._recent.get(title):
            before, failures.seen_at = failures.seen_at, time.monotonic()
            failures.calm_seconds += min(failures.seen_at - before, max_seconds)
            if failures.calm_seconds > CALM_SECONDS:
                del self._recent[title]

    def record_failure(self, title: str, lost: ActorLost) -> None:
        """Count a failure, and raise `RunFailed` if the role has had too many in a row."""
        count = 1 + (self._recent[title].count if title in self._recent else 0)
        self._recent[title] = _Failures(count, time.monotonic())
        if count >= MAX_FAILURES:
            raise RunFailed(
                f"The run has lost {title} {MAX_FAILURES} times in a row, and gives up. {lost}"
            ) from None
