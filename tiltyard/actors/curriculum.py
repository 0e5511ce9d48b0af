"""The curriculum: when the command actor moves the collectors on, and how they mix the lessons."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.payloads import Array, Settings, Tally
from tiltyard.envs.lessons import MEASURES, lesson_metric


class CurriculumConfig(Section):
    """The `curriculum.*` keys."""

    enabled: bool = True
    success: float = Field(0.8, ge=0, le=1)
    compliance: float = Field(0.9, ge=0, le=1)
    kl: float = Field(0.1, gt=0)
    # Each lesson has a budget of episodes. The last budget serves any further lessons.
    episodes: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        (1000, 2000, 3000, 5000), min_length=1
    )
    window: int = Field(100, ge=1, le=100_000)  # It judges by at least this many episodes.
    review: float = Field(0.25, ge=0, lt=1)  # This share of episodes goes to earlier lessons.


class Curriculum:
    """The present lesson, and the rule for promotion to the next."""

    def __init__(
        self,
        config: CurriculumConfig,
        lessons: Sequence[str],
        env_count: int,
        state: Mapping[str, Any],
    ) -> None:
        self._config, self._lessons = config, lessons
        # The first episodes to end are the short ones: alone they would bias the scores.
        self._window = max(config.window, env_count)
        if state.get("lesson") not in lessons:
            state = {}
        self._lesson = lessons.index(state["lesson"]) if state else 0
        self._episodes: int = state.get("episodes", 0)
        self._is_over: bool = state.get("is_over", False) and self._lesson == len(lessons) - 1
        # Each update has its episodes, then the total and the count of each of `MEASURES`.
        self._recent: list[list[float]] = list(state.get("recent", []))

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the curriculum."""
        return {
            "lesson": self._lessons[self._lesson],
            "episodes": self._episodes,
            "is_over": self._is_over,
            "recent": list(self._recent),
        }

    def settings(self) -> dict[str, float]:
        """Return the settings from which collectors draw their lessons."""
        return {"lesson": self._lesson + 1, "review": self._config.review}

    def observe(self, tally: Tally, kl: float | None) -> str | None:
        """Take one update's scores, and return a message if the lesson has ended."""
        name = self._lessons[self._lesson]
        episodes = tally.total(lesson_metric(name, "episodes"))[1]
        if self._is_over or not episodes:
            return None
        self._episodes += episodes
        sums = [part for score in MEASURES for part in tally.total(lesson_metric(name, score))]
        self._recent.append([episodes, *sums])
        while sum(update[0] for update in self._recent[1:]) >= self._window:
            del self._recent[0]
        reason = self._reason_to_promote(kl)
        return reason and self._promote(reason)

    def _reason_to_promote(self, kl: float | None) -> str | None:
        """Return why the lesson has ended, if it has. A score that is not measured never blocks."""
        config = self._config
        episodes, wins, judged, kept, obliged = np.sum(self._recent, axis=0).tolist()
        success, compliance = wins / judged if judged else None, kept / obliged if obliged else None
        figures = {"success": success, "compliance": compliance, "KL": kl}
        summary = ", ".join(
            f"{key} {value:.3g}" for key, value in figures.items() if value is not None
        )
        if (
            episodes >= self._window
            and (success is not None and success >= config.success)
            and (compliance is None or compliance >= config.compliance)
            and (kl is None or kl < config.kl)
        ):
            return f"is mastered after {self._episodes:,} episodes ({summary})"
        budget = config.episodes[min(self._lesson, len(config.episodes) - 1)]
        if self._episodes >= budget:
            return f"has used its budget of {budget:,} episodes" + (
                f" ({summary})" if summary else ""
            )
        return None

    def _promote(self, reason: str) -> str:
        ended = f"Lesson {self._lesson + 1}, {self._lessons[self._lesson]}, {reason}."
        self._episodes, self._recent = 0, []
        if self._lesson == len(self._lessons) - 1:
            self._is_over = True
            return f"{ended} It is the last, so training stays there."
        self._lesson += 1
        return f"{ended} Promoted to lesson {self._lesson + 1}, {self._lessons[self._lesson]}."


def draw_lessons(settings: Settings, count: int, rng: np.random.Generator) -> Array:
    """Return a lesson for each environment: mostly the present one, or else an earlier one."""
    present = int(settings["lesson"]) - 1
    earlier = rng.integers(max(present, 1), size=count)
    return np.where(rng.random(count) < settings["review"], earlier, present)
