"""Sets a monster's stages beside random play, its planner and a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from tiltyard.core import seeds
from tiltyard.core.payloads import Metrics, Tally
from tiltyard.envs.batch import info_of_env
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.charts import MISSING
from tiltyard.runs.report.page import template
from tiltyard.runs.status import new_status
from tiltyard.training.stage_status import best_scores, stage_summaries

_RANDOM_FIGHTS = 1024  # at most
_COLUMNS = {
    "success_rate": "Wins",
    "violation_rate": "Violations",
    "lore_adherence": "Lore adherence",
    "similarity": "Similarity",
    "same_move": "Same move",
    "reward": "Reward",
    "episodes": "Fights",
}
_FORMS = {"similarity": ".3f", "reward": ".3f", "episodes": ","}

_Row = Mapping[str, Any]


def write_comparison(folder: RunFolder, random: _Row, baselines: Sequence[_Row]) -> list[str]:
    """Write a finished run's status and report with the table, and return the table's lines."""
    rows = [
        {key: row.get(key) for key in ("name", "page", *_COLUMNS)}
        for row in (random, *_stage_rows(folder), *baselines)
    ]
    status = new_status("finished", stages=stage_summaries(folder), comparison=rows)
    page = partial(
        template("side_by_side.html", __package__).render, columns=_COLUMNS, cells=_cells
    )
    folder.write_status(status, partial(page, name=folder.path.name, status=status))
    table = [["", *_COLUMNS.values()], *([str(row["name"]), *_cells(row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = (
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for name, *rest in table
    )
    return [line.replace(MISSING, "-") for line in lines]


def score_random_play(game: GameSpec, seed: int, episodes: int) -> Metrics:
    """Score a random legal action at every tick, as `eval --baseline random` does."""
    count, first = min(episodes, _RANDOM_FIGHTS), seeds.first_evaluation_seed(seed)
    match, rng = game.open(count), seeds.generator(seed, "random play")
    tally, going = Tally(), np.ones(count, bool)
    with closing(match.game):
        match.begin(range(first, first + count))
        while going.any():
            masks = match.observation.masks
            turn = match.step((rng.random(masks.shape) * masks).argmax(1), [0] * len(match.over))
            for row in np.flatnonzero(going & (turn.terminated | turn.truncated)).tolist():
                info, going[row] = info_of_env(turn.info, row, count), False
                tally.add(
                    {name: info[key].item() for key, name in match.metrics.items() if key in info}
                )
    return {"episodes": count, **tally.means()}


def _cells(row: _Row) -> list[str]:
    values = ((row.get(key), _FORMS.get(key, ".1%")) for key in _COLUMNS)
    return [MISSING if value is None else format(value, form) for value, form in values]


def _stage_rows(folder: RunFolder) -> Iterator[_Row]:
    for name in folder.stage_names():
        config, scores = folder.stage(name).read_config(), best_scores(folder.stage(name))
        row = {"name": "planner" if "generate" in config else name, "page": f"{name}/report.html"}
        if "generate" in config or "task" in config:  # Their return is the verifier's reward.
            yield scores | row | {"reward": scores.get("mean_return")}
        elif "curate" not in config:  # A network writes no text, so only its move can be alike.
            yield scores | row | {"similarity": None, "same_move": scores.get("similarity")}
