"""The curriculum: when the command actor moves the collectors on, and how they mix the lessons."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.payloads import Array, Settings, Tally
from tiltyard.envs.lessons import MEASURES, metric


class CurriculumConfig(Section):
    enabled: bool = True
    success: float = Field(0.8, ge=0, le=1)
    compliance: float = Field(0.9, ge=0, le=1)
    kl: float = Field(0.1, gt=0)
    # A budget for each lesson. The last serves any further ones.
    episodes: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        (1000, 2000, 3000, 5000), min_length=1
    )
    window: int = Field(100, ge=1, le=100_000)  # the fewest recent episodes that it judges by
    review: float = Field(0.25, ge=0, lt=1)  # the share of episodes given to earlier lessons


class Curriculum:
    def __init__(
        self,
        config: CurriculumConfig,
        lessons: Sequence[str],
        env_count: int,
        state: Mapping[str, Any],
    ) -> None:
        self._config, self._lessons = config, lessons
        # The first episodes to end are the short ones: alone they would flatter, or slander.
        self._window = max(config.window, env_count)
        if state.get("lesson") not in lessons:
            state = {}
        self._lesson = lessons.index(state["lesson"]) if state else 0
        self._episodes: int = state.get("episodes", 0)
        self._is_over: bool = state.get("is_over", False) and self._lesson == len(lessons) - 1
        # For each update: its episodes, then the total and the count of each of `MEASURES`.
        self._recent: list[list[float]] = list(state.get("recent", []))

    def state(self) -> dict[str, Any]:
        return {
            "lesson": self._lessons[self._lesson],
            "episodes": self._episodes,
            "is_over": self._is_over,
            "recent": list(self._recent),
        }

    def settings(self) -> dict[str, float]:
        return {"lesson": self._lesson + 1, "review": self._config.review}

    def observe(self, tally: Tally, kl: float | None) -> str | None:
        """Once for each update. Returns the news, if a lesson has ended."""
        name = self._lessons[self._lesson]
        episodes = tally.total(metric(name, "episodes"))[1]
        if self._is_over or not episodes:
            return None
        self._episodes += episodes
        sums = [part for one in MEASURES for part in tally.total(metric(name, one))]
        self._recent.append([episodes, *sums])
        while sum(update[0] for update in self._recent[1:]) >= self._window:
            del self._recent[0]
        why = self._reason_to_move_on(kl)
        return why and self._move_on(why)

    def _reason_to_move_on(self, kl: float | None) -> str | None:
        """What is not measured, such as compliance with no soft rule, is no obstacle."""
        config = self._config
        episodes, wins, judged, kept, obliged = np.sum(self._recent, axis=0).tolist()
        success, compliance = wins / judged if judged else None, kept / obliged if obliged else None
        figures = {"success": success, "compliance": compliance, "KL": kl}
        marks = ", ".join(f"{name} {one:.3g}" for name, one in figures.items() if one is not None)
        if (
            episodes >= self._window
            and (success is not None and success >= config.success)
            and (compliance is None or compliance >= config.compliance)
            and (kl is None or kl < config.kl)
        ):
            return f"is mastered after {self._episodes:,} episodes ({marks})"
        budget = config.episodes[min(self._lesson, len(config.episodes) - 1)]
        if self._episodes >= budget:
            return f"has used its budget of {budget:,} episodes" + (f" ({marks})" if marks else "")
        return None

    def _move_on(self, why: str) -> str:
        ended = f"Lesson {self._lesson + 1}, {self._lessons[self._lesson]}, {why}."
        self._episodes, self._recent = 0, []
        if self._lesson == len(self._lessons) - 1:
            self._is_over = True
            return f"{ended} It is the last, so training stays there."
        self._lesson += 1
        return f"{ended} Promoted to lesson {self._lesson + 1}, {self._lessons[self._lesson]}."


def draw_lessons(settings: Settings, count: int, rng: np.random.Generator) -> Array:
    """For `count` environments: mostly the present lesson, and otherwise any before it."""
    present = int(settings["lesson"]) - 1
    earlier = rng.integers(max(present, 1), size=count)
    return np.where(rng.random(count) < settings["review"], earlier, present)
