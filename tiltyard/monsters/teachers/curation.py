"""Curation: turns trajectories into a data set of Parquet files, with a card. It needs no game."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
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
from tiltyard.monsters.policy.game_task import CARD, FORMAT
from tiltyard.monsters.policy.moves import FIELDS
from tiltyard.monsters.teachers import trajectories
from tiltyard.monsters.teachers.trajectories import Trajectory
from tiltyard.runs.files import check_format, to_json, write_atomically
from tiltyard.runs.store import local_copy, require_empty, staged_folder
from tiltyard.tasks.step_rewards import find_action, is_one_action, step_start
from tiltyard.training.keys import Overrides, read_overrides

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
_RARE = 0.05  # Balancing against a group under this share of the largest would leave too little.
_MIN_RETURN_GAP = 0.02  # in the game's own return, between variants with the same reward
_EXAMPLES = 3
_REMEMBERED = 2**14  # A planner repeats a few thousand replies, and lines of a prompt.


class CurateConfig(Section):
    """The keys `curate.*`."""

    data: str | None = None  # by default, what the stage before has made
    also: tuple[str, ...] = ()  # more trajectories, such as another species' of the family
    held_out: float = Field(0.1, gt=0, lt=1)  # a share of the scenarios
    least_reward: float | None = None
    ratio: float | None = Field(3, ge=1)  # the most that a group may have, over the median one


class _Fight(Trajectory):
    """A valid trajectory, with the action of each step parsed."""

    place: str
    actions: list[dict[str, Any]]
    moves: list[str]  # each action without its reason and what it expects
    key: str  # a hash of its content


class _Example(NamedTuple):
    fight: _Fight
    number: int

    @property
    def prompt(self) -> str:
        return self.fight.steps[self.number].prompt

    @property
    def reply(self) -> str:
        return self.fight.steps[self.number].reply


_GROUPS: dict[str, Callable[[_Example], str]] = {
    "species": lambda step: step.fight.species,
    "scenario": lambda step: step.fight.scenario,
    "intent": lambda step: str(step.fight.actions[step.number]["type"]),
}


@dataclass
class _DropLog:
    places: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def add(self, what: str, why: str, place: str) -> None:
        self.places.setdefault((what, why), []).append(place)

    def step(self, step: _Example, why: str) -> None:
        self.add("steps", why, f"{step.fight.place}, step {step.number + 1}")

    def reasons(self) -> Iterator[dict[str, Any]]:
        for (what, why), places in sorted(self.places.items(), key=lambda item: -len(item[1])):
            yield {"what": what, "why": why, "count": len(places), "examples": places[:_EXAMPLES]}


def curate_data(files: list[str], out: str, overrides: Overrides) -> dict[str, Any]:
    """Curate these files of trajectories into the new folder `out`, and return the card."""
    keys = {key.removeprefix("curate."): value for key, value in read_overrides(overrides).items()}
    if "env.kwargs.held_out" in keys:  # Elsewhere, a bare `held_out` is short for that key.
        keys["held_out"] = keys.pop("env.kwargs.held_out")
    config = CurateConfig.read({"data": files[0], "also": files[1:]} | keys, "curate")
    with staged_folder(require_empty(out)) as folder:
        return curate(config, folder)


def curate(config: CurateConfig, out: Path) -> dict[str, Any]:
    """Write the data set and its card into `out`, and return the card."""
    files = [_find_trajectories(path) for path in (str(config.data), *config.also)]
    dropped, known = _DropLog(), Trajectory.model_fields
    rows = [row for file in files for row in read_table(file, known)]
    if len(files) == 1:  # A card is shared with the data, so it omits the folder.
        rows = [replace(row, place=row.place.removeprefix(f"{files[0].parent}/")) for row in rows]
    fights = _validate(rows, config, dropped)
    steps = list(_deduplicate(fights, dropped))
    held = _choose_held_out(steps, config.held_out)
    held_out = [step for step in steps if step.fight.scenario in held]
    training = [step for step in steps if step.fight.scenario not in held]
    training = _balance(training, config.ratio, dropped)
    if not (training and held_out):
        raise _too_little_data(files[0], len(fights), dropped)
    pairs = _preference_pairs([fight for fight in fights if fight.scenario not in held])
    tables = {
        "train": list(map(_step_row, training)),
        "held_out": list(map(_step_row, _balance(held_out, None, dropped))),
        "pairs": [_pair_row(*pair) for pair in pairs],
        "fights": [_fight_row(fight, fight.scenario in held) for fight in fights],
    }
    card = {"format": FORMAT, "version": _version(tables), "read": len(rows)}
    card |= _card_contents(tables, training, fights, held) | {"dropped": list(dropped.reasons())}
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        schema = pa.schema(_COLUMNS[name], {"tiltyard.version": str(card["version"])})
        path = out / f"{name}.parquet"
        pq.write_table(pa.Table.from_pylist(table, schema), path, compression="zstd")
    write_atomically(out / "card.md", "\n".join(card_lines(card)) + "\n")
    write_atomically(out / CARD, to_json(card, indent=1))
    return card


def _find_trajectories(location: str) -> Path:
    """Return the file at a location. A run stands for what its stage `generate` has made."""
    path = local_copy(location)
    within = (path / stage / trajectories.FILE for stage in ("", "generate") if path.is_dir())
    return next(filter(Path.is_file, within), path)


def _validate(rows: Iterable[Row], config: CurateConfig, dropped: _DropLog) -> list[_Fight]:
    """Return the valid and distinct fights, in an order that does not depend on the file's."""
    fights: dict[str, _Fight] = {}
    for row in rows:
        fight = _parse_fight(row)
        if isinstance(fight, str):
            dropped.add("trajectories", "invalid", f"{row.place}: {fight}")
        elif fight.key in fights:
            dropped.add("trajectories", "exact duplicate", row.place)
        elif config.least_reward is not None and fight.reward < config.least_reward:
            dropped.add("trajectories", "under curate.least_reward", row.place)
        else:
            fights[fight.key] = fight
    return sorted(fights.values(), key=lambda fight: (fight.variant, fight.key))


def _parse_fight(row: Row) -> _Fight | str:
    """Return a row's fight, or what is wrong with the row."""
    values = {name.lower(): value for name, value in row.values.items()}
    if isinstance(stated := values.get("format"), int):
        check_format(stated, trajectories.FORMAT, f"{row.place},")
    try:
        trajectory = Trajectory.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}"
    actions, moves = [], []
    for number, step in enumerate(trajectory.steps, 1):
        if (parsed := _parse_reply(step.reply)) is None:
            return f"step {number} is no thought and action with {', '.join(FIELDS)}"
        actions.append(parsed[0])
        moves.append(parsed[1])
    if not actions:
        return "it has no accepted step"
    steps = [(step.prompt, step.reply) for step in trajectory.steps]
    key = _digest(trajectory.species, trajectory.scenario, steps)[:16]
    added: dict[str, Any] = {"place": row.place, "actions": actions, "moves": moves, "key": key}
    return _Fight.model_construct(**dict(trajectory), **added)


@lru_cache(maxsize=_REMEMBERED)
def _parse_reply(reply: str) -> tuple[dict[str, Any], str] | None:
    """Return a reply's action and its move, or None. Equal replies share the action."""
    text = reply[step_start(reply) or 0 :].strip()
    action = find_action(text) if is_one_action(text) and text != reply.strip() else None
    if action is None or not action.keys() >= set(FIELDS):
        return None
    return action, json.dumps([action["type"], action["params"], action["timing"]], sort_keys=True)


@lru_cache(maxsize=_REMEMBERED)
def _coarse_line(line: str) -> str:
    """Return a prompt's line with its numbers to one decimal place, in one case and spacing."""
    rounded = _DECIMAL.sub(lambda match: f"{round(float(match[0]), 1):g}", line)
    return " ".join(rounded.lower().split())


def _deduplicate(fights: Sequence[_Fight], dropped: _DropLog) -> Iterator[_Example]:
    """Yield the steps that are worth imitating, each once.

    A near duplicate makes the same move in a state that is the same to one decimal place.
    """
    exact, near = set[tuple[str, str]](), set[tuple[str, str]]()
    for fight in fights:
        for number, step in enumerate(fight.steps):
            example = _Example(fight, number)
            lines = map(_coarse_line, step.prompt.split("\n"))
            near_key = " ".join(filter(None, lines)), fight.moves[number]
            reasons = {
                "a trial, not the planner's choice": step.trial,
                "clearly worse than another move": step.worse,
                "exact duplicate": (step.prompt, step.reply) in exact,
                "near duplicate": near_key in near,
            }
            if why := next(filter(reasons.get, reasons), None):
                dropped.step(example, why)
                continue
            exact.add((step.prompt, step.reply))
            near.add(near_key)
            yield example


def _choose_held_out(steps: Sequence[_Example], share: float) -> set[str]:
    """Choose among the scenarios that still have a step. A small game's may all be duplicates."""
    names = sorted({step.fight.scenario for step in steps}, key=_digest)
    return set(names[: min(max(1, round(share * len(names))), len(names) - 1)])


def _balance(steps: list[_Example], ratio: float | None, dropped: _DropLog) -> list[_Example]:
    """Drop steps until no group has more than `ratio` times as many as the median group."""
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


def _preference_pairs(fights: Sequence[_Fight]) -> Iterator[tuple[_Example, _Example]]:
    """Yield the step at which two variants of a scenario differ, the better one's first."""
    variants = defaultdict[tuple[str, str], list[_Fight]](list)
    seen = set()
    for fight in fights:
        variants[fight.species, fight.scenario].append(fight)
    for pair in (pair for group in variants.values() for pair in combinations(group[:16], 2)):
        worse, better = sorted(pair, key=lambda fight: (fight.reward, fight.game_return))
        lead = better.game_return - worse.game_return
        shared = range(min(len(better.actions), len(worse.actions)))
        number = next((n for n in shared if better.moves[n] != worse.moves[n]), None)
        if number is None or (better.reward == worse.reward and lead < _MIN_RETURN_GAP):
            continue
        chosen, rejected = _Example(better, number), _Example(worse, number)
        key = chosen.prompt, chosen.reply, rejected.reply
        is_luck = better.steps[number].trial or better.steps[number].worse
        if chosen.prompt == rejected.prompt and not is_luck and key not in seen:
            seen.add(key)
            yield chosen, rejected


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _too_little_data(file: Path, fights: int, dropped: _DropLog) -> BadInput:
    first = next(dropped.reasons(), None)
    cause = f" Dropped as {first['why']}: {first['examples'][0]}." if first else ""
    if not fights:
        return BadInput(f"{file} has no trajectory to keep, such as `generate` writes.{cause}")
    return BadInput(f"{file} needs steps to keep in two scenarios: one is held out.{cause}")


def _step_row(step: _Example) -> dict[str, Any]:
    fight = step.fight
    values = step.prompt, step.reply, fight.species, fight.scenario, fight.key, step.number
    return dict(zip(_COLUMNS["train"], values, strict=True))


def _pair_row(chosen: _Example, rejected: _Example) -> dict[str, Any]:
    values = chosen.prompt, chosen.reply, rejected.reply, chosen.fight.scenario
    return dict(zip(_COLUMNS["pairs"], values, strict=True))


def _fight_row(fight: _Fight, is_held_out: bool) -> dict[str, Any]:
    """Return all that it takes to play a fight again, up to any step."""
    texts = fight.key, fight.scenario, json.dumps(fight.settings), json.dumps(fight.actions)
    return dict(zip(_COLUMNS["fights"], (*texts, fight.seed, is_held_out), strict=True))


def _version(tables: Mapping[str, _Rows]) -> str:
    """Hash the content, so that neither the input's order nor Parquet's release changes it."""
    whole = hashlib.sha256()
    for name, rows in tables.items():
        for row in rows:
            whole.update(json.dumps([name, row]).encode())
    return whole.hexdigest()[:16]


def _card_contents(
    tables: Mapping[str, _Rows],
    training: Sequence[_Example],
    fights: Sequence[_Fight],
    held: set[str],
) -> dict[str, Any]:
    makers = {json.dumps(fight.made_by, sort_keys=True): fight.made_by for fight in fights}
    actions = (step.fight.actions[step.number] for step in training)
    names = (
        "/".join(map(str, [action["type"], *list(dict(action["params"] or {}).values())[:-1]]))
        for action in actions
        if isinstance(action["params"], dict)
    )
    return {
        "rows": {name: len(rows) for name, rows in tables.items()},
        "scenarios": {"all": len({fight.scenario for fight in fights}), "held_out": len(held)},
        "species": dict(Counter(map(_GROUPS["species"], training)).most_common()),
        "intents": dict(Counter(map(_GROUPS["intent"], training)).most_common()),
        "moves": dict(Counter(names).most_common()),
        "made_by": list(makers.values())[:100],
        "lore": {fight.species: fight.lore for fight in fights},
        "held_out_scores": trajectories.scores([f for f in fights if f.scenario in held]),
    }


def card_summary(card: Mapping[str, Any]) -> str:
    """Say in two sentences how much a data set holds."""
    rows, scenarios = card["rows"], card["scenarios"]
    return (
        f"{rows['train']:,} steps to train on, {rows['held_out']:,} held out, and "
        f"{rows['pairs']:,} preference pairs, from {rows['fights']:,} of {card['read']:,} "
        f"trajectories. Held out: {scenarios['held_out']:,} of {scenarios['all']:,} scenarios."
    )


def card_lines(card: Mapping[str, Any]) -> Iterator[str]:
    """Yield a card as Markdown that reads well in a terminal too."""
    yield f"# Data set {card['version']}\n\n{card_summary(card)}\n"
    for kind in ("species", "intents"):
        counts = (f"{_code_span(name)} {count:,}" for name, count in card[kind].items())
        yield f"- {kind.capitalize()}: {', '.join(counts)}"
    least = _RARE * max(card["intents"].values())
    if rare := [name for name, count in card["intents"].items() if count < least]:
        yield f"- Too rare to balance against: {', '.join(map(_code_span, rare))}"
    yield from (f"- Made by {_code_span(json.dumps(entry))}" for entry in card["made_by"])
    yield "\n## Dropped\n"
    for drop in card["dropped"]:
        example = _code_span(drop["examples"][0])
        yield f"- {drop['count']:,} {drop['what']}: {drop['why']}, as {example}"
    if not card["dropped"]:
        yield "Nothing."


def _code_span(text: str) -> str:
    plain = "".join(filter(str.isprintable, text)).replace("`", "'")
    return f"`{plain}`"
