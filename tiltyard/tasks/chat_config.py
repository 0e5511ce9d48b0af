"""The keys that name a model behind an OpenAI-compatible URL, for a judge or a teacher."""

import json
import os
import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput


class ChatServerConfig(Section):
    """The keys that say which model to ask, and how to reach its server."""

    model: str | None = None
    url: str | None = None
    key_variable: str = "TILTYARD_API_KEY"  # It names a variable, so that no run stores the key.
    temperature: float | None = Field(None, ge=0, le=2)
    timeout: float = Field(120, gt=0, le=86_400)  # seconds for one answer
    retries: int = Field(4, ge=0, le=100)
    concurrency: int = Field(8, ge=1, le=1024)  # requests at once from each role

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if not self.url:
            return self
        if not self.model:
            raise ValueError("needs a model beside its url")
        check_url(self.url, self.key_variable)
        return self


def check_url(url: str, key_variable: str) -> None:
    """Raise `ValueError`, as a section's validator does, unless it is a plain HTTP address."""
    address = urlsplit(url)
    # urlsplit skips control characters, which would hide an address from the approval gate.
    has_scheme = re.match(r" *https?://", url, re.IGNORECASE | re.ASCII)
    if not (has_scheme and address.hostname) or address.port == 0:
        raise ValueError("needs a url such as http://127.0.0.1:8000/v1")
    if address.password:
        raise ValueError(f"takes its key from the variable {key_variable}, not its url")


def read_key(variable: str) -> str:
    """Return the API key in an environment variable, or nothing if that is not set."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"The key in {variable} must be one line of ASCII.")
    return key


def hide_key(text: str, key: str) -> str:
    """Return a server's words without the key, which some servers repeat."""
    return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "***", text) if key else text


def quote_without_key(message: str, key: str) -> str:
    """Quote the start of a server's message, with control characters spelled out."""
    return json.dumps(hide_key(message, key)[:300])
