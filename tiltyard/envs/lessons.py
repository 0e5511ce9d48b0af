"""Which lesson each environment of a batch plays, where an environment declares lessons."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics
from tiltyard.envs.wrappers import layers_of

MOST_LESSONS = 32
MEASURES = ("success_rate", "compliance")


def declared_lessons(env: Any, is_vector: bool) -> tuple[str, ...]:
    """Return the names of an environment's lessons, or none if it has no curriculum."""
    names, method = _outermost(env, "lessons"), "set_lessons" if is_vector else "set_lesson"
    if not names or not _outermost(env, method):
        _refuse_unreachable_lessons(env, is_vector, method)
        return ()
    are_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not (are_names and len(set(names)) == len(names) <= MOST_LESSONS):
        raise BadInput(f"An environment's lessons are a list of up to {MOST_LESSONS} unlike names.")
    return tuple(names)


def _outermost(env: Any, name: str) -> Any:
    """Return the attribute of the outermost wrapper that has it, or else of the environment."""
    holders = (layer for layer in reversed(layers_of(env)) if hasattr(layer, name))
    return getattr(next(holders, None), name, None)


def _refuse_unreachable_lessons(env: Any, is_vector: bool, method: str) -> None:
    bare, other = getattr(env, "unwrapped", env), "set_lesson" if is_vector else "set_lessons"
    has_its_own = _outermost(env, "lessons") and _outermost(env, other)
    holds_some = isinstance(bare, SyncVectorEnv | AsyncVectorEnv) and all(
        all(bare.call("has_wrapper_attr", name)) for name in ("lessons", "set_lesson")
    )
    if has_its_own or holds_some:
        kind = "vector" if is_vector else "single"
        raise BadInput(
            f"This environment's lessons cannot be set. A {kind} environment needs `lessons` and "
            f"a method {method} of its own."
        )


def lesson_metric(lesson: str, measure: str) -> str:
    """Return the name of the metric for one measure of one lesson."""
    return f"lesson/{lesson}/{measure}"


def lesson_metrics(lessons: Sequence[str]) -> list[str]:
    """Return the names of all metrics of these lessons."""
    return [lesson_metric(lesson, measure) for lesson in lessons for measure in MEASURES]


def without_counts(means: Metrics) -> Metrics:
    """Leave out each lesson's `episodes`, which is tallied to be counted and has no useful mean."""
    counts = [name for name in means if name.startswith("lesson/") and name.endswith("/episodes")]
    return {name: mean for name, mean in means.items() if name not in counts}


class LessonTracker:
    """The lesson that each environment plays. An assigned one begins with its next episode."""

    def __init__(self, names: Sequence[str], envs: Sequence[Any], count: int) -> None:
        """`envs` holds `count` single environments, or one vector environment."""
        self.names = names
        self._is_vector = hasattr(getattr(envs[0], "unwrapped", envs[0]), "num_envs")
        method = "set_lessons" if self._is_vector else "set_lesson"
        self._setters = [_outermost(env, method) for env in envs]
        self._next, self._playing = np.full((2, count), len(names) - 1)

    def assign(self, lessons: Array | int) -> None:
        """Set the next lesson of every environment, by its index in `names`."""
        self._next[:] = lessons
        names = [self.names[lesson] for lesson in self._next.tolist()]
        if self._is_vector:
            self._setters[0](names)
            return
        for set_lesson, name in zip(self._setters, names, strict=True):
            set_lesson(name)

    def begin(self, envs: Array | slice) -> None:
        """Note that these environments have begun an episode."""
        self._playing[envs] = self._next[envs]

    def episode_metrics(self, env: int, info: Any) -> dict[str, Any]:
        """Return the metrics of an environment's lesson, from the info that ended its episode."""
        values = info if isinstance(info, Mapping) else {}
        # Many environments speak of success only when there is one, and a time limit never does.
        success = values.get("success", values.get("is_success", False))
        if values.get("crashed"):  # A crashed episode does not count towards the lesson.
            return {}
        lesson = self.names[self._playing[env]]
        measured = {"success_rate": success, "compliance": values.get("compliance"), "episodes": 1}
        return {lesson_metric(lesson, measure): value for measure, value in measured.items()}
