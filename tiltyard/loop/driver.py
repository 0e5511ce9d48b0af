"""The loop. It issues every call, and never looks inside a payload.

What waits for what:
- A collector waits for weights that are new enough. The buffer releases it.
- The learner waits for one rollout from each collector.
- The command actor waits for the learner's report, and answers with the next settings.
- The evaluator holds up the loop only if it is late for the update at which it is due.
"""

from tiltyard.actors.command import Orders
from tiltyard.core.errors import BadInput, Cancelled, RunFailed
from tiltyard.core.payloads import Envelope, Metrics, UpdateReport
from tiltyard.core.runs.requests import Requests, describe
from tiltyard.loop.backend import Backend, Future
from tiltyard.loop.buffer import RolloutBuffer
from tiltyard.loop.evaluations import NO_EVALUATION, Evaluations, Trial
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.rows import make_row
from tiltyard.loop.stopping import StopSignals
from tiltyard.loop.stopwatch import Stopwatch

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

        self._learner, self._command = backend.start(plan.learner()), backend.start(plan.command())
        collectors = [backend.start(role) for role in plan.collectors()]
        evaluator = backend.start(plan.evaluator())
        self._buffer = RolloutBuffer(backend, collectors, self._config.collect)
        self._evaluations = Evaluations(evaluator, self._config.eval.every)
        actors = [self._learner, self._command, *collectors, evaluator]
        recorder.begin([{"role": one.role, **backend.get(one.started)} for one in actors])

        self._weights = self._learner.call("broadcast")
        self._orders: Orders = backend.get(self._command.call("request", []))
        self._score: float | None = plan.state.get("score")  # of the latest evaluation
        self._stopwatch = Stopwatch(recorder.status["seconds"])
        self._saved_at = plan.first_update if plan.state else None
        self._learning = False  # whether the learner is ahead of the metrics

    def run(self) -> str:
        """Returns the limit that was reached. Raises `Cancelled` on a signal."""
        try:
            limit = self._limit_reached()
            while limit is None:
                limit = self._update(*self._gather())
        except (Cancelled, BadInput, RunFailed):
            if not self._learning:
                self._save()
            raise
        self._save()
        return limit

    def _gather(self) -> tuple[list[Envelope], list[Future]]:
        self._read_requests()
        self._issue()
        self._recorder.digest()
        every = self._config.checkpoint.every
        if every and self._orders.counters.updates % every == 0:
            self._save()
        with self._stopwatch.phase("collect"):
            while not self._signals.requested() and not self._buffer.has_batch():
                self._serve_collectors()
        if self._signals.requested():
            raise Cancelled
        return self._buffer.take()

    def _update(self, envelopes: list[Envelope], payloads: list[Future]) -> str | None:
        report = self._learn(envelopes, payloads)
        evaluation = NO_EVALUATION
        try:
            evaluation, limit = self._evaluate()
        finally:  # the update stands, whatever became of the evaluation
            self._recorder.append(
                make_row(self._orders, envelopes, report, evaluation, self._stopwatch)
            )
        return limit

    def _learn(self, envelopes: list[Envelope], payloads: list[Future]) -> UpdateReport:
        self._read_requests()
        self._learning = True
        with self._stopwatch.phase("learn"):
            report, weights = self._learner.call_for_pair("update", self._orders.learn, *payloads)
            orders = self._command.call("observe", envelopes, report)
            self._issue()
            while not self._serve_collectors(orders):
                pass
        finished: UpdateReport = self._backend.get(report)
        self._orders, self._weights, self._learning = self._backend.get(orders), weights, False
        return finished

    def _serve_collectors(self, *awaited: Future) -> bool:
        """Waits a moment, and keeps collectors busy. True once an awaited future is ready."""
        ready = self._backend.wait([*awaited, *self._buffer.running], POLL_SECONDS)
        if ready is not None and ready not in awaited:
            self._buffer.receive(ready)
            self._issue()
        return ready in awaited

    def _issue(self) -> None:
        wanted = self._config.stop.sure_updates(
            self._orders.counters, self._plan.most_steps_per_update
        )
        self._buffer.issue(
            self._weights, self._orders.collect, learning=self._learning, wanted=wanted
        )

    def _evaluate(self) -> tuple[Metrics, str | None]:
        counters, limit = self._orders.counters, self._limit_reached()
        trial = self._evaluations.take_if_due(counters, ending=limit is not None)
        evaluation = self._hear(trial) if trial else NO_EVALUATION
        if limit is not None:  # a finished run ends with its last weights scored
            evaluation = self._hear(self._evaluations.ask(counters, self._weights))
        elif not self._config.stop.is_met_by(self._score):
            self._evaluations.ask_if_due(counters, self._weights)
        return evaluation, "stop.return" if self._config.stop.is_met_by(self._score) else limit

    def _hear(self, trial: Trial) -> Metrics:
        with self._stopwatch.phase("evaluate"):
            while not self._serve_collectors(trial.answer):
                if self._signals.requested():
                    raise Cancelled
        evaluation = self._backend.get(trial.answer)
        self._score = evaluation.mean_return
        if self._recorder.is_best(evaluation.mean_return):
            with self._stopwatch.phase("checkpoint"):
                weights = self._backend.get(trial.weights).weights
                self._recorder.save_best(trial.counters, weights, evaluation.mean_return)
        return trial.metrics(evaluation)

    def _limit_reached(self) -> str | None:
        return self._config.stop.reached(
            self._orders.counters, self._stopwatch.seconds, self._score
        )

    def _read_requests(self) -> None:
        if requests := self._requests.after(self._orders.requests_seen):
            self._orders = self._backend.get(self._command.call("request", requests))
            for changes in requests:
                self._recorder.tell("set", describe(changes))

    def _save(self) -> None:
        counters = self._orders.counters
        if counters.updates == self._saved_at:
            return
        with self._stopwatch.phase("checkpoint"):
            learner = self._learner.call("state", self._config.checkpoint.replay_mb * 2**20)
            state = {
                "learner": self._backend.get(learner),
                "command": self._orders.state,
                "score": self._score,
            }
            self._recorder.save_last(counters, self._backend.get(self._weights).weights, state)
        self._saved_at = counters.updates
