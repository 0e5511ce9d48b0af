"""Updates on their way through the learner and the command actor."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tiltyard.actors.command import Orders
from tiltyard.core.payloads import Envelope, UpdateReport
from tiltyard.loop.backend import Actor, Backend, Future

# One that runs and one that waits: the learner need not idle while an answer travels.
MOST_IN_FLIGHT = 2


@dataclass(frozen=True)
class _Update:
    envelopes: list[Envelope]
    report: Future
    weights: Future
    orders: Future


class Updates:
    """`orders` and `weights` are as of the last update that the driver has finished."""

    def __init__(self, backend: Backend, learner: Actor, command: Actor) -> None:
        self._backend = backend
        self._learner = learner
        self._command = command
        self._in_flight: deque[_Update] = deque()
        self.weights = learner.call("broadcast")
        self.orders: Orders = backend.get(command.call("request", []))
        self.newest = self.orders  # whose settings to use: ahead of `orders` after a request

    def __len__(self) -> int:
        return len(self._in_flight)

    @property
    def awaited(self) -> list[Future]:
        return [self._in_flight[0].orders] if self._in_flight else []

    def submit(self, envelopes: list[Envelope], payloads: list[Future]) -> None:
        report, weights = self._learner.call_for_pair("update", self.newest.learn, *payloads)
        orders = self._command.call("observe", envelopes, report)
        self._in_flight.append(_Update(envelopes, report, weights, orders))

    def finish(self) -> tuple[list[Envelope], UpdateReport]:
        """The oldest. One that failed stays in flight, so that its state is never saved."""
        update = self._in_flight[0]
        report = self._backend.get(update.report)
        self.orders, self.weights = self._backend.get(update.orders), update.weights
        if self.orders.requests_seen == self.newest.requests_seen:
            self.newest = self.orders
        return self._in_flight.popleft().envelopes, report

    def request(self, requests: Sequence[dict[str, Any]]) -> None:
        self.newest = self._backend.get(self._command.call("request", requests))

    def state(self, replay_bytes: float) -> dict[str, Any]:
        """For a checkpoint, with none in flight."""
        learner = self._backend.get(self._learner.call("state", replay_bytes))
        return {"learner": learner, "command": self.newest.state}
