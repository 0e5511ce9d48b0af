"""The plan of a language model that learns to play a game, from a curated set of plans."""

import heapq
import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from tiltyard.actors.evaluator import EVAL_METRICS
from tiltyard.core.errors import BadInput
from tiltyard.core.references import is_reference, resolve
from tiltyard.loop.backend import Role
from tiltyard.loop.config import GameTextRun
from tiltyard.loop.plan import FarGPU
from tiltyard.monsters.policy.game_evaluator import (
    STEPS_PER_FIGHT,
    GameEvaluator,
    game_metric_names,
)
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.policy.game_task import GameTask
from tiltyard.monsters.policy.planner_dataset import PlannerDataset
from tiltyard.monsters.policy.prompts import GamePrompter, tokenizer_phrases
from tiltyard.policies.lm.base import encode_sequences
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.config import TextConfig
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.tasks.interface import Example, Problem
from tiltyard.workloads.text.plan import TextPlan

PHRASES = "phrases"  # the argument of a model's function, and the name that a run keeps them by
_MEASURED = 32  # of the longest steps, which are also played again to check the data
_SPARE = 1.25  # a fight may bring a longer prompt than any in the data


def takes_phrases(policy: TextConfig) -> bool:
    """Such a model is made for one game, and is told nothing else."""
    factory = resolve(policy.model, "policy.model") if is_reference(policy.model) else None
    return inspect.isfunction(factory) and PHRASES in inspect.signature(factory).parameters


def with_phrases(policy: TextConfig, known: Sequence[str]) -> TextConfig:
    return policy.model_copy(update={"model_kwargs": {**policy.model_kwargs, PHRASES: known}})


@dataclass(frozen=True)
class Pupil:
    """A language model, and the game as it is told to it."""

    config: GameTextRun  # with its system prompt
    task: GameTask
    outline: ModelSpec

    @classmethod
    def of(cls, config: GameTextRun, world: GameSpec | None = None) -> Self:
        briefing = GamePrompter(world or GameSpec.find(config.env, config.rules))
        policy, is_tiny = config.policy, takes_phrases(config.policy)
        if is_tiny:
            policy = with_phrases(policy, tokenizer_phrases(briefing))
        elif config.task.system is None:
            config = config.changed("task", system=briefing.system)
        task = GameTask(briefing, config.task.system, plain_thoughts=is_tiny)
        return cls(config, task, ModelSpec.of(policy, config.seed))

    def held_out(self, plans: PlannerDataset) -> list[Example]:
        return self.own(plans.steps("held_out"))[: STEPS_PER_FIGHT * self.config.eval.episodes]

    def held_out_if_any(self, data: str) -> list[Example]:
        """None where the data is gone, or is of another species."""
        try:
            return self.held_out(PlannerDataset(data))
        except BadInput:
            return []

    @property
    def usual_length(self) -> int:
        """Tokens of a prompt and its reply, with no data to measure."""
        return min(self.outline.chat.max_tokens, 8 * self.outline.config.max_new_tokens)

    def own(self, steps: list[Example]) -> list[Example]:
        species = self.task.prompter.spec.species
        if found := [step for step in steps if step.columns["species"] == species]:
            return found
        raise BadInput(
            f"task.data={self.config.task.data} has too few steps of the {species}: it has those "
            f"of the {steps[0].columns['species']}. Generate some for this species."
        )

    def longest(self, steps: Sequence[Example]) -> int:
        """Tokens in a prompt and its reply. Refuses a model that has no room for them."""
        chat, most = self.outline.chat, self.outline.config.max_new_tokens
        problems = [Problem(step, 0) for step in heapq.nlargest(_MEASURED, steps, _characters)]
        passages = [
            one for (one,) in encode_sequences(chat, list(map(self.task.demonstration, problems)))
        ]
        prompt = max(len(one.prompt) for one in passages)
        reply = max(len(one.tokens) for one in passages)
        if reply > most:
            raise BadInput(f"A step takes up to {reply} tokens. Raise policy.max_new_tokens.")
        if prompt + reply > chat.max_tokens:
            raise BadInput(
                f"A prompt and its step take up to {prompt + reply:,} tokens, and the model or "
                f"policy.max_tokens allows {chat.max_tokens:,}."
            )
        return min(chat.max_tokens, round(_SPARE * prompt) + most)

    def check_replay(self, steps: Sequence[Example]) -> None:
        opened = self.task.open()
        try:
            _, is_alike = opened.restore(steps[:_MEASURED])
        finally:
            opened.close()
        if not is_alike.all():
            raise BadInput(
                f"The fights of task.data={self.config.task.data} go otherwise in this game. They "
                "were planned with another species, rules, lore or game: give the same ones, or "
                "generate again."
            )


def _characters(step: Example) -> int:
    return len(step.prompt) + len(step.steps[0].thought) + len(step.steps[0].text)


@dataclass(frozen=True, kw_only=True)
class GamePlan(TextPlan):
    config: GameTextRun

    @classmethod
    def make_for_game(
        cls, config: GameTextRun, resumed: Checkpoint | None, far_gpu: FarGPU = None
    ) -> Self:
        plans = PlannerDataset(config.task.data)
        world = GameSpec.find(config.env, config.rules)
        world.require_restoring()
        world = world.with_lore(plans.card["lore"].get(world.species))
        pupil = Pupil.of(config, world)
        task, outline = pupil.task, pupil.outline
        held_out, steps = pupil.held_out(plans), plans.steps("train")
        pupil.check_replay(held_out)
        longest = pupil.longest(steps)
        need = outline.policy.dataset_type(config.policy, task)
        if need == "pair" and not (steps := plans.pairs()):
            raise BadInput(f"{config.task.data} has no preference pairs: raise generate.variants.")
        examples = task.fights(plans.training_seeds()) if need == "outcome" else steps
        known = outline.config.model_kwargs.get(PHRASES)
        return cls.sized(
            pupil.config.noting(world.files, world.match_config.rules),
            outline,
            longest * (2 if need == "pair" else 1),
            resumed,
            far_gpu,
            task=task,
            problems=task.problems(examples, need),
            held_out=held_out,
            subject=f"the {world.species} in {world.declaration.name}",
            evaluation_names=[*EVAL_METRICS, *game_metric_names(task)],
            rules=world.match_config.rules,
            files=world.files_to_keep | ({PHRASES: json.dumps(known, indent=0)} if known else {}),
        )

    def evaluator(self) -> Role:
        role = super().evaluator()
        given = self.task, self.held_out, self.chat, self.blueprint, self.config.eval
        return replace(role, build=partial(GameEvaluator, *given, self.config.seed))
