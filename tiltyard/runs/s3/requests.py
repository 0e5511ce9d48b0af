"""Requests to a run on S3, where two senders cannot agree on the next number.

Each leaves its request in `inbox/` under a name of its own, and the driver numbers them.
"""

import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.runs.files import read_versioned, to_json
from tiltyard.runs.requests import FORMAT, Requests
from tiltyard.runs.store import S3Store


class S3Requests(Requests):
    """The requests of a run on S3. A sender uploads one, and the driver stores it in the mirror."""

    def __init__(self, run: S3Store, mirror: Path) -> None:
        super().__init__(mirror / "requests")
        self._inbox = run / "inbox"
        self._arrival = mirror / ".request"
        self._numbered: set[str] | None = None  # known once this process holds the run

    def add(self, changes: Mapping[str, Any]) -> None:
        if self._numbered is not None:
            super().add(changes)
            return
        request = to_json({"format": FORMAT, "settings": changes}).encode()
        self._inbox.write(f"{time.time_ns()}-{secrets.token_hex(4)}.json", request)

    def receive(self) -> None:
        """Number the new requests in `inbox/`. The earlier ones must be in the mirror already."""
        if self._numbered is None:
            self._numbered = {request.get("inbox", "") for request in self._stored_after(0)}
        for name in self._inbox.names_by_age():
            if name not in self._numbered:
                self._inbox.download(name, self._arrival)
                damaged = BadInput(f"{self._inbox / name} is not a request. Remove it.")
                request = read_versioned(self._arrival, FORMAT, damaged)
                self._store(request | {"inbox": name})
                self._numbered.add(name)
