"""The reward for one step, by `task.step_reward`, with the parts that are logged beside it."""

from collections.abc import Callable, Sequence
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.tasks import similarity
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.interface import Example, Reply, Score
from tiltyard.tasks.reward_process import RewardProcess
from tiltyard.tasks.solutions import strip_thoughts
from tiltyard.tasks.user_functions import UserFunction


def default_step_reward(examples: Sequence[Example]) -> str:
    first = next((example.steps[0].text for example in examples if example.steps), "")
    return "composite" if similarity.is_one_action(first) else "similarity"


class StepRewards:
    def __init__(self, config: TaskConfig) -> None:
        self.is_composite = config.step_reward == "composite"
        named = {
            "rules": ("rule_check", config.rule_check),
            "state": ("state_check", config.state_check),
        }
        self._checks = {
            term: UserFunction.named(reference, f"task.{key}")
            for term, (key, reference) in named.items()
            if reference
        }
        if self._checks and not self.is_composite:
            raise BadInput("task.rule_check and task.state_check need task.step_reward=composite.")

    @property
    def metric_names(self) -> list[str]:
        return ["well_formed", "similarity", "exact_match", *self._checks]

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        return {f"check {one.name}": one.check for one in self._checks.values()}

    def score(
        self,
        reply: Reply,
        expert: str,
        example: Example,
        earlier: Sequence[str],
        verifier: RewardProcess,
    ) -> Score:
        """`similarity` is logged for well-formed replies alone, so that format cannot raise it."""
        if self.is_composite:
            return self._composite(reply, expert, example, earlier, verifier)
        start = _step_start(reply)
        if start is None:
            return Score(similarity.BAD_FORMAT, {"well_formed": 0, "exact_match": 0})
        step = reply.text[start:].strip()
        ratio = similarity.text_similarity(step, expert)
        parts = {"well_formed": 1, "similarity": ratio, "exact_match": float(step == expert)}
        return Score(ratio, parts, start)

    def _composite(
        self,
        reply: Reply,
        expert: str,
        example: Example,
        earlier: Sequence[str],
        verifier: RewardProcess,
    ) -> Score:
        step, start = strip_thoughts(reply.text), _step_start(reply)
        action = similarity.find_action(step)
        wanted = similarity.find_action(expert) or {}
        if action is None:
            return Score(0.0, {"well_formed": 0, "exact_match": 0})
        well_formed = start is not None and similarity.is_one_action(step)
        history = list(map(similarity.find_action, earlier))
        terms: dict[str, float | None] = {
            "similarity": similarity.action_similarity(action, wanted),
            "well_formed": float(well_formed),
        }
        for term, check in self._checks.items():
            terms[term] = verifier.call(f"check {check.name}", example, action, history)
        logged = terms | {"exact_match": float(action == wanted)}
        if not well_formed:
            logged["similarity"] = None
        return Score(similarity.composite(terms), logged, start if start and well_formed else 0)


def _step_start(reply: Reply) -> int | None:
    """Half a step is a bad format. Were it scored, a model could learn never to stop."""
    return None if reply.cut_off else similarity.step_start(reply.text)
