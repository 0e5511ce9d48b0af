"""Loads the small pretrained models that search and read lore."""

import textwrap
from contextlib import suppress
from functools import cache
from typing import Any

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.monsters.lore.words import sentences


def load_pretrained(name: str, auto_class: str, failure: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model. `failure` begins the message if they cannot be had."""
    require_extra("text", "transformers")
    try:
        return _load(name, auto_class)
    except (OSError, ValueError) as error:
        cause = textwrap.shorten(" ".join(sentences(str(error))[:1]), 200)
        raise BadInput(f"{failure} {cause}") from None


@cache
def _load(name: str, auto_class: str) -> tuple[Any, Any]:
    import transformers

    transformers.utils.logging.disable_progress_bar()

    def load(is_here: bool) -> tuple[Any, Any]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=is_here)
        model = getattr(transformers, auto_class).from_pretrained(name, local_files_only=is_here)
        return tokenizer, model.float().eval()

    with suppress(OSError, ValueError):  # A copy on this machine needs no network.
        return load(is_here=True)
    return load(is_here=False)
