"""When the evaluator is asked and heard, and which weights have scored best."""

from dataclasses import asdict, dataclass, fields

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.payloads import Metrics
from tiltyard.core.schedules import Counters
from tiltyard.loop.backend import Actor, Future

NO_EVALUATION: Metrics = dict.fromkeys(
    [*(field.name for field in fields(Evaluation)), "update", "steps"]
)


@dataclass(frozen=True)
class Trial:
    """One version of the weights, on its way to a score."""

    counters: Counters
    weights: Future
    answer: Future

    def metrics(self, evaluation: Evaluation) -> Metrics:
        return asdict(evaluation) | {"update": self.counters.updates, "steps": self.counters.steps}


class Evaluations:
    """An answer is read a fixed number of updates after the question, so that a seed repeats."""

    def __init__(self, evaluator: Actor, every: int | None) -> None:
        self._evaluator = evaluator
        self._every = every
        self._pending: Trial | None = None

    def ask(self, counters: Counters, weights: Future) -> Trial:
        return Trial(counters, weights, self._evaluator.call("evaluate", weights))

    def ask_if_due(self, counters: Counters, weights: Future) -> None:
        if self._every and counters.updates % self._every == 0:
            self._pending = self.ask(counters, weights)

    def take_if_due(self, counters: Counters, *, ending: bool) -> Trial | None:
        trial = self._pending
        if trial is None or self._every is None:
            return None
        if not ending and counters.updates < trial.counters.updates + (self._every + 1) // 2:
            return None
        self._pending = None
        return trial
