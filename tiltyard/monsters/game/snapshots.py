"""One fight of a match as JSON values: the game's own save, and what the match remembers of it."""

import base64
import json
from contextlib import suppress
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.monsters.game.clocks import REMEMBERED
from tiltyard.monsters.game.match import Match

FORMAT = 1


def take(match: Match, fight: int) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "game": match.declaration.name,
        "fight": _readable(match.game.save(fight) or b""),
        "memory": {name: rows[fight].tolist() for name, rows in match.memory().items()},
    }


def _readable(saved: bytes) -> Any:
    """A JSON object as it is, where writing it again gives the same bytes. Otherwise base64."""
    with suppress(ValueError):
        if isinstance(values := json.loads(saved), dict) and json.dumps(values).encode() == saved:
            return values
    return base64.b64encode(saved).decode()


def put_back(match: Match, fight: int, snapshot: dict[str, Any]) -> None:
    memory = match.memory()
    try:
        if (snapshot["format"], snapshot["game"]) != (FORMAT, match.declaration.name):
            raise ValueError(f"it is of {snapshot['game']}, in format {snapshot['format']}")
        values = {
            name: np.array(snapshot["memory"][name], rows.dtype).reshape(rows.shape[1:])
            for name, rows in memory.items()
        }
        is_known = np.isin(values["recent"], np.arange(len(match.seats.outline.tree.paths)))
        if not (is_known.all() and 0 <= values["count"] <= REMEMBERED):
            raise ValueError("its recent actions are not this game's")
        saved = snapshot["fight"]
        saved = base64.b64decode(saved) if isinstance(saved, str) else json.dumps(saved).encode()
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"That is no saved fight of {match.declaration.name}: {why}.") from None
    match.game.restore(fight, saved)
    for name, rows in memory.items():
        rows[fight] = values[name]
    match.look()
