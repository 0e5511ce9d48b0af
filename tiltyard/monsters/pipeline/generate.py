"""The stage `generate`: lore becomes a dossier, and a pool of planners plays the scenarios."""

import math
import os
import reprlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import Field, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.errors import ActorLost, BadInput, Cancelled
from tiltyard.core.machine import core_count, requested_threads
from tiltyard.core.payloads import Array, Metrics
from tiltyard.loop.backend import POLL_SECONDS, Actor, Backend, Future, Role
from tiltyard.loop.config import StageConfig
from tiltyard.loop.local import LocalBackend
from tiltyard.loop.pool import ActorPool, FailureCounter
from tiltyard.loop.stopping import StopSignals
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.lore import dossier
from tiltyard.monsters.lore.dossier import LoreConfig, dossier_prompts, dossier_warnings
from tiltyard.monsters.lore.readings import default_decisions_path
from tiltyard.monsters.pipeline.planner_stages import PlannerStage, StageRecorder, stored_env_id
from tiltyard.monsters.policy.game_task import read_card
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.teachers import trajectories
from tiltyard.monsters.teachers.planners import PlannerRole, PlannerSpec
from tiltyard.monsters.teachers.questions import TeacherConfig, TeachersConfig
from tiltyard.monsters.teachers.trajectories import Trajectory
from tiltyard.monsters.workloads.config import GameConfig
from tiltyard.policies.gpu import release_memory
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.source import ModelSource, known_meta_model
from tiltyard.runs.files import read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console, format_duration
from tiltyard.training.keys import Keys, merge
from tiltyard.training.launch import Site
from tiltyard.training.stored import stored_values
from tiltyard.workloads.estimate import Demand, Duration, Estimate, Host
from tiltyard.workloads.text.workload import LanguageModelSize

DOSSIER, PRIOR = "dossier.json", "instinct.safetensors"
_SEARCHED_AT_ONCE = 256  # fights
_MAX_PLANNERS = 8  # by default
_SETTLED = (  # A resume cannot change these once it has planned.
    *("seed", "env.id", "env.files", "rules.used", "lore.species", "lore.reader"),
    *("generate.variants", "generate.revisions", "generate.most_steps", "generate.practice"),
    *(f"teachers.{role}.{key}" for role in ("lore", "planner") for key in ("model", "adapter")),
)
# These two are guesses, for estimates.
_STEPS_PER_FIGHT = 20
_SEARCHED_FIGHT_SECONDS = 0.3


class GenerateConfig(Section):
    """The keys `generate.*`."""

    scenarios: int = Field(100, ge=1, le=1_000_000)
    variants: int = Field(3, ge=1, le=64)
    revisions: int = Field(3, ge=0, le=100)
    most_steps: int | None = Field(None, ge=1)  # of a fight
    practice: int = Field(12_000_000, ge=0, le=10**10)  # ticks, for the search's first guesses
    actors: int | None = Field(None, ge=1, le=1024)


class PlannerEvalConfig(Section):
    """The keys `eval.*` of the stage `generate`."""

    episodes: int = Field(128, ge=1, le=1_000_000)


class GenerateRun(GameConfig, StageConfig):
    """The config of the stage `generate`."""

    seed: int = Field(0, ge=0, lt=2**63)
    lore: LoreConfig
    teachers: TeachersConfig
    generate: GenerateConfig
    eval: PlannerEvalConfig


class GenerateStage(PlannerStage):
    """Reads the lore into a dossier, and has planners play the scenarios."""

    config_type = GenerateRun
    config: GenerateRun
    # The search practises on one core, and the driver may use the others for this meanwhile.
    while_practising: Callable[[], None] | None = None

    def check(self) -> None:
        self.config.refuse_held_out()
        if not _has_planned(self._folder):
            game = GameSpec.find(self.config.env, self.config.rules)
            game.require_restoring()
            with dossier.open_lore(self.config.lore, game):
                dossier.load_decisions(self.config.lore, game)
            return
        before = merge(self._folder.read_config())
        now = merge(_Generation.of(self.config, self._folder).config.to_values())
        for keys in (before, now):  # The plans depend on the rules' text, whoever signed it.
            keys["rules.used"] = (keys.get("rules.used") or {}).get("sha256")
        for key in (key for key in _SETTLED if before.get(key) != now.get(key)):
            old, new = reprlib.repr(before.get(key)), reprlib.repr(now.get(key))
            raise BadInput(f"A resume cannot change {key}, from {old} to {new}. Start another run.")

    def run(self, console: Console, site: Site) -> dict[str, Any]:
        folder = self._folder
        generation = _Generation.of(self.config, folder, partial(console.log_event, "note"))
        folder.write_config(generation.config.to_values(), self._origin)
        write_atomically(folder.path / DOSSIER, to_json(generation.dossier, indent=1))
        for name, text in generation.game.files_to_keep.items():
            folder.keep(name, text)
        game, planner = generation.game, self.config.teachers.planner.model or "search"
        console.announce(f"Planning for the {game.species} by {planner}", folder, site.local)
        recorder = StageRecorder(folder, "generate", console)
        recorder.page_values |= {"dossier": generation.dossier, "parts": dossier.DOSSIER_SECTIONS}
        recorder.update(policy="planner", env=f"the {game.species} in {game.declaration.name}")
        with site.signals(console.acknowledge_signal) as signals, recorder.running():
            if not _has_planned(folder):  # A misread sentence shows now, and not after training.
                for kind, line in dossier.reading_lines(generation.dossier):
                    console.log_event(kind, line)
                for caution in dossier_warnings(generation.dossier):
                    recorder.log_event("warning", caution)
            try:
                with site.backend(signals) as backend:
                    roles = generation.roles(local=site.local)
                    callbacks = recorder.log_event, lambda actors: recorder.update(actors=actors)
                    planners = Planners(backend, roles, signals, *callbacks)
                    generation.run(planners, recorder, self.while_practising)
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
        local = filter(_is_local, (teachers.lore, teachers.planner, teachers.verifier))
        decisions = default_decisions_path(config.lore.store)  # A job looks in the same place.
        return _GenerateEstimate(
            config=config,
            models=list(map(_teacher_size, local)),
            rules_version=rules.version if rules else None,
            side_files={"lore.readings": str(decisions)} if decisions.is_file() else {},
        )


class Planners(ActorPool):
    """Planners that share out a list of calls. A lost one is replaced, and its call repeated."""

    def __init__(
        self,
        backend: Backend,
        roles: Sequence[Role],
        signals: StopSignals,
        log_event: Callable[[str, str], None] = lambda *_: None,
        list_actors: Callable[[list[dict[str, Any]]], None] = lambda _: None,
    ) -> None:
        super().__init__(backend, FailureCounter(), log_event, list_actors)
        self._signals = signals
        if note := backend.check_room(roles):
            log_event("note", note)
        for role in roles:
            self._start_actor(role, lambda _, same=role: same)  # type: ignore[misc]

    def answers(
        self, calls: Sequence[tuple[Any, ...]], meanwhile: Callable[[], None] | None = None
    ) -> Iterator[Any]:
        """Yield the calls' results in order. A call is a method's name, then its arguments.

        `meanwhile` runs once, as soon as every call has been issued.
        """
        waiting, results = deque(range(len(calls))), dict[int, Any]()
        running: dict[Future, tuple[Actor, int]] = {}
        for wanted in range(len(calls)):
            while wanted not in results:
                self._signals.check()
                busy = {actor for actor, _ in running.values()}
                for slot in self._slots:
                    if waiting and slot.location and slot.actor not in busy:
                        index = waiting.popleft()
                        running[slot.actor.call(*calls[index])] = slot.actor, index
                if meanwhile and not waiting:
                    meanwhile()
                    meanwhile = None
                starting = self._starting()
                for future in self._backend.wait([*running, *starting], POLL_SECONDS):
                    if future in starting:
                        self._finish_start(starting[future])
                        self._publish()
                        continue
                    actor, index = running.pop(future)
                    try:
                        results[index] = self._backend.get(future)
                        self.record_work(actor)
                    except ActorLost as lost:
                        waiting.appendleft(index)
                        self.replace(actor, lost)
            yield results.pop(wanted)

    def replace(self, actor: Actor, lost: ActorLost) -> None:
        self._signals.check()  # The signal that stops the run may be what killed the actor.
        super().replace(actor, lost)


@dataclass(frozen=True)
class _Generation:
    """One run of `generate`: its game, its dossier, and the work that its planners do."""

    config: GenerateRun  # as the run stores it
    game: GameSpec
    dossier: dict[str, Any]

    @classmethod
    def of(
        cls, config: GenerateRun, folder: RunFolder, notify: Callable[[str], None] = lambda _: None
    ) -> Self:
        """Open the game and read the lore. A run that has planned keeps its stored dossier."""
        game = GameSpec.find(config.env, config.rules)
        game.require_restoring()
        if _has_planned(folder):
            contents = read_versioned(folder.fetch(DOSSIER), dossier.FORMAT)
        else:
            contents = dossier.build_dossier(config.lore, config.teachers, game, notify)
        if _is_local(config.teachers.lore):
            release_memory()  # A planner needs the GPU that the lore's model ran on.
        game = game.with_lore(contents["as_rules"])
        return cls(config.with_digests(game.files, game.match_config.rules), game, contents)

    def roles(self, *, local: bool) -> list[Role]:
        """Return the planners: one for each GPU or core, within `generate.actors`."""
        config, teachers = self.config.generate, self.config.teachers
        prompter, prompts = GamePrompter(self.game), dossier_prompts(self.dossier)
        limits = config.revisions, config.most_steps
        spec = PlannerSpec(prompter, teachers, prompts, *limits, self._made_by())
        loads_model = _is_local(teachers.planner) or _is_local(teachers.verifier)
        on_gpu = loads_model and torch.cuda.is_available()
        usual = torch.cuda.device_count() if on_gpu else min(core_count(), _MAX_PLANNERS)
        count = 1 if local else min(config.actors or usual, -(-config.scenarios // self._at_once))
        threads = (requested_threads() or max(1, core_count() // count)) if loads_model else 1
        build, seed = partial(PlannerRole, spec), self.config.seed % 2**32
        resources = {"GPU": 1} if on_gpu else {}
        role = Role("planner", build, seed, threads=threads, cancellable=True, resources=resources)
        return [replace(role, number=number) for number in range(1, count + 1)]

    def _made_by(self) -> dict[str, Any]:
        makers: dict[str, Any] = {"lore": "extraction", "planner": "search", "verifier": "game"}
        for role in makers:
            if (teacher := self.config.teachers.of(role)).model:
                makers[role] = teacher.model_dump(include={"model", "adapter", "temperature"})
        rules, lore = self.game.match_config.rules, self.game.match_config.lore
        return makers | {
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

    def run(
        self, planners: Planners, recorder: StageRecorder, meanwhile: Callable[[], None] | None
    ) -> None:
        """Plan the scenarios that are still missing, and then score the planner."""
        config, folder = self.config.generate, recorder.folder
        if not (self.config.teachers.planner.model or _has_planned(folder)):
            recorder.console.show_status(f"Practising for {config.practice:,} ticks")
            (weights,) = planners.answers(
                [("practise", config.practice, self.config.seed)], meanwhile
            )
            write_atomically(folder.path / PRIOR, save({"weights": weights}))
        prior = self.read_prior(folder)
        path = folder.fetch(trajectories.FILE)
        done = _cut_to_whole_scenarios(path, config.variants)
        first = seeds.first_training_seed(self.config.seed, 0)
        remaining = range(first + done, first + config.scenarios)
        with path.open("a", encoding="utf-8") as file:
            for made in self._play(planners, remaining, config.variants, prior):
                file.write("".join(f"{fight.model_dump_json()}\n" for fight in made))
                file.flush()
                done += len(made) // config.variants
                recorder.update(scenarios=done)
                recorder.console.show_status(f"{done:,} of {config.scenarios:,} scenarios planned")
            os.fsync(file.fileno())
        made = list(_read_trajectories(path))
        steps = [step for trajectory in made for step in trajectory.steps]
        recorder.update(scenarios=done, steps=len(steps), made=trajectories.scores(made))
        recorder.page_values["steps"] = steps[:12]
        episodes = min(self.config.eval.episodes, config.scenarios)
        recorder.score(self.evaluate(planners, prior, episodes))

    def read_prior(self, folder: RunFolder) -> Array | None:
        """Return the weights that guide the search, or None if a language model plans."""
        if self.config.teachers.planner.model:
            return None
        try:
            return load(folder.fetch(PRIOR).read_bytes())["weights"]
        except (OSError, SafetensorError, KeyError):
            raise BadInput(f"The {PRIOR} of {folder.location} is damaged or missing.") from None

    def evaluate(self, planners: Planners, prior: Array | None, episodes: int) -> Metrics:
        """Score the planner on the fights that every later stage is scored on."""
        first = seeds.first_evaluation_seed(self.config.seed)
        played = self._play(planners, range(first, first + episodes), 1, prior)
        return trajectories.scores(list(chain.from_iterable(played)))

    def _play(
        self, planners: Planners, scenarios: Sequence[int], variants: int, prior: Array | None
    ) -> Iterator[list[Trajectory]]:
        firsts = range(0, len(scenarios), size := self._at_once)
        calls = [("play", scenarios[n : n + size], variants, prior) for n in firsts]
        return planners.answers(calls)


def score_planner_stage(folder: RunFolder, overrides: Keys) -> Metrics:
    """Have the planner play again, or return the scores of a data set's held-out fights."""
    values = stored_values(folder.read_config(), folder, overrides)
    if "curate" in values:
        for key in overrides.keys() - {"eval.episodes"}:
            raise BadInput(f"{folder.location} is a data set, and {key} changes nothing in it.")
        return dict(read_card(str(folder.location))["held_out_scores"])
    if not _has_planned(folder):
        raise BadInput(f"{folder.location} has planned nothing yet.")
    config = GenerateRun.build(values).with_kept_files(str(folder.location), overrides)
    generation = _Generation.of(config, folder)
    with closing(LocalBackend()) as backend:
        planners = Planners(backend, generation.roles(local=True), StopSignals())
        return generation.evaluate(planners, generation.read_prior(folder), config.eval.episodes)


def _has_planned(folder: RunFolder) -> bool:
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


def _read_trajectories(path: Path) -> Iterator[Trajectory]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield Trajectory.model_validate_json(line)
            except ValidationError:
                raise BadInput(f"{path}, line {number}, is damaged. Cut the file there.") from None


def _describe_planning(status: Mapping[str, Any]) -> str:
    made, scores = status["made"], status["scores"]
    return (
        f"Planned {status['steps']:,} steps in {status['scenarios']:,} scenarios and "
        f"{format_duration(status['seconds'])}. {made['acceptance_rate']:.1%} of the proposals "
        f"were accepted, {made['revision_rate']:.1%} of the steps were revised, and "
        f"{made['given_up_rate']:.1%} of the fights were given up.\n"
        f"The planner wins {scores['success_rate']:.1%} of {scores['episodes']:,} new fights."
    )


def _is_local(teacher: TeacherConfig) -> bool:
    return bool(teacher.model and not teacher.url)


def _teacher_size(teacher: TeacherConfig) -> LanguageModelSize:
    config = TextConfig(model=teacher.model)
    shapes = known_meta_model(config.model) or ModelSource.of(config, 0).load_meta()[0]
    return LanguageModelSize(config, shapes, 2048)


@dataclass(frozen=True, kw_only=True)
class _GenerateEstimate(Estimate):
    config: GenerateRun

    def is_as_fast_as(self, stored: Mapping[str, Any]) -> bool:
        if "generate" not in stored or stored_env_id(stored) != self.config.env.id:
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
        usual = max(1, host.gpus) if on_gpu else min(host.cpus, _MAX_PLANNERS)
        planners = math.ceil((self.config.generate.actors or usual) / hosts)
        demand = self._inference_demand(planners, on_gpu=on_gpu)
        return replace(demand, gpus=planners * on_gpu, busy_cpus=1 if on_gpu else _MAX_PLANNERS)

    @property
    def parallel_roles(self) -> int:
        return self.config.generate.actors or _MAX_PLANNERS
