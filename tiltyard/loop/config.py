"""A whole run's config, put together from the sections that live beside each part."""

import hashlib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, SerializeAsAny

from tiltyard.actors.collector import CollectConfig
from tiltyard.actors.curriculum import CurriculumConfig
from tiltyard.actors.evaluator import EvalConfig
from tiltyard.actors.text_collector import TextCollectConfig
from tiltyard.actors.text_evaluator import TextEvalConfig
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.references import check_not_shadowed, extend_import_path, is_unimportable
from tiltyard.envs.source import EnvConfig
from tiltyard.learner.learner import LearnerConfig
from tiltyard.loop.stopping import StopConfig
from tiltyard.monsters.rules.file import RuleFile, RulesConfig
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.registry import policy_config_type, read_policy_config
from tiltyard.runs.checkpoints import CheckpointConfig
from tiltyard.runs.targets import Target
from tiltyard.tasks.config import TaskConfig

GAMES = ("tiltyard/Arena", "tiltyard/Game")


class _ImportPath(Section):
    python_path: tuple[str, ...] = ()


def import_path_of(values: Mapping[str, Any]) -> tuple[str, ...]:
    return _ImportPath.read({"python_path": values.get("python_path", ())}, "").python_path


def without_aws(values: Mapping[str, Any]) -> dict[str, Any]:
    """`aws.*` says where a recipe runs, and nothing of how."""
    return {key: value for key, value in values.items() if key != "aws"}


class RunConfig(Section):
    seed: int = Field(0, ge=0, lt=2**63)
    init: str | None = None
    python_path: tuple[str, ...] = ()  # folders that hold the user's own modules
    policy: SerializeAsAny[PolicyConfig]
    collect: CollectConfig
    learner: LearnerConfig
    eval: EvalConfig | TextEvalConfig
    checkpoint: CheckpointConfig
    stop: StopConfig
    targets: dict[str, Target | None] = Field({})

    subject: ClassVar[str]  # the section that says what is to be learned

    @staticmethod
    def build(values: Mapping[str, Any]) -> "RunConfig":
        """Imports the policy that `values` names, since that says which keys exist."""
        values = without_aws(values)
        extend_import_path(import_path_of(values))
        policy_type = policy_config_type(values.get("policy", {}))
        kind: type[RunConfig] = ControlRun
        if issubclass(policy_type, TextConfig):
            kind = GameTextRun if _names_a_game(values.get("env")) else TextRun
        kind._refuse_misplaced(values, policy_type)
        policy = read_policy_config(values.get("policy", {}))
        sections = {
            name: one.read(values.get(name, {}), name) for name, one in kind._sections().items()
        }
        config = kind.read({**values, **sections, "policy": policy}, "")._settled()
        check_not_shadowed(config.references, config.python_path)
        return config

    @classmethod
    def _sections(cls) -> dict[str, type[Section]]:
        kinds = {name: one.annotation for name, one in cls.model_fields.items() if name != "policy"}
        return {
            name: kind
            for name, kind in kinds.items()
            if isinstance(kind, type) and issubclass(kind, Section)
        }

    @classmethod
    def _refuse_misplaced(cls, values: Mapping[str, Any], policy: type[Section]) -> None:
        """Points `lr=0.1` to `policy.lr`."""
        sections = cls._sections() | {"policy": policy}
        for key in (key for key in values if key not in cls.key_names()):
            if key in ("env", "task"):
                raise BadInput(
                    f"This policy takes {cls.subject}.*, not {key}.*. ppo and dqn play an "
                    "environment; srl, rlvr, sft and dpo learn from a task's data."
                )
            homes = [f"{name}.{key}" for name, kind in sections.items() if key in kind.model_fields]
            if homes:
                raise BadInput(f"Unknown key {key}. Did you mean {' or '.join(homes)}?")
            raise cls._unknown_key(key, "")

    def _settled(self) -> Self:
        return self

    @property
    def references(self) -> list[str]:
        """All that may name the user's own code."""
        return [self.policy.name, self.policy.model or ""]

    def to_values(self) -> dict[str, Any]:
        values = self.model_dump(mode="json", by_alias=True)
        return {key: values[key] for key in ("seed", "init", "python_path", self.subject)} | values


def _names_a_game(env: object) -> bool:
    return isinstance(env, Mapping) and str(env.get("id")).startswith(GAMES)


class InAnEnvironment(Section):
    env: EnvConfig
    rules: RulesConfig

    def noting(self, files: Mapping[str, str], rules: RuleFile | None) -> Self:
        """With the identity of the files that it plays by."""
        digests = {
            name: hashlib.sha256(one.encode()).hexdigest()[:16] for name, one in files.items()
        }
        used = rules and rules.identity()
        return self.changed("env", files=digests or None).changed("rules", used=used)

    @property
    def env_references(self) -> list[str]:
        wrapping = [name for one in self.env.wrappers for name in one.references]
        game = str(self.env.kwargs.get("game", ""))
        return [self.env.id, f"{self.env.module}:", game, *wrapping]


class ControlRun(InAnEnvironment, RunConfig):
    eval: EvalConfig
    curriculum: CurriculumConfig

    subject = "env"

    @property
    def evaluation_envs(self) -> range:
        """Their indices follow those of the training environments."""
        return range(self.env.count, self.env.count + min(self.eval.episodes, self.env.count))

    def _settled(self) -> Self:
        """A collector with no environment would have nothing to do."""
        return self.changed("collect", actors=min(self.collect.actors, self.env.count))

    @property
    def references(self) -> list[str]:
        return [*self.env_references, *super().references]


class TextRun(RunConfig):
    task: TaskConfig
    policy: SerializeAsAny[TextConfig]
    collect: TextCollectConfig
    eval: TextEvalConfig

    subject = "task"

    @property
    def references(self) -> list[str]:
        return [*self.task.references, *super().references]


class GameTextRun(InAnEnvironment, TextRun):
    """A language model in a game. The game's verifier is its reward."""

    def _settled(self) -> Self:
        plain = TaskConfig(data=self.task.data, system=self.task.system, step_reward="composite")
        if self.task.step_weight == 0.2:  # runs of format 1 hold this, and a game never uses it
            plain = plain.model_copy(update={"step_weight": 0.2})
        given = self.task.model_copy(update={"step_reward": self.task.step_reward or "composite"})
        for key in (key for key, value in given if value != getattr(plain, key)):
            raise BadInput(f"In a game the verifier sets the turns and rewards: drop task.{key}.")
        return self.model_copy(update={"task": plain})

    @property
    def references(self) -> list[str]:
        return [*self.env_references, *super().references]


def scoring_of(values: Mapping[str, Any]) -> list[Any]:
    """What two runs' stored configs must share for their evaluations to be compared."""
    if "env" not in values:
        # With a digest of the held-out rows, moved data is the same task and edited data is not.
        has_digest = values["task"].get("digest")
        spared = ("timeout", "data", "eval_data") if has_digest else ("timeout", "digest")
        task = {key: value for key, value in values["task"].items() if key not in spared}
        return [task, values["eval"]["episodes"], values["policy"]["max_new_tokens"]]
    env, evaluation = values["env"], values["eval"]
    rules = values.get("rules", {})
    return [
        {key: value for key, value in env["kwargs"].items() if key != "lore"},  # its digest counts
        evaluation["episodes"],
        evaluation.get("max_steps"),
        *env.get("wrappers", ()),
        # An object that is given or registered again may be another.
        *(one for one in (env["id"], env.get("module")) if one and is_unimportable(one)),
        *(env.get("files") or {}).values(),
        *([rules["used"]["sha256"], rules["penalty"]] if rules.get("used") else ()),
    ]
