"""Decides which stored configs are the same, and labels the different ones, without torch."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tiltyard.core.plugins import declared, declared_table
from tiltyard.core.references import KEPT_DATASET
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.comparison_page import format_value
from tiltyard.training.keys import STAGE_ORDER, Keys, key_head, merge
from tiltyard.training.recipe import Recipe

CHANGED = "changed"  # This stands among the keys for what was changed during training.
_BY_A_CALLBACK = "by a callback"  # Such an event ends so. Its values differ from seed to seed.
_NEVER_COMPARED = ("seed", "python_path")
# These say where and how fast a run trains, and what it records, but not what it learns.
_NOT_COMPARED = (
    *("aws", "checkpoint", "targets", "track", "eval.every", "eval.episodes"),
    *("env.info_mean", "env.info_sum"),
    *("collect.actors", "collect.buffer_mb", "collect.timeout", "policy.compiled"),
    *("collect.cpus", "collect.gpus", "collect.resources", "learner.device", "learner.threads"),
    *declared("not_compared"),
)
_TASK_KEYS = ("eval.env.id", "env.id", "task.eval_data", "task.data")  # The first names the task.
_NAMED_FIRST = ("stages", "policy.name", "policy.model", "env.id", "task.data")
_MOST_KEYS, _MOST_CHARACTERS = 3, 40  # of a label, unless it needs more keys, and of a value in it
_ABSENT = object()


@dataclass(frozen=True)
class StageKeys:
    """The stored config of a run without stages, or of one stage."""

    name: str  # empty where the run has no stages
    keys: Keys
    given: frozenset[str]  # These come from a recipe or an override, and the rest are defaults.
    changes: list[str]  # by `tiltyard set` or by a resume as `key=value`, or `_BY_A_CALLBACK`

    @classmethod
    def read(cls, folder: RunFolder) -> list[Self]:
        """Return the config of each stage of a run, in order."""
        stored = merge(json.loads(json.dumps(folder.read_config(), default=str)))
        config, recipe = Recipe(own=stored), Recipe.from_origin(folder.read_origin())
        if STAGE_ORDER not in stored:
            return [cls("", stored, _heads(recipe.keys), list(_changes(folder)))]
        return [
            cls(
                name,
                config.for_stage(name).own,
                _heads(key.removeprefix(f"stages.{name}.") for key in recipe.keys),
                list(_changes(folder.stage(name))),
            )
            for name in stored[STAGE_ORDER]
        ]

    def was_given(self, key: str) -> bool:
        """Return whether the key was given, on its own, in parts, or as a part of another."""
        head, section = key_head(key), key.partition(".")[0]
        is_in_parts = head == section and any(one.startswith(f"{key}.") for one in self.given)
        return head in self.given or section in self.given or is_in_parts


def _heads(keys: Iterable[str]) -> frozenset[str]:
    return frozenset(map(key_head, keys))


def _changes(folder: RunFolder) -> Iterator[str]:
    """A run that was only made longer is like one that had that length from the start."""
    is_steered = False
    for event in folder.events:
        message = str(event.get("message"))
        if event.get("kind") == "set" and f", {_BY_A_CALLBACK}" in message:
            is_steered = True
            continue
        if event.get("kind") == "resume":
            message = message.partition(", with ")[2].removesuffix(".")
        if event.get("kind") in ("resume", "set") and message:
            parts = re.split(r", (?=[\w.]+=)", message)
            yield from (part for part in parts if not part.startswith("stop."))
    if is_steered and not folder.read_config().get("callbacks"):  # Else that key tells it apart.
        yield _BY_A_CALLBACK


def task_of(keys: Keys) -> str:
    """Return the environment or the data on which a config is scored."""
    return format_value(next(filter(None, map(keys.get, _TASK_KEYS)), "no task"))


def compared_keys(runs: Sequence[Sequence[StageKeys]], *, with_speed: bool = False) -> list[Keys]:
    """Return the keys of each run that decide its group. The last stage's have no prefix."""
    ignored = _NEVER_COMPARED if with_speed else _NEVER_COMPARED + _NOT_COMPARED
    below = tuple(f"{key}." for key in ignored)
    later = _keys_of_later_releases([stage for stages in runs for stage in stages])

    def is_compared(key: str) -> bool:
        return not f"{key}.".startswith(below)

    def of_run(stages: Sequence[StageKeys]) -> Keys:
        keys: Keys = {"stages": [stage.name for stage in stages]} if len(stages) > 1 else {}
        for stage in reversed(stages):
            own = stage.keys | {
                key: value for key, value in later[_kind(stage)].items() if key not in stage.keys
            }
            if changes := [text for text in stage.changes if is_compared(text.partition("=")[0])]:
                own[CHANGED] = changes
            prefix = "" if stage is stages[-1] else f"stages.{stage.name}."
            keys |= {prefix + key: _portable(own[key]) for key in own if is_compared(key)}
        return keys

    return list(map(of_run, runs))


def _kind(stage: StageKeys) -> str:
    return str(stage.keys.get("policy.name"))


def _keys_of_later_releases(stages: Sequence[StageKeys]) -> dict[str, Keys]:
    """Return, for each policy, the value that stands for a key which an older run has not stored.

    That is how old runs behaved, where a manifest says so. Otherwise it is the default, as a run
    that was not given the key shows it, or else a value that turns the key off.
    """
    former = declared_table("former_defaults")
    off: dict[str, Keys] = defaultdict(dict)
    defaults: dict[str, Keys] = defaultdict(dict)
    for stage in stages:
        for key, value in stage.keys.items():
            if "kwargs." in key:  # Only the user's code knows what a missing argument means.
                continue
            if key in former or not stage.was_given(key):
                defaults[_kind(stage)].setdefault(key, former.get(key, value))
            elif value is None or value is False or value in ([], {}):
                off[_kind(stage)].setdefault(key, value)
    return {kind: off[kind] | defaults[kind] for kind in set(map(_kind, stages))}


def _portable(value: Any) -> Any:
    """Each run has its own copy of a data set from Python, under a name that hashes its rows."""
    name = value.rpartition("/")[2] if isinstance(value, str) else ""
    return name if KEPT_DATASET.fullmatch(name) else value


def keys_with_other_objects(configs: Sequence[Keys]) -> list[str]:
    """Return the keys that were given several objects of one name, which may well be alike."""
    given = {(key, str(value)) for config in configs for key, value in config.items()}
    named = Counter((key, re.sub(r" \(object \w+\)", "", text)) for key, text in given)
    return sorted({key for (key, _), count in named.items() if count > 1})


def differing_keys(configs: Sequence[Keys]) -> list[str]:
    """Return the keys whose values are not the same in all configs."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len(set(_kinds_of_value(configs, key))) > 1]


def _kinds_of_value(configs: Sequence[Keys], key: str) -> list[int]:
    """Number the configs' values of a key, so that equal values get the same number."""
    values = [config.get(key, _ABSENT) for config in configs]
    return list(map(values.index, values))


def label_keys(configs: Sequence[Keys], chosen: Iterable[str]) -> list[str]:
    """Return all the differing keys if they are few, and else enough to tell the configs apart.

    The keys that users have `chosen` themselves go before those that follow from a recipe.
    """
    differing = differing_keys(configs)
    order = [key for key in dict.fromkeys([*_NAMED_FIRST, *chosen, *differing]) if key in differing]
    if len(order) <= _MOST_KEYS:
        return order
    keys: list[str] = []
    marks: list[tuple[int, ...]] = [()] * len(configs)
    for key in order:
        finer = [(*a, b) for a, b in zip(marks, _kinds_of_value(configs, key), strict=True)]
        if len(set(finer)) > len(set(marks)):
            keys, marks = [*keys, key], finer
    return keys


def make_labels(configs: Sequence[Keys], keys: Sequence[str]) -> list[str]:
    """Return a different label for each config, such as `policy.lr=0.001 policy.clip=0.1`."""
    labels: list[str] = []
    seen: Counter[str] = Counter()
    for config in configs:
        named = (f"{format_value(key)}={_shorten(config[key])}" for key in keys if key in config)
        label = " ".join(named) or _shorten(config.get("policy.name", "no policy"))
        seen[label] += 1  # Long values may differ only in what was cut off.
        labels.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return labels


def _shorten(value: Any) -> str:
    """Cut a long value from its start, since paths and names of models differ at the end."""
    if isinstance(value, Mapping) and {"start", "end"} <= value.keys():
        return f"{format_value(value['start'])}..{format_value(value['end'])}"
    text = format_value(value)
    return text if len(text) <= _MOST_CHARACTERS else f"...{text[3 - _MOST_CHARACTERS :]}"
