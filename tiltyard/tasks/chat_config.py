"""The keys that name a model behind an OpenAI-compatible URL, for a judge or a teacher."""

import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from tiltyard.core.config import Section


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
        address = urlsplit(self.url)
        # urlsplit skips control characters, which would hide an address from the approval gate.
        has_scheme = re.match(r" *https?://", self.url, re.IGNORECASE | re.ASCII)
        if not (has_scheme and address.hostname) or address.port == 0:
            raise ValueError("needs a url such as http://127.0.0.1:8000/v1")
        if address.password:
            raise ValueError(f"takes its key from the variable {self.key_variable}, not its url")
        return self
