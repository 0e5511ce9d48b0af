"""The numbers in `info` at an episode's end, as metrics."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from tiltyard.core.payloads import Tally
from tiltyard.core.spaces.actions import MASK_KEY

MOST_NAMES, MOST_DEPTH, LONGEST_NAME = 100, 4, 100
_MOST_ENTRIES = 1000  # looked at in one info

Names = Mapping[str, str]  # from keys of `info` to the metrics that a built-in environment declares


class InfoTally:
    """A name that has once been seen stays, with no value where no episode gave one."""

    def __init__(self, declared: Names) -> None:
        self._declared = declared
        self._names = dict.fromkeys(declared.values())
        self._tally = Tally(self._names)

    def add(self, info: Any) -> None:
        for key, value in islice(_entries(info, "", MOST_DEPTH), _MOST_ENTRIES):
            name = self._declared.get(key, f"info/{key}")
            has_room = name in self._names or len(self._names) < MOST_NAMES
            if has_room and len(key) <= LONGEST_NAME and (number := _number(value)) is not None:
                self._names[name] = None
                self._tally.add({name: number})

    def add_named(self, values: Mapping[str, Any]) -> None:
        """Under these very names."""
        self._tally.add({name: _number(value) for name, value in values.items()})

    def take(self) -> Tally:
        tally, self._tally = self._tally, Tally(self._names)
        return tally


def _entries(info: Any, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in info.items() if isinstance(info, Mapping) and depth else ():
        if isinstance(value, Mapping):
            yield from _entries(value, f"{prefix}{key}/", depth - 1)
        elif key != MASK_KEY and str(key).isprintable():
            yield f"{prefix}{key}", value


def _number(value: Any) -> float | None:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else None


def one_of(info: Mapping[Any, Any], env: int, count: int) -> dict[Any, Any]:
    """From a vector environment's info, where `_key` says which environments gave `key`."""
    own: dict[Any, Any] = {}
    for key, values in info.items():
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][env]):
            continue
        if isinstance(values, Mapping):
            own[key] = one_of(values, env, count)
        elif isinstance(values, list | tuple) or np.ndim(values):
            own[key] = values[env] if len(values) == count else None
        else:
            own[key] = values
    return own
