"""A run's policy as a server's model, on a GPU if there is one."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Tally, Weights
from tiltyard.envs.masks import find_mask
from tiltyard.export.traceable import TraceablePolicy
from tiltyard.integrations.serve.answering import (
    Body,
    Model,
    game_rows,
    joined,
    observations_of,
    parted,
    refuse_all_but,
)
from tiltyard.loop.config import GameTextRun, TextRun
from tiltyard.monsters.pipeline.game_plan import Pupil
from tiltyard.monsters.policy.distil_roles import propose_moves
from tiltyard.policies.base import EvalMode
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.tasks.prompts import PromptBuilder
from tiltyard.training.opening import open_run, with_its_own_files
from tiltyard.training.stored import trained_mode
from tiltyard.workloads.text.workload import device_for, problem_of, trained_writer


def open_model(run: str) -> Model:
    config, saved = open_run(run, None, "best")
    if isinstance(config, GameTextRun):
        config = with_its_own_files(config, run, {})
    if isinstance(config, TextRun):
        return _Writing(config, saved.weights, run)
    return _Controlling(trained_mode(config, saved, run))


class _Controlling:
    def __init__(self, mode: EvalMode[Any, Any]) -> None:
        self._mode = mode
        self._acting = TraceablePolicy(mode)
        self._spaces = mode.spaces
        if self._acting.memory_size:
            raise BadInput("A server keeps no memory between requests. Export this policy as ONNX.")
        is_ours = self._acting.has_torch_form  # a user's eval mode may compute in NumPy
        self.device = "cuda" if is_ours and torch.cuda.is_available() else "cpu"
        self._acting.to(self.device)

    def read(self, route: str, body: Body) -> Any:
        refuse_all_but("act", route)
        listed = observations_of(body)
        seen, done = self._spaces.observation, self._spaces.action
        given = body.get("action_masks") or [find_mask(one, None) for one in listed]
        if not isinstance(given, list) or len(given) != len(listed):
            raise BadInput("action_masks should have a mask for each observation.")
        features = np.empty((len(listed), seen.size), np.float32)
        masks = np.ones((len(listed), done.options), bool)
        for row, (observation, mask) in enumerate(zip(listed, given, strict=True)):
            seen.encode(observation, features[row])
            if mask is not None and done.choices:
                masks[row] = done.encode_masks(mask, 1)
            elif self._spaces.masked:
                raise BadInput("This policy learned with masks: give action_masks.")
        if not np.isfinite(features).all() or (done.choices and done.dead_ends(masks).any()):
            raise BadInput("An observation holds what is no number, or its mask allows nothing.")
        return features, masks

    @torch.no_grad()
    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        features, masks = joined(requests)
        if self.device == "cpu":
            rows = self._mode.act(features, masks if masks.size else None)
        else:
            moved = (torch.tensor(one, device=self.device) for one in (features, masks))
            rows = self._acting(*moved)[0].cpu().numpy()
        written = json.dumps(self._spaces.action.decode(rows), default=lambda one: one.tolist())
        return parted(json.loads(written), requests)


class _Writing:
    """In a game it also acts: its step's action for this tick, or -1 if that cannot be played."""

    def __init__(self, config: TextRun, weights: Weights, source: str) -> None:
        pupil = Pupil.of(config) if isinstance(config, GameTextRun) else None
        outline = pupil.outline if pupil else ModelSpec.of(config.policy, config.seed)
        self._writer = trained_writer(config, outline, weights, source)
        self.device = device_for(config)
        self._task = pupil and pupil.task
        self._dialogue = PromptBuilder(config.task)

    def read(self, route: str, body: Body) -> Any:
        if route == "act" and self._task:
            outline = self._task.prompter.spec.outline
            return game_rows(body, len(outline.features), len(outline.tree.paths))
        refuse_all_but("generate", route)
        if not isinstance(prompt := body.get("prompt"), str | list):
            raise BadInput("prompt should be a text, or a list of messages.")
        problem = problem_of(prompt, body.get("tools"), body.get("chat_template_kwargs"))
        (tokens,) = self._writer.chat.encode_prompts([self._dialogue.prompt(problem)])
        if len(tokens) >= (most := self._writer.chat.max_tokens):
            raise BadInput(f"The prompt leaves no room for an answer within {most:,} tokens.")
        return problem

    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        if route == "act" and self._task:
            features, masks = joined(requests)
            moves = np.array(propose_moves(self._writer, self._task, features, masks, Tally()))
            return parted(self._task.prompter.moves.actions(moves, masks).tolist(), requests)
        groups = self._writer.generate(self._dialogue, requests, [0], np.random.default_rng(0))
        return [{"text": "\n".join(one.text for one in own.episode.replies)} for (own,) in groups]
