"""Progress reports and a cache for the slow work before a run's first update, such as reading data.

Each stage is planned twice, to check it and to run it, but its data should be read only once.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

SECONDS_BETWEEN = 1.0  # Work that takes less than this says nothing.

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
_results: ContextVar[dict[str, Any] | None] = ContextVar("results", default=None)


@contextmanager
def progress_listener(listener: Callable[[str], None]) -> Iterator[None]:
    """Pass each line of progress inside this block to `listener`, in the working thread."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(line: str) -> None:
    """Report that some work has begun, where its progress cannot be counted."""
    if listener := _listener.get():
        listener(line)


def track_rows(items: Iterable[_Item], doing: str, total: int | None = None) -> Iterator[_Item]:
    """Yield the items, and meanwhile report lines such as `Reading d.csv: 300 of 2,000 rows`."""
    listener, reported_at = _listener.get(), time.monotonic()
    whole = "" if total is None else f" of {total:,}"
    for done, item in enumerate(items):
        if listener and time.monotonic() - reported_at >= SECONDS_BETWEEN:
            listener(f"{doing}: {done:,}{whole} rows")
            reported_at = time.monotonic()
        yield item


@contextmanager
def cache_scope() -> Iterator[None]:
    """Keep the results of `cached_in_scope` until this block ends."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def cached_in_scope(inputs: object, compute: Callable[[], _Result]) -> _Result:
    """Compute a result, or return the one kept for inputs with the same `repr`."""
    if (results := _results.get()) is None:
        return compute()
    if (key := repr(inputs)) not in results:
        results[key] = compute()
    result: _Result = results[key]
    return result
