"""The stage `generate`: lore becomes a dossier, and planners play the scenarios."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.machine import core_count, requested_threads
from tiltyard.core.payloads import Array, Metrics
from tiltyard.loop.backend import Role
from tiltyard.monsters.lore.dossier import FORMAT, build_dossier, dossier_prompts
from tiltyard.monsters.pipeline.config import GenerateRun
from tiltyard.monsters.pipeline.planners import Planners
from tiltyard.monsters.pipeline.record import StageRecorder
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.teachers import trajectories
from tiltyard.monsters.teachers.planners import PlannerRole, PlannerSpec
from tiltyard.monsters.teachers.trajectories import Trajectory
from tiltyard.policies.gpu import release_memory
from tiltyard.runs.files import read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder

DOSSIER, INSTINCT = "dossier.json", "instinct.safetensors"
_SEARCHED_AT_ONCE = 256  # fights
MAX_PLANNERS = 8  # by default


@dataclass(frozen=True)
class Generation:
    """One run of `generate`: its game, its dossier, and the work that its planners do."""

    config: GenerateRun  # as the run stores it
    game: GameSpec
    dossier: dict[str, Any]

    @classmethod
    def of(
        cls, config: GenerateRun, folder: RunFolder, tell: Callable[[str], None] = lambda _: None
    ) -> Self:
        """Open the game and read the lore. A run that has planned keeps its stored dossier."""
        game = GameSpec.find(config.env, config.rules)
        game.require_restoring()
        is_settled = has_planned(folder)
        dossier = (
            read_versioned(folder.fetch(DOSSIER), FORMAT)
            if is_settled
            else build_dossier(config.lore, config.teachers, game, tell)
        )
        if config.teachers.lore.model and not config.teachers.lore.url:
            release_memory()  # a planner needs the GPU that it ran on
        game = game.with_lore(dossier["as_rules"])
        return cls(config.with_digests(game.files, game.match_config.rules), game, dossier)

    def keep(self, folder: RunFolder) -> None:
        """Store the dossier and copies of the game's files in the run."""
        write_atomically(folder.path / DOSSIER, to_json(self.dossier, indent=1))
        for name, text in self.game.files_to_keep.items():
            folder.keep(name, text)

    def roles(self, *, local: bool) -> list[Role]:
        """Return the planners: one for each GPU or core, within `generate.actors`."""
        config, teachers = self.config.generate, self.config.teachers
        given = dossier_prompts(self.dossier), config.revisions, config.most_steps, self._made_by()
        build = partial(PlannerRole, PlannerSpec(GamePrompter(self.game), teachers, *given))
        loads_model = any(
            one.model and not one.url for one in (teachers.planner, teachers.verifier)
        )
        on_gpu = loads_model and torch.cuda.is_available()
        usual = torch.cuda.device_count() if on_gpu else min(core_count(), MAX_PLANNERS)
        count = 1 if local else min(config.actors or usual, -(-config.scenarios // self._at_once))
        return [
            Role(
                "planner",
                build,
                self.config.seed % 2**32,
                threads=(requested_threads() or max(1, core_count() // count))
                if loads_model
                else 1,
                cancellable=True,
                resources={"GPU": 1} if on_gpu else {},
                number=place + 1,
            )
            for place in range(count)
        ]

    def _made_by(self) -> dict[str, Any]:
        named = {"model", "adapter", "temperature"}
        otherwise = {"lore": "extraction", "planner": "search", "verifier": "game"}
        teachers = {role: self.config.teachers.of(role) for role in otherwise}
        rules, lore = self.game.match_config.rules, self.game.match_config.lore
        return {
            role: one.model_dump(include=named) if one.model else otherwise[role]
            for role, one in teachers.items()
        } | {
            "rules_version": rules and rules.version,
            "lore_version": lore and lore.version,
            "seed": self.config.seed,
            "tiltyard": version("tiltyard"),
        }

    @property
    def _at_once(self) -> int:
        """The scenarios in one call. A model is given few, so that a stop loses little."""
        planner = self.config.teachers.planner
        fights = _SEARCHED_AT_ONCE
        if planner.model:
            fights = planner.concurrency if planner.url else 1
        return max(1, fights // self.config.generate.variants)

    def run(self, planners: Planners, recorder: StageRecorder) -> None:
        """Plan the scenarios that are still missing, and then score the planner."""
        config, folder = self.config.generate, recorder.folder
        if not (self.config.teachers.planner.model or has_planned(folder)):
            recorder.console.show_status(f"Practising for {config.practice:,} ticks")
            (weights,) = planners.answers([("practise", config.practice, self.config.seed)])
            write_atomically(folder.path / INSTINCT, save({"weights": weights}))
        instinct = self.instinct(folder)
        path = folder.fetch(trajectories.FILE)
        done = _cut_to_whole_scenarios(path, config.variants)
        first = seeds.first_training_seed(self.config.seed, 0)
        left = range(first + done, first + config.scenarios)
        with path.open("a", encoding="utf-8") as file:
            for made in self._play(planners, left, config.variants, instinct):
                file.write("".join(f"{one.model_dump_json()}\n" for one in made))
                file.flush()
                done += len(made) // config.variants
                recorder.update(scenarios=done)
                recorder.console.show_status(f"{done:,} of {config.scenarios:,} scenarios planned")
            os.fsync(file.fileno())
        made = list(_read(path))
        recorder.update(
            scenarios=done,
            steps=sum(len(one.steps) for one in made),
            made=trajectories.scores(made),
        )
        recorder.page_values["steps"] = list(
            islice(chain.from_iterable(one.steps for one in made), 12)
        )
        episodes = min(self.config.eval.episodes, config.scenarios)
        recorder.score(self.evaluate(planners, instinct, episodes))

    def instinct(self, folder: RunFolder) -> Array | None:
        """Return the weights that guide the search, or None if a language model plans."""
        if self.config.teachers.planner.model:
            return None
        try:
            return load(folder.fetch(INSTINCT).read_bytes())["weights"]
        except (OSError, SafetensorError, KeyError):
            raise BadInput(f"The {INSTINCT} of {folder.location} is damaged or missing.") from None

    def evaluate(self, planners: Planners, instinct: Array | None, episodes: int) -> Metrics:
        """Score the planner on the fights that every later stage is scored on."""
        first = seeds.first_evaluation_seed(self.config.seed)
        played = self._play(planners, range(first, first + episodes), 1, instinct)
        return trajectories.scores(list(chain.from_iterable(played)))

    def _play(
        self, planners: Planners, scenarios: Sequence[int], variants: int, instinct: Array | None
    ) -> Iterator[list[Trajectory]]:
        firsts = range(0, len(scenarios), size := self._at_once)
        return planners.answers(
            [("play", scenarios[n : n + size], variants, instinct) for n in firsts]
        )


def has_planned(folder: RunFolder) -> bool:
    """Return whether the stage has stored any trajectory."""
    path = folder.fetch(trajectories.FILE)
    return path.exists() and path.stat().st_size > 0


def _cut_to_whole_scenarios(path: Path, variants: int) -> int:
    """Drop a last scenario that a kill has torn, and return how many are left."""
    if not path.exists():
        return 0
    whole = end = size = 0
    with path.open("rb+") as file:
        for number, line in enumerate(file, 1):
            size += len(line)
            if line.endswith(b"\n") and number % variants == 0:
                whole, end = number // variants, size
        file.truncate(end)
    return whole


def _read(path: Path) -> Iterator[Trajectory]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield Trajectory.model_validate_json(line)
            except ValidationError:
                raise BadInput(f"{path}, line {number}, is damaged. Cut the file there.") from None
