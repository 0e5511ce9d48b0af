"""The tiny model of the recipe `monster`: a backbone of random weights that is never trained.

All that a monster knows is in its adapter. The vocabulary is one game's phrases, and each one's
vector is drawn from its own text. So every run, family and game has the same backbone.
"""

import hashlib
import math
import string
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tiltyard.core.payloads import Array

_END, _POSITIONS = "<end>", 1024
_LOUDNESS = 2.0  # the length of a token's vector, and so how sure the frozen output layer can be


def tiny_model(
    phrases: Sequence[str], width: int = 128, layers: int = 2, heads: int = 4
) -> tuple[Any, Any]:
    """A GPT-2 without positions: a prompt is a set of lines, and a reply follows from itself."""
    from tokenizers import AddedToken, Tokenizer, decoders, models
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    texts = list(dict.fromkeys(["?", _END, *phrases, *string.printable]))
    words = Tokenizer(models.WordLevel({text: n for n, text in enumerate(texts)}, unk_token="?"))
    words.add_tokens([AddedToken(text, normalized=False) for text in texts])
    words.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token=_END)
    shape = {"n_embd": width, "n_inner": 2 * width, "n_layer": layers, "n_head": heads}
    ids = {"vocab_size": len(texts), "bos_token_id": 1, "eos_token_id": 1}
    config = GPT2Config(n_positions=_POSITIONS, activation_function="relu", **shape, **ids)
    model = GPT2LMHeadModel(config)
    with torch.no_grad():
        for name, weight in model.transformer.h.named_parameters():
            if weight.ndim == 2:
                scale = (0.3 if "c_proj" in name else 1) / math.sqrt(len(weight))
                weight.copy_(torch.tensor(scale * _drawn(name, *weight.shape)))
        model.transformer.wpe.weight.zero_()
        model.transformer.wte.weight.copy_(torch.tensor(_vectors(texts, width)))
    return model, tokenizer


def _drawn(text: str, *shape: int) -> Array:
    """Return uniform numbers of variance 1 from a hash, which no release of a library changes."""
    content = hashlib.shake_256(text.encode()).digest(2 * math.prod(shape))
    return np.array(np.frombuffer(content, "<i2").reshape(shape) * (3**0.5 / 2**15), np.float32)


def _vectors(texts: Sequence[str], width: int) -> Array:
    """`head: a, b` is the sum of its parts, and `head: 0.4` lies on a line with its kin."""
    largest: dict[str, float] = defaultdict(lambda: 1e-9)
    for head, number in filter(None, map(_as_fact, texts)):
        largest[head] = max(largest[head], abs(number))
    vectors = []
    for text in texts:
        parts = {text: 1.0}
        head, _, rest = text.partition(": ")
        if fact := _as_fact(text):
            share = fact[1] / largest[head]
            root = math.copysign(math.sqrt(abs(share)), share)
            parts = {head: 0.5, f"{head} amount": 2 * root - 0.8, text: 0.3}
        elif rest and '"' not in text:
            items = (f"{head} {item.strip('. ')}" for item in rest.strip().split(", "))
            parts = {f"{head}{text[-1]}": 1.0} | dict.fromkeys(items, 1.0)
        vector = sum(weight * _drawn(part, width) for part, weight in parts.items())
        vectors.append(_LOUDNESS * vector / np.linalg.norm(vector))
    return np.array(vectors)


def _as_fact(text: str) -> tuple[str, float] | None:
    head, _, rest = text.partition(": ")
    try:
        return (head, number) if math.isfinite(number := float(rest)) else None
    except ValueError:
        return None
