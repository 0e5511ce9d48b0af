"""The token of a port, and the handshake in which both ends prove that they know it."""

import hmac
import os
import re
import secrets
import struct
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from tiltyard.core.errors import BadInput
from tiltyard.core.machine import config_folder
from tiltyard.core.text_files import read_text
from tiltyard.monsters.game.protocol import VERSION, pack_block, pack_ints

TOKEN_VARIABLE = "TILTYARD_GAME_TOKEN"
GREETING = b"TILTYARD" + pack_ints(VERSION)  # Tiltyard's challenge follows it.
CHALLENGE_BYTES = 32
LARGEST_HANDSHAKE = 1024
# Whoever overhears a handshake can try tokens against it at leisure, so a short one is refused.
_TOKEN = re.compile(r"[!-~]{16,1024}")
_INTRODUCTION = struct.Struct("<32s32sII")


class Token(NamedTuple):
    """The secret that games must know, and where a user finds it."""

    secret: bytes
    origin: str

    def __repr__(self) -> str:
        return f"Token(in {self.origin})"

    @classmethod
    def find(cls) -> Self:
        """Read the user's own token, or else the one in their file, which is made on first use."""
        text, origin = os.environ.get(TOKEN_VARIABLE, "").strip(), TOKEN_VARIABLE
        if not text:
            path = config_folder() / "game-token"
            if not path.exists():
                _write_new_token(path)
            text, origin = read_text(path).strip(), str(path)
        if not _TOKEN.fullmatch(text):
            raise BadInput(
                f"The token in {origin} should be 16 to 1,024 ASCII characters, with no spaces."
            )
        return cls(text.encode(), origin)


def _write_new_token(path: Path) -> None:
    """Link a private file into place, so that two runs that start together get the same token."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            print(secrets.token_hex(16), file=file, flush=True)
            os.link(file.name, path)
    except OSError as error:
        raise BadInput(
            f"Cannot write a token to {path}: {error.strerror}. Give one as {TOKEN_VARIABLE}."
        ) from None


def proof(secret: bytes, speaker: bytes, greeting: bytes, challenge: bytes) -> bytes:
    """Return what `speaker` sends to show that it knows the secret, given both challenges."""
    return hmac.digest(secret, speaker + greeting[-CHALLENGE_BYTES:] + challenge, "sha256")


class Introduction(NamedTuple):
    """The answer to Tiltyard's greeting, from a game or from one of the run's own processes."""

    challenge: bytes
    proof: bytes
    fights: int  # the most that a game hosts, or the number that a process wants
    name: str

    @classmethod
    def make(cls, secret: bytes, greeting: bytes, fights: int, name: str = "") -> Self:
        """Return the answer of one who knows the secret."""
        challenge = secrets.token_bytes(CHALLENGE_BYTES)
        return cls(challenge, proof(secret, b"game", greeting, challenge), fights, name)

    @classmethod
    def unpack(cls, content: bytes) -> Self:
        """Read an answer, or raise `struct.error`."""
        challenge, given, fights, size = _INTRODUCTION.unpack_from(content)
        name = content[_INTRODUCTION.size :][:size].decode(errors="replace")
        return cls(challenge, given, fights, "".join(filter(str.isprintable, name))[:100])

    def pack(self) -> bytes:
        """Return the answer as it is sent."""
        return self.challenge + self.proof + pack_ints(self.fights) + pack_block(self.name.encode())

    def proves(self, secret: bytes, greeting: bytes) -> bool:
        """Return, in constant time, whether its sender knows the secret."""
        return hmac.compare_digest(self.proof, proof(secret, b"game", greeting, self.challenge))

    def welcome(self, secret: bytes, greeting: bytes) -> bytes:
        """Return Tiltyard's reply to an answer that it accepts."""
        return pack_ints(0) + proof(secret, b"tiltyard", greeting, self.challenge)
