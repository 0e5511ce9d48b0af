"""A cache that lasts for one block.

Each stage is planned twice, to check it and to run it, but its data should be read only once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_results: ContextVar[dict[str, Any] | None] = ContextVar("results", default=None)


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
