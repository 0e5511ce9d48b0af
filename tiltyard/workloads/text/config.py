"""The config of a text run."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import SerializeAsAny

from tiltyard.actors.text import TextCollectConfig, TextEvalConfig
from tiltyard.core.references import is_reference
from tiltyard.loop.config import RunConfig
from tiltyard.policies.lm.config import TextConfig
from tiltyard.runs.samples import SamplesConfig
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.facts import Examples
from tiltyard.tasks.interface import Example
from tiltyard.tasks.reward_config import with_scoring_options
from tiltyard.workloads.text.foreign_keys import refuse_foreign_keys


class TextRun(RunConfig):
    """The config of a language model that learns from a task's data."""

    task: TaskConfig
    policy: SerializeAsAny[TextConfig]
    collect: TextCollectConfig
    eval: TextEvalConfig
    samples: SamplesConfig

    main_section = "task"
    prefers_gpu = True

    @classmethod
    def _refuse_foreign_keys(cls, unknown: Mapping[str, Any]) -> None:
        refuse_foreign_keys(unknown)

    @classmethod
    def scoring_keys(cls, values: Mapping[str, Any]) -> list[Any]:
        # With a digest of the held-out rows, moved data is the same task and edited data is not.
        has_digest = values["task"].get("digest")
        ignored = ("timeout", "data", "eval_data") if has_digest else ("timeout", "digest")
        stored = with_scoring_options(values["task"])
        # A run from before these keys were added must not lose its best score.
        unused = [key for key in ("tools", "env") if not stored.get(key)]
        unused += ["concurrency", *["max_result_chars"] * (len(unused) == 2)]
        task = {key: value for key, value in stored.items() if key not in (*ignored, *unused)}
        return [task, values["eval"]["episodes"], values["policy"]["max_new_tokens"]]

    @property
    def references(self) -> list[str]:
        named = [value for _, value in self.policy if isinstance(value, str)]
        return [*self.task.references, *filter(is_reference, named), *self.callbacks]


def with_tool_fallback(config: TextRun, *data: Sequence[Example]) -> TextRun:
    """Turn `policy.tool_fallback` on if the task or the data has tools, unless it is given."""
    in_data = (Examples.of(examples).facts["has_tools"].any() for examples in data)
    if config.policy.tool_fallback is None and (config.task.tools or any(in_data)):
        return config.changed("policy", tool_fallback=True)
    return config
