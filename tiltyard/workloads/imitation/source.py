"""What every source of demonstrations gives: the steps, and what it knows of their environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.trees import Space, assemble, leaves, pick

CHUNK_FEATURES = 2**22  # A source gives about so many numbers at a time.


@dataclass(frozen=True)
class Steps:
    """Some demonstrated steps in the environment's own units, batched as a vector's are."""

    observations: Any
    actions: Any
    masks: Any  # This is None if the source has none.
    episodes: Array  # [steps], numbered from 0 over the whole source
    place: Callable[[int], str]  # This names one of the steps for a message.


class Source(ABC):
    """A file or a data set of demonstrations. Opening it reads only its description."""

    spaces: Spaces | None = None  # The steps were recorded in these, if it says.
    # These dotted keys make its environment. They are somebody else's, and may name programs.
    keys: Mapping[str, Any] = {}
    total_steps: int | None = None

    @abstractmethod
    def read(self, spaces: Spaces) -> Iterator[Steps]:
        """Yield all the steps, a few at a time, with the fields that these spaces have."""


def chunk_steps(spaces: Spaces) -> int:
    """Return how many steps to read at a time."""
    return max(1, CHUNK_FEATURES // max(64, spaces.observation.size + spaces.action.size))


def rows_of(batch: Any, space: Space, rows: slice) -> Any:
    """Return some rows of a batch that is nested as the space is."""
    return assemble(space, (np.asarray(pick(batch, path))[rows] for path, _ in leaves(space)))


def printable(text: object, length: int = 200) -> str:
    """Shorten a file's own text, and spell out all that a terminal might act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text)[:length])
