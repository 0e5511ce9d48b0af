"""The driver: the one loop, which issues every call and never looks inside a payload.

What waits for what:
- A collector waits for weights that are new enough. The buffer releases it.
- The learner waits for one rollout from each collector at work, and for a checkpoint that is due.
- The command actor waits for the learner's report, and answers with the next settings.
- The evaluator holds up the loop only if it is late for the update at which it is due.
- Nothing waits for a collector or an evaluator that is being replaced, but the last evaluation.
- New work waits for the user's callbacks, so that they can steer it. Nothing waits for a tracker.

How a rollout reaches the learner:
1. `RolloutBuffer.issue` calls `Collector.collect`, which returns an envelope and a payload.
2. `RolloutBuffer.receive` reads the envelope, and keeps only a reference to the payload.
3. `UpdateQueue.submit` passes one reference from each collector to `Learner.update`.
4. The learner hands the payloads to the policy's learn mode, and returns the new weights.
5. `UpdateQueue.finish` keeps their reference, and the next `issue` passes it to the collectors.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import ActorLost, Cancelled, RayDied, RunFailed
from tiltyard.core.payloads import Broadcast, Metrics
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import POLL_SECONDS, Backend
from tiltyard.loop.buffer import RolloutBuffer
from tiltyard.loop.callbacks import Callbacks
from tiltyard.loop.evaluations import EvaluationSchedule, PendingEvaluation
from tiltyard.loop.fixed_opponents import FixedOpponents
from tiltyard.loop.local import LocalBackend
from tiltyard.loop.plan import Plan
from tiltyard.loop.pool import FailureCounter, TrainingActors
from tiltyard.loop.recorder import Recorder, make_row, prefix_metrics
from tiltyard.loop.self_play import SelfPlay
from tiltyard.loop.stopping import StopSignals
from tiltyard.loop.updates import MAX_IN_FLIGHT, UpdateQueue
from tiltyard.runs.disk import describe_changes

_STATEFUL_ROLES = "its learner or command actor"
_PHASES = ("collect", "learn", "evaluate", "checkpoint")


def run_loop(
    plan: Plan, backend: Backend, recorder: Recorder, callbacks: Callbacks, signals: StopSignals
) -> str:
    """Train until a limit is reached, and return which. Raise `Cancelled` on a signal.

    If a learner or the command actor is lost, every role starts again from the last checkpoint.
    """
    plan = replace(plan, is_local=isinstance(backend, LocalBackend))
    if note := backend.check_room(plan.roles()):
        recorder.log_event("note", note)
    failures, stopwatch = FailureCounter(), None
    while True:
        try:
            actors = TrainingActors(backend, plan, recorder, failures)
            _wait_until_started(actors, backend, signals, need_all=stopwatch is None)
            recorder.begin()
            stopwatch = stopwatch or Stopwatch(recorder.status["seconds"])
            stopwatch.lap()  # A recovery is no part of the next update.
            return Driver(plan, backend, actors, recorder, callbacks, signals, stopwatch).run()
        except RayDied:
            signals.check()  # A supervisor may have sent its signal to Ray's processes too.
            raise
        except ActorLost as lost:
            if signals.requested():
                raise Cancelled from None
            if (recorder.status["checkpoint"] or 0) > plan.first_update:  # It has made progress.
                failures.record_work(_STATEFUL_ROLES, max_seconds=math.inf)
            failures.record_failure(_STATEFUL_ROLES, lost)
            backend.close()  # All roles begin afresh, exactly as on a resume.
            plan = recorder.roll_back(lost)


def _wait_until_started(
    actors: TrainingActors, backend: Backend, signals: StopSignals, *, need_all: bool
) -> None:
    """Wait for the actors to be built. The first start needs all, so that a seed repeats."""
    while not actors.is_ready(need_all=need_all):
        signals.check()
        actors.check_health(POLL_SECONDS)
    joining = actors.connect_learners()
    while joining:
        signals.check()
        actors.check_health()
        for joined in backend.wait(joining, POLL_SECONDS):
            backend.get(joined)
            joining.remove(joined)


class Driver:
    """The training loop over one set of actors."""

    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        actors: TrainingActors,
        recorder: Recorder,
        callbacks: Callbacks,
        signals: StopSignals,
        stopwatch: "Stopwatch",
    ) -> None:
        self._plan, self._config = plan, plan.config
        self._backend = backend
        self._actors = actors
        self._recorder = recorder
        self._requests = recorder.folder.requests
        self._callbacks = callbacks
        self._signals = signals
        self._stopwatch = stopwatch
        self._saved_at = stopwatch.seconds
        self._row_has_evaluation = False  # This is about the last row.
        self._updates = UpdateQueue(backend, actors)
        self._opponents: SelfPlay | FixedOpponents | None = None
        if plan.self_play:
            self._opponents = SelfPlay(plan.self_play, plan.state.get("pool"), backend)
            self._opponents.add_if_due(self._updates.weights, self._updates.finished)
        elif plan.fixed_opponents:
            self._opponents = FixedOpponents(plan.fixed_opponents, plan.state.get("pool"))
        self._buffer = RolloutBuffer(backend, actors, self._config.collect, self._opponents)
        self._evaluations = EvaluationSchedule(actors, plan)

    @property
    def _counters(self) -> Counters:
        return self._updates.finished.counters

    @property
    def _submitted(self) -> int:
        return self._counters.updates + len(self._updates)

    @property
    def _is_stop_due(self) -> bool:
        return self._callbacks.is_stop_due(self._counters.updates)

    def run(self) -> str:
        """Loop until a limit is reached, save, and return which limit it was.

        On a signal or an error it saves what it can before it raises.
        """
        try:
            limit = self._resume()
            while limit is None or self._updates:
                self._poll()
                if limit is None:
                    self._dispatch()
                self._recorder.process_rows()
                if self._wait_for_next():
                    limit = self._finish_update()
                elif not (self._updates or self._actors.collectors):  # None may come back.
                    limit = self._check_limits_when_idle()
                self._callbacks.check()
                if self._is_stop_due and not self._updates:
                    limit = self._check_limits_when_idle()
        except Cancelled:
            self._drain_and_save()
            raise
        except ActorLost:
            raise  # The state has gone, and there is nothing to save.
        except Exception:
            with suppress(Exception):  # If the learner itself failed, nothing can be saved.
                self._drain_and_save()
            raise
        self._save()
        if ending := self._updates.newest.ending:
            if ending.failed:
                raise RunFailed(ending.reason)
            self._recorder.log_event("note", ending.reason)
        return limit

    def _resume(self) -> str | None:
        """Make up for an evaluation that was under way at the checkpoint, and check the limits."""
        scored = self._evaluations.scored_update
        self._rescore_best()
        self._forward_requests()  # A request may renew a learning rate that has run out.
        if (limit := self._check_limits_when_idle()) is None:
            self._evaluations.start_if_due(self._counters, self._updates.weights)
        elif scored == self._evaluations.scored_update and not self._updates.newest.ending:
            self._recorder.log_event(
                "note", f"It is at {limit} already. To go on, raise that or give {limit}=null."
            )
        return limit

    def _rescore_best(self) -> None:
        """Score the best weights again if a resume changed the task, so that scores compare."""
        while best := self._recorder.unscored_best:
            counters = Counters(best.update, best.steps)
            pending = self._evaluations.start(counters, Broadcast(best.update, best.weights))
            if evaluation := self._wait_for_evaluation(pending):
                self._recorder.save_best(counters, best.weights, evaluation)
                top_score = None if evaluation.shortfall else evaluation.mean_return
                self._evaluations.top_score = top_score
                self._recorder.log_event(
                    "note",
                    f"The best weights, of update {best.update:,}, were scored again for this "
                    f"resume: {evaluation.mean_return:,.6g}, and before {best.mean_return:,.6g}.",
                )

    def _check_limits_when_idle(self) -> str | None:
        limit = self._limit_reached(self._stopwatch.seconds) if self._counters.updates else None
        is_scored = self._evaluations.scored_update >= self._counters.updates
        # As with `stop.return`, the result at which a callback has stopped stays in its row.
        is_scored |= self._is_stop_due and self._row_has_evaluation
        if limit not in (None, "stop.return") and not is_scored:
            row = self._recorder.amend_last(prefix_metrics("eval", self._score_last_weights()))
            self._callbacks.on_evaluation(row)
        return limit

    def _forward_requests(self) -> None:
        if requests := self._requests.after(self._updates.newest.requests_seen):
            self._updates.request(requests)
            self._recorder.log_event("set", ", ".join(map(describe_changes, requests)))

    def _forward_changes(self) -> None:
        if changes := self._callbacks.take_changes():
            self._updates.change(changes)

    def _dispatch(self) -> None:
        """Give the learner a batch if one is ready, and give the collectors more work."""
        self._forward_requests()
        self._forward_changes()
        self._feed_learner()
        if self._plan.shared:  # A shared process cannot save while it collects, so save first.
            self._save_if_due()
        remaining = self._plan.stop.sure_updates(self._counters, self._plan.max_steps_per_update)
        weights, settings = self._updates.weights, self._updates.newest.collect
        with self._stopwatch.phase("collect"):
            self._buffer.issue(
                weights,
                settings,
                steps=self._counters.steps,
                in_learner=len(self._updates),
                remaining=remaining,
            )
        self._save_if_due()  # The checkpoint is written while the collectors work.

    def _save_if_due(self) -> None:
        if self._is_checkpoint_due() and not self._updates:
            self._save()
            self._signals.check()
            self._feed_learner()

    def _feed_learner(self) -> None:
        # No update is queued past a point at which the run may save or end.
        if self._is_stop_due or self._callbacks.has_failure:
            return
        room = 1 if self._evaluations.is_read_at(self._submitted) else MAX_IN_FLIGHT
        if self._buffer.has_batch() and len(self._updates) < room and not self._is_checkpoint_due():
            with self._stopwatch.phase("learn"):
                self._updates.submit(*self._buffer.take())

    def _wait_for_next(self) -> bool:
        """Wait a moment for a rollout or an update, and return whether an update is done."""
        updating = self._updates.pending_futures
        with self._stopwatch.phase("learn" if updating else "collect"):
            ready = set(self._backend.wait([*self._buffer.running, *updating], POLL_SECONDS))
        self._buffer.receive(ready)
        return self._updates.receive(ready)

    def _finish_update(self, *, evaluate: bool = True) -> str | None:
        """Evaluate and record the oldest update, and return the limit that it reached, if any."""
        envelopes, report = self._updates.finish()
        seconds, evaluation = self._stopwatch.seconds, self._evaluations.blank_metrics
        try:
            if evaluate:
                evaluation = self._evaluate(seconds)
        finally:  # The update stands, whatever became of the evaluation.
            command, lap = self._updates.finished, self._stopwatch.lap()
            row = make_row(command, envelopes, report, evaluation, seconds, lap)
            if epoch := self._plan.epoch:
                row["train/epoch"] = epoch.passes(row["steps"])
            if self._opponents:
                pool = self._opponents.observe(envelopes, self._updates.weights, command)
                row |= prefix_metrics("train", pool)
            self._recorder.append(row)
            self._recorder.add_samples([group for each in envelopes for group in each.samples])
            for message in [message for each in envelopes for message in each.recoveries][:1]:
                self._recorder.log_event("recovery", message)  # Collectors meet a fault together.
            for alert in command.alerts:
                self._recorder.log_alert(alert)
            if command.lesson_message:
                self._recorder.log_event("lesson", command.lesson_message)
            self._row_has_evaluation = row["eval/update"] is not None
            self._callbacks.on_update(row)
        return self._limit_reached(seconds)

    def _evaluate(self, seconds: float) -> Metrics:
        if self._limit_reached(seconds):
            return self._evaluations.blank_metrics if self._updates else self._score_last_weights()
        if self._evaluations.is_immediate:
            self._start_evaluation_if_due()
        pending = self._evaluations.take_if_due(self._counters)
        evaluation = (
            pending and self._finish_evaluation(pending)
        ) or self._evaluations.blank_metrics
        if not self._limit_reached(seconds):
            self._start_evaluation_if_due()
        return evaluation

    def _start_evaluation_if_due(self) -> None:
        with self._stopwatch.phase("evaluate"):
            self._evaluations.start_if_due(self._counters, self._updates.weights)

    def _score_last_weights(self) -> Metrics:
        with self._stopwatch.phase("evaluate"):
            pending = self._evaluations.start(self._counters, self._updates.weights)
        return self._finish_evaluation(pending) or self._score_last_weights()

    def _wait_for_evaluation(self, pending: PendingEvaluation) -> Evaluation | None:
        """Return the evaluation, or None if its evaluator is lost."""
        with self._stopwatch.phase("evaluate"):
            while not self._backend.wait([pending.result], POLL_SECONDS):
                self._poll()
        return self._evaluations.read(self._backend, pending)

    def _finish_evaluation(self, pending: PendingEvaluation) -> Metrics | None:
        if (evaluation := self._wait_for_evaluation(pending)) is None:
            return None
        self._recorder.save_answers(pending.counters, evaluation)
        if self._recorder.is_best(evaluation):
            with self._stopwatch.phase("checkpoint"):
                weights = self._backend.get(pending.weights).weights
                self._recorder.save_best(pending.counters, weights, evaluation)
        return self._evaluations.record(pending, evaluation)

    def _limit_reached(self, seconds: float) -> str | None:
        if self._updates.newest.ending:
            return "the end of what it could learn"
        limit = self._plan.stop.reached(self._counters, seconds, self._evaluations.top_score)
        return limit or ("a callback's stop" if self._is_stop_due else None)

    def _poll(self) -> None:
        self._signals.check()
        self._actors.check_health()

    def _is_checkpoint_due(self) -> bool:
        """Return whether to save now. A run always saves before its first update."""
        config, saved = self._config.checkpoint, self._recorder.status["checkpoint"]
        due = config.every is not None and self._submitted % config.every == 0
        due |= self._stopwatch.seconds - self._saved_at > (config.seconds or math.inf)
        return saved is None or (due and self._submitted != saved)

    def _drain_and_save(self) -> None:
        self._recorder.make_room()
        self._backend.interrupt()  # The learner may share its process with a long call.
        while self._updates:
            if self._updates.receive(
                self._backend.wait(self._updates.pending_futures, POLL_SECONDS)
            ):
                self._finish_update(evaluate=False)
        self._save()

    def _save(self) -> None:
        if self._counters.updates == self._recorder.status["checkpoint"]:
            return
        self._forward_changes()  # They are saved with the command actor's state.
        with self._stopwatch.phase("checkpoint"):
            learner_state = self._updates.request_state(self._config.checkpoint.replay_mb * 2**20)
            while not self._backend.wait([learner_state], POLL_SECONDS):
                if self._signals.requested():
                    self._backend.interrupt()  # An evaluation may hold the learner's process.
            state = {
                "learner": self._backend.get(learner_state),
                "command": self._updates.newest.state,
            }
            state["evaluations"] = self._evaluations.state()
            if self._opponents:
                state["pool"] = self._opponents.pool.state()
            weights = self._backend.get(self._updates.weights).weights
            path = self._recorder.save_last(self._counters, weights, state)
        if self._counters.updates:  # The first checkpoint holds nothing that was learned.
            self._callbacks.on_checkpoint(path)
        self._saved_at = self._stopwatch.seconds


class Stopwatch:
    """A run's wall clock, and how the driver divides it among the phases of an update."""

    def __init__(self, seconds_before: float) -> None:
        self._lap_began = time.perf_counter()
        self._origin = self._lap_began - seconds_before
        self._spent = dict.fromkeys(_PHASES, 0.0)

    @property
    def seconds(self) -> float:
        """The time that the run has trained for, including any before a resume."""
        return time.perf_counter() - self._origin

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Count the block's time towards the phase `name`."""
        began = time.perf_counter()
        yield
        self._spent[name] += time.perf_counter() - began

    def lap(self) -> dict[str, float]:
        """Return each phase's seconds since the last lap, with the remainder as `loop`."""
        began, self._lap_began = self._lap_began, time.perf_counter()
        spent, self._spent = self._spent, dict.fromkeys(_PHASES, 0.0)
        return spent | {"loop": max(0.0, self._lap_began - began - sum(spent.values()))}
