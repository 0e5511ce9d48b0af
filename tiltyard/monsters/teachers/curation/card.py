"""A data set's card in words, for card.md and the terminal."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tiltyard.monsters.teachers.curation import sifting


def summary(card: Mapping[str, Any]) -> str:
    rows, scenarios = card["rows"], card["scenarios"]
    return (
        f"{rows['train']:,} steps to train on, {rows['held_out']:,} held out, and "
        f"{rows['pairs']:,} preference pairs, from {rows['fights']:,} of {card['read']:,} "
        f"trajectories. Held out: {scenarios['held_out']:,} of {scenarios['all']:,} scenarios."
    )


def card_lines(card: Mapping[str, Any]) -> Iterator[str]:
    """Markdown that reads well in a terminal too."""
    yield f"# Data set {card['version']}\n\n{summary(card)}\n"
    for kind in ("species", "intents"):
        counts = (f"{_quoted(name)} {count:,}" for name, count in card[kind].items())
        yield f"- {kind.capitalize()}: {', '.join(counts)}"
    if rare := _rare_intents(card):
        yield f"- Too rare to balance against: {', '.join(map(_quoted, rare))}"
    yield from (f"- Made by {_quoted(json.dumps(one))}" for one in card["made_by"])
    yield "\n## Dropped\n"
    for one in card["dropped"]:
        yield f"- {one['count']:,} {one['what']}: {one['why']}, as {_quoted(one['examples'][0])}"
    if not card["dropped"]:
        yield "Nothing."


def _rare_intents(card: Mapping[str, Any]) -> list[str]:
    """Cutting the others down to these would leave next to nothing."""
    least = sifting.RARE * max(card["intents"].values())
    return [name for name, count in card["intents"].items() if count < least]


def _quoted(text: str) -> str:
    plain = "".join(filter(str.isprintable, text)).replace("`", "'")
    return f"`{plain}`"
