"""Each stage as it will run, checked as far as that can be done before any has."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tiltyard.actors import text_evaluator
from tiltyard.actors.evaluator import EVAL_METRICS
from tiltyard.core.errors import BadInput
from tiltyard.core.references import import_folder, is_reference, resolve
from tiltyard.integrations.aws.evaluation_job import ONLY_STAGE
from tiltyard.integrations.rllib.bridge import RLLIB
from tiltyard.loop.config import ControlRun, GameTextRun, RunConfig, TextRun
from tiltyard.loop.plan import starting_point
from tiltyard.monsters.pipeline.config import CurateRun, GenerateRun
from tiltyard.monsters.pipeline.game_plan import Pupil
from tiltyard.monsters.pipeline.hand_over import Before, ready
from tiltyard.monsters.pipeline.stages import Pipeline
from tiltyard.monsters.pipeline.teaching import check_function, configure_function
from tiltyard.monsters.policy import game_evaluator
from tiltyard.monsters.policy.distil import DistilConfig
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.policy.game_task import GameTask
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.policies.blueprint import Blueprint, check_weights
from tiltyard.policies.lm.base import TextPolicy
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.memory import MemoryEstimate, resolve_dtype
from tiltyard.policies.lm.source import CausalLM, ModelSource, known_meta_model
from tiltyard.policies.networks.mlp import parameter_count
from tiltyard.policies.registry import find_policy
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import is_url
from tiltyard.tasks.dataset import load_splits
from tiltyard.tasks.interface import Example
from tiltyard.tasks.task import TextTask, resolve_task_defaults
from tiltyard.training.configuring import configure
from tiltyard.training.keys import Keys
from tiltyard.training.recipe import Recipe
from tiltyard.training.stage_keys import FUNCTIONS, stages_of
from tiltyard.training.stages import Stage, stage_names
from tiltyard.workloads.control.fitting import find_environment, with_wrappers_normalisers
from tiltyard.workloads.control.memory import array_bytes

_CHARACTERS_IN_A_TOKEN = 3  # rather too few


@dataclass(frozen=True)
class LanguageModel:
    config: TextConfig
    shapes: CausalLM
    tokens: int  # of a long prompt and its reply

    @property
    def parameters(self) -> int:
        return parameter_count(self.shapes)

    def weight_bytes(self, device: str) -> int:
        return self.parameters * resolve_dtype(device, self.config).itemsize

    def least_bytes(self, device: str, *, training: bool, backbones: int = 1) -> float:
        footprint = MemoryEstimate.of(
            self.shapes, self.config, device, backbones, training=training
        )
        return footprint.min_free_bytes(self.config, self.tokens)


@dataclass(frozen=True)
class Work:
    name: str
    keys: Keys  # as the recipe and the overrides give them
    config: RunConfig | GenerateRun | CurateRun
    models: list[LanguageModel] = field(default_factory=list)  # its own, or its teachers
    rules: RuleFile | None = None
    scores: Sequence[str] = ()  # that its evaluation gives
    array_bytes: int = 0

    @property
    def code_folders(self) -> list[str]:
        """Where the user's own modules were found."""
        names = getattr(self.config, "references", None) or getattr(
            self.config, "env_references", ()
        )
        return [*self.config.python_path, *filter(None, map(import_folder, names))]


def work_of(recipe: Recipe, overrides: Keys) -> list[Work]:
    with tempfile.TemporaryDirectory() as scratch:
        nowhere = RunFolder(Path(scratch, "run"))
        if stage_names(recipe, overrides):
            return list(_of_stages(recipe, overrides, nowhere))
        return [_work(Stage(ONLY_STAGE, recipe, overrides, None), nowhere, [])]


def _of_stages(recipe: Recipe, overrides: Keys, parent: RunFolder) -> Iterator[Work]:
    stages, done, before = stages_of(recipe, overrides), list[Work](), None
    for stage in stages:
        folder = parent.stage(stage.name)
        try:
            own = ready(stage, before, folder) if stage.is_in_pipeline else stage
            done.append(_work(own, folder, done))
        except BadInput as error:
            raise BadInput(f"In the stage {stage.name}: {error}") from None
        before = Before(folder, done[-1].config.to_values())
        yield done[-1]
    if stages[0].is_in_pipeline:
        configs = {one.name: one.config.to_values() for one in done}
        Pipeline(recipe, overrides, stages).check(configs)


def _work(stage: Stage, folder: RunFolder, earlier: list[Work]) -> Work:
    known = stage.name, stage.keys
    if stage.kind in FUNCTIONS:
        function = configure_function(stage, folder)[0]
        check_function(function, folder)
        if isinstance(function, CurateRun):
            return Work(*known, function)
        rules = GameSpec.find(function.env, function.rules).match_config.rules
        return Work(*known, function, _teachers(function), rules)
    config = configure(stage.recipe, stage.overrides, folder, offline=True).config
    if not any(config.stop.model_dump().values()) and config.stop.goal is None:
        raise BadInput("Nothing would end the job: give stop.steps, stop.updates or the like.")
    start, source = _start(config, folder)
    if isinstance(config, TextRun):
        return _of_text(Work(*known, config), config)
    assert isinstance(config, ControlRun)
    environment = find_environment(config, RLLIB, start, source)
    config = with_wrappers_normalisers(config, environment, start, is_resumed=False)
    network = Blueprint.of(config.policy, environment.spaces, RLLIB.adapt_model).network()
    if start:
        check_weights(network, start.weights, source)
    teachers = _teacher_of(config, earlier)
    scores = [*EVAL_METRICS, *environment.metric_names, *["similarity"] * len(teachers)]
    arrays = sum(array_bytes(config, environment).values())
    return Work(*known, config, teachers, environment.rules, scores, arrays)


def _start(config: RunConfig, folder: RunFolder) -> tuple[Checkpoint | None, str]:
    """An earlier stage's is still to be made, and one on S3 would take credentials."""
    init = config.init or ""
    if Path(init).parent == folder.path.parent or is_url(init):
        return None, init
    return starting_point(config, None, RLLIB)


def _of_text(work: Work, config: TextRun) -> Work:
    policy = config.policy
    if isinstance(config, GameTextRun):
        world = GameSpec.find(config.env, config.rules)
        measured = game_evaluator.game_metric_names(GameTask(GamePrompter(world), None))
        work = replace(work, rules=world.match_config.rules, scores=[*EVAL_METRICS, *measured])
        return replace(work, models=[_in_a_game(config)])
    training = load_splits(config.task)[0]
    for reference in filter(is_reference, config.task.references):
        resolve(reference, "task")
    task, kind = TextTask(resolve_task_defaults(config.task, training)), find_policy(policy.name)
    assert issubclass(kind, TextPolicy)
    tokens = max(map(_characters, training)) // _CHARACTERS_IN_A_TOKEN + policy.max_new_tokens
    shapes = known_meta_model(policy.model) or ModelSpec.of(policy, config.seed).model
    model = LanguageModel(policy, shapes, min(policy.max_tokens, tokens))
    scores = [*EVAL_METRICS, *text_evaluator.metric_names(kind, task, config.eval)]
    return replace(work, models=[model], scores=scores)


def _characters(example: Example) -> int:
    solution = example.completion or example.chosen or "".join(one.text for one in example.steps)
    return len(str(example.prompt)) + len(str(solution))


def _in_a_game(config: GameTextRun) -> LanguageModel:
    policy = config.policy
    shapes = known_meta_model(policy.model) or Pupil.of(config).outline.model
    return LanguageModel(policy, shapes, min(policy.max_tokens, 8 * policy.max_new_tokens))


def _teacher_of(config: ControlRun, earlier: list[Work]) -> list[LanguageModel]:
    if not isinstance(config.policy, DistilConfig):
        return []
    if taught := [one for one in earlier if isinstance(one.config, TextRun)]:
        return taught[-1].models
    folder = RunFolder.existing(config.policy.teacher)
    teacher = RunConfig.build(approved_config(folder.read_config(), folder))
    if not isinstance(teacher, GameTextRun):
        raise BadInput(f"policy.teacher={config.policy.teacher} is no language model in a game.")
    return [_in_a_game(teacher)]


def _teachers(config: GenerateRun) -> list[LanguageModel]:
    """Those that the job loads itself."""
    roles = config.teachers.lore, config.teachers.planner, config.teachers.verifier
    models = [TextConfig(model=one.model) for one in roles if one.model and not one.url]
    return [
        LanguageModel(
            one, known_meta_model(one.model) or ModelSource.of(one, 0).load_meta()[0], 2048
        )
        for one in models
    ]
