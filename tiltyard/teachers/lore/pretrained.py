"""Loads the small pretrained models that search and read lore."""

from functools import cache
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.extras import require


@cache
def load_pretrained(name: str, auto_class: str, failure: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model. `failure` begins the message if they cannot be had."""
    require("text", "transformers")
    import transformers

    transformers.utils.logging.disable_progress_bar()
    model_class = getattr(transformers, auto_class)
    for is_here in (True, False):  # A copy on this machine needs no network.
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=is_here)
            model = model_class.from_pretrained(name, local_files_only=is_here)
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
        else:
            return tokenizer, model.float().eval()
    raise BadInput(f"{failure} {cause}")
