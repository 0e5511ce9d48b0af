from contextlib import closing

import pytest

from tiltyard.core.errors import ActorLost, RunFailed
from tiltyard.loop.backend import Role
from tiltyard.loop.local import LocalBackend
from tiltyard.loop.stopping import StopSignals
from tiltyard.monsters.pipeline.generate import Planners


def square_all(numbers, fatal):
    """Return the squares and the events. A planner is lost once for each entry in `fatal`."""

    class Squarer:
        def square(self, number):
            if number in fatal:
                fatal.remove(number)
                raise ActorLost("It has gone.")
            return number**2

    roles, events = [Role("planner", Squarer, 0, number=number) for number in (1, 2)], []
    with closing(LocalBackend()) as backend:
        planners = Planners(backend, roles, StopSignals(), lambda *event: events.append(event))
        return list(planners.answers([("square", number) for number in numbers])), events


def test_a_lost_planner_is_replaced_and_its_call_is_made_again():
    squares, events = square_all(range(6), fatal=[2])
    assert squares == [0, 1, 4, 9, 16, 25]
    assert events == [("recovery", "It has gone. Replacing planner 1.")]


def test_other_work_runs_once_after_every_call_has_been_issued():
    order = []
    role = Role("planner", lambda: order, 0)
    with closing(LocalBackend()) as backend:
        planners = Planners(backend, [role], StopSignals())
        calls = [("append", number) for number in range(3)]
        list(planners.answers(calls, lambda: order.append("other")))
    assert order.count("other") == 1
    assert order.index("other") >= 2


def test_a_call_that_keeps_losing_planners_ends_the_run():
    with pytest.raises(RunFailed, match=r"lost planner . 5 times in a row"):
        square_all(range(6), fatal=[2] * 99)
