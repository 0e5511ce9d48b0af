"""The numbers in `info` at an episode's end, as metrics."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from tiltyard.core.payloads import Tally
from tiltyard.core.spaces.actions import MASK_KEY

MOST_NAMES, MOST_DEPTH, LONGEST_NAME = 100, 4, 100
_MOST_ENTRIES = 1000  # that are looked at in one info

_MetricNames = Mapping[str, str]  # from keys of `info` to a built-in environment's metrics


class InfoTally:
    """The means of the numbers in `info`. A name that has been seen stays, even with no value."""

    def __init__(self, declared: _MetricNames) -> None:
        self._declared = declared
        self._names = dict.fromkeys(declared.values())
        self._tally = Tally(self._names)

    def add(self, info: Any) -> None:
        """Count the numbers in one info, under `info/KEY` unless a name is declared for the key."""
        for key, value in islice(_entries(info, "", MOST_DEPTH), _MOST_ENTRIES):
            name = self._declared.get(key, f"info/{key}")
            has_room = name in self._names or len(self._names) < MOST_NAMES
            if has_room and len(key) <= LONGEST_NAME and (number := _number(value)) is not None:
                self._names[name] = None
                self._tally.add({name: number})

    def add_named(self, values: Mapping[str, Any]) -> None:
        """Count values under exactly these names."""
        self._tally.add({name: _number(value) for name, value in values.items()})

    def take(self) -> Tally:
        """Return what has been counted, and start again."""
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


def info_of_env(info: Mapping[Any, Any], env: int, count: int) -> dict[Any, Any]:
    """Return one environment's part of a vector info, where `_key` says which ones gave `key`."""
    own: dict[Any, Any] = {}
    for key, values in info.items():
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][env]):
            continue
        if isinstance(values, Mapping):
            own[key] = info_of_env(values, env, count)
        elif isinstance(values, list | tuple) or np.ndim(values):
            own[key] = values[env] if len(values) == count else None
        else:
            own[key] = values
    return own
