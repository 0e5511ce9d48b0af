"""Texts as unit vectors, by a sentence-embedding model."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.extras import require
from tiltyard.core.payloads import Array

DEFAULT, NONE = "sentence-transformers/all-MiniLM-L6-v2", "none"
_MOST_TOKENS, _AT_ONCE = 256, 32


def embed(name: str, texts: Sequence[str]) -> Array:
    """The mean over each text's tokens, as sentence-transformers pools these models."""
    import torch

    tokenizer, model = _load(name)
    vectors = np.zeros((len(texts), model.config.hidden_size), np.float32)
    by_length = np.argsort(list(map(len, texts)), kind="stable")  # so that little is padding
    for first in range(0, len(texts), _AT_ONCE):
        rows = by_length[first : first + _AT_ONCE]
        options = {"padding": True, "truncation": True, "max_length": _MOST_TOKENS}
        given = tokenizer([texts[row] for row in rows], return_tensors="pt", **options)
        with torch.no_grad():
            states = model(**given).last_hidden_state * given["attention_mask"][:, :, None]
        vectors[rows] = torch.nn.functional.normalize(states.sum(1)).numpy()
    return vectors


@cache
def _load(name: str) -> tuple[Any, Any]:
    require("text", "transformers")
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils import logging

    logging.disable_progress_bar()
    for is_here in (True, False):  # a copy on this machine needs no network
        try:
            return (
                AutoTokenizer.from_pretrained(name, local_files_only=is_here),
                AutoModel.from_pretrained(name, local_files_only=is_here).float().eval(),
            )
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
    raise BadInput(
        f"The embedding model {name} cannot be loaded. A store made with --embedder {NONE} "
        f"searches by keyword alone, and needs no model. {cause}"
    )
