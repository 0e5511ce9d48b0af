"""The bodies of HTTP requests, received so that clients which stall never hold up the others."""

import asyncio
from collections.abc import AsyncIterable


class Refused(Exception):
    """A request that is answered with this status and message."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


class Bodies:
    """Each has `seconds` to arrive. With over `most_at_once` under way, the oldest is dropped."""

    def __init__(self, most_bytes: int, most_at_once: int, seconds: float = 30) -> None:
        self._most_bytes, self._most_at_once, self._seconds = most_bytes, most_at_once, seconds
        self._deadlines: dict[asyncio.Timeout, None] = {}  # the oldest first

    async def receive(self, pieces: AsyncIterable[bytes], declared_bytes: int) -> bytearray:
        self._check_size(declared_bytes)
        content, deadline = bytearray(), asyncio.timeout(self._seconds)
        try:
            async with deadline:
                self._make_room()
                self._deadlines[deadline] = None
                async for piece in pieces:
                    self._check_size(len(content) + len(piece))
                    content += piece
        except TimeoutError:
            raise Refused(408, "The request's body took too long to arrive.") from None
        finally:
            self._deadlines.pop(deadline, None)
        return content

    def _make_room(self) -> None:
        if len(self._deadlines) >= self._most_at_once:
            del self._deadlines[oldest := next(iter(self._deadlines))]
            if not oldest.expired():
                oldest.reschedule(asyncio.get_running_loop().time())

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise Refused(413, f"A request may have {self._most_bytes:,} bytes.")
