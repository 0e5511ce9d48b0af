"""The command `data check`."""

import json
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated

import typer

from tiltyard.cli.conventions import Fields, JsonOption, OverridesArgument, reserve_stdout, show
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
    with reserve_stdout(as_json), progress_listener(_progress()):
        from tiltyard.training.keys import nest, read_overrides
        from tiltyard.workloads.text import data_check

        values = nest(read_overrides(overrides), read_overrides({"task.data": file}))
        result = data_check.check_data(values)
    show(result, as_json, _data_lines(result))


def _progress() -> Callable[[str], None]:
    """Print a line of progress every few seconds, beside the result and not in it."""
    shown_at = time.monotonic()

    def report(line: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= _PROGRESS_SECONDS:
            shown_at = time.monotonic()
            print(line, file=sys.stderr, flush=True)

    return report


def _data_lines(result: Fields) -> Iterator[str]:
    pairs = result["columns"].items()
    columns = (ours if ours == theirs else f"{ours} (from {theirs})" for ours, theirs in pairs)
    held = result["held_out_rows"]
    yield f"Rows      {result['rows']:,}" + (f", and {held:,} held out" if held else "")
    yield from (f"          {note}" for note in result["notes"])
    yield f"Columns   {', '.join(columns)}"
    if others := result["other_columns"]:
        yield f"          for your rewards alone: {json.dumps(others, ensure_ascii=False)[1:-1]}"
    if steps := result["steps_per_row"]:
        hint = ". With so few, SRL has little to go on: see task.steps" * (steps["median"] < 2)
        yield f"Steps     {_range(steps)}{hint}"
    yield f"Suits     {', '.join(result['policies']) or 'only distil, which needs just prompts'}"
    for policy, lack in result["unsuited"].items():
        yield f"          not {policy}: {lack}"
    yield from _token_lines(result["tokens"])
    yield from _reward_lines(result["reward"], result["step_reward"])
    yield "First"
    first = dict(result["first"])
    numbered = {f"step {number}": step for number, step in enumerate(first.pop("steps"), 1)}
    answer = {"answer": first.pop("answer")}
    for name, value in (first | numbered | answer).items():
        if value is not None:
            # As JSON, each value stays on one line.
            text = json.dumps(value, ensure_ascii=False)
            yield f"  {name:<12}{textwrap.shorten(text, _WIDTH - 14, placeholder=' ...')}"


def _range(spread: Mapping[str, int]) -> str:
    return f"{spread['min']:,} to {spread['max']:,}, median {spread['median']:,}"


def _token_lines(tokens: Fields) -> Iterator[str]:
    yield f"Tokens    {tokens['tokenizer'] or 'estimated: give policy.model=MODEL to count them'}"
    for name in ("prompt", "completion"):
        if spread := tokens[name]:
            yield f"          {name}s {_range(spread)}"
    if tokens["over_long"]:
        yield (
            f"          {tokens['over_long']:,} prompts are over {tokens['prompt_limit']:,} and "
            f"would be left out, the first at {tokens['over_long_at'][0]}"
        )


def _reward_lines(reward: Fields | None, steps: Fields | None) -> Iterator[str]:
    if reward and reward["mean"] is None:
        yield f"Reward    {' + '.join(reward['weights'])}, with no solution in the file to score"
    elif reward:
        yield (
            f"Reward    {' + '.join(reward['weights'])}: {reward['scored']:,} of the file's "
            f"{reward['solutions']:,} solutions score {reward['mean']:.3g} on average"
        )
    if reward:
        yield from _places("it fails", reward["failed_at"])
        yield from _places("there is no answer in", reward["unanswered_at"])
    if steps:
        yield (
            f"By step   {steps['name']}: {steps['scored']:,} of the file's solution steps score "
            f"{steps['mean']:.3g} on average"
        )
        yield from _places("it fails a solution step of", steps["failed_at"])


def _places(fault: str, places: Sequence[str]) -> Iterator[str]:
    yield from (f"          {fault} {place}" for place in places[:_PLACES_SHOWN])
    if more := places[_PLACES_SHOWN:]:
        yield f"          and {len(more):,} more, which --json lists"
