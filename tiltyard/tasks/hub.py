"""Data sets on the Hugging Face Hub: what `hf://NAME` means, its commit, and its download."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.references import HUB_PREFIX
from tiltyard.core.start_up import report
from tiltyard.tasks.arrow import Splits, explaining, import_datasets, splits_of

_OPTIONS = ("config", "split", "revision", "commit")
_NAME = re.compile(r"(?:datasets/)?(\w[\w.-]*(?:/\w[\w.-]*)?)/?(?:@(.+))?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class HubAddress:
    """The parts of `hf://NAME?config=...&split=...&revision=...`."""

    name: str
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    commit: str | None = None  # A run adds the one at which it found the revision.

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an address. Nothing is unquoted, since a split such as `a[:5%]+b` means itself."""
        path, _, query = text.removeprefix(HUB_PREFIX).partition("?")
        if not (named := _NAME.fullmatch(path)):
            raise BadInput(
                f"{text} should name a whole data set on the Hub, as in "
                "hf://openai/gsm8k?config=main&split=train&revision=main"
            )
        options = {"revision": named[2]} if named[2] else {}
        for key, _, value in (part.partition("=") for part in query.split("&") if part):
            if key not in _OPTIONS:
                raise BadInput(f"{text}: {unknown_name('option', key, _OPTIONS)}")
            if key in options or not value:
                raise BadInput(f"{text} should give {key} one value.")
            options[key] = value
        if "commit" in options and not _COMMIT.fullmatch(options["commit"]):
            raise BadInput(f"{text} should have 40 hex digits as its commit. Give revision=...")
        return cls(named[1], **options)

    def __str__(self) -> str:
        given = (f"{key}={value}" for key in _OPTIONS if (value := getattr(self, key)))
        return f"{HUB_PREFIX}{self.name}?{'&'.join(given)}".removesuffix("?")

    @property
    def unpinned(self) -> Self:
        """The address as the user gave it."""
        return replace(self, commit=None)

    def pinned(self) -> Self:
        """Return the address with the commit that its revision stands for now."""
        if self.commit or _COMMIT.fullmatch(self.revision or ""):
            return replace(self, commit=self.commit or self.revision)
        with self._library() as datasets:
            from huggingface_hub import HfApi

            if datasets.config.HF_HUB_OFFLINE and not self.revision:
                cached = datasets.load_dataset_builder(self._path, self.config)
                return replace(self, commit=Path(cached.cache_dir).name)
            hub = HfApi(datasets.config.HF_ENDPOINT)
            found = hub.dataset_info(self.name, revision=self.revision, timeout=60)
            return replace(self, commit=found.sha)

    def open(self) -> Splits:
        """Download the data set into the library's cache unless it is there, and map it."""
        commit = self.pinned().commit
        report(f"Fetching {self.unpinned}")
        with self._library() as datasets:
            builder = datasets.load_dataset_builder(self._path, self.config, revision=commit)
            # Without the Hub, the library takes whichever commit it has cached last.
            if Path(builder.cache_dir).name != commit:
                raise BadInput(
                    f"The Hub cannot be reached, and the newest copy of {self.unpinned} in the "
                    f"cache is not of the commit {commit}."
                )
            builder.download_and_prepare()
            return splits_of(builder.as_dataset(self.split), str(self.unpinned))

    @property
    def _path(self) -> str:
        return f"{HUB_PREFIX}datasets/{self.name}"  # A local folder would shadow the bare name.

    @contextmanager
    def _library(self) -> Iterator[Any]:
        """The library would count the download at a fixed host, even with a private HF_ENDPOINT."""
        datasets = import_datasets()
        config = datasets.config
        counts, config.HF_UPDATE_DOWNLOAD_COUNTS = config.HF_UPDATE_DOWNLOAD_COUNTS, False
        try:
            with explaining(f"{self.unpinned} cannot be loaded from the Hugging Face Hub"):
                yield datasets
        finally:
            config.HF_UPDATE_DOWNLOAD_COUNTS = counts
