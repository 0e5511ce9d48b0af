"""Keeps Ray from printing what a run says for itself, or has no cause to say."""

import logging
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

_NOTICES = (
    "A worker died or was killed",  # the run names the role, and what it does about it
    "worker processes have been started on node",  # again for every two actors
    "Raylet is terminated",  # with twenty lines of its statistics
)


def hush_unread_errors() -> None:
    """Of our roles alone: a call that was cut short, or the other half of a pair."""
    logging.getLogger("ray._private.worker").addFilter(_is_not_ours)


def _is_not_ours(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    return not (message.startswith("Unhandled error") and "tiltyard/cluster/worker.py" in message)


def hushing_notices() -> AbstractContextManager[Any]:
    """Only where every actor is ours, since these do not say whose they are about."""
    from ray._private import worker

    show = worker.print_to_stdstream

    def show_the_rest(data: Any, ignore_prefix: bool) -> None:
        if not any(notice in line for line in data["lines"] for notice in _NOTICES):
            show(data, ignore_prefix)

    return mock.patch.object(worker, "print_to_stdstream", show_the_rest)
