"""The config of a language model's run."""

from collections.abc import Mapping
from typing import Any

from pydantic import SerializeAsAny

from tiltyard.actors.text import TextCollectConfig, TextEvalConfig
from tiltyard.loop.config import RunConfig
from tiltyard.policies.lm.config import TextConfig
from tiltyard.tasks.config import TaskConfig


class TextRun(RunConfig):
    """The config of a language model that learns from a task's data."""

    task: TaskConfig
    policy: SerializeAsAny[TextConfig]
    collect: TextCollectConfig
    eval: TextEvalConfig

    subject = "task"
    prefers_gpu = True

    @classmethod
    def scoring_keys(cls, values: Mapping[str, Any]) -> list[Any]:
        # With a digest of the held-out rows, moved data is the same task and edited data is not.
        has_digest = values["task"].get("digest")
        ignored = ("timeout", "data", "eval_data") if has_digest else ("timeout", "digest")
        task = {key: value for key, value in values["task"].items() if key not in ignored}
        return [task, values["eval"]["episodes"], values["policy"]["max_new_tokens"]]

    @property
    def references(self) -> list[str]:
        return [*self.task.references, *super().references]
