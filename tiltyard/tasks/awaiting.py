"""Users' async functions run on one event loop, which lasts as long as the process.

A semaphore, a lock or a client's connections in a user's module belong to the first loop that
uses them, and fail on any other.
"""

import asyncio
import atexit
import inspect
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

_lock = threading.Lock()  # Roles in one process take turns with the loop.


def awaited(results: Sequence[Any]) -> list[Any]:
    """Return the results, with those that are awaitable awaited side by side."""
    if not any(map(inspect.isawaitable, results)):
        return list(results)
    if not _has_a_running_loop():
        return _run(results)  # on this thread, where the function's alarm signals work
    with ThreadPoolExecutor(1) as pool:  # A notebook's own loop occupies this thread.
        return pool.submit(_run, results).result()


def _has_a_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@cache
def _runner() -> asyncio.Runner:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner


def _run(results: Sequence[Any]) -> list[Any]:
    with _lock:
        return _runner().run(_gathered(results))


async def _gathered(results: Sequence[Any]) -> list[Any]:
    tasks = [asyncio.ensure_future(_value(result)) for result in results]
    try:
        return list(await asyncio.gather(*tasks))
    finally:  # After a failure the others must not wake up in the next call.
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _value(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
