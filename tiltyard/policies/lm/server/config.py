"""The `collect.sampler.*` keys."""

from pathlib import PurePosixPath
from typing import Self

from pydantic import Field, model_validator

from tiltyard.core.config import Section
from tiltyard.tasks.chat_config import check_url


class SamplerConfig(Section):
    """The keys that name a sampling server, and the folder from which it reads adapters."""

    url: str | None = None
    key_variable: str = "VLLM_API_KEY"  # A judge's key is not for this server.
    folder: str | None = None  # None is this machine's temporary folder.
    server_folder: str | None = None  # the same folder, as the server names it
    concurrency: int = Field(256, ge=1, le=16_384)  # requests at once from each collector
    timeout: float = Field(1800, gt=0, le=86_400)  # seconds for one completion
    wait: float = Field(600, ge=0, le=86_400)  # seconds for a server that has gone away
    max_gap: float | None = Field(0.5, gt=0)  # None skips the comparison at the start.

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        if self.url:
            check_url(self.url, self.key_variable)
        if self.folder and "://" in self.folder:
            raise ValueError("needs a folder on a disk, since the server reads adapters from there")
        if self.server_folder and not self.folder:
            raise ValueError("needs a folder beside its server_folder")
        if self.server_folder and not PurePosixPath(self.server_folder).is_absolute():
            raise ValueError("needs a server_folder that begins with /")
        return self
