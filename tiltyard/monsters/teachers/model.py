"""A teacher's model, opened when first needed, behind a cache that processes can share."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from functools import cached_property

from tiltyard.core.errors import Cancelled, require_extra
from tiltyard.monsters.teachers.questions import Question, TeacherAnswer, TeachersConfig
from tiltyard.tasks.answer_cache import AnswerCache, folder_fingerprint


class TeacherModel:
    """The local or served model of one of the teachers' roles."""

    def __init__(
        self, teachers: TeachersConfig, role: str, cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self._config, self._section = teachers.of(role), f"teachers.{role}"
        self._cache = AnswerCache(teachers.cache)
        self._cancelled = cancelled
        names = self._config.model, self._config.adapter
        versions = map(folder_fingerprint, names)
        self._identity = [*names, *versions, self._config.url, self._config.temperature]

    @cached_property
    def _answer(self) -> Callable[[Question], TeacherAnswer]:
        if self._config.url:
            require_extra("text", "openai")
            from tiltyard.monsters.teachers.served import ServedModel

            return ServedModel(self._config, self._section).answer
        from tiltyard.monsters.teachers.local import LocalModel

        return LocalModel(self._config, self._section).answer

    def ask(self, questions: Sequence[Question]) -> list[str]:
        """Return each question's answer, from the cache where it is there."""
        keys = [[self._identity, astuple(question)] for question in questions]
        texts = list(map(self._cache.get, keys))
        missing = [index for index, text in enumerate(texts) if not text]
        batch_size = self._config.concurrency if self._config.url else 1
        with ThreadPoolExecutor(batch_size) as threads:
            for first in range(0, len(missing), batch_size):
                if self._cancelled():
                    raise Cancelled
                batch = missing[first : first + batch_size]
                asked = [questions[index] for index in batch]
                answers = (threads.map if len(asked) > 1 else map)(self._answer, asked)
                for index, answer in zip(batch, answers, strict=True):
                    texts[index] = answer.text
                    if answer.is_whole:
                        self._cache.put(keys[index], answer.text)
        return [str(text or "") for text in texts]


def open_teacher(
    teachers: TeachersConfig, role: str, cancelled: Callable[[], bool] = lambda: False
) -> TeacherModel | None:
    """Return a role's model, or None if the config names none."""
    return TeacherModel(teachers, role, cancelled) if teachers.of(role).model else None
