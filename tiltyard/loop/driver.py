"""The loop. It issues every call, and never looks inside a payload.

What waits for what:
- A collector waits for weights that are new enough. The buffer releases it.
- The learner waits for one rollout from each collector at work, and for a checkpoint that is due.
- The command actor waits for the learner's report, and answers with the next settings.
- The evaluator holds up the loop only if it is late for the update at which it is due.
- Nothing waits for a collector or an evaluator that is being replaced, but the last evaluation.
"""

import math
from contextlib import suppress

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import ActorLost, Cancelled, RunFailed
from tiltyard.core.payloads import Broadcast, Metrics
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import Backend
from tiltyard.loop.buffer import RolloutBuffer
from tiltyard.loop.crew import Crew
from tiltyard.loop.evaluations import Evaluations, Trial
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.rows import make_row, named
from tiltyard.loop.stopping import StopSignals
from tiltyard.loop.stopwatch import Stopwatch
from tiltyard.loop.updates import MOST_IN_FLIGHT, Updates
from tiltyard.runs.requests import Requests, describe_changes

POLL_SECONDS = 0.1  # how soon a wait notices a signal


class Driver:
    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        crew: Crew,
        recorder: Recorder,
        requests: Requests,
        signals: StopSignals,
        stopwatch: Stopwatch,
    ) -> None:
        self._plan, self._config = plan, plan.config
        self._backend = backend
        self._crew = crew
        self._recorder = recorder
        self._requests = requests
        self._signals = signals
        self._stopwatch = stopwatch
        self._saved_at = stopwatch.seconds
        self._buffer = RolloutBuffer(backend, crew, self._config.collect)
        self._updates = Updates(backend, crew)
        self._evaluations = Evaluations(crew, plan)

    @property
    def _counters(self) -> Counters:
        return self._updates.orders.counters

    @property
    def _submitted(self) -> int:
        return self._counters.updates + len(self._updates)

    def run(self) -> str:
        """Returns the limit that was reached. Raises `Cancelled` on a signal, or `ActorLost`."""
        try:
            limit = self._take_up()
            while limit is None or self._updates:
                self._look_around()
                if limit is None:
                    self._give_work()
                self._recorder.digest()
                if self._hear_next():
                    limit = self._finish_update()
                elif not (self._updates or self._crew.collectors):  # there may never be room again
                    limit = self._end_between_updates()
        except Cancelled:
            self._drain_and_save()
            raise
        except ActorLost:
            raise  # the state has gone, and there is nothing to save
        except Exception:
            with suppress(Exception):  # if it was the learner that failed, nothing is sound
                self._drain_and_save()
            raise
        self._save()
        if ending := self._updates.newest.ending:
            if ending.failed:
                raise RunFailed(ending.reason)
            self._recorder.tell("note", ending.reason)
        return limit

    def _take_up(self) -> str | None:
        """Makes up for an evaluation that was under way at the checkpoint."""
        scored = self._evaluations.scored_update
        self._score_best_again()
        self._pass_on_requests()  # one may give a learning rate that has run out a new value
        if (limit := self._end_between_updates()) is None:
            self._evaluations.ask_if_due(self._counters, self._updates.weights)
        elif scored == self._evaluations.scored_update and not self._updates.newest.ending:
            self._recorder.tell(
                "note", f"It is at {limit} already. To go on, raise that or give {limit}=null."
            )
        return limit

    def _score_best_again(self) -> None:
        """Only better weights may replace the best, also when a resume has changed the task."""
        while best := self._recorder.unscored_best:
            counters = Counters(best.update, best.steps)
            trial = self._evaluations.ask(counters, Broadcast(best.update, best.weights))
            if evaluation := self._await(trial):
                self._recorder.save_best(counters, best.weights, evaluation)
                self._evaluations.top_score = evaluation.mean_return
                self._recorder.tell(
                    "note",
                    f"The best weights, of update {best.update:,}, were scored again for this "
                    f"resume: {evaluation.mean_return:,.6g}, and before {best.mean_return:,.6g}.",
                )

    def _end_between_updates(self) -> str | None:
        limit = self._limit_reached(self._stopwatch.seconds) if self._counters.updates else None
        is_scored = self._evaluations.scored_update >= self._counters.updates
        if limit not in (None, "stop.return") and not is_scored:
            self._recorder.amend_last(named("eval", self._score_last_weights()))
        return limit

    def _pass_on_requests(self) -> None:
        if requests := self._requests.after(self._updates.newest.requests_seen):
            self._updates.request(requests)
            self._recorder.tell("set", ", ".join(map(describe_changes, requests)))

    def _give_work(self) -> None:
        self._pass_on_requests()
        self._feed_learner()
        if self._plan.shared:  # the learner would answer only after a whole rollout
            self._save_if_owed()
        wanted = self._config.stop.sure_updates(self._counters, self._plan.most_steps_per_update)
        weights, settings = self._updates.weights, self._updates.newest.collect
        with self._stopwatch.phase("collect"):
            self._buffer.issue(weights, settings, learning=len(self._updates), wanted=wanted)
        self._save_if_owed()  # while the collectors work

    def _save_if_owed(self) -> None:
        if self._owes_checkpoint() and not self._updates:
            self._save()
            self._signals.check()
            self._feed_learner()

    def _feed_learner(self) -> None:
        # No update is queued past a point at which the run may save or end.
        room = 1 if self._evaluations.is_read_at(self._submitted) else MOST_IN_FLIGHT
        if self._buffer.has_batch() and len(self._updates) < room and not self._owes_checkpoint():
            with self._stopwatch.phase("learn"):
                self._updates.submit(*self._buffer.take())

    def _hear_next(self) -> bool:
        """Waits a moment for a rollout or an update. True if an update is done."""
        awaited = self._updates.awaited
        with self._stopwatch.phase("learn" if awaited else "collect"):
            ready = set(self._backend.wait([*self._buffer.running, *awaited], POLL_SECONDS))
        self._buffer.receive(ready)
        return self._updates.hear(ready)

    def _finish_update(self, *, evaluate: bool = True) -> str | None:
        envelopes, report = self._updates.finish()
        seconds, evaluation = self._stopwatch.seconds, self._evaluations.none
        try:
            if evaluate:
                evaluation = self._evaluate(seconds)
        finally:  # the update stands, whatever became of the evaluation
            orders, lap = self._updates.orders, self._stopwatch.lap()
            self._recorder.append(make_row(orders, envelopes, report, evaluation, seconds, lap))
            if orders.news:
                self._recorder.tell("lesson", orders.news)
        return self._limit_reached(seconds)

    def _evaluate(self, seconds: float) -> Metrics:
        if self._limit_reached(seconds):
            return self._evaluations.none if self._updates else self._score_last_weights()
        if self._evaluations.at_once:
            self._ask_if_due()
        trial = self._evaluations.take_if_due(self._counters)
        evaluation = (trial and self._hear_trial(trial)) or self._evaluations.none
        if not self._limit_reached(seconds):
            self._ask_if_due()
        return evaluation

    def _ask_if_due(self) -> None:
        with self._stopwatch.phase("evaluate"):
            self._evaluations.ask_if_due(self._counters, self._updates.weights)

    def _score_last_weights(self) -> Metrics:
        with self._stopwatch.phase("evaluate"):
            trial = self._evaluations.ask(self._counters, self._updates.weights)
        return self._hear_trial(trial) or self._score_last_weights()

    def _await(self, trial: Trial) -> Evaluation | None:
        """Return None if its evaluator is lost."""
        with self._stopwatch.phase("evaluate"):
            while not self._backend.wait([trial.answer], POLL_SECONDS):
                self._look_around()
        return self._evaluations.read(self._backend, trial)

    def _hear_trial(self, trial: Trial) -> Metrics | None:
        if (evaluation := self._await(trial)) is None:
            return None
        self._recorder.keep_answers(trial.counters, evaluation)
        if self._recorder.is_best(evaluation.mean_return):
            with self._stopwatch.phase("checkpoint"):
                weights = self._backend.get(trial.weights).weights
                self._recorder.save_best(trial.counters, weights, evaluation)
        return self._evaluations.record(trial, evaluation)

    def _limit_reached(self, seconds: float) -> str | None:
        if self._updates.newest.ending:
            return "the end of what it could learn"
        return self._config.stop.reached(self._counters, seconds, self._evaluations.top_score)

    def _look_around(self) -> None:
        self._signals.check()
        self._crew.roll_call()

    def _owes_checkpoint(self) -> bool:
        """Always before the first update, so that no row is ever without one behind it."""
        config, saved = self._config.checkpoint, self._recorder.status["checkpoint"]
        due = config.every is not None and self._submitted % config.every == 0
        due |= self._stopwatch.seconds - self._saved_at > (config.seconds or math.inf)
        return saved is None or (due and self._submitted != saved)

    def _drain_and_save(self) -> None:
        self._recorder.make_room()
        self._backend.interrupt()  # the learner may share its process with a long call
        while self._updates:
            if self._updates.hear(self._backend.wait(self._updates.awaited, POLL_SECONDS)):
                self._finish_update(evaluate=False)
        self._save()

    def _save(self) -> None:
        if self._counters.updates == self._recorder.status["checkpoint"]:
            return
        with self._stopwatch.phase("checkpoint"):
            asked = self._updates.ask_for_state(self._config.checkpoint.replay_mb * 2**20)
            while not self._backend.wait([asked], POLL_SECONDS):
                if self._signals.requested():
                    self._backend.interrupt()  # an evaluation in the learner's process
            state = {"learner": self._backend.get(asked), "command": self._updates.newest.state}
            state["evaluations"] = self._evaluations.state()
            weights = self._backend.get(self._updates.weights).weights
            self._recorder.save_last(self._counters, weights, state)
        self._saved_at = self._stopwatch.seconds
