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
from typing import Any

from tiltyard.core.errors import Cancelled
from tiltyard.monsters.teachers.questions import Question, TeacherAnswer, TeachersConfig
from tiltyard.runs.files import write_atomically


class AnswerCache:
    """Keeps a file for each question. Both the question and its answer are JSON."""

    def __init__(self, folder: str | None) -> None:
        self._folder = Path(folder).expanduser() if folder else None

    def _path(self, question: Any) -> Path | None:
        key = hashlib.sha256(json.dumps(question).encode()).hexdigest()
        return self._folder and self._folder / key[:2] / f"{key[2:]}.json"

    def recall(self, question: Any) -> Any:
        with suppress(OSError, ValueError):
            return json.loads(path.read_bytes()) if (path := self._path(question)) else None
        return None

    def keep(self, question: Any, answer: Any) -> None:
        if path := self._path(question):
            with suppress(OSError):  # a cache that cannot be written costs only time
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, json.dumps(answer), durable=False, concurrent=True)


class TeacherModel:
    def __init__(
        self, teachers: TeachersConfig, role: str, cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self._config, self._key = teachers.of(role), f"teachers.{role}"
        self._cache = AnswerCache(teachers.cache)
        self._cancelled = cancelled
        names = self._config.model, self._config.adapter
        self._identity = [
            *names,
            *map(folder_fingerprint, names),
            self._config.url,
            self._config.temperature,
        ]

    @cached_property
    def _answer(self) -> Callable[[Question], TeacherAnswer]:
        if self._config.url:
            from tiltyard.monsters.teachers.served import ServedModel

            return ServedModel(self._config, self._key).answer
        from tiltyard.monsters.teachers.local import LocalModel

        return LocalModel(self._config, self._key).answer

    def ask(self, questions: Sequence[Question]) -> list[str]:
        found = [self._cache.recall(self._asked(one)) for one in questions]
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
                    if answer.is_whole:
                        self._cache.keep(self._asked(questions[place]), answer.text)
        return [str(text or "") for text in found]

    def _asked(self, question: Question) -> list[Any]:
        return [self._identity, astuple(question)]


def open_teacher(
    teachers: TeachersConfig, role: str, cancelled: Callable[[], bool] = lambda: False
) -> TeacherModel | None:
    return TeacherModel(teachers, role, cancelled) if teachers.of(role).model else None


def folder_fingerprint(name: str | None) -> list[tuple[str, int]]:
    """A folder that has been trained again is another model."""
    files = sorted(Path(name).iterdir()) if name and os.path.isdir(name) else []  # noqa: PTH112
    return [(file.name, file.stat().st_mtime_ns) for file in files]
