"""What the stages that train no policy share, and `curate`, which makes a data set of plans."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Metrics
from tiltyard.envs.source import EnvConfig
from tiltyard.loop.config import StageConfig
from tiltyard.monsters.rules.file import RulesConfig
from tiltyard.monsters.teachers.curation import CurateConfig, card_summary, curate
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.page import template
from tiltyard.runs.status import new_status
from tiltyard.training.configure import ResolvedKeys, resume_keys
from tiltyard.training.console import Console
from tiltyard.training.keys import nest
from tiltyard.training.launch import Site
from tiltyard.training.recipe import Recipe
from tiltyard.workloads.estimate import Duration, Estimate

_CURATING_SECONDS = 120  # This is a guess, for estimates.


class PlannerStage(ABC):
    """A stage that trains nothing, with its validated config."""

    config_type: ClassVar[type[StageConfig]]

    def __init__(self, recipe: Recipe, folder: RunFolder) -> None:
        is_resumed = folder.has_begun()
        keys = resume_keys(recipe, folder) if is_resumed else ResolvedKeys(recipe.keys, recipe)
        self.config: Any = self.config_type.build(nest(keys.keys))
        self._origin: dict[str, Any] = keys.recipe.to_origin() | {"settings": {}}
        self._folder = folder

    @abstractmethod
    def check(self) -> None:
        """Refuse whatever can be refused without asking a model."""

    @abstractmethod
    def run(self, console: Console, site: Site) -> dict[str, Any]:
        """Do the stage's work in its claimed folder, and return its status."""

    @abstractmethod
    def estimate(self) -> Estimate:
        """Return what the stage will need of a machine."""


class StageRecorder:
    """Does for `generate` and `curate` what the loop's `Recorder` does for training."""

    def __init__(self, folder: RunFolder, kind: str, console: Console) -> None:
        self.folder, self.console, self._kind = folder, console, kind
        self._began = time.monotonic() - folder.read_status().get("seconds", 0)
        self.page_values: dict[str, Any] = {}  # what the report shows beside the status
        self.status = new_status("running", stage=kind, update=0, steps=0, best=None)
        self.update()

    def update(self, report: Callable[[], str] | None = None, **fields: Any) -> None:
        """Write the status with these fields changed."""
        self.status |= fields | {"seconds": round(time.monotonic() - self._began, 2)}
        self.folder.write_status(self.status, report)

    def log_event(self, kind: str, message: str) -> None:
        """Record an event, and print it."""
        self.folder.events.append({"update": 0, "kind": kind, "message": message})
        self.console.log_event(kind, message)

    def score(self, scores: Metrics) -> None:
        """Record the stage's scores on fights that it was not made from."""
        self.update(scores=scores, best={"mean_return": scores["mean_return"]})

    @contextmanager
    def running(self) -> Iterator[None]:
        """Write the final status and the report when the block ends, however it ends."""
        try:
            yield
        except BaseException as error:
            state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
            self.update(self._render, state=state, reason=str(error) or "interrupted", actors=[])
            raise
        self.update(self._render, state="finished", reason=None, actors=[])

    def _render(self) -> str:
        folder, page = self.folder, template(f"{self._kind}.html", __package__)
        return page.render(
            name=folder.path.name, status=self.status, events=folder.events, **self.page_values
        )


class CurateRun(StageConfig):
    """The config of the stage `curate`. It names a game only to hand it to the next stage."""

    curate: CurateConfig
    env: EnvConfig | None = None
    rules: RulesConfig


class CurateStage(PlannerStage):
    """Turns the planners' trajectories into a data set."""

    config_type = CurateRun
    config: CurateRun

    def check(self) -> None:
        if not self.config.curate.data:
            raise BadInput("Give curate.data=FILE, or init=RUN/generate.")

    def run(self, console: Console, site: Site) -> dict[str, Any]:
        self._folder.write_config(self.config.to_values(), self._origin)
        recorder = StageRecorder(self._folder, "curate", console)
        with recorder.running():
            recorder.page_values["card"] = card = curate(self.config.curate, self._folder.path)
            recorder.update(steps=card["rows"]["train"], version=card["version"])
            recorder.score(card["held_out_scores"])
        console.log_event("note", card_summary(card))
        return recorder.status

    def estimate(self) -> Estimate:
        return _CurateEstimate(config=self.config)


class _CurateEstimate(Estimate):
    def is_as_fast_as(self, stored: Mapping[str, Any]) -> bool:
        is_same_game = stored_env_id(stored) == stored_env_id(self.config.to_values())
        return "curate" in stored and is_same_game

    def duration(self, gpus: int, like: RunFolder | None) -> Duration:
        if like is None:
            return Duration(_CURATING_SECONDS, "guessed")
        return Duration(like.read_status()["seconds"], "measured")


def stored_env_id(stored: Mapping[str, Any]) -> object:
    """Return a stored config's `env.id`, or None if it names no game."""
    return (stored.get("env") or {}).get("id")
