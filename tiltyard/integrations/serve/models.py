"""Answers a batch of requests, each with the model of its family."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.workloads.artefact import ModelLoader
from tiltyard.workloads.serving import RequestBody, ServedModel


class Models:
    """A server's models, by family. A bad request is refused alone, and the others are answered."""

    def __init__(self, load: ModelLoader) -> None:
        self._models = load()
        self.device = next(iter(self._models.values())).device

    def __call__(
        self, requests: Sequence[tuple[str, RequestBody]]
    ) -> list[dict[str, Any] | Exception]:
        answers: list[Any] = [None] * len(requests)
        groups = defaultdict[tuple[str, str], dict[int, Any]](dict)
        for place, (route, body) in enumerate(requests):
            try:
                family = self._family(body.get("family"))
                read = self._models[family].read(route, body)
                groups[family, route][place] = read
            except BadInput as error:
                answers[place] = error
            except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
                answers[place] = BadInput(f"The request cannot be read: {error!a:.200}")
        for (family, route), group in groups.items():
            own = _answer_batch(self._models[family], route, list(group.values()))
            for place, answer in zip(group, own, strict=True):
                answers[place] = answer
        return answers

    def _family(self, name: object) -> str:
        if name is None and len(self._models) == 1:
            return next(iter(self._models))
        if (family := str(name).lower()[:80]) not in self._models:
            raise unknown_name("family", family, filter(None, self._models))
        return family


def _answer_batch(model: ServedModel, route: str, requests: list[Any]) -> list[Any]:
    """Answer the requests together. Should the model fail, each is tried alone."""
    try:
        return model.answer(route, requests)
    except Exception as error:
        if len(requests) == 1:
            return [error]
    return [_answer_batch(model, route, [request])[0] for request in requests]
