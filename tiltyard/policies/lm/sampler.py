"""The choice of each next token from the model's logits."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from tiltyard.core.errors import Cancelled, RunFailed
from tiltyard.core.payloads import Array


class TokenSampler:
    """Samples one batch of completions, and keeps their ids and log-probabilities.

    Only the temperature shapes the distribution. A row at temperature 0 takes the likeliest token.
    """

    def __init__(
        self,
        temperatures: Sequence[float],
        limits: Sequence[int],
        end_ids: Collection[int],
        rng: np.random.Generator,
        cancelled: Callable[[], bool],
    ) -> None:
        self._temperatures = np.array(temperatures, np.float32)
        self._limits = np.array(limits)
        self._end_ids = list(end_ids)
        self._cancelled = cancelled
        self.max_new_tokens = max(limits)
        # These are drawn beforehand, so that a row's text does not depend on when the others end.
        self._draws = rng.random((len(limits), self.max_new_tokens), np.float32)
        self._tokens = np.zeros(self._draws.shape, np.int64)
        self._log_probs = np.zeros(self._draws.shape, np.float32)
        self._lengths = np.zeros(len(limits), int)
        self.active = np.ones(len(limits), bool)

    def sample(self, logits: Tensor, rows: Array) -> Array:
        """Return the next token of each of these active rows, given logits [rows, vocabulary]."""
        if self._cancelled():
            raise Cancelled
        step, temperatures = self._lengths[rows[0]], self._temperatures[rows]
        scales, draws, greedy = (
            torch.as_tensor(array, device=logits.device)[:, None]
            for array in (
                np.where(temperatures, temperatures, 1),
                self._draws[rows, step],
                temperatures == 0,
            )
        )
        log_probs = (logits.float() / scales).log_softmax(1)
        if temperatures.any():
            sums = log_probs.exp().cumsum(1)
            chosen = torch.searchsorted(sums, (1 - draws) * sums[:, -1:])
        if not temperatures.all():
            likeliest = log_probs.argmax(1, keepdim=True)
            chosen = likeliest.where(greedy, chosen) if temperatures.any() else likeliest
        chosen = chosen.clamp(max=logits.shape[1] - 1)
        tokens = chosen[:, 0].cpu().numpy()
        self._tokens[rows, step] = tokens
        self._log_probs[rows, step] = log_probs.gather(1, chosen)[:, 0].cpu().numpy()
        if np.isnan(self._log_probs[rows, step]).any():
            raise RunFailed("The model's logits are NaN. Lower policy.lr, or try another dtype.")
        self._lengths[rows] += 1
        self.active[rows] = (step + 1 < self._limits[rows]) & ~np.isin(tokens, self._end_ids)
        return tokens

    def result(self, row: int) -> tuple[Array, Array]:
        """Return a row's ids, with the end token, and their log-probabilities."""
        length = self._lengths[row]
        return self._tokens[row, :length].copy(), self._log_probs[row, :length].copy()
