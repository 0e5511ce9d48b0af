"""The evaluator for a language model in a game: whole fights, and the planner's held-out steps."""

from collections.abc import Callable, Sequence
from statistics import fmean, pstdev, pvariance

import numpy as np

from tiltyard.actors.text_evaluator import TextEvalConfig, TextEvaluation
from tiltyard.core import seeds
from tiltyard.core.payloads import Broadcast, Tally
from tiltyard.monsters.policy.game_task import GameTask
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.base import REPORTED_PROBLEMS, TextEvalResult
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.tasks.interface import Example

STEPS_PER_FIGHT = 4  # This many held-out steps are compared for each of `eval.episodes`.
_AT_ONCE = 1024


def game_metric_names(task: GameTask) -> list[str]:
    """Return the names of the metrics that `GameEvaluator` reports."""
    return [*task.metric_names("steps"), "reward_variance", *task.metric_names("outcome")]


class GameEvaluator:
    """Scores a language model on whole fights, and on the planner's held-out steps.

    The return is the verifier's reward, for the same fights as a control policy with this seed.
    """

    def __init__(
        self,
        task: GameTask,
        steps: Sequence[Example],
        chat: ChatTokenizer,
        blueprint: TextBlueprint,
        config: TextEvalConfig,
        seed: int,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._task, first = task.open(cancelled), seeds.first_evaluation_seed(seed)
        self._steps = steps
        self._fights = task.fights(range(first, first + config.episodes))
        self._generator = TextGenerator(blueprint.network(), chat, blueprint.config, cancelled)

    def evaluate(self, broadcast: Broadcast | None) -> TextEvaluation:
        """Evaluate the broadcast weights, or the model as it was loaded if there are none."""
        if broadcast is not None:
            write_weights(self._generator.network, broadcast.weights)
        steps, fights = self._score(self._steps), self._score(self._fights)
        tallies = [Tally(game_metric_names(self._task)), steps.tally, fights.tally]
        details = Tally.merged(tallies).means()
        return TextEvaluation(
            mean_return=fmean(fights.returns),
            std_return=pstdev(fights.returns),
            mean_length=fmean(fights.lengths),
            episodes=len(self._fights),
            capped_episodes=fights.cut_off,
            success_rate=details["success_rate"],
            details=details | {"reward_variance": pvariance(fights.returns)},
            answers=steps.answers + fights.answers[: REPORTED_PROBLEMS // 3],
        )

    def _score(self, examples: Sequence[Example]) -> TextEvalResult:
        task, result = self._task, TextEvalResult()
        for first in range(0, len(examples), _AT_ONCE):
            problems = task.problems(examples[first : first + _AT_ONCE], "steps")
            groups = self._generator.generate(task, problems, [0], np.random.default_rng(0))
            scorer = task.score_outcomes if problems[0].step is None else task.score_steps
            scores = scorer([played.episode for (played,) in groups])
            for problem, group, score in zip(problems, groups, scores, strict=True):
                expected = [step.text for step in problem.example.steps]
                result.add(group, [score], expected[0] if expected else None)
        return result

    def close(self) -> None:
        """Close the games that the task has opened."""
        self._task.close()
