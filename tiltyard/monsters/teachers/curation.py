"""Writes a curated data set: its Parquet files, and the card that says what it holds."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field, ValidationError

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.tables import Row, read_table
from tiltyard.monsters.policy.moves import FIELDS
from tiltyard.monsters.policy.planner_dataset import CARD, FORMAT
from tiltyard.monsters.teachers import trajectories
from tiltyard.monsters.teachers.trajectories import Trajectory
from tiltyard.runs.files import check_format, to_json, write_atomically
from tiltyard.runs.outputs import local_copy
from tiltyard.tasks.step_rewards import find_action, is_one_action, step_start

_Rows = list[dict[str, Any]]
_STEPS = {"prompt": "str", "completion": "str", "species": "str", "scenario": "str"}
_COLUMNS = {
    "train": _STEPS | {"fight": "str", "step": "int32"},
    "held_out": _STEPS | {"fight": "str", "step": "int32"},
    "pairs": {"prompt": "str", "chosen": "str", "rejected": "str", "scenario": "str"},
    "fights": dict.fromkeys(("fight", "scenario", "settings", "actions"), "str")
    | {"seed": "int64", "held_out": "bool"},
}

_DECIMAL = re.compile(r"\d+\.\d+")
_RARE = 0.05  # of the largest group: smaller ones do not set the measure for balance
_MIN_RETURN_GAP = 0.02  # in the game's own return, between variants with the same reward
_EXAMPLES = 3


class CurateConfig(Section):
    data: str | None = None  # by default, what the stage before has made
    also: tuple[str, ...] = ()  # more trajectories, such as another species' of the family
    held_out: float = Field(0.1, gt=0, lt=1)  # of the scenarios
    least_reward: float | None = None
    ratio: float | None = Field(3, ge=1)  # the most that a group may have, over the median one


@dataclass
class _ParsedFight:
    made: Trajectory
    place: str
    actions: list[dict[str, Any]]
    key: str  # of its content

    def move(self, number: int) -> str:
        action = self.actions[number]
        return json.dumps([action["type"], action["params"], action["timing"]], sort_keys=True)


class _Example(NamedTuple):
    fight: _ParsedFight
    number: int

    @property
    def prompt(self) -> str:
        return self.fight.made.steps[self.number].prompt

    @property
    def reply(self) -> str:
        return self.fight.made.steps[self.number].reply


_GROUPS: dict[str, Callable[[_Example], str]] = {
    "species": lambda step: step.fight.made.species,
    "scenario": lambda step: step.fight.made.scenario,
    "intent": lambda step: str(step.fight.actions[step.number]["type"]),
}


@dataclass
class _DropLog:
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def add(self, what: str, why: str, place: str) -> None:
        self.counts[what, why] += 1
        if self.counts[what, why] <= _EXAMPLES:
            self.examples.setdefault((what, why), []).append(place)

    def step(self, step: _Example, why: str) -> None:
        self.add("steps", why, f"{step.fight.place}, step {step.number + 1}")


def curate(config: CurateConfig, out: Path) -> dict[str, Any]:
    """Returns the card."""
    files = [_find_trajectories(one) for one in (str(config.data), *config.also)]
    dropped, known = _DropLog(), trajectories.Trajectory.model_fields
    rows = [row for file in files for row in read_table(file, known)]
    if len(files) == 1:  # by the file's name alone, since a card is shared with the data
        rows = [replace(row, place=row.place.removeprefix(f"{files[0].parent}/")) for row in rows]
    fights = _validate(rows, config, dropped)
    steps = list(_deduplicate(fights, dropped))
    held = _choose_held_out(steps, config.held_out)
    held_out = [step for step in steps if step.fight.made.scenario in held]
    training = [step for step in steps if step.fight.made.scenario not in held]
    training = _balance(training, config.ratio, dropped)
    if not (training and held_out):
        raise _too_little_data(files[0], len(fights), dropped)
    pairs = _preference_pairs([one for one in fights if one.made.scenario not in held])
    tables = {
        "train": list(map(_step_row, training)),
        "held_out": list(map(_step_row, _balance(held_out, None, dropped))),
        "pairs": [_pair_row(*pair) for pair in pairs],
        "fights": [_fight_row(one, one.made.scenario in held) for one in fights],
    }
    card = {"format": FORMAT, "version": _version(tables), "read": len(rows)}
    card |= _card_contents(tables, training, fights, held) | {
        "dropped": list(_drop_reasons(dropped))
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        schema = pa.schema(_COLUMNS[name], {"tiltyard.version": str(card["version"])})
        pq.write_table(
            pa.Table.from_pylist(table, schema), out / f"{name}.parquet", compression="zstd"
        )
    write_atomically(out / "card.md", "\n".join(card_lines(card)) + "\n")
    write_atomically(out / CARD, to_json(card, indent=1))
    return card


def _find_trajectories(location: str) -> Path:
    """A run stands for what its stage `generate` has made."""
    path = local_copy(location)
    within = (path / stage / trajectories.FILE for stage in ("", "generate") if path.is_dir())
    return next(filter(Path.is_file, within), path)


def _validate(rows: Iterable[Row], config: CurateConfig, dropped: _DropLog) -> list[_ParsedFight]:
    """In an order of their own, so that the file's changes nothing."""
    fights: dict[str, _ParsedFight] = {}
    for row in rows:
        fight = _parse_fight(row)
        if isinstance(fight, str):
            dropped.add("trajectories", "invalid", f"{row.place}: {fight}")
        elif fight.key in fights:
            dropped.add("trajectories", "exact duplicate", row.place)
        elif config.least_reward is not None and fight.made.reward < config.least_reward:
            dropped.add("trajectories", "under curate.least_reward", row.place)
        else:
            fights[fight.key] = fight
    return sorted(fights.values(), key=lambda one: (one.made.variant, one.key))


def _parse_fight(row: Row) -> _ParsedFight | str:
    """Or what is wrong with it."""
    values = {name.lower(): value for name, value in row.values.items()}
    if isinstance(found := values.get("format"), int):
        check_format(found, trajectories.FORMAT, f"{row.place},")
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
    return _ParsedFight(made, row.place, actions, _digest(made.species, made.scenario, steps)[:16])


def _deduplicate(fights: Sequence[_ParsedFight], dropped: _DropLog) -> Iterator[_Example]:
    """A near duplicate makes the same move in a state that is the same to one decimal place."""
    exact, near = set[tuple[str, str]](), set[tuple[str, str]]()
    for fight in fights:
        for number, one in enumerate(fight.made.steps):
            step = _Example(fight, number)
            rounded = _DECIMAL.sub(_round_decimal, one.prompt)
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


def _round_decimal(found: re.Match[str]) -> str:
    return f"{round(float(found[0]), 1):g}"


def _choose_held_out(steps: Sequence[_Example], share: float) -> set[str]:
    """Among those that still have a step: a small game's may all be duplicates."""
    names = sorted({step.fight.made.scenario for step in steps}, key=_digest)
    return set(names[: min(max(1, round(share * len(names))), len(names) - 1)])


def _balance(steps: list[_Example], ratio: float | None, dropped: _DropLog) -> list[_Example]:
    """No group keeps more than `ratio` times the median one's steps."""
    steps = sorted(steps, key=lambda step: _digest(step.fight.key, step.number))
    for kind, group_of in _GROUPS.items() if ratio and steps else ():
        sizes = Counter(map(group_of, steps))
        seen = Counter[str]()
        kept = []
        least = _RARE * max(sizes.values())
        most = (ratio or 1) * median_low(size for size in sizes.values() if size >= least)
        for step in steps:
            seen[group := group_of(step)] += 1
            if seen[group] <= most:
                kept.append(step)
            else:
                dropped.step(step, f"its {kind} had too many")
        steps = kept
    return steps


def _preference_pairs(fights: Sequence[_ParsedFight]) -> Iterator[tuple[_Example, _Example]]:
    """The step at which two variants of a scenario part: the better one's, and the worse one's."""
    variants = defaultdict[tuple[str, str], list[_ParsedFight]](list)
    seen = set()
    for fight in fights:
        variants[fight.made.species, fight.made.scenario].append(fight)
    for pair in (pair for some in variants.values() for pair in combinations(some[:16], 2)):
        worse, better = sorted(pair, key=lambda one: (one.made.reward, one.made.game_return))
        lead = better.made.game_return - worse.made.game_return
        shared = range(min(len(better.actions), len(worse.actions)))
        number = next((n for n in shared if better.move(n) != worse.move(n)), None)
        if number is None or (better.made.reward == worse.made.reward and lead < _MIN_RETURN_GAP):
            continue
        chosen, rejected = _Example(better, number), _Example(worse, number)
        key = chosen.prompt, chosen.reply, rejected.reply
        is_luck = better.made.steps[number].trial or better.made.steps[number].worse
        if chosen.prompt == rejected.prompt and not is_luck and key not in seen:
            seen.add(key)
            yield chosen, rejected


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _too_little_data(file: Path, fights: int, dropped: _DropLog) -> BadInput:
    first = next(_drop_reasons(dropped), None)
    cause = f" Dropped as {first['why']}: {first['examples'][0]}." if first else ""
    if not fights:
        return BadInput(f"{file} has no trajectory to keep, such as `generate` writes.{cause}")
    return BadInput(f"{file} needs steps to keep in two scenarios: one is held out.{cause}")


def _step_row(step: _Example) -> dict[str, Any]:
    made = step.fight.made
    values = step.prompt, step.reply, made.species, made.scenario, step.fight.key, step.number
    return dict(zip(_COLUMNS["train"], values, strict=True))


def _pair_row(chosen: _Example, rejected: _Example) -> dict[str, Any]:
    values = chosen.prompt, chosen.reply, rejected.reply, chosen.fight.made.scenario
    return dict(zip(_COLUMNS["pairs"], values, strict=True))


def _fight_row(fight: _ParsedFight, is_held_out: bool) -> dict[str, Any]:
    """All that it takes to play it again, up to any step."""
    made = fight.made
    texts = fight.key, made.scenario, json.dumps(made.settings), json.dumps(fight.actions)
    return dict(zip(_COLUMNS["fights"], (*texts, made.seed, is_held_out), strict=True))


def _version(tables: Mapping[str, _Rows]) -> str:
    """Of the content, so that neither the rows' order nor Parquet's release changes it."""
    whole = hashlib.sha256()
    for name, rows in tables.items():
        for row in rows:
            whole.update(json.dumps([name, row]).encode())
    return whole.hexdigest()[:16]


def _card_contents(
    tables: Mapping[str, _Rows],
    training: Sequence[_Example],
    fights: Sequence[_ParsedFight],
    held: set[str],
) -> dict[str, Any]:
    makers = {json.dumps(one.made.made_by, sort_keys=True): one.made.made_by for one in fights}
    actions = (step.fight.actions[step.number] for step in training)
    names = (
        "/".join(map(str, [one["type"], *list(dict(one["params"] or {}).values())[:-1]]))
        for one in actions
        if isinstance(one["params"], dict)
    )
    return {
        "rows": {name: len(rows) for name, rows in tables.items()},
        "scenarios": {"all": len({one.made.scenario for one in fights}), "held_out": len(held)},
        "species": dict(Counter(map(_GROUPS["species"], training)).most_common()),
        "intents": dict(Counter(map(_GROUPS["intent"], training)).most_common()),
        "moves": dict(Counter(names).most_common()),
        "made_by": list(makers.values())[:100],
        "lore": {one.made.species: one.made.lore for one in fights},
        "held_out_scores": trajectories.scores([o.made for o in fights if o.made.scenario in held]),
    }


def _drop_reasons(dropped: _DropLog) -> Iterator[dict[str, Any]]:
    for (what, why), count in dropped.counts.most_common():
        yield {"what": what, "why": why, "count": count, "examples": dropped.examples[what, why]}


def card_summary(card: Mapping[str, Any]) -> str:
    rows, scenarios = card["rows"], card["scenarios"]
    return (
        f"{rows['train']:,} steps to train on, {rows['held_out']:,} held out, and "
        f"{rows['pairs']:,} preference pairs, from {rows['fights']:,} of {card['read']:,} "
        f"trajectories. Held out: {scenarios['held_out']:,} of {scenarios['all']:,} scenarios."
    )


def card_lines(card: Mapping[str, Any]) -> Iterator[str]:
    """Markdown that reads well in a terminal too."""
    yield f"# Data set {card['version']}\n\n{card_summary(card)}\n"
    for kind in ("species", "intents"):
        counts = (f"{_code_span(name)} {count:,}" for name, count in card[kind].items())
        yield f"- {kind.capitalize()}: {', '.join(counts)}"
    if rare := _rare_intents(card):
        yield f"- Too rare to balance against: {', '.join(map(_code_span, rare))}"
    yield from (f"- Made by {_code_span(json.dumps(one))}" for one in card["made_by"])
    yield "\n## Dropped\n"
    for one in card["dropped"]:
        yield f"- {one['count']:,} {one['what']}: {one['why']}, as {_code_span(one['examples'][0])}"
    if not card["dropped"]:
        yield "Nothing."


def _rare_intents(card: Mapping[str, Any]) -> list[str]:
    """Cutting the others down to these would leave next to nothing."""
    least = _RARE * max(card["intents"].values())
    return [name for name, count in card["intents"].items() if count < least]


def _code_span(text: str) -> str:
    plain = "".join(filter(str.isprintable, text)).replace("`", "'")
    return f"`{plain}`"
