"""A teacher's model, opened when first needed, behind a cache that processes can share."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple
from functools import cached_property
from pathlib import Path

from tiltyard.core.errors import Cancelled
from tiltyard.teachers.models.questions import Answer, Question, TeachersConfig


class CachedTeacher:
    def __init__(
        self, teachers: TeachersConfig, role: str, cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self._config, self._key = teachers.of(role), f"teachers.{role}"
        self._folder = Path(teachers.cache).expanduser() if teachers.cache else None
        self._cancelled = cancelled
        names = self._config.model, self._config.adapter
        self._identity = [*names, *map(_stamp, names), self._config.url, self._config.temperature]

    @cached_property
    def _answer(self) -> Callable[[Question], Answer]:
        if self._config.url:
            from tiltyard.teachers.models.served import ServedModel

            return ServedModel(self._config, self._key).answer
        from tiltyard.teachers.models.local import LocalModel

        return LocalModel(self._config, self._key).answer

    def ask(self, questions: Sequence[Question]) -> list[str]:
        found = list(map(self._recall, questions))
        missing = [place for place, text in enumerate(found) if not text]
        at_once = self._config.concurrency if self._config.url else 1
        with ThreadPoolExecutor(at_once) as threads:
            for first in range(0, len(missing), at_once):
                if self._cancelled():
                    raise Cancelled
                places = missing[first : first + at_once]
                asked = [questions[place] for place in places]
                answers = (threads.map if len(asked) > 1 else map)(self._answer, asked)
                for place, answer in zip(places, answers, strict=True):
                    found[place] = answer.text
                    self._keep(questions[place], answer)
        return [text or "" for text in found]

    def _path(self, question: Question) -> Path | None:
        key = hashlib.sha256(json.dumps([self._identity, astuple(question)]).encode()).hexdigest()
        return self._folder and self._folder / key[:2] / f"{key[2:]}.json"

    def _recall(self, question: Question) -> str | None:
        with suppress(OSError, ValueError):
            return str(json.loads(path.read_bytes())) if (path := self._path(question)) else None
        return None

    def _keep(self, question: Question, answer: Answer) -> None:
        if answer.is_whole and (path := self._path(question)):
            with suppress(OSError):  # a cache that cannot be written costs only time
                path.parent.mkdir(parents=True, exist_ok=True)
                partial = path.with_suffix(f".{os.getpid()}")
                partial.write_text(json.dumps(answer.text))
                partial.replace(path)


def open_teacher(
    teachers: TeachersConfig, role: str, cancelled: Callable[[], bool] = lambda: False
) -> CachedTeacher | None:
    return CachedTeacher(teachers, role, cancelled) if teachers.of(role).model else None


def _stamp(name: str | None) -> list[tuple[str, int]]:
    """A folder that has been trained again is another model."""
    files = sorted(Path(name).iterdir()) if name and os.path.isdir(name) else []  # noqa: PTH112
    return [(file.name, file.stat().st_mtime_ns) for file in files]
