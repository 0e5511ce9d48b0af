"""The two stages that train no policy: `generate` plans fights, and `curate` makes a data set."""

import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from tiltyard.core.errors import BadInput, Cancelled
from tiltyard.core.payloads import Metrics
from tiltyard.loop.config import StageConfig
from tiltyard.loop.local import LocalBackend
from tiltyard.loop.stopping import StopSignals
from tiltyard.monsters.lore.decisions import default_decisions_path
from tiltyard.monsters.lore.dossier import (
    dossier_warnings,
    load_decisions,
    open_lore,
    reading_lines,
)
from tiltyard.monsters.lore.statements import DOSSIER_SECTIONS
from tiltyard.monsters.pipeline.config import CurateRun, GenerateRun
from tiltyard.monsters.pipeline.generate import MAX_PLANNERS, Generation, has_planned
from tiltyard.monsters.pipeline.planners import Planners
from tiltyard.monsters.pipeline.record import StageRecorder
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.policy.planner_dataset import read_card
from tiltyard.monsters.teachers.curation import card_summary, curate
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.source import ModelSource, known_meta_model
from tiltyard.runs.folder import RunFolder
from tiltyard.training.configure import ResolvedKeys, resume_keys
from tiltyard.training.console import Console, format_duration
from tiltyard.training.keys import Keys, merge, nest
from tiltyard.training.launch import Site
from tiltyard.training.recipe import Recipe
from tiltyard.training.stored import stored_values
from tiltyard.workloads.estimate import Demand, Duration, Estimate, Host
from tiltyard.workloads.text.workload import LanguageModelSize

_SETTLED = (  # A resume cannot change these once it has planned.
    *("seed", "env.id", "env.files", "rules.used", "lore.species", "lore.reader"),
    *("generate.variants", "generate.revisions", "generate.most_steps", "generate.practice"),
    *(f"teachers.{role}.{key}" for role in ("lore", "planner") for key in ("model", "adapter")),
)
# These three are guesses, for estimates.
_STEPS_PER_FIGHT = 20
_SEARCHED_FIGHT_SECONDS = 0.3
_CURATING_SECONDS = 120


class PlannerStage(ABC):
    """A stage that trains nothing, with its validated config."""

    config_type: ClassVar[type[StageConfig]]

    def __init__(self, recipe: Recipe, folder: RunFolder) -> None:
        keys = (
            resume_keys(recipe, folder) if folder.has_begun() else ResolvedKeys(recipe.keys, recipe)
        )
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


class GenerateStage(PlannerStage):
    """Reads the lore into a dossier, and has planners play the scenarios."""

    config_type = GenerateRun
    config: GenerateRun

    def check(self) -> None:
        if not has_planned(self._folder):
            game = GameSpec.find(self.config.env, self.config.rules)
            game.require_restoring()
            with open_lore(self.config.lore, game):
                load_decisions(self.config.lore, game)
            return
        before = merge(self._folder.read_config())
        now = merge(Generation.of(self.config, self._folder).config.to_values())
        for keys in (before, now):  # The plans depend on the rules' text, whoever signed it.
            keys["rules.used"] = (keys.get("rules.used") or {}).get("sha256")
        for key in (key for key in _SETTLED if before.get(key) != now.get(key)):
            old, new = reprlib.repr(before.get(key)), reprlib.repr(now.get(key))
            raise BadInput(f"A resume cannot change {key}, from {old} to {new}. Start another run.")

    def run(self, console: Console, site: Site) -> dict[str, Any]:
        folder = self._folder
        generation = Generation.of(self.config, folder, partial(console.log_event, "note"))
        folder.write_config(generation.config.to_values(), self._origin)
        generation.keep(folder)
        game, planner = generation.game, self.config.teachers.planner.model or "search"
        console.announce(f"Planning for the {game.species} by {planner}", folder, site.local)
        recorder = StageRecorder(folder, "generate", console)
        recorder.page_values |= {"dossier": generation.dossier, "parts": DOSSIER_SECTIONS}
        recorder.update(policy="planner", env=f"the {game.species} in {game.declaration.name}")
        with site.signals(console.acknowledge_signal) as signals, recorder.running():
            if not has_planned(folder):  # A misread sentence shows now, and not after training.
                for kind, line in reading_lines(generation.dossier):
                    console.log_event(kind, line)
                for caution in dossier_warnings(generation.dossier):
                    recorder.log_event("warning", caution)
            try:
                with site.backend(signals) as backend:
                    roles = generation.roles(local=site.local)
                    callbacks = recorder.log_event, lambda actors: recorder.update(actors=actors)
                    generation.run(Planners(backend, roles, signals, *callbacks), recorder)
            except Cancelled:
                raise signals.stopped() from None
            finally:
                console.clear()
        site.signal = signals.received
        console.log_event("note", _describe_planning(recorder.status))
        return recorder.status

    def estimate(self) -> Estimate:
        config, teachers = self.config, self.config.teachers
        rules = GameSpec.find(config.env, config.rules).match_config.rules
        roles = teachers.lore, teachers.planner, teachers.verifier
        local = [TextConfig(model=role.model) for role in roles if role.model and not role.url]
        decisions = default_decisions_path(
            config.lore.store
        )  # A job looks for them in the same place.
        return _GenerateEstimate(
            config=config,
            models=list(map(_teacher_size, local)),
            rules_version=rules.version if rules else None,
            side_files={"lore.readings": str(decisions)} if decisions.is_file() else {},
        )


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


PLANNER_STAGES: dict[str, Callable[[Recipe, RunFolder], PlannerStage]] = {
    "generate": GenerateStage,
    "curate": CurateStage,
}


def score_planner_stage(folder: RunFolder, overrides: Keys) -> Metrics:
    """Have the planner play again, or return the scores of a data set's held-out fights."""
    values = stored_values(folder.read_config(), folder, overrides)
    if "curate" in values:
        for key in overrides.keys() - {"eval.episodes"}:
            raise BadInput(f"{folder.location} is a data set, and {key} changes nothing in it.")
        return dict(read_card(str(folder.location))["held_out_scores"])
    if not has_planned(folder):
        raise BadInput(f"{folder.location} has planned nothing yet.")
    config = GenerateRun.build(values).with_kept_files(str(folder.location), overrides)
    generation = Generation.of(config, folder)
    with closing(LocalBackend()) as backend:
        planners = Planners(backend, generation.roles(local=True), StopSignals())
        return generation.evaluate(planners, generation.instinct(folder), config.eval.episodes)


def _describe_planning(status: Mapping[str, Any]) -> str:
    made, scores = status["made"], status["scores"]
    return (
        f"Planned {status['steps']:,} steps in {status['scenarios']:,} scenarios and "
        f"{format_duration(status['seconds'])}. {made['acceptance_rate']:.1%} of the proposals "
        f"were accepted, {made['revision_rate']:.1%} of the steps were revised, and "
        f"{made['given_up_rate']:.1%} of the fights were given up.\n"
        f"The planner wins {scores['success_rate']:.1%} of {scores['episodes']:,} held-out fights."
    )


def _teacher_size(config: TextConfig) -> LanguageModelSize:
    shapes = known_meta_model(config.model) or ModelSource.of(config, 0).load_meta()[0]
    return LanguageModelSize(config, shapes, 2048)


def _env_id(stored: Mapping[str, Any]) -> object:
    return (stored.get("env") or {}).get("id")


@dataclass(frozen=True, kw_only=True)
class _GenerateEstimate(Estimate):
    config: GenerateRun

    def is_as_fast_as(self, stored: Mapping[str, Any]) -> bool:
        if "generate" not in stored or _env_id(stored) != self.config.env.id:
            return False
        models = stored["teachers"]["planner"]["model"], self.config.teachers.planner.model
        return len({str(model).rpartition("/")[2] for model in models}) == 1  # It may have moved.

    def duration(self, gpus: int, like: RunFolder | None) -> Duration:
        fights = self.config.generate.scenarios * self.config.generate.variants
        if like is None:
            each = _SEARCHED_FIGHT_SECONDS + 4 * _STEPS_PER_FIGHT * self._forward_seconds(gpus)
            return Duration(fights * each, "guessed")
        status = like.read_status()
        planned = status["scenarios"] * like.read_config()["generate"]["variants"]
        return Duration(fights * status["seconds"] / planned, "measured")

    def training_demand(self, hosts: int, host: Host) -> Demand:
        on_gpu = self._uses_gpu(host)
        usual = max(1, host.gpus) if on_gpu else min(host.cpus, MAX_PLANNERS)
        planners = math.ceil((self.config.generate.actors or usual) / hosts)
        demand = self._inference_demand(planners, on_gpu=on_gpu)
        return replace(demand, gpus=planners * on_gpu, busy_cpus=1 if on_gpu else MAX_PLANNERS)

    @property
    def parallel_roles(self) -> int:
        return self.config.generate.actors or MAX_PLANNERS


class _CurateEstimate(Estimate):
    def is_as_fast_as(self, stored: Mapping[str, Any]) -> bool:
        return "curate" in stored and _env_id(stored) == _env_id(self.config.to_values())

    def duration(self, gpus: int, like: RunFolder | None) -> Duration:
        if like is None:
            return Duration(_CURATING_SECONDS, "guessed")
        return Duration(like.read_status()["seconds"], "measured")
