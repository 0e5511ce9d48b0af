"""What curation keeps of some trajectories, and why it drops the rest. It needs no game."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import median_low
from typing import Any, NamedTuple

from pydantic import Field, ValidationError

from tiltyard.core.config import Section
from tiltyard.core.tables import Row
from tiltyard.monsters.policy.moves import FIELDS
from tiltyard.monsters.teachers.trajectories import FORMAT, Trajectory
from tiltyard.runs.files import check_format
from tiltyard.tasks.similarity import find_action, is_one_action, step_start

_DECIMAL = re.compile(r"\d+\.\d+")
RARE = 0.05  # of the largest group: smaller ones do not set the measure for balance
_CLEARLY_AHEAD = 0.02  # in the game's own return, between variants with the same reward
_EXAMPLES = 3


class CurateConfig(Section):
    data: str | None = None  # by default, what the stage before has made
    also: tuple[str, ...] = ()  # more trajectories, such as another species' of the family
    held_out: float = Field(0.1, gt=0, lt=1)  # of the scenarios
    least_reward: float | None = None
    ratio: float | None = Field(3, ge=1)  # the most that a group may have, over the median one


@dataclass
class Fight:
    made: Trajectory
    place: str
    actions: list[dict[str, Any]]
    key: str  # of its content

    def move(self, number: int) -> str:
        action = self.actions[number]
        return json.dumps([action["type"], action["params"], action["timing"]], sort_keys=True)


class Kept(NamedTuple):
    fight: Fight
    number: int

    @property
    def prompt(self) -> str:
        return self.fight.made.steps[self.number].prompt

    @property
    def reply(self) -> str:
        return self.fight.made.steps[self.number].reply


GROUPS: dict[str, Callable[[Kept], str]] = {
    "species": lambda step: step.fight.made.species,
    "scenario": lambda step: step.fight.made.scenario,
    "intent": lambda step: str(step.fight.actions[step.number]["type"]),
}


@dataclass
class Dropped:
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def add(self, what: str, why: str, place: str) -> None:
        self.counts[what, why] += 1
        if self.counts[what, why] <= _EXAMPLES:
            self.examples.setdefault((what, why), []).append(place)

    def step(self, step: Kept, why: str) -> None:
        self.add("steps", why, f"{step.fight.place}, step {step.number + 1}")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def valid_fights(rows: Iterable[Row], config: CurateConfig, dropped: Dropped) -> list[Fight]:
    """In an order of their own, so that the file's changes nothing."""
    fights: dict[str, Fight] = {}
    for row in rows:
        fight = _read(row)
        if isinstance(fight, str):
            dropped.add("trajectories", "invalid", f"{row.place}: {fight}")
        elif fight.key in fights:
            dropped.add("trajectories", "exact duplicate", row.place)
        elif config.least_reward is not None and fight.made.reward < config.least_reward:
            dropped.add("trajectories", "under curate.least_reward", row.place)
        else:
            fights[fight.key] = fight
    return sorted(fights.values(), key=lambda one: (one.made.variant, one.key))


def _read(row: Row) -> Fight | str:
    """Or what is wrong with it."""
    values = {name.lower(): value for name, value in row.values.items()}
    if isinstance(found := values.get("format"), int):
        check_format(found, FORMAT, f"{row.place},")
    try:
        made = Trajectory.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}"
    actions = []
    for number, step in enumerate(made.steps, 1):
        said = step.reply[step_start(step.reply) or 0 :].strip()
        action = find_action(said) if is_one_action(said) and said != step.reply.strip() else None
        if action is None or not action.keys() >= set(FIELDS):
            return f"step {number} is no thought and action with {', '.join(FIELDS)}"
        actions.append(action)
    if not actions:
        return "it has no accepted step"
    steps = [(step.prompt, step.reply) for step in made.steps]
    return Fight(made, row.place, actions, digest(made.species, made.scenario, steps)[:16])


def distinct_steps(fights: Sequence[Fight], dropped: Dropped) -> Iterator[Kept]:
    """A near duplicate makes the same move in a state that is the same to one decimal place."""
    exact, near = set[tuple[str, str]](), set[tuple[str, str]]()
    for fight in fights:
        for number, one in enumerate(fight.made.steps):
            step = Kept(fight, number)
            rounded = _DECIMAL.sub(_to_a_tenth, one.prompt)
            roughly = " ".join(rounded.lower().split()), fight.move(number)
            reasons = {
                "a trial, not the planner's choice": one.trial,
                "clearly worse than another move": one.worse,
                "exact duplicate": (one.prompt, one.reply) in exact,
                "near duplicate": roughly in near,
            }
            if why := next(filter(reasons.get, reasons), None):
                dropped.step(step, why)
                continue
            exact.add((one.prompt, one.reply))
            near.add(roughly)
            yield step


def _to_a_tenth(found: re.Match[str]) -> str:
    return f"{round(float(found[0]), 1):g}"


def held_out_scenarios(steps: Sequence[Kept], share: float) -> set[str]:
    """Among those that still have a step: a small game's may all be duplicates."""
    names = sorted({step.fight.made.scenario for step in steps}, key=digest)
    return set(names[: min(max(1, round(share * len(names))), len(names) - 1)])


def balanced(steps: list[Kept], ratio: float | None, dropped: Dropped) -> list[Kept]:
    """No group keeps more than `ratio` times the median one's steps."""
    steps = sorted(steps, key=lambda step: digest(step.fight.key, step.number))
    for kind, group_of in GROUPS.items() if ratio and steps else ():
        sizes = Counter(map(group_of, steps))
        seen = Counter[str]()
        kept = []
        least = RARE * max(sizes.values())
        most = (ratio or 1) * median_low(size for size in sizes.values() if size >= least)
        for step in steps:
            seen[group := group_of(step)] += 1
            if seen[group] <= most:
                kept.append(step)
            else:
                dropped.step(step, f"its {kind} had too many")
        steps = kept
    return steps


def preferences(fights: Sequence[Fight]) -> Iterator[tuple[Kept, Kept]]:
    """The step at which two variants of a scenario part: the better one's, and the worse one's."""
    variants = defaultdict[tuple[str, str], list[Fight]](list)
    seen = set()
    for fight in fights:
        variants[fight.made.species, fight.made.scenario].append(fight)
    for pair in (pair for some in variants.values() for pair in combinations(some[:16], 2)):
        worse, better = sorted(pair, key=lambda one: (one.made.reward, one.made.game_return))
        lead = better.made.game_return - worse.made.game_return
        shared = range(min(len(better.actions), len(worse.actions)))
        number = next((n for n in shared if better.move(n) != worse.move(n)), None)
        if number is None or (better.made.reward == worse.made.reward and lead < _CLEARLY_AHEAD):
            continue
        chosen, rejected = Kept(better, number), Kept(worse, number)
        key = chosen.prompt, chosen.reply, rejected.reply
        is_luck = better.made.steps[number].trial or better.made.steps[number].worse
        if chosen.prompt == rejected.prompt and not is_luck and key not in seen:
            seen.add(key)
            yield chosen, rejected
