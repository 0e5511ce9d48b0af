"""The folders of an RLlib checkpoint, and the one place where their pickles are loaded.

Only files are read. Restoring an `Algorithm` would start a Ray, and make its environments.
"""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput
from tiltyard.core.references import add_deferred_folders
from tiltyard.runs.paths import CONSTRUCTOR, RLLIB_PREFIX, STATES

_MODULES = Path("learner_group/learner/rl_module")
_ONLY_MODULE = "default_policy"


@dataclass(frozen=True)
class Part:
    """One `Checkpointable`: how it was constructed, and where its state is."""

    folder: Path
    kind: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = unpickle(folder / CONSTRUCTOR)
        match stored:
            case {"class": type() as kind, "ctor_args_and_kwargs": (arguments, keywords)}:
                return cls(folder, kind, tuple(arguments), keywords)
        raise BadInput(f"{folder / CONSTRUCTOR} is not as RLlib writes it.")


def unpickle(path: Path) -> Any:
    if not path.is_file():
        is_msgpack = path.with_suffix(".msgpack").is_file()
        advice = "Save it without use_msgpack." if is_msgpack else "Copy the whole checkpoint."
        raise BadInput(f"{path} is missing. {advice}")
    add_deferred_folders()  # A pickle may name the user's modules.
    try:
        return pickle.loads(path.read_bytes())
    except ModuleNotFoundError as error:
        raise BadInput(
            f"{path} needs the module {error.name}. Install it, or give its folder as python_path."
        ) from None
    except Exception as error:
        raise BadInput(
            f"{path} cannot be loaded ({type(error).__name__}: {error}). It is damaged, or from "
            "another version of Python or Ray."
        ) from None


def locate(folder: Path) -> tuple[Path | None, Path]:
    """The algorithm's folder, if there is one, and the module's.

    A module inside an algorithm's checkpoint means nothing without that one's connectors.
    """
    if not (folder / CONSTRUCTOR).is_file():
        raise _not_a_checkpoint(folder)
    inside = (_MODULES / _ONLY_MODULE).parts
    for depth in range(len(inside) + 1):
        root = Path(*folder.parts[: len(folder.parts) - depth])
        is_within = folder == root.joinpath(*inside[:depth])
        if is_within and (root / _MODULES).is_dir() and (root / CONSTRUCTOR).is_file():
            return root, _only_module(root / _MODULES)
    return None, _only_module(folder) if (folder / _ONLY_MODULE).is_dir() else folder


def _not_a_checkpoint(folder: Path) -> BadInput:
    if any((folder / name).exists() for name in STATES):
        return BadInput(f"{folder} is from RLlib's old API stack, which has no RLModule.")
    below = sorted(folder.glob(f"checkpoint_*/{CONSTRUCTOR}"))  # as in a Tune trial's folder
    hint = f" Did you mean {RLLIB_PREFIX}{below[-1].parent}?" if below else ""
    return BadInput(f"{folder} is no RLlib checkpoint: it has no {CONSTRUCTOR}.{hint}")


def _only_module(folder: Path) -> Path:
    names = sorted(path.parent.name for path in folder.glob(f"*/{CONSTRUCTOR}"))
    if names != [_ONLY_MODULE]:
        raise BadInput(
            f"{folder} is multi-agent, with the modules {', '.join(names)}. A run has one agent."
        )
    return folder / _ONLY_MODULE
