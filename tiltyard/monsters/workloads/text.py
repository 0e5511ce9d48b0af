"""A language model in a game, which learns from a curated data set of a planner's steps."""

import heapq
import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field

from tiltyard.actors.evaluator import EVAL_METRICS, Evaluation
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.options import option
from tiltyard.core.payloads import Tally
from tiltyard.core.references import is_reference, resolve
from tiltyard.core.text_files import read_yaml
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.policy import roles
from tiltyard.monsters.policy.expert_iteration import (
    ExpertIteration,
)
from tiltyard.monsters.policy.game_task import GameTask, PlannerDataset
from tiltyard.monsters.policy.prompts import GamePrompter, tokenizer_phrases
from tiltyard.monsters.policy.terse import TersePrompter
from tiltyard.monsters.policy.varied_habits import vary_habits
from tiltyard.monsters.workloads.artefacts import read_game_rows
from tiltyard.monsters.workloads.config import GameConfig, rules_events
from tiltyard.monsters.workloads.text_plans import ExpertPlan, GameTextPlan
from tiltyard.policies.lm.base import encode_sequences
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.source import known_meta_model
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.interface import Example, Problem
from tiltyard.workloads.base import EvaluateOptions, ExportOptions, Machine, StoredRun, find_start
from tiltyard.workloads.estimate import Estimate
from tiltyard.workloads.serving import RequestBody, join_requests, split_actions
from tiltyard.workloads.text.agent import ServingLanguageModel, TextAgent, inference_device
from tiltyard.workloads.text.config import TextRun
from tiltyard.workloads.text.plan import TextPlan
from tiltyard.workloads.text.workload import LanguageModelSize, TextEstimate, TextWorkload

_STEPS_PER_FIGHT_GUESS = 20
PHRASES = "phrases"  # the argument of a model's function, and the name that a run keeps them by
_MEASURED = 32  # This many steps are measured for length, and replayed to check the data.
_SPARE = 1.25  # A fight may bring a longer prompt than any in the data.


class GameTaskConfig(TaskConfig):
    """The `task.*` keys, with those that only a game has."""

    terse: bool = False
    varied_habits: float = Field(0.0, ge=0, le=1)  # a share of the steps that `sft` learns


class GameTextRun(GameConfig, TextRun):
    """The config of a language model in a game. The game's verifier is its reward."""

    task: GameTaskConfig

    def _resolved(self) -> Self:
        own = self.task.model_dump(include={"data", "system", "terse", "varied_habits"})
        plain = GameTaskConfig(**own, step_reward="composite")
        if self.task.step_weight == 0.2:  # Runs of format 1 hold this, and a game never uses it.
            plain = plain.model_copy(update={"step_weight": 0.2})
        given = self.task.model_copy(update={"step_reward": self.task.step_reward or "composite"})
        for key in (key for key, value in given if value != getattr(plain, key)):
            raise BadInput(f"In a game the verifier sets the turns and rewards: drop task.{key}.")
        return self.model_copy(update={"task": plain})


class GameTextWorkload(TextWorkload[GameTextRun]):
    """SFT, DPO, SRL or RLVR on a game's steps and fights."""

    config_type = GameTextRun

    def plan(self, resumed: Checkpoint | None, machine: Machine) -> TextPlan:
        self.config.refuse_held_out()
        config, dataset = self.config, PlannerDataset(self.config.task.data)
        game = GameSpec.find(config.env, config.rules)
        game.require_restoring()
        game = game.with_lore(dataset.card["lore"].get(game.species))
        model = GameLanguageModel.of(config, game)
        task, spec, rules = model.task, model.spec, game.match_config.rules
        held_out, steps = model.held_out(dataset), dataset.steps("train")
        model.check_replay(held_out)
        longest = model.longest(steps)
        dataset_type = spec.policy.dataset_type(config.policy, task)
        if config.task.varied_habits and config.policy.name == "sft":
            rng = seeds.generator(config.seed, "varied habits")
            steps = vary_habits(task.prompter, steps, config.task.varied_habits, rng)
        if dataset_type == "pair" and not (steps := dataset.pairs(task.prompter.written)):
            raise BadInput(f"{config.task.data} has no preference pairs: raise generate.variants.")
        examples = task.fights(dataset.training_seeds()) if dataset_type == "outcome" else steps
        files = game.files_to_keep
        if phrases := spec.config.model_kwargs.get(PHRASES):
            files[PHRASES] = json.dumps(phrases, indent=0)
        plan_type = ExpertPlan if spec.policy is ExpertIteration else GameTextPlan
        return plan_type.for_problems(
            model.config.with_digests(game.files, rules),
            spec,
            longest * (2 if dataset_type == "pair" else 1),
            resumed,
            machine.probe_gpu,
            task=task,
            problems=task.problems(examples, dataset_type),
            held_out=held_out,
            subject=f"the {game.species} in {game.declaration.name}",
            evaluation_names=[*EVAL_METRICS, *roles.game_metric_names(task)],
            events=rules_events(rules),
            files=files,
        )

    def load(self, run: StoredRun) -> TextAgent:
        return self._apart_from_game(run).load(run)

    def evaluate(self, run: StoredRun, options: EvaluateOptions) -> Evaluation:
        config = self.config.with_kept_files(run.source, run.overrides)
        return TextWorkload.evaluate(type(self)(config), run, options)

    def export(self, run: StoredRun, folder: Path, options: ExportOptions) -> None:
        if options.format != "huggingface":
            raise BadInput(
                f"{run.source} is a language model, and {option(format=options.format)} is for "
                "control policies. A monster's comes from distil: resume a run that stopped "
                "before it."
            )
        self._apart_from_game(run).export(run, folder, options)

    def estimate(self, earlier: Sequence[Estimate], *, reads_init: bool) -> TextEstimate:
        config = self.config
        if reads_init:
            find_start(config, None)
        game = GameSpec.find(config.env, config.rules)
        rules = game.match_config.rules
        return TextEstimate(
            config=config,
            models=[self.model_size()],
            metrics=[*EVAL_METRICS, *roles.game_metric_names(GameTask(GamePrompter(game), None))],
            rules_version=rules.version if rules else None,
            turns=_STEPS_PER_FIGHT_GUESS if config.policy.name == "rlvr" else 1,
        )

    def serve(self, run: StoredRun) -> ServingLanguageModel:
        config = self.config.with_kept_files(run.source, run.overrides)
        return _ServedGameModel(GameLanguageModel.of(config), run)

    def model_size(self) -> LanguageModelSize:
        """Return the model's size, with a guess at the length of its prompts."""
        policy = self.config.policy
        shapes = known_meta_model(policy.model) or GameLanguageModel.of(self.config).spec.model
        return LanguageModelSize(policy, shapes, min(policy.max_tokens, 8 * policy.max_new_tokens))

    def _evaluator(self, run: StoredRun) -> tuple[ModelSpec, Callable[..., Any]]:
        config, model = self.config, GameLanguageModel.of(self.config)
        model.task.prompter.spec.require_restoring()
        steps, spec = model.held_out_if_any(config.task.data), model.spec
        blueprint = spec.blueprint(inference_device(config), model.usual_length, training=False)
        arguments = model.task, steps, spec.chat, blueprint, config.eval, config.seed
        return spec, partial(roles.GameEvaluator, *arguments)

    def _apart_from_game(self, run: StoredRun) -> TextWorkload[TextRun]:
        """Return the model as a plain text run. Its kept phrases spare it opening the game."""
        config = self.config
        if kept := RunFolder.existing(run.source).kept(PHRASES):
            policy = _with_phrases(config.policy, read_yaml(kept))
            config = config.model_copy(update={"policy": policy})
        return TextWorkload(config)


def _takes_phrases(policy: TextConfig) -> bool:
    """Return whether the model is built for one game, from the phrases that it will read."""
    factory = resolve(policy.model, "policy.model") if is_reference(policy.model) else None
    return inspect.isfunction(factory) and PHRASES in inspect.signature(factory).parameters


def _with_phrases(policy: TextConfig, phrases: Sequence[str]) -> TextConfig:
    return policy.model_copy(update={"model_kwargs": {**policy.model_kwargs, PHRASES: phrases}})


@dataclass(frozen=True)
class GameLanguageModel:
    """A language model, with the task that tells it of a game."""

    config: GameTextRun  # with its system prompt
    task: GameTask
    spec: ModelSpec

    @classmethod
    def of(cls, config: GameTextRun, game: GameSpec | None = None) -> Self:
        """Size the model for `game`, or for the game that the config names."""
        policy, is_tiny = config.policy, _takes_phrases(config.policy)
        if is_tiny and config.task.terse:
            raise BadInput(f"{policy.model} has a token for each phrase already: drop task.terse.")
        prompter_type = TersePrompter if config.task.terse else GamePrompter
        prompter = prompter_type(game or GameSpec.find(config.env, config.rules))
        if is_tiny:
            policy = _with_phrases(policy, tokenizer_phrases(prompter))
        elif config.task.system is None or prompter.is_own_system(config.task.system):
            # A run stores the prompt that it was given, which must not hide a changed lore.
            config = config.changed("task", system=prompter.system)
        task = GameTask(prompter, config.task.system, plain_thoughts=is_tiny)
        return cls(config, task, ModelSpec.of(policy, config.seed))

    def held_out(self, dataset: PlannerDataset) -> list[Example]:
        """Return the planner's steps that evaluation compares the model with."""
        species, steps = self.task.prompter.spec.species, dataset.steps("held_out")
        if of_species := [step for step in steps if step.columns["species"] == species]:
            return of_species[: roles.STEPS_PER_FIGHT * self.config.eval.episodes]
        raise BadInput(
            f"task.data={self.config.task.data} has too few steps of the {species}: it has those "
            f"of the {steps[0].columns['species']}. Generate some for this species."
        )

    def held_out_if_any(self, data: str) -> list[Example]:
        """Return the held-out steps, or none if the data is gone or is of another species."""
        try:
            return self.held_out(PlannerDataset(data))
        except BadInput:
            return []

    @property
    def usual_length(self) -> int:
        """A guess at the tokens in a prompt and its reply, where there is no data to measure."""
        return min(self.spec.chat.max_tokens, 8 * self.spec.config.max_new_tokens)

    def longest(self, steps: Sequence[Example]) -> int:
        """Return the most tokens in a prompt and its reply, and refuse a model without room."""
        chat, most = self.spec.chat, self.spec.config.max_new_tokens
        problems = [Problem(step, 0) for step in heapq.nlargest(_MEASURED, steps, _characters)]
        sequences = encode_sequences(chat, list(map(self.task.demonstration, problems)))
        prompt = max(len(sequence.prompt) for (sequence,) in sequences)
        reply = max(len(sequence.tokens) for (sequence,) in sequences)
        if reply > most:
            raise BadInput(f"A step takes up to {reply} tokens. Raise policy.max_new_tokens.")
        if prompt + reply > chat.max_tokens:
            raise BadInput(
                f"A prompt and its step take up to {prompt + reply:,} tokens, and the model or "
                f"policy.max_tokens allows {chat.max_tokens:,}."
            )
        return min(chat.max_tokens, round(_SPARE * prompt) + most)

    def check_replay(self, steps: Sequence[Example]) -> None:
        """Refuse data whose fights go otherwise when they are played again in this game."""
        with closing(self.task.open()) as task:
            _, is_alike = task.restore(steps[:_MEASURED])
        if not is_alike.all():
            raise BadInput(
                f"The fights of task.data={self.config.task.data} go otherwise in this game. They "
                "were planned with another species, rules, lore or game: give the same ones, or "
                "generate again."
            )


def _characters(step: Example) -> int:
    return len(step.prompt) + len(step.steps[0].thought) + len(step.steps[0].text)


class _ServedGameModel(ServingLanguageModel):
    """A language model that also acts: with its step's action, or -1 if that cannot be played."""

    def __init__(self, model: GameLanguageModel, run: StoredRun) -> None:
        super().__init__(model.config, model.spec, run.checkpoint.weights, run.source)
        self._task = model.task

    def read(self, route: str, body: RequestBody) -> Any:
        if route != "act":
            return super().read(route, body)
        return read_game_rows(body, self._task.prompter.spec.outline)

    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        if route != "act":
            return super().answer(route, requests)
        features, masks = join_requests(requests)
        moves = np.array(roles.propose_moves(self._generator, self._task, features, masks, Tally()))
        return split_actions(self._task.prompter.moves.actions(moves, masks).tolist(), requests)
