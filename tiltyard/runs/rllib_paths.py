"""RLlib's checkpoints are pickles, which run code as they load. So naming one takes a prefix."""

import os
from pathlib import Path

from tiltyard.core.errors import BadInput

RLLIB_PREFIX = "rllib:"
CONSTRUCTOR = "class_and_ctor_args.pkl"  # in the folder of each part of a checkpoint
STATES = ("algorithm_state.pkl", "policy_state.pkl")  # the old API stack has only these


def rllib_folder(name: str | os.PathLike[str]) -> Path | None:
    """The PATH of `rllib:PATH`. None for any other name, unless it is one that lacks its prefix."""
    text = os.fspath(name)
    if not text.startswith(RLLIB_PREFIX):
        _refuse_pickles(text)
        return None
    if "://" in text or text == RLLIB_PREFIX:
        raise BadInput(
            f"{text} should name a folder on this machine, as in {RLLIB_PREFIX}checkpoint."
        )
    return Path(text.removeprefix(RLLIB_PREFIX)).expanduser().absolute()


def _refuse_pickles(text: str) -> None:
    path = os.path.expanduser(text)  # noqa: PTH111 - it may be no path at all
    if any(os.path.isfile(f"{path}/{name}") for name in (CONSTRUCTOR, *STATES)):  # noqa: PTH113
        raise BadInput(
            f"{text} is an RLlib checkpoint. That is a pickle, which can run any code as it "
            f"loads. If you trust it, write {RLLIB_PREFIX}{text}"
        )
