"""What `eval` and `data check` print for people."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

_BASICS = ("mean_return", "std_return", "mean_length", "episodes", "capped_episodes")
_WIDTH = 100


def evaluation_lines(score: Mapping[str, Any], is_text: bool) -> Iterator[str]:
    what, unit = ("held-out problems, with answers", "tokens") if is_text else ("episodes", "steps")
    if is_text and "worse_rate" in score:
        what = "fights, with answers"
    yield (
        f"Return {score['mean_return']:.6g} ± {score['std_return']:.3g} over {score['episodes']:,} "
        f"{what} of {score['mean_length']:,.1f} {unit} on average."
    )
    if capped := score["capped_episodes"]:
        limit = "policy.max_new_tokens" if is_text else "eval.max_steps"
        yield f"{capped:,} of them were cut off at the limit, {limit}."
    width = max(19, *map(len, score))
    for name, value in score.items():
        if name not in _BASICS and not (is_text and value is None):
            yield f"  {name:<{width}} {'none' if value is None else f'{value:.3f}'}"


def exported(path: object, files: set[str]) -> str:
    kinds = {
        "manifest.json": ("a bundle", "tiltyard.runtime and the engines' cores"),
        "model.onnx": ("model.onnx", "ONNX Runtime or Unity. It acts as the policy does"),
        "adapter_config.json": ("an adapter", "peft.AutoPeftModelForCausalLM"),
        "config.json": ("a model", "transformers.AutoModelForCausalLM"),
    }
    found = (kinds[name] for name in kinds if name in files)
    what, reader = next(found, ("an RLModule", "RLModule.from_checkpoint"))
    return f"Wrote {what} to {path}, for {reader}."


def data_lines(found: Mapping[str, Any]) -> Iterator[str]:
    pairs = found["columns"].items()
    columns = (ours if ours == theirs else f"{ours} (from {theirs})" for ours, theirs in pairs)
    yield f"Rows      {found['rows']:,}"
    yield f"Columns   {', '.join(columns)}"
    if others := found["other_columns"]:
        yield f"          for your rewards alone: {json.dumps(others, ensure_ascii=False)[1:-1]}"
    if steps := found["steps_per_row"]:
        hint = ". With so few, SRL has little to go on: see task.steps" * (steps["median"] < 2)
        yield f"Steps     {_range(steps)}{hint}"
    yield f"Suits     {', '.join(found['policies']) or 'no policy'}"
    for policy, lack in found["unsuited"].items():
        yield f"          not {policy}: {lack}"
    yield from _token_lines(found["tokens"])
    yield from _reward_lines(found["reward"], found["step_reward"])
    yield "First"
    first = dict(found["first"])
    numbered = {f"step {number}": step for number, step in enumerate(first.pop("steps"), 1)}
    answer = {"answer": first.pop("answer")}
    for name, value in (first | numbered | answer).items():
        if value is not None:
            # As JSON, so that no control character in the data reaches the terminal.
            text = json.dumps(value, ensure_ascii=False)
            yield f"  {name:<12}{textwrap.shorten(text, _WIDTH - 14, placeholder=' ...')}"


def _range(spread: Mapping[str, int]) -> str:
    return f"{spread['min']:,} to {spread['max']:,}, median {spread['median']:,}"


def _token_lines(tokens: Mapping[str, Any]) -> Iterator[str]:
    yield f"Tokens    {tokens['tokenizer'] or 'estimated: give policy.model=MODEL to count them'}"
    for name in ("prompt", "completion"):
        if one := tokens[name]:
            yield f"          {name}s {_range(one)}"
    if tokens["over_long"]:
        yield (
            f"          {tokens['over_long']:,} prompts are over {tokens['prompt_limit']:,} and "
            f"would be left out, the first at {tokens['over_long_at'][0]}"
        )


def _reward_lines(
    reward: Mapping[str, Any] | None, steps: Mapping[str, Any] | None
) -> Iterator[str]:
    if reward and reward["mean"] is None:
        yield f"Reward    {' + '.join(reward['weights'])}, with no solution in the file to score"
    elif reward:
        yield (
            f"Reward    {' + '.join(reward['weights'])} gives {reward['scored']:,} of the file's "
            f"own solutions {reward['mean']:.3g} on average"
        )
        yield from (f"          it fails {place}" for place in reward["failed_at"])
    if steps:
        yield (
            f"By step   {steps['name']} gives {steps['scored']:,} of its own steps "
            f"{steps['mean']:.3g} on average"
        )
