"""When the evaluator is asked and heard, and what it has found so far."""

from dataclasses import dataclass
from typing import Any

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import ActorLost
from tiltyard.core.payloads import Broadcast, Metrics
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import Actor, Backend, Future
from tiltyard.loop.config import scoring_of
from tiltyard.loop.crew import Crew
from tiltyard.loop.plan import Plan


@dataclass(frozen=True)
class Trial:
    """One version of the weights, on its way to a score."""

    counters: Counters
    weights: Any  # a future, or for stored weights the `Broadcast` itself
    evaluator: Actor
    answer: Future


class Evaluations:
    """An answer is read a fixed number of updates after the question, so that a seed repeats.

    An evaluator in the learner's process holds up the loop in any case, and is read `at_once`.
    What falls due while the evaluator is being replaced is skipped.
    """

    def __init__(self, crew: Crew, plan: Plan) -> None:
        config, state = plan.config, plan.state.get("evaluations", {})
        self.none: Metrics = dict.fromkeys([*plan.evaluation_names, "update", "steps"])
        self.at_once = crew.evaluator.role.beside is not None
        self._crew = crew
        self._every = config.eval.every
        self._scoring = scoring_of(config.to_values())
        self._pending: Trial | None = None
        known = state if state.get("scoring") == self._scoring else {}
        self.top_score: float | None = known.get("top_score")
        self.scored_update: int = known.get("scored_update", 0)

    def state(self) -> dict[str, Any]:
        return {
            "scoring": self._scoring,
            "top_score": self.top_score,
            "scored_update": self.scored_update,
        }

    def ask(self, counters: Counters, weights: Future | Broadcast) -> Trial:
        evaluator = self._crew.evaluator
        return Trial(counters, weights, evaluator, evaluator.call("evaluate", weights))

    def ask_if_due(self, counters: Counters, weights: Future) -> None:
        if (
            self._every
            and counters.updates % self._every == 0
            and counters.updates > self.scored_update
            and self._crew.has_evaluator
        ):
            self._pending = self.ask(counters, weights)

    def is_read_at(self, update: int) -> bool:
        if self._every is None:
            return False
        return (update - (0 if self.at_once else (self._every + 1) // 2)) % self._every == 0

    def take_if_due(self, counters: Counters) -> Trial | None:
        if not self.is_read_at(counters.updates):
            return None
        trial, self._pending = self._pending, None
        return trial

    def read(self, backend: Backend, trial: Trial) -> Evaluation | None:
        try:
            backend.get(trial.evaluator.started)  # if it could not be built, that is the cause
            evaluation: Evaluation = backend.get(trial.answer)
        except ActorLost as lost:
            self._crew.replace(trial.evaluator, lost)
            return None
        self._crew.note_work(trial.evaluator)
        return evaluation

    def record(self, trial: Trial, evaluation: Evaluation) -> Metrics:
        self.scored_update = trial.counters.updates
        if self.top_score is None or evaluation.mean_return > self.top_score:
            self.top_score = evaluation.mean_return
        return evaluation.metrics() | {
            "update": trial.counters.updates,
            "steps": trial.counters.steps,
        }
