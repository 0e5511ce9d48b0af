"""When the evaluator is asked and heard, and what it has found so far."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.payloads import Metrics
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import Actor, Future
from tiltyard.loop.config import RunConfig, scoring_of

NO_EVALUATION: Metrics = dict.fromkeys(
    [*(field.name for field in fields(Evaluation)), "update", "steps"]
)


@dataclass(frozen=True)
class Trial:
    """One version of the weights, on its way to a score."""

    counters: Counters
    weights: Future
    answer: Future


class Evaluations:
    """An answer is read a fixed number of updates after the question, so that a seed repeats."""

    def __init__(self, evaluator: Actor, config: RunConfig, state: Mapping[str, Any]) -> None:
        self._evaluator = evaluator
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

    def ask(self, counters: Counters, weights: Future) -> Trial:
        return Trial(counters, weights, self._evaluator.call("evaluate", weights))

    def ask_if_due(self, counters: Counters, weights: Future) -> None:
        if (
            self._every
            and counters.updates % self._every == 0
            and counters.updates > self.scored_update
        ):
            self._pending = self.ask(counters, weights)

    def is_read_at(self, update: int) -> bool:
        return self._every is not None and (update - (self._every + 1) // 2) % self._every == 0

    def take_if_due(self, counters: Counters) -> Trial | None:
        if not self.is_read_at(counters.updates):
            return None
        trial, self._pending = self._pending, None
        return trial

    def record(self, trial: Trial, evaluation: Evaluation) -> Metrics:
        self.scored_update = trial.counters.updates
        if self.top_score is None or evaluation.mean_return > self.top_score:
            self.top_score = evaluation.mean_return
        return asdict(evaluation) | {
            "update": trial.counters.updates,
            "steps": trial.counters.steps,
        }
