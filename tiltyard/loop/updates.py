"""Updates on their way through the learners and the command actor."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiltyard.actors.command import CommandOutput
from tiltyard.core.errors import ResultLost
from tiltyard.core.payloads import Envelope, UpdateReport
from tiltyard.loop.backend import Backend, Future
from tiltyard.loop.pool import TrainingActors

# One update runs while another waits, so the learner need not idle while a result travels.
MAX_IN_FLIGHT = 2


@dataclass(frozen=True)
class _Update:
    envelopes: list[Envelope]
    report: Future
    weights: Future
    command_output: Future
    pending: list[Future]  # These are the command's output and the other learners' results.
    changes_before: int  # The settings had been changed so often when it was submitted.


class UpdateQueue:
    """The updates that have been submitted to the learners and not yet finished.

    `finished` and `weights` are as of the last update that the driver has finished. Every learner
    holds the same state, so only the first is asked for its report and its weights.
    """

    def __init__(self, backend: Backend, actors: TrainingActors) -> None:
        self._backend = backend
        self._learner, *self._other_learners = actors.learners
        self._command = actors.command
        self._in_flight: deque[_Update] = deque()
        self._changes = 0
        self.weights = self._learner.call("broadcast")
        self.finished: CommandOutput = backend.get(self._command.call("request", []))
        self.newest = self.finished  # This is `finished`, with any change of settings since.

    def __len__(self) -> int:
        return len(self._in_flight)

    @property
    def pending_futures(self) -> list[Future]:
        """The futures that the oldest update still waits for."""
        return self._in_flight[0].pending if self._in_flight else []

    def submit(self, envelopes: list[Envelope], payloads: list[Future]) -> None:
        """Send a batch's payloads to the learners, and chain their report to the command actor."""
        settings = self.newest.learn
        report, weights = self._learner.call_for_pair("update", settings, *payloads)
        shares = [learner.call("learn", settings, *payloads) for learner in self._other_learners]
        command_output = self._command.call("observe", envelopes, report)
        pending = [command_output, *shares]
        self._in_flight.append(
            _Update(envelopes, report, weights, command_output, pending, self._changes)
        )

    def receive(self, ready: Collection[Future]) -> bool:
        """Take the results that are `ready`, and return whether the oldest update is done.

        An update that failed stays in flight, so that it is never saved.
        """
        for future in [future for future in self.pending_futures if future in ready]:
            update = self._in_flight[0]
            try:
                self._backend.get(update.report if future is update.command_output else future)
            except ResultLost:
                if self._other_learners:  # Some may have the rollout, and wait for the rest.
                    raise
                self._in_flight.popleft()  # A rollout went with its node, so it never began.
                return False
            update.pending.remove(future)
        return bool(self._in_flight) and not self.pending_futures

    def finish(self) -> tuple[list[Envelope], UpdateReport]:
        """Remove the oldest update, which must be done, and return its envelopes and report."""
        update = self._in_flight[0]
        report = self._backend.get(update.report)
        self.finished = self._backend.get(update.command_output)
        self.weights = update.weights
        if update.changes_before == self._changes:
            self.newest = self.finished
        return self._in_flight.popleft().envelopes, report

    def request(self, requests: Sequence[dict[str, Any]]) -> None:
        """Pass the user's changes of settings to the command actor."""
        self.newest = self._backend.get(self._command.call("request", requests))
        self._changes += 1

    def change(self, changes: Mapping[str, Any]) -> None:
        """Pass a callback's changes of settings to the command actor."""
        self.newest = self._backend.get(self._command.call("change", changes))
        self._changes += 1

    def request_state(self, replay_bytes: float) -> Future:
        """Ask for the learner's state for a checkpoint. No update may be in flight."""
        return self._learner.call("state", replay_bytes)
