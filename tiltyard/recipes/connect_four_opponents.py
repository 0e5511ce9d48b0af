"""The one-move look-ahead that the recipe `connect-four` is scored against, and never trains on."""

from collections.abc import Mapping

import numpy as np

from tiltyard.core.payloads import Array

ROWS, COLUMNS = 6, 7
LINES = np.array(
    [
        [(row + step * down) * COLUMNS + column + step * right for step in range(4)]
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        for row in range(ROWS - 3 * down)
        for column in range(COLUMNS)
        if 0 <= column + 3 * right < COLUMNS
    ]
)


def look_ahead(observation: Mapping[str, Array], rng: np.random.Generator) -> int:
    """Take a winning move, or else block the other's winning move, or else play at random."""
    board = observation["observation"]  # [row from the top, column, ours or theirs]
    columns = np.flatnonzero(observation["action_mask"])
    landings = (ROWS - 1 - board.sum((0, 2))[columns]) * COLUMNS + columns
    for pieces in board.reshape(-1, 2).T:
        threats = LINES[pieces[LINES].sum(1) == 3]
        if len(urgent := columns[(landings[:, None] == threats.ravel()).any(1)]):
            return int(rng.choice(urgent))
    return int(rng.choice(columns))
