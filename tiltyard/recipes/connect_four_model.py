"""The model of the recipe `connect-four`, which shares its weights across the board.

It is a convolution whose windows are the board's 69 lines of four. It is told nothing of what a
line is worth, and it makes no search.
"""

import torch
from torch import Tensor, nn

from tiltyard.core.spaces import Spaces
from tiltyard.recipes.connect_four_opponents import COLUMNS, LINES, ROWS

_CELLS = 3  # A column is judged by so many of its lowest free cells.


class LineNetwork(nn.Module):
    """An actor-critic that describes each line, then each cell by its lines, then each column."""

    lines: Tensor

    def __init__(self, spaces: Spaces, channels: int = 16, hidden: int = 64) -> None:
        super().__init__()
        self._layout = spaces.observation
        in_line = torch.zeros(len(LINES), ROWS * COLUMNS).scatter(1, torch.tensor(LINES), 1)
        self.register_buffer("lines", in_line, persistent=False)
        self.line = nn.Linear(3, channels)
        nn.init.uniform_(self.line.bias, -2, 1)  # Some channels then answer only to fuller lines.
        self.column = nn.Sequential(nn.Linear(_CELLS * channels + 1, hidden), nn.ReLU())
        self.own, self.board = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden)
        self.actor = nn.Linear(hidden, 1)
        nn.init.zeros_(self.actor.weight)
        self.critic = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, 1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        discs = self._layout.unflatten(features)["observation"]  # [B, row from the top, column, 2]
        heights = discs.sum((1, 3))[:, None, :, None]
        above = torch.arange(ROWS - 1, -1, -1, device=discs.device)[:, None, None] - heights
        planes = torch.cat([discs, (above == 0).float()], 3)  # ours, theirs, and free to take
        lines = self.line(self.lines @ planes.flatten(1, 2)).relu()
        cells = (self.lines.T @ lines).unflatten(1, (ROWS, COLUMNS)) / 4
        rows = ROWS - 1 - heights.long() - torch.arange(_CELLS, device=discs.device)[:, None, None]
        free = cells.gather(1, rows.clamp(min=0).expand(-1, -1, -1, cells.shape[3])) * (rows >= 0)
        columns = self.column(torch.cat([free.transpose(1, 2).flatten(2), heights[:, 0] / ROWS], 2))
        board = columns.amax(1)
        logits = self.actor((self.own(columns) + self.board(board)[:, None]).relu())
        return logits[..., 0], self.critic(board)[:, 0]
