"""Texts as unit vectors, by a sentence-embedding model."""

from collections.abc import Sequence

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.lore.pretrained import load_pretrained

DEFAULT, NONE = "sentence-transformers/all-MiniLM-L6-v2", "none"
_MOST_TOKENS, _AT_ONCE = 256, 32
_WITHOUT_ONE = f"A store made with --embedder {NONE} searches by keyword alone, and needs no model."


def embed(name: str, texts: Sequence[str], advice: str = _WITHOUT_ONE) -> Array:
    """The mean over each text's tokens, as sentence-transformers pools these models."""
    import torch

    failure = f"The embedding model {name} cannot be loaded. {advice}".strip()
    tokenizer, model = load_pretrained(name, "AutoModel", failure)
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
