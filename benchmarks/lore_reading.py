"""`make scores` for reading lore: rules made from labelled sentences, against their labels."""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from benchmarks import output
from tiltyard.monsters.game.declaration import Side, read_declaration
from tiltyard.monsters.game.observations import StateAbstraction
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.lore.context import put_in_context
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.loaders import markdown_passages
from tiltyard.monsters.lore.models import DEFAULT_READER, NliModel, NoNliModel, PretrainedNliModel
from tiltyard.monsters.lore.readings import Reading, read_passages
from tiltyard.monsters.rules.conditions import holds, parse_condition
from tiltyard.monsters.teachers.questions import TeachersConfig

ROOT = Path(__file__).parents[1]
GAMES = {"arena": "tiltyard/monsters/arena/game.yaml", "mine": "examples/mine/game.yaml"}
MOST_WRONG, LEAST_CAUGHT = 0.02, 0.8
STATES = 4096  # random ones, on which two conditions must agree to be the same


class Rule(NamedTuple):
    verb: str
    action: str
    states: frozenset[int]  # those in which it applies


@cache
def _game(name: str) -> tuple[Any, Side, GameLayout, np.ndarray]:
    declaration = read_declaration((ROOT / GAMES[name]).read_text())
    side = next(iter(declaration.sides.values()))
    seen = StateAbstraction(side, flat=False)
    outline, (low, high) = seen.outline, seen.ranges
    drawn = np.random.default_rng(0).uniform(low, high, (STATES, len(low)))
    # Flags and counts are whole, and health is the one share that the labels speak of.
    is_share = np.isin(outline.features, ("self.health", "world.objective"))
    features = np.where(is_share, drawn, drawn.round()).astype(np.float32)
    return declaration, side, outline, features


@cache
def _states(game: str, when: str) -> frozenset[int]:
    *_, outline, features = _game(game)
    return frozenset(np.flatnonzero(holds(parse_condition(when, outline), features, outline)))


def _labelled(case: dict[str, Any], key: str) -> Iterator[Rule]:
    for one in case.get(key) or ():
        verb = "prefer" if "prefer" in one else "avoid"
        yield Rule(verb, one[verb], _states(case["game"], one["when"]))


def read(case: dict[str, Any], nli: NliModel) -> list[Reading]:
    declaration, side, *_ = _game(case["game"])
    text = f"# {case['species'].title()}\n\n{case['text']}"
    passages = list(markdown_passages(text, Path("lore.md")))
    glossary = Glossary(declaration, side, case["species"])
    return read_passages(put_in_context(passages, glossary), glossary, nli, {})[0]


def score(case: dict[str, Any], readings: list[Reading]) -> Counter[str]:
    """A rule is wrong unless it is labelled, even if it only applies too seldom."""
    habits, also = list(_labelled(case, "habits")), list(_labelled(case, "also"))
    made = {
        Rule(one.verb, action, _states(case["game"], one.when))
        for reading in readings
        for one in reading.behaviours
        for action in one.actions
    }
    wrong = made - {*habits, *also}
    inverted = [
        one
        for one in wrong
        if any(
            o.action == one.action and o.verb != one.verb and o.states & one.states
            for o in habits + also
        )
    ]
    tree = _game(case["game"])[1].tree
    overlap = tree.named.T @ tree.named  # Two names overlap if one lies below the other.

    def is_caught(habit: Rule) -> bool:
        kin = {one for one in also if (one.verb, one.states) == (habit.verb, habit.states)}
        place = tree.names.index
        kin = {
            one
            for one in kin
            if len(habits) == 1 or overlap[place(one.action), place(habit.action)]
        }
        return bool(made & {habit, *kin})

    caught = sum(map(is_caught, habits))
    is_missed = caught < len(habits) or case["beyond"]
    return Counter(
        habits=len(habits),
        caught=caught,
        rules=len(made),
        wrong=len(wrong),
        inverted=len(inverted),
        unlisted=int(is_missed and not any(one.why for one in readings)),
    )


def cases_in(name: str) -> list[dict[str, Any]]:
    return list(yaml.safe_load((ROOT / f"benchmarks/lore/{name}.yaml").read_text()))


def main() -> int:
    model = PretrainedNliModel(
        DEFAULT_READER, TeachersConfig().cache, output.progress, is_optional=False
    )
    nlis: dict[str, NliModel] = {"no model": NoNliModel(), "entailment": model}
    totals = {
        f"{half}, {name}": sum((score(one, read(one, nli)) for one in cases_in(half)), Counter())
        for half in ("development", "held_out")
        for name, nli in nlis.items()
    }
    columns = "habits", "caught", "rules", "wrong", "inverted", "unlisted"
    lines = [[name, *(str(found[one]) for one in columns)] for name, found in totals.items()]
    output.show("Reading lore", ("", *columns), lines)
    found = totals["held_out, entailment"]
    is_met = found["wrong"] < MOST_WRONG * found["rules"] and not found["inverted"]
    return int(not (is_met and found["caught"] >= LEAST_CAUGHT * found["habits"]))


if __name__ == "__main__":
    sys.exit(main())
