"""Writes a curated data set: its Parquet files, and the card that says what it holds."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tiltyard.core.errors import BadInput
from tiltyard.core.tables import read_table
from tiltyard.monsters.policy.planner_dataset import CARD, FORMAT
from tiltyard.monsters.teachers import trajectories
from tiltyard.monsters.teachers.curation import sifting
from tiltyard.monsters.teachers.curation.card import card_lines
from tiltyard.monsters.teachers.curation.sifting import CurateConfig, Dropped, Fight, Kept
from tiltyard.runs.files import to_json, write_atomically
from tiltyard.runs.outputs import local_copy

Rows = list[dict[str, Any]]
_STEPS = {"prompt": "str", "completion": "str", "species": "str", "scenario": "str"}
_COLUMNS = {
    "train": _STEPS | {"fight": "str", "step": "int32"},
    "held_out": _STEPS | {"fight": "str", "step": "int32"},
    "pairs": {"prompt": "str", "chosen": "str", "rejected": "str", "scenario": "str"},
    "fights": dict.fromkeys(("fight", "scenario", "settings", "actions"), "str")
    | {"seed": "int64", "held_out": "bool"},
}


def curate(config: CurateConfig, out: Path) -> dict[str, Any]:
    """Returns the card."""
    files = [_trajectories_at(one) for one in (str(config.data), *config.also)]
    dropped, known = Dropped(), trajectories.Trajectory.model_fields
    rows = [row for file in files for row in read_table(file, known)]
    if len(files) == 1:  # by the file's name alone, since a card is shared with the data
        rows = [replace(row, place=row.place.removeprefix(f"{files[0].parent}/")) for row in rows]
    fights = sifting.valid_fights(rows, config, dropped)
    steps = list(sifting.distinct_steps(fights, dropped))
    held = sifting.held_out_scenarios(steps, config.held_out)
    held_out = [step for step in steps if step.fight.made.scenario in held]
    training = [step for step in steps if step.fight.made.scenario not in held]
    training = sifting.balanced(training, config.ratio, dropped)
    if not (training and held_out):
        raise _too_little(files[0], len(fights), dropped)
    pairs = sifting.preferences([one for one in fights if one.made.scenario not in held])
    tables = {
        "train": list(map(_step_row, training)),
        "held_out": list(map(_step_row, sifting.balanced(held_out, None, dropped))),
        "pairs": [_pair_row(*pair) for pair in pairs],
        "fights": [_fight_row(one, one.made.scenario in held) for one in fights],
    }
    card = {"format": FORMAT, "version": _version(tables), "read": len(rows)}
    card |= _contents(tables, training, fights, held) | {"dropped": list(_reasons(dropped))}
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        schema = pa.schema(_COLUMNS[name], {"tiltyard.version": str(card["version"])})
        pq.write_table(
            pa.Table.from_pylist(table, schema), out / f"{name}.parquet", compression="zstd"
        )
    write_atomically(out / "card.md", "\n".join(card_lines(card)) + "\n")
    write_atomically(out / CARD, to_json(card, indent=1))
    return card


def _trajectories_at(location: str) -> Path:
    """A run stands for what its stage `generate` has made."""
    path = local_copy(location)
    within = (path / stage / trajectories.FILE for stage in ("", "generate") if path.is_dir())
    return next(filter(Path.is_file, within), path)


def _too_little(file: Path, fights: int, dropped: Dropped) -> BadInput:
    first = next(_reasons(dropped), None)
    cause = f" Dropped as {first['why']}: {first['examples'][0]}." if first else ""
    if not fights:
        return BadInput(f"{file} has no trajectory to keep, such as `generate` writes.{cause}")
    return BadInput(f"{file} needs steps to keep in two scenarios: one is held out.{cause}")


def _step_row(step: Kept) -> dict[str, Any]:
    made = step.fight.made
    values = step.prompt, step.reply, made.species, made.scenario, step.fight.key, step.number
    return dict(zip(_COLUMNS["train"], values, strict=True))


def _pair_row(chosen: Kept, rejected: Kept) -> dict[str, Any]:
    values = chosen.prompt, chosen.reply, rejected.reply, chosen.fight.made.scenario
    return dict(zip(_COLUMNS["pairs"], values, strict=True))


def _fight_row(fight: Fight, is_held_out: bool) -> dict[str, Any]:
    """All that it takes to play it again, up to any step."""
    made = fight.made
    texts = fight.key, made.scenario, json.dumps(made.settings), json.dumps(fight.actions)
    return dict(zip(_COLUMNS["fights"], (*texts, made.seed, is_held_out), strict=True))


def _version(tables: Mapping[str, Rows]) -> str:
    """Of the content, so that neither the rows' order nor Parquet's release changes it."""
    whole = hashlib.sha256()
    for name, rows in tables.items():
        for row in rows:
            whole.update(json.dumps([name, row]).encode())
    return whole.hexdigest()[:16]


def _contents(
    tables: Mapping[str, Rows], training: Sequence[Kept], fights: Sequence[Fight], held: set[str]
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
        "species": dict(Counter(map(sifting.GROUPS["species"], training)).most_common()),
        "intents": dict(Counter(map(sifting.GROUPS["intent"], training)).most_common()),
        "moves": dict(Counter(names).most_common()),
        "made_by": list(makers.values())[:100],
        "lore": {one.made.species: one.made.lore for one in fights},
        "held_out_scores": trajectories.scores([o.made for o in fights if o.made.scenario in held]),
    }


def _reasons(dropped: Dropped) -> Iterator[dict[str, Any]]:
    for (what, why), count in dropped.counts.most_common():
        yield {"what": what, "why": why, "count": count, "examples": dropped.examples[what, why]}
