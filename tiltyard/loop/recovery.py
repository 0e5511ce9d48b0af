"""Runs the loop, and runs it again from the last checkpoint when its state is lost."""

import math
from dataclasses import replace

from tiltyard.core.errors import ActorLost, Cancelled, RayDied
from tiltyard.loop.backend import Backend
from tiltyard.loop.crew import Crew
from tiltyard.loop.driver import POLL_SECONDS, Driver
from tiltyard.loop.faults import Faults
from tiltyard.loop.local import LocalBackend
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.stopping import StopSignals
from tiltyard.loop.stopwatch import Stopwatch
from tiltyard.runs.requests import Requests

_STATE = "its learner or command actor"


def run_to_the_end(
    plan: Plan, backend: Backend, recorder: Recorder, requests: Requests, signals: StopSignals
) -> str:
    """Returns the limit that was reached. Raises `Cancelled` on a signal."""
    plan = replace(plan, is_local=isinstance(backend, LocalBackend))
    if wait := backend.check_room(plan.roles()):
        recorder.tell("note", wait)
    faults, stopwatch = Faults(), None
    while True:
        try:
            crew = Crew(backend, plan, recorder, faults)
            _assemble(crew, backend, signals, whole=stopwatch is None)
            recorder.begin()
            stopwatch = stopwatch or Stopwatch(recorder.status["seconds"])
            stopwatch.lap()  # a recovery is no part of the next update
            return Driver(plan, backend, crew, recorder, requests, signals, stopwatch).run()
        except RayDied:
            signals.check()  # a supervisor may have sent its signal to Ray's processes too
            raise
        except ActorLost as lost:
            if signals.requested():
                raise Cancelled from None
            if (recorder.status["checkpoint"] or 0) > plan.first_update:  # so it has worked
                faults.note_work(_STATE, most_seconds=math.inf)
            faults.note_loss(_STATE, lost)
            backend.close()  # all begin afresh, exactly as on a resume
            plan = recorder.go_back(lost)


def _assemble(crew: Crew, backend: Backend, signals: StopSignals, *, whole: bool) -> None:
    """The first start waits for the `whole` crew, so that a seed repeats."""
    while not crew.is_ready(whole=whole):
        signals.check()
        crew.roll_call(POLL_SECONDS)
    meetings = crew.introduce_learners()
    while meetings:
        signals.check()
        crew.roll_call()
        for met in backend.wait(meetings, POLL_SECONDS):
            backend.get(met)
            meetings.remove(met)
