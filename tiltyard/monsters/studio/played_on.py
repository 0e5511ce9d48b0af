"""The name of a fight that was played on from a change, which holds all that plays it again."""

import base64
import hashlib
from typing import Annotated, NamedTuple, Self

from pydantic import Field, TypeAdapter

from tiltyard.monsters.studio.recordings import Edit, Recording

Edits = Annotated[list[Edit], Field(max_length=4096)]
_Stored = tuple[Annotated[int, Field(ge=0)], str, Edits]
_STORED = TypeAdapter[_Stored](_Stored)


class PlayedOn(NamedTuple):
    tick: int
    digest: str  # of the fight that came of it, so that the name never stands for another
    edits: list[Edit]

    @classmethod
    def decoded(cls, text: str) -> Self | None:
        try:
            return cls(*_STORED.validate_json(base64.urlsafe_b64decode(text + "==")))
        except ValueError:
            return None

    def encoded(self) -> str:
        stored = _STORED.dump_json((self.tick, self.digest, self.edits), exclude_defaults=True)
        return base64.urlsafe_b64encode(stored).decode().rstrip("=")


def digest_of(recording: Recording) -> str:
    return hashlib.sha256(recording.text().encode()).hexdigest()[:12]
