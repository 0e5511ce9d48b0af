"""Saved samples as `pager.js` shows them, in the report and in the studio."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, cycle, takewhile
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from tiltyard.core.errors import BadInput
from tiltyard.core.samples import Sample, SampleGroup
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.charts import number
from tiltyard.runs.samples import SavedSamples

MOST_UPDATES, MOST_GROUPS, MOST_BYTES = 20, 4, 10**6  # in one report
_TEXT_LIMITS = (4000, 2000, 1000, 500, 250, 125, 60)  # characters, tried in turn
_THOUGHT = re.compile(r"(<think>.*?(?:</think>|\Z))", re.DOTALL)
_EXTRA_LIMIT = 400  # characters of a text that a reward logged
_MOST_THOUGHTS = 16  # that are set apart in a shortened completion
# A browser draws nothing for most control characters, so each is shown as its Unicode picture.
_CONTROL, _FIRST_PICTURE = re.compile(r"[\x00-\x08\x0b-\x1f]"), 0x2400
# These would turn the text after them around, so that "2+1" would read as "1+2".
_DIRECTION = re.compile(r"[\u202a-\u202e\u2066-\u2069]")

_Json = dict[str, Any]


@dataclass
class Excerpt:
    """The part of a run's samples that its report holds."""

    updates: list[_Json] = field(default_factory=list)
    saved: int = 0  # how many updates the files have
    problems: list[str] = field(default_factory=list)  # why a file could not be read


def read_excerpt(stages: Mapping[str, RunFolder]) -> Excerpt:
    """Return evenly spaced updates of each stage. A run with no stages has one, named ""."""
    excerpt = Excerpt()
    files: dict[str, SavedSamples] = {}
    for name, folder in stages.items():
        try:
            if saved := folder.read_samples():
                files[name] = saved
        except (BadInput, OSError) as error:
            excerpt.problems.append(str(error))
    chosen = [
        (name, update)
        for name, saved in files.items()
        for update in _evenly_spaced(saved.updates, max(MOST_UPDATES // len(files), 2))
    ]
    for name, update in chosen:
        groups = files[name].groups(update)
        label = f"{name}, update {update:,}" if name else f"Update {update:,}"
        shown = _fitted(groups, MOST_BYTES // len(chosen))
        excerpt.updates.append({"label": label, "groups": shown, "saved": len(groups)})
    excerpt.saved = sum(len(saved.updates) for saved in files.values())
    return excerpt


def _evenly_spaced(updates: Sequence[int], most: int) -> list[int]:
    places = np.linspace(0, len(updates) - 1, min(most, len(updates)))
    return [updates[round(place)] for place in places]


def _fitted(groups: Sequence[SampleGroup], room: int) -> list[_Json]:
    """Return as many whole groups as fit in so many bytes, or else the first with shorter texts."""

    def fits(shown: list[_Json]) -> bool:
        return len(htmlsafe_json_dumps(shown)) <= room

    beginnings = accumulate([describe_group(group)] for group in groups[:MOST_GROUPS])
    if whole := list(takewhile(fits, beginnings)):
        return whole[-1]
    shortened = ([describe_group(groups[0], limit)] for limit in _TEXT_LIMITS)
    return next(filter(fits, shortened), [describe_group(groups[0], _TEXT_LIMITS[-1])])


def describe_group(group: SampleGroup, limit: int | None = None) -> _Json:
    """Return a group with its best and worst completions apart, and texts of at most `limit`."""
    scored = [sample for sample in group.samples if _is_scored(sample)]
    scored.sort(key=lambda sample: -(sample.reward or 0))
    ranked = [*scored, *(sample for sample in group.samples if not _is_scored(sample))]
    has_spread = len({sample.reward for sample in scored}) > 1
    if has_spread:
        ranked.insert(1, ranked.pop(len(scored) - 1))
    samples = [_describe_sample(sample, limit) for sample in ranked]
    earlier, request = group.split_prompt()
    return {
        "earlier": _readable(earlier, limit),
        "prompt": _readable(request, limit),
        "expected": group.expected and _readable(group.expected, limit),
        "step": group.step,
        "dropped": group.dropped,
        "has_spread": has_spread,  # If so, the best comes first and the worst second.
        "samples": samples,
    }


def _is_scored(sample: Sample) -> bool:
    return sample.reward is not None and math.isfinite(sample.reward)


def _describe_sample(sample: Sample, limit: int | None) -> _Json:
    scores = {name: value for name, value in sample.scores.items() if value is not None}
    room = min(limit or _EXTRA_LIMIT, _EXTRA_LIMIT)
    extras = [_readable(f"{name}: {text}", room) for name, text in sample.extras.items()]
    return {
        "passages": _passages(sample.completion, limit),
        "reward": number(sample.reward) if _is_scored(sample) else None,
        "advantage": None if sample.advantage is None else number(sample.advantage, 3),
        "scores": [f"{name} {number(value, 3)}" for name, value in scores.items()] + extras,
        "cut_off": sample.cut_off,
        "tokens": sample.tokens,
        "thought_tokens": sample.thought_tokens,
        "turns": sample.turns,
    }


def _passages(completion: str, limit: int | None) -> list[tuple[str, str]]:
    """Split thoughts from replies. The tags stay, since a misused one is worth seeing."""
    texts = _THOUGHT.split(completion, _MOST_THOUGHTS if limit else 0)
    passages = [pair for pair in zip(cycle(("reply", "thought")), texts) if pair[1].strip()]
    share = limit and max(limit // max(len(passages), 1), 2)
    return [(kind, _readable(text.removeprefix("\n"), share)) for kind, text in passages]


def _readable(text: str, limit: int | None) -> str:
    """Return a text with visible control characters, and without its middle if it is too long."""
    if limit is not None and len(text) > limit:
        start, end = text[: limit // 2], text[-(limit // 2) :]
        text = f"{start}\n[{len(text) - len(start) - len(end):,} characters left out]\n{end}"
    lines = _DIRECTION.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return _CONTROL.sub(lambda found: chr(_FIRST_PICTURE + ord(found[0])), lines)
