"""A cache of a model's answers on the disk, which processes and runs can share."""

import hashlib
import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

_SHARDS = 256  # An answer's folder is named by the first byte of its key.
_ANSWER_FILES = "[0-9a-f]" * 62 + ".json"


class AnswerCache:
    """A folder with a file for each question's answer. Both must be JSON values."""

    def __init__(self, folder: str | None, max_answers: int | None = None) -> None:
        """With `max_answers`, the oldest answers go once there are about so many."""
        self._folder = Path(folder).expanduser() if folder else None
        self._max_answers = max_answers

    def _path(self, question: Any) -> Path | None:
        key = hashlib.sha256(json.dumps(question).encode()).hexdigest()
        return self._folder and self._folder / key[:2] / f"{key[2:]}.json"

    def get(self, question: Any) -> Any:
        """Return a question's stored answer, or None."""
        with suppress(OSError, ValueError):
            return json.loads(path.read_bytes()) if (path := self._path(question)) else None
        return None

    def put(self, question: Any, answer: Any) -> None:
        """Store a question's answer, unless the cache is off."""
        if not (path := self._path(question)):
            return
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        with suppress(OSError):  # A cache that cannot be written costs only time.
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_text(json.dumps(answer))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            if self._max_answers:
                _keep_newest(path.parent, max(1, self._max_answers // _SHARDS))


def _keep_newest(shard: Path, count: int) -> None:
    if len(files := list(shard.glob(_ANSWER_FILES))) > count:
        for file in sorted(files, key=lambda file: file.stat().st_mtime_ns)[:-count]:
            file.unlink(missing_ok=True)


def folder_fingerprint(name: str | None) -> list[tuple[str, int]]:
    """List a model folder's files with their times, which change when it is trained again."""
    files = sorted(Path(name).iterdir()) if name and os.path.isdir(name) else []  # noqa: PTH112
    return [(file.name, file.stat().st_mtime_ns) for file in files]
