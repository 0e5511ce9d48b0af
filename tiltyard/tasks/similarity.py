"""SRL's rewards for one step (arXiv:2510.25992), as pure functions."""

import difflib
import json
import re
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from tiltyard.tasks.solutions import CLOSE, OPEN

BAD_FORMAT = -1.0
TERMS = {"similarity": 0.4, "rules": 0.3, "well_formed": 0.2, "state": 0.1}
FIELDS = {"type": 0.3, "target": 0.25, "params": 0.2, "timing": 0.15, "metadata": 0.1}
_DEEPEST_ACTION = 64

Action = dict[str, Any]


def step_start(reply: str) -> int | None:
    """Where the step begins in `<think>...</think> step`; None for any other format."""
    if not reply.lstrip().startswith(OPEN) or reply.count(OPEN) != 1 or reply.count(CLOSE) != 1:
        return None
    step = reply.partition(CLOSE)[2].lstrip()
    return len(reply) - len(step) if step else None


def text_similarity(step: str, expert: str) -> float:
    """2M / T. With difflib's `autojunk`, near-equal texts of 200 characters could score 0."""
    if step == expert:
        return 1.0
    return difflib.SequenceMatcher(None, step, expert, autojunk=False).ratio()


def find_action(step: str) -> Action | None:
    """The JSON object in `<action>`, or the whole step where that is one."""
    _, opened, rest = step.partition("<action>")
    inside, closed, _ = rest.partition("</action>")
    try:
        action = json.loads(inside if opened and closed else step)
    except (ValueError, RecursionError):
        return None
    return action if isinstance(action, dict) and _depth_is_sound(action) else None


def _depth_is_sound(value: Any, depth: int = 0) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < _DEEPEST_ACTION and all(_depth_is_sound(item, depth + 1) for item in inner)


def is_one_action(step: str) -> bool:
    whole = re.fullmatch(r"<action>.*</action>", step, re.DOTALL)
    return bool(whole) and step.count("<action>") == 1 and find_action(step) is not None


def action_similarity(action: Action, expert: Action) -> float:
    """Half by the canonical JSON's text, and half by field."""
    by_field = sum(
        weight * _agreement(action.get(name), expert.get(name)) for name, weight in FIELDS.items()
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
    """The weights of the terms that there are, scaled to 1."""
    known = {name: value for name in TERMS if (value := terms.get(name)) is not None}
    total = sum(TERMS[name] for name in known)
    return sum(TERMS[name] * value for name, value in known.items()) / total
