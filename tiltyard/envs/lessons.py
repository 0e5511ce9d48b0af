"""Which lesson each environment of a batch plays, where an environment declares lessons."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics

MOST_LESSONS = 32
MEASURES = ("success_rate", "compliance")


def declared_lessons(env: Any, is_vector: bool) -> tuple[str, ...]:
    bare = getattr(env, "unwrapped", env)
    names = getattr(bare, "lessons", None)
    if not names or not hasattr(bare, "set_lessons" if is_vector else "set_lesson"):
        return ()
    are_names = isinstance(names, list | tuple) and all(isinstance(one, str) for one in names)
    if not (are_names and len(set(names)) == len(names) <= MOST_LESSONS):
        raise BadInput(f"An environment's lessons are a list of up to {MOST_LESSONS} unlike names.")
    return tuple(names)


def metric(lesson: str, measure: str) -> str:
    return f"lesson/{lesson}/{measure}"


def metrics_of(lessons: Sequence[str]) -> list[str]:
    return [metric(lesson, measure) for lesson in lessons for measure in MEASURES]


def without_counts(means: Metrics) -> Metrics:
    """A lesson's episodes are tallied to be counted, and their mean says nothing."""
    counts = [name for name in means if name.startswith("lesson/") and name.endswith("/episodes")]
    return {name: mean for name, mean in means.items() if name not in counts}


class Timetable:
    """A lesson that is assigned begins with the environment's next episode."""

    def __init__(self, names: Sequence[str], envs: Sequence[Any], count: int) -> None:
        """`envs` has one for each of `count`, or one vector environment."""
        self.names = names
        self._envs = [getattr(env, "unwrapped", env) for env in envs]
        self._next, self._playing = np.full((2, count), len(names) - 1)

    def assign(self, lessons: Array | int) -> None:
        self._next[:] = lessons
        names = [self.names[lesson] for lesson in self._next.tolist()]
        if hasattr(self._envs[0], "num_envs"):
            self._envs[0].set_lessons(names)
            return
        for env, name in zip(self._envs, names, strict=True):
            env.set_lesson(name)

    def begin(self, envs: Array | slice) -> None:
        self._playing[envs] = self._next[envs]

    def marks(self, env: int, info: Any) -> dict[str, Any]:
        """From the info with which its episode ended."""
        told = info if isinstance(info, Mapping) else {}
        found = told.get("success", told.get("is_success")), told.get("compliance"), 1
        if told.get("crashed"):  # it says nothing of the lesson, and uses none of its budget
            return {}
        name = self.names[self._playing[env]]
        measures = *MEASURES, "episodes"
        return {metric(name, one): value for one, value in zip(measures, found, strict=True)}
