"""When evaluations are started and read, and the best score so far."""

from dataclasses import dataclass
from typing import Any

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import ActorLost
from tiltyard.core.payloads import Broadcast, Metrics
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import Actor, Backend, Future
from tiltyard.loop.plan import Plan
from tiltyard.loop.pool import TrainingActors


@dataclass(frozen=True)
class PendingEvaluation:
    """One version of the weights that the evaluator has been asked to score."""

    counters: Counters
    weights: Any  # This is a future, or for stored weights the `Broadcast` itself.
    evaluator: Actor
    result: Future


class EvaluationSchedule:
    """The timing of evaluations, each read a fixed number of updates after it starts.

    The fixed delay makes a seed repeat. An evaluator in the learner's process holds up the loop in
    any case, so it is read immediately. Evaluations that fall due while the evaluator is being
    replaced are skipped.
    """

    def __init__(self, actors: TrainingActors, plan: Plan) -> None:
        config, state = plan.config, plan.state.get("evaluations", {})
        self.blank_metrics: Metrics = dict.fromkeys([*plan.evaluation_names, "update", "steps"])
        self.is_immediate = actors.evaluator.role.beside is not None
        self._actors = actors
        self._every = config.eval.every
        self._scoring = config.scoring_keys(config.to_values())
        self._pending: PendingEvaluation | None = None
        known = state if state.get("scoring") == self._scoring else {}
        self.top_score: float | None = known.get("top_score")
        self.scored_update: int = known.get("scored_update", 0)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the evaluations."""
        return {
            "scoring": self._scoring,
            "top_score": self.top_score,
            "scored_update": self.scored_update,
        }

    def start(self, counters: Counters, weights: Future | Broadcast) -> PendingEvaluation:
        """Ask the evaluator to score the weights, without waiting for it."""
        evaluator = self._actors.evaluator
        future = evaluator.call("evaluate", weights, *[counters.steps] * evaluator.role.takes_steps)
        return PendingEvaluation(counters, weights, evaluator, future)

    def start_if_due(self, counters: Counters, weights: Future) -> None:
        """Start an evaluation if `eval.every` calls for one at this update."""
        if (
            self._every
            and counters.updates % self._every == 0
            and counters.updates > self.scored_update
            and self._actors.has_evaluator
        ):
            self._pending = self.start(counters, weights)

    def is_read_at(self, update: int) -> bool:
        """Return whether an evaluation is due to be read after this update."""
        if self._every is None:
            return False
        return (update - (0 if self.is_immediate else (self._every + 1) // 2)) % self._every == 0

    def take_if_due(self, counters: Counters) -> PendingEvaluation | None:
        """Remove and return the pending evaluation, if it is due to be read."""
        if not self.is_read_at(counters.updates):
            return None
        pending, self._pending = self._pending, None
        return pending

    def read(self, backend: Backend, pending: PendingEvaluation) -> Evaluation | None:
        """Return the evaluation, or replace the evaluator and return None if it was lost."""
        try:
            backend.get(pending.evaluator.started)  # A failure to build is the true cause.
            evaluation: Evaluation = backend.get(pending.result)
        except ActorLost as lost:
            self._actors.replace(pending.evaluator, lost)
            return None
        self._actors.record_work(pending.evaluator)
        return evaluation

    def record(self, pending: PendingEvaluation, evaluation: Evaluation) -> Metrics:
        """Note the score, and return the evaluation's metrics for the update's row."""
        self.scored_update = pending.counters.updates
        is_higher = self.top_score is None or evaluation.mean_return > self.top_score
        if is_higher and not evaluation.shortfall:
            self.top_score = evaluation.mean_return
        return evaluation.metrics() | {
            "update": pending.counters.updates,
            "steps": pending.counters.steps,
        }
