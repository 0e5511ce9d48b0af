"""Held-out problems, solved and checked: the part of evaluation that every text policy shares."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiltyard.policies.lm.base import TextEvalResult
from tiltyard.policies.lm.generator import SampledEpisode, TextGenerator
from tiltyard.tasks.interface import Example, Problem, Score, Task

REPORTED_PROBLEMS = 6
_SHOWN_CHARACTERS = 4000


def pass_at_k(k: int, samples: int, passed: int) -> float:
    """The chance that one of k passes, unbiased (Chen et al. 2021, arXiv:2107.03374)."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


def reported_ks(samples: int) -> list[int]:
    return sorted({2**power for power in range(samples.bit_length())} | {samples} - {0})


def solving_measures(task: Task, samples: int) -> list[str]:
    return [*task.metric_names("outcome"), *(f"pass@{k}" for k in reported_ks(samples))]


def solve(
    writer: TextGenerator,
    task: Task,
    examples: Sequence[Example],
    samples: int,
    rng: np.random.Generator,
) -> TextEvalResult:
    """One greedy attempt at each, and so many sampled ones for pass@k."""
    temperatures = [0, *[writer.config.temperature] * samples]
    verdict = TextEvalResult()
    for group in writer.generate(task, list(map(Problem, examples)), temperatures, rng):
        scores = task.score_outcomes([played.episode for played in group])
        record(verdict, group, scores, group[0].episode.problem.example.answer)
        passed = sum(score.metrics["success_rate"] == 1 for score in scores[1:])
        verdict.tally.add(
            {f"pass@{k}": pass_at_k(k, samples, passed) for k in reported_ks(samples)}
        )
    return verdict


def record(
    verdict: TextEvalResult,
    group: Sequence[SampledEpisode],
    scores: Sequence[Score],
    expected: str | None,
) -> None:
    """The first attempt is the one that counts."""
    verdict.tally.add(scores[0].metrics)
    verdict.returns += [] if scores[0].reward is None else [scores[0].reward]
    verdict.lengths.append(group[0].length)
    verdict.cut_off += group[0].cut_off
    if len(verdict.answers) < REPORTED_PROBLEMS:
        verdict.answers.append(_shown(group, scores, expected))


def _shown(
    group: Sequence[SampledEpisode], scores: Sequence[Score], expected: str | None
) -> dict[str, Any]:
    problem = group[0].episode.problem
    prompt = problem.example.prompt
    asked = prompt if isinstance(prompt, str) else prompt[-1]["content"]
    earlier = [step.text for step in problem.example.steps[: problem.step or 0]]
    answers = [
        {
            "text": "\n".join(reply.text for reply in played.episode.replies)[:_SHOWN_CHARACTERS],
            "reward": score.reward,
            "greedy": played.temperature == 0,
            "cut_off": played.cut_off,
        }
        for played, score in zip(group[:4], scores, strict=False)
    ]
    return {
        "prompt": "\n".join([asked, *earlier])[-_SHOWN_CHARACTERS:],
        "step": None if problem.step is None else problem.step + 1,
        "expected": expected and expected[:_SHOWN_CHARACTERS],
        "answers": answers,
    }
