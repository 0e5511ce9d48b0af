"""The command `data check`."""

import json
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import JsonOption, OverridesArgument, exit_codes
from tiltyard.core.start_up import progress_listener

data = typer.Typer(help="Work with data for language models.", no_args_is_help=True)

_WIDTH = 100
_PLACES_SHOWN = 20
_PROGRESS_SECONDS = 5


@data.command("check")
def check_data(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A data file, or a folder of them.")],
    overrides: OverridesArgument = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a file is understood, and score its own solutions."""
    with exit_codes(reserve_stdout=as_json), progress_listener(_progress()):
        from tiltyard.training.keys import nest, read_overrides
        from tiltyard.workloads.text import data_check

        found = data_check.check_data(
            nest(read_overrides(overrides), read_overrides({"task.data": file}))
        )
    print(json.dumps(found, default=str) if as_json else "\n".join(_data_lines(found)))


def _progress() -> Callable[[str], None]:
    """Print a line of progress every few seconds, beside the result and not in it."""
    shown_at = time.monotonic()

    def show(line: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= _PROGRESS_SECONDS:
            shown_at = time.monotonic()
            print(line, file=sys.stderr, flush=True)

    return show


def _data_lines(found: Mapping[str, Any]) -> Iterator[str]:
    pairs = found["columns"].items()
    columns = (ours if ours == theirs else f"{ours} (from {theirs})" for ours, theirs in pairs)
    held = found["held_out_rows"]
    yield f"Rows      {found['rows']:,}" + (f", and {held:,} held out" if held else "")
    yield from (f"          {note}" for note in found["notes"])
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
        if item := tokens[name]:
            yield f"          {name}s {_range(item)}"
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
            f"Reward    {' + '.join(reward['weights'])}: {reward['scored']:,} of the file's "
            f"{reward['solutions']:,} own solutions score {reward['mean']:.3g} on average"
        )
    if reward:
        yield from _places("it fails", reward["failed_at"])
        yield from _places("there is no answer in", reward["unanswered_at"])
    if steps:
        yield (
            f"By step   {steps['name']}: {steps['scored']:,} of the file's own steps score "
            f"{steps['mean']:.3g} on average"
        )
        yield from _places("it fails a step of", steps["failed_at"])


def _places(fault: str, places: Sequence[str]) -> Iterator[str]:
    yield from (f"          {fault} {place}" for place in places[:_PLACES_SHOWN])
    if more := places[_PLACES_SHOWN:]:
        yield f"          and {len(more):,} more, which --json lists"
