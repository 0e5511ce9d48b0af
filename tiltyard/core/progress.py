"""Progress reports from slow work before a run's first update, for whoever listens."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")

SECONDS_BETWEEN = 1.0  # Work that takes less than this says nothing.

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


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
