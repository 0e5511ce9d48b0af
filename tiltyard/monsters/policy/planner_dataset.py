"""Reads a curated data set of a planner's steps as examples."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tiltyard.core.errors import BadInput
from tiltyard.monsters.policy.game_spec import Scenario
from tiltyard.runs.files import read_versioned
from tiltyard.runs.store import local_copy
from tiltyard.tasks.interface import Example
from tiltyard.tasks.solutions import split_thought

FORMAT = 1
CARD = "card.json"


@dataclass(frozen=True)
class _PlannedFight:
    scenario: Scenario
    written: str  # its actions, as JSON

    @property
    def actions(self) -> list[dict[str, Any]]:
        return list(json.loads(self.written))


def read_card(folder: str) -> dict[str, Any]:
    """Read a curated data set's card, or raise `BadInput` if the folder is no such data set."""
    missing = BadInput(
        f"task.data={folder} is no curated data set. In a game, give the folder that "
        "`tiltyard data curate` or the stage curate has written."
    )
    return read_versioned(local_copy(folder, CARD), FORMAT, missing)


class PlannerDataset:
    """A curated data set: its card, its steps, its preference pairs and their fights."""

    def __init__(self, folder: str) -> None:
        self._folder, self.card = folder, read_card(folder)
        self._fights = {row["fight"]: row for row in self._rows("fights")}

    def _rows(self, name: str) -> list[dict[str, Any]]:
        path = local_copy(self._folder, f"{name}.parquet")
        try:
            table = pq.read_table(path)
        except (OSError, pa.ArrowException):
            raise BadInput(f"{path} is damaged or missing. Curate the data again.") from None
        if (table.schema.metadata or {}).get(b"tiltyard.version") != self.card["version"].encode():
            raise BadInput(f"{path} is not of the version in {CARD}. Curate the data again.")
        return list(table.to_pylist())

    def steps(self, part: str, most: int | None = None) -> list[Example]:
        """Return the steps of `train` or `held_out`, with their `fight` and `step` as columns."""
        fights = {
            key: _PlannedFight(
                Scenario(row["scenario"], row["seed"], json.loads(row["settings"])), row["actions"]
            )
            for key, row in self._fights.items()
        }
        return [
            Example(
                row["prompt"],
                steps=(split_thought(row["completion"]),),
                columns={
                    "fight": fights[row["fight"]],
                    "step": row["step"],
                    "species": row["species"],
                },
                place=f"{part}.parquet, row {number}",
            )
            for number, row in enumerate(self._rows(part)[:most], 1)
        ]

    def pairs(self) -> list[Example]:
        """Return the chosen and rejected replies, for DPO."""
        return [
            Example(row["prompt"], chosen=row["chosen"], rejected=row["rejected"])
            for row in self._rows("pairs")
        ]

    def training_seeds(self) -> list[int]:
        """Return the seeds of the fights that are not held out."""
        return sorted({row["seed"] for row in self._fights.values() if not row["held_out"]})
