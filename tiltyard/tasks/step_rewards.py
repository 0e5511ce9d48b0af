"""SRL's rewards for one step (arXiv:2510.25992): `similarity` for text, `composite` for actions."""

import difflib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.interface import Example, Reply, Score
from tiltyard.tasks.reward_process import RewardProcess, UserFunction
from tiltyard.tasks.solutions import CLOSE, OPEN, strip_thoughts

_BAD_FORMAT = -1.0
_TERM_WEIGHTS = {"similarity": 0.4, "rules": 0.3, "well_formed": 0.2, "state": 0.1}
_FIELD_WEIGHTS = {"type": 0.3, "target": 0.25, "params": 0.2, "timing": 0.15, "metadata": 0.1}
_MAX_ACTION_DEPTH = 64
Action = dict[str, Any]


def _similarity_reward(reply: Reply, expert: str) -> Score:
    """A malformed reply logs no `similarity`, so that a better format cannot raise that metric."""
    if (start := _whole_step_start(reply)) is None:
        return Score(_BAD_FORMAT, {"well_formed": 0, "exact_match": 0})
    step = reply.text[start:].strip()
    ratio = text_similarity(step, expert)
    metrics = {"well_formed": 1, "similarity": ratio, "exact_match": float(step == expert)}
    return Score(ratio, metrics, start)


class StepRewards:
    """The step reward that `task.step_reward` names, with the user's checks."""

    def __init__(self, config: TaskConfig) -> None:
        self.is_composite = config.step_reward == "composite"
        self._checks: dict[str, UserFunction] = {}
        if config.rule_check:
            self._checks["rules"] = UserFunction.load(config.rule_check, "task.rule_check")
        if config.state_check:
            self._checks["state"] = UserFunction.load(config.state_check, "task.state_check")
        if self._checks and not self.is_composite:
            raise BadInput("task.rule_check and task.state_check need task.step_reward=composite.")
        self.metric_names = ["well_formed", "similarity", "exact_match", *self._checks]

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """The user's checks for the `RewardProcess`, by their names in messages."""
        return {f"check {check.name}": check.check for check in self._checks.values()}

    def score(
        self,
        reply: Reply,
        expert: str,
        example: Example,
        earlier: Sequence[str],
        process: RewardProcess,
    ) -> Score:
        """Reward a reply by its similarity to the expert's step, given the earlier steps."""
        if not self.is_composite:
            return _similarity_reward(reply, expert)
        step, start = strip_thoughts(reply.text), _whole_step_start(reply)
        action = find_action(step)
        wanted = find_action(expert) or {}
        if action is None:
            return Score(0.0, {"well_formed": 0, "exact_match": 0})
        well_formed = start is not None and is_one_action(step)
        history = list(map(find_action, earlier))
        terms: dict[str, float | None] = {
            "similarity": action_similarity(action, wanted),
            "well_formed": float(well_formed),
        }
        for term, check in self._checks.items():
            terms[term] = process.call(f"check {check.name}", example, action, history)
        logged = terms | {"exact_match": float(action == wanted)}
        if not well_formed:
            logged["similarity"] = None
        return Score(composite(terms), logged, start if start and well_formed else 0)


def default_step_reward(examples: Sequence[Example]) -> str:
    """Choose `composite` if the first step is a JSON action, and otherwise `similarity`."""
    first = next((example.steps[0].text for example in examples if example.steps), "")
    return "composite" if is_one_action(first) else "similarity"


def _whole_step_start(reply: Reply) -> int | None:
    """Half a step is a bad format. Were it scored, a model could learn never to stop."""
    return None if reply.cut_off else step_start(reply.text)


def step_start(reply: str) -> int | None:
    """Return where the step begins in `<think>...</think> step`, or None for another format."""
    if not reply.lstrip().startswith(OPEN) or reply.count(OPEN) != 1 or reply.count(CLOSE) != 1:
        return None
    step = reply.partition(CLOSE)[2].lstrip()
    return len(reply) - len(step) if step else None


def text_similarity(step: str, expert: str) -> float:
    """Return difflib's 2M / T. Its `autojunk` is off, as near-equal long texts could score 0."""
    if step == expert:
        return 1.0
    return difflib.SequenceMatcher(None, step, expert, autojunk=False).ratio()


def find_action(step: str) -> Action | None:
    """Return the JSON object inside `<action>`, or the whole step if that is one, or None."""
    _, opened, rest = step.partition("<action>")
    inside, closed, _ = rest.partition("</action>")
    try:
        action = json.loads(inside if opened and closed else step)
    except (ValueError, RecursionError):
        return None
    return action if isinstance(action, dict) and _is_shallow(action) else None


def _is_shallow(value: Any, depth: int = 0) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < _MAX_ACTION_DEPTH and all(_is_shallow(item, depth + 1) for item in inner)


def is_one_action(step: str) -> bool:
    """Say whether the step is exactly one `<action>` that holds a JSON object."""
    whole = re.fullmatch(r"<action>.*</action>", step, re.DOTALL)
    return bool(whole) and step.count("<action>") == 1 and find_action(step) is not None


def action_similarity(action: Action, expert: Action) -> float:
    """Compare two actions, half by their canonical JSON text and half field by field."""
    by_field = sum(
        weight * _agreement(action.get(name), expert.get(name))
        for name, weight in _FIELD_WEIGHTS.items()
    )
    return (text_similarity(_canonical(action), _canonical(expert)) + by_field) / 2


def _canonical(action: Action) -> str:
    return json.dumps(action, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _agreement(value: Any, expert: Any) -> float:
    """Objects agree by the share of their keys that do."""
    if isinstance(value, dict) and isinstance(expert, dict) and (keys := value | expert):
        return fmean(_agreement(value.get(key), expert.get(key)) for key in keys)
    return float(value == expert)


def composite(terms: Mapping[str, float | None]) -> float:
    """Return the weighted mean of the terms that are not None."""
    known = {name: value for name in _TERM_WEIGHTS if (value := terms.get(name)) is not None}
    total = sum(_TERM_WEIGHTS[name] for name in known)
    return sum(_TERM_WEIGHTS[name] * value for name, value in known.items()) / total
