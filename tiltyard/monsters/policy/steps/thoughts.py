"""A step as text: the words for each reason that the search can have, and the whole reply."""

import re
from collections.abc import Iterator
from itertools import product

from tiltyard.monsters.policy.steps.briefing import Briefing
from tiltyard.monsters.policy.steps.moves import CHANGES, MOST_HOLDS, Moves

READY = "what is ready"  # in the place of a fact
REASONS = {
    "practice": "It has won most from here, above all for {}.",
    "search": "Looking ahead, {} gains clearly less.",
    "rule": "A rule says to {}.",
    "lore": "The lore says to {}.",
    "trial": "A trial, to see what comes of it.",
    "model": "",  # a language model has words of its own
}
_FIELD = re.compile(r'(?= "(?:target|params|otherwise|timing|metadata|expected)": )')


def reply(thought: str, action: str) -> str:
    return f"<think>{thought}</think><action>{action}</action>"


def choice(moves: Moves, move: int) -> str:
    *branch, first = moves.paths[moves.first[move]]
    return f"{'/'.join(branch or [first])}: {first}, else {moves.paths[moves.second[move]][-1]}. "


def phrases(briefing: Briefing) -> list[str]:
    """All that prompts and the search's replies are made of, for a tokenizer of their own."""
    return list(dict.fromkeys([*briefing.lines(), *_thoughts(briefing), *_fields(briefing.moves)]))


def _thoughts(briefing: Briefing) -> Iterator[str]:
    moves, names = briefing.moves, briefing.world.outline.tree.names
    asked = [f"{verb} {name}" for verb in ("prefer", "avoid") for name in names]
    fillings = {
        "practice": [*briefing.facts, READY],
        "search": ["/".join(path) for path in moves.paths],
        "rule": asked,
        "lore": asked,
        "trial": [""],
    }
    yield "<think>"
    yield from (choice(moves, move) for move in range(len(moves)))
    yield from (REASONS[kind].format(one) for kind, some in fillings.items() for one in some)


def _fields(moves: Moves) -> Iterator[str]:
    outcomes = [
        dict(zip(moves.stakes, changes, strict=True))
        for changes in product(CHANGES, repeat=len(moves.stakes))
    ]
    actions = [
        *(moves.write(move, "model", outcomes[0]) for move in range(len(moves))),
        *(moves.write(0, because, outcomes[0]) for because in REASONS),
        *(moves.write(0, "model", one) for one in outcomes),
        *(moves.write(0, "model", outcomes[0], 1 + more) for more in range(MOST_HOLDS)),
    ]
    for action in actions:
        yield from _FIELD.split(reply("", action).removeprefix("<think>"))
