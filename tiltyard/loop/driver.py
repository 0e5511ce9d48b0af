"""The loop. It issues every call, and never looks inside a payload.

What waits for what:
- A collector waits for weights that are new enough. The buffer releases it.
- The learner waits for one rollout from each collector, and for a checkpoint that is due.
- The command actor waits for the learner's report, and answers with the next settings.
- The evaluator holds up the loop only if it is late for the update at which it is due.
"""

from contextlib import suppress

from tiltyard.core.errors import BadInput, Cancelled, RunFailed
from tiltyard.core.payloads import Metrics
from tiltyard.core.runs.requests import Requests, describe
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import Backend
from tiltyard.loop.buffer import RolloutBuffer
from tiltyard.loop.evaluations import NO_EVALUATION, Evaluations, Trial
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.rows import make_row
from tiltyard.loop.stopping import StopSignals
from tiltyard.loop.stopwatch import Stopwatch
from tiltyard.loop.updates import MOST_IN_FLIGHT, Updates

POLL_SECONDS = 0.1  # how soon a wait notices a signal


class Driver:
    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        recorder: Recorder,
        requests: Requests,
        signals: StopSignals,
    ) -> None:
        self._plan, self._config = plan, plan.config
        self._backend = backend
        self._recorder = recorder
        self._requests = requests
        self._signals = signals

        learner, command = backend.start(plan.learner()), backend.start(plan.command())
        collectors = [backend.start(role) for role in plan.collectors()]
        evaluator = backend.start(plan.evaluator())
        actors = [learner, command, *collectors, evaluator]
        recorder.begin([{"role": one.role, **backend.get(one.started)} for one in actors])

        self._buffer = RolloutBuffer(backend, collectors, self._config.collect)
        self._updates = Updates(backend, learner, command)
        self._evaluations = Evaluations(evaluator, self._config.eval.every)
        self._score: float | None = plan.state.get("score")  # of the latest evaluation
        self._saved_at = plan.first_update if plan.state else None
        self._stopwatch = Stopwatch(recorder.status["seconds"])
        self._limit = self._limit_reached()

    @property
    def _counters(self) -> Counters:
        return self._updates.orders.counters

    def run(self) -> str:
        """Returns the limit that was reached. Raises `Cancelled` on a signal."""
        try:
            while self._limit is None or self._updates:
                self._check_signals()
                if self._limit is None:
                    self._give_work()
                self._recorder.digest()
                self._hear_one()
        except (Cancelled, BadInput, RunFailed):
            self._save_what_is_sound()
            raise
        self._save()
        return self._limit

    def _give_work(self) -> None:
        if requests := self._requests.after(self._updates.newest.requests_seen):
            self._updates.request(requests)
            self._recorder.tell("set", ", ".join(map(describe, requests)))
        if (
            self._buffer.has_batch()
            and len(self._updates) < MOST_IN_FLIGHT
            and not self._owes_checkpoint()
        ):
            self._updates.submit(*self._buffer.take())
        self._buffer.issue(
            self._updates.weights,
            self._updates.newest.collect,
            learning=len(self._updates),
            wanted=self._config.stop.sure_updates(self._counters, self._plan.most_steps_per_update),
        )
        if self._owes_checkpoint() and not self._updates:
            self._save()
            self._give_work()

    def _hear_one(self) -> None:
        awaited = self._updates.awaited
        with self._stopwatch.phase("learn" if awaited else "collect"):
            ready = self._backend.wait([*self._buffer.running, *awaited], POLL_SECONDS)
        if ready in awaited:
            self._finish_update()
        elif ready is not None:
            self._buffer.receive(ready)

    def _finish_update(self, *, evaluate: bool = True) -> None:
        envelopes, report = self._updates.finish()
        seconds, evaluation = self._stopwatch.seconds, NO_EVALUATION
        try:
            if evaluate:
                evaluation = self._evaluate()
        finally:  # the update stands, whatever became of the evaluation
            orders, lap = self._updates.orders, self._stopwatch.lap()
            self._recorder.append(make_row(orders, envelopes, report, evaluation, seconds, lap))

    def _evaluate(self) -> Metrics:
        self._limit = self._limit or self._limit_reached()
        ending = self._limit is not None and not self._updates
        trial = self._evaluations.take_if_due(self._counters, ending=ending)
        evaluation = self._hear_trial(trial) if trial else NO_EVALUATION
        if ending:  # a finished run ends with its last weights scored
            return self._hear_trial(self._evaluations.ask(self._counters, self._updates.weights))
        if self._limit is None:
            self._evaluations.ask_if_due(self._counters, self._updates.weights)
        return evaluation

    def _hear_trial(self, trial: Trial) -> Metrics:
        with self._stopwatch.phase("evaluate"):
            while self._backend.wait([trial.answer], POLL_SECONDS) is None:
                self._check_signals()
        evaluation = self._backend.get(trial.answer)
        self._score = evaluation.mean_return
        if self._config.stop.is_met_by(self._score):
            self._limit = "stop.return"
        if self._recorder.is_best(evaluation.mean_return):
            with self._stopwatch.phase("checkpoint"):
                weights = self._backend.get(trial.weights).weights
                self._recorder.save_best(trial.counters, weights, evaluation.mean_return)
        return trial.metrics(evaluation)

    def _limit_reached(self) -> str | None:
        return self._config.stop.reached(self._counters, self._stopwatch.seconds, self._score)

    def _check_signals(self) -> None:
        if self._signals.requested():
            raise Cancelled

    def _owes_checkpoint(self) -> bool:
        every, submitted = (
            self._config.checkpoint.every,
            self._counters.updates + len(self._updates),
        )
        return every is not None and submitted % every == 0 and submitted != self._saved_at

    def _save_what_is_sound(self) -> None:
        with suppress(BadInput, RunFailed):  # if it was the learner that failed, nothing is
            while self._updates:
                self._finish_update(evaluate=False)
            self._save()

    def _save(self) -> None:
        if self._counters.updates == self._saved_at:
            return
        with self._stopwatch.phase("checkpoint"):
            state = self._updates.state(self._config.checkpoint.replay_mb * 2**20)
            weights = self._backend.get(self._updates.weights).weights
            self._recorder.save_last(self._counters, weights, state | {"score": self._score})
        self._saved_at = self._counters.updates
