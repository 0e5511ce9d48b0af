"""The table that sets a monster's stages beside random play, its planner and a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tiltyard.runs.report.formats import MISSING

COLUMNS = {
    "success_rate": "Wins",
    "violation_rate": "Violations",
    "lore_adherence": "Lore adherence",
    "similarity": "Similarity",
    "same_move": "Same move",
    "reward": "Reward",
    "episodes": "Fights",
}
_FORMS = {"similarity": ".3f", "reward": ".3f", "episodes": ","}


def cells(row: Mapping[str, Any]) -> list[str]:
    values = ((row.get(key), _FORMS.get(key, ".1%")) for key in COLUMNS)
    return [MISSING if value is None else format(value, form) for value, form in values]


def comparison_lines(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    table = [["", *COLUMNS.values()], *([row["name"], *cells(row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *rest in table if rows else ():
        line = "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        yield line.replace(MISSING, "-")
