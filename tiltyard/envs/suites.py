"""The suites whose ids work by name: ALE, MiniGrid and MinAtar. Each is imported on first use."""

import importlib
import re
from typing import NamedTuple

import gymnasium

from tiltyard.core.errors import require_extra


class _Suite(NamedTuple):
    ids: str  # a regular expression
    extra: str
    module: str
    registrar: str | None = None  # the module's function, where importing it registers nothing

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


_SUITES = (
    _Suite(r"ALE/.+|\w+NoFrameskip-v\d", "atari", "ale_py"),
    _Suite(r"(MiniGrid|BabyAI)-.+", "minigrid", "minigrid"),
    _Suite(r"MinAtar/.+", "minatar", "minatar.gym", "register_envs"),
)


def register_suite(reference: str) -> None:
    """Register the ids of the suite that `env.id` is from, if it is from one."""
    module_name, _, name = reference.rpartition(":")
    if module_name.startswith("pettingzoo."):
        require_extra("pettingzoo", "pettingzoo", "pygame")
    suite = _suite_of(name)
    if suite is None or module_name.partition(".")[0] not in ("", suite.package):
        return
    if name not in gymnasium.registry:
        require_extra(suite.extra, suite.package)
        module = importlib.import_module(suite.module)
        if suite.registrar and not any(_suite_of(known) is suite for known in gymnasium.registry):
            getattr(module, suite.registrar)()


def is_from_suite(name: str, module: str) -> bool:
    """Return whether `register_suite` finds the id, whose class is in that module."""
    suite = _suite_of(name)
    return suite is not None and module.partition(".")[0] == suite.package


def _suite_of(name: str) -> _Suite | None:
    return next((suite for suite in _SUITES if re.fullmatch(suite.ids, name)), None)
