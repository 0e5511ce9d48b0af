"""The config of a control run, and the keys that follow from its model."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import Field, JsonValue, field_validator

from tiltyard.actors.command import CurriculumConfig
from tiltyard.actors.evaluator import PlayerName
from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import declared_table
from tiltyard.core.references import extend_import_path, is_reference, is_unimportable
from tiltyard.envs.source import EnvConfig
from tiltyard.loop.config import RunConfig, import_path_of
from tiltyard.loop.self_play import SelfPlayConfig
from tiltyard.policies.registry import policy_config_type
from tiltyard.runs.approval_gate import approved_config
from tiltyard.workloads.base import InitRun
from tiltyard.workloads.control import rllib
from tiltyard.workloads.control.clone_start import is_clone, keys_after_clone
from tiltyard.workloads.control.evaluation_env import (
    ControlEvalConfig,
    EvalEnvConfig,
    evaluation_values,
)
from tiltyard.workloads.control.named_policies import (
    LINEUP_KEYS,
    MAIN,
    ORIGIN_KEYS,
    PolicyOrigin,
    select_init,
)

POLICY_NAME = r"[\w-]+"  # Any other value in `agents` is a script or a folder.
# These keys say what a default model's weights compute, so they come with the weights of `init`.
MODEL_KEYS = ("hidden", "activation", "memory", "duelling", "normalise_observations")
ENVIRONMENT_KEYS = ("env.id", "env.kwargs", "env.wrappers", "env.module", "python_path")


class ControlRun(RunConfig):
    """The config of a policy that plays an environment."""

    env: EnvConfig
    eval: ControlEvalConfig
    curriculum: CurriculumConfig
    agents: dict[str, PlayerName] = Field(default_factory=dict)  # by an agent's name or a pattern
    policies: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    init_policy: str | None = None  # of `init`, where that has several
    self_play: SelfPlayConfig = SelfPlayConfig()

    main_section = "env"

    @classmethod
    def _validate(cls, values: Mapping[str, Any]) -> Self:
        # Runs of format 1 store sections that only another workload has. A typo is still refused.
        foreign = declared_table("unused_sections")
        unused = {
            name
            for name in foreign.keys() - set(cls.key_names())
            if isinstance(values.get(name), Mapping) and values[name].keys() <= set(foreign[name])
        }
        if isinstance(values.get("self_play"), bool):
            values = {**values, "self_play": {"enabled": values["self_play"]}}
        _refuse_other_forms(values.get("agents", {}), values.get("policies", {}))
        return super()._validate({key: values[key] for key in values if key not in unused})

    @field_validator("agents", "policies", mode="before")
    @classmethod
    def _without_nulls(cls, written: Any) -> Any:
        if not isinstance(written, Mapping):
            return written
        return {name: value for name, value in written.items() if value is not None}

    @classmethod
    def _refuse_foreign_keys(cls, unknown: Mapping[str, Any]) -> None:
        if "demonstrations" in unknown:
            raise BadInput(
                "Only policy.name=bc learns from demonstrations. Train that first, and then give "
                "its run as init."
            )

    def _resolved(self) -> Self:
        for name, entry in self.policies.items():
            PolicyOrigin.read(
                {key: entry[key] for key in ORIGIN_KEYS if key in entry}, f"policies.{name}"
            )
        if self.init_policy and not self.init:
            raise BadInput("init_policy names a policy of the run init. Give that too.")
        # A collector with no environment would have nothing to do.
        return self.changed("collect", actors=min(self.collect.actors, self.env.count))

    @classmethod
    def scoring_keys(cls, values: Mapping[str, Any]) -> list[Any]:
        evaluation = values["eval"]
        env = evaluation_values(values["env"], evaluation.get("env", {}))
        return [
            env["kwargs"],
            evaluation["episodes"],
            evaluation.get("max_steps"),
            *env.get("wrappers", ()),
            *{env["id"]} - {values["env"]["id"]},
            # An object that is given or registered again may be another.
            *(name for name in (env["id"], env.get("module")) if name and is_unimportable(name)),
            *_who_plays(values),
        ]

    @classmethod
    def has_model_of(cls, values: Mapping[str, Any]) -> bool:
        return "env" in values and "task" not in values

    def for_evaluation(self, overrides: Iterable[str] = ()) -> Self:
        """Return the config with the environment of evaluation as its `env`.

        A key under `env` that is among the `overrides` beats its counterpart under `eval.env`.
        """
        env = self.eval.env.yielding_to(list(overrides)).over(self.env)
        return self.changed("eval", env=EvalEnvConfig()).model_copy(update={"env": env})

    @property
    def evaluation_envs(self) -> range:
        """The indices of the evaluator's environments, which follow those of training."""
        return range(self.env.count, self.env.count + min(self.eval.episodes, self.env.count))

    @property
    def steps_per_update(self) -> int:
        return self.env.count * self.collect.steps

    @property
    def references(self) -> list[str]:
        named = (entry.get(key) for entry in self.policies.values() for key in ("name", "model"))
        players = filter(
            is_reference, (*self.agents.values(), *self.eval.opponent, *map(str, named))
        )
        evaluated = env_references(self.eval.env.over(self.env))
        return [*env_references(self.env), *evaluated, *players, *super().references]

    @property
    def lineup_keys(self) -> list[str]:
        """Those of the keys that say who plays a game which are in use."""
        keys = {
            "agents": self.agents,
            "policies": self.policies,
            "eval.opponent": self.eval.opponent,
        }
        keys |= {"self_play": self.self_play.enabled, "eval.opening": self.eval.opening}
        return [key for key, value in keys.items() if value]

    @property
    def has_fixed_agents(self) -> bool:
        """Whether some agent is played by a frozen policy, a script or random play."""
        return any(
            name == "random"
            or not re.fullmatch(POLICY_NAME, name)
            or self.policies.get(name, {}).get("frozen")
            for name in (*self.agents.values(), MAIN)
        )

    def to_values(self) -> dict[str, Any]:
        """Return the nested keys, without those for several players unless they are in use."""
        values = super().to_values()
        for key in LINEUP_KEYS:
            if getattr(self, key) in (None, {}, SelfPlayConfig()):
                del values[key]
        # A user's own null stays, or a run from the stored config would choose for itself.
        for key in {"opponent", "opening"} - self.eval.model_fields_set:
            del values["eval"][key]
        if self.eval.env == EvalEnvConfig():
            del values["eval"]["env"]
        return values


def _refuse_other_forms(agents: Any, policies: Any) -> None:
    """Show the form of `agents` and `policies` to a user who has guessed another."""
    example = "agents: {player_0: red, player_1: blue}"
    if not isinstance(agents, Mapping):
        raise BadInput(f"agents maps each agent's name or pattern to its player, as in {example}.")
    for name, value in agents.items():
        if isinstance(value, list):
            turned = ", ".join(f"{agent}: {name}" for agent in value[:4])
            raise BadInput(
                "agents maps each agent to its player, and not a policy to its agents. "
                f"Write agents: {{{turned}}}."
            )
        if isinstance(value, Mapping):
            raise BadInput(
                f"agents.{name} only names a player. A policy's keys go under policies, as in "
                f"agents.{name}=red policies.red.init=runs/older policies.red.frozen=true."
            )
    if not isinstance(policies, Mapping) or not all(
        isinstance(entry, Mapping | None) for entry in policies.values()
    ):
        raise BadInput(
            "policies has the keys in which each policy differs, as in policies: "
            f"{{red: {{lr: 0.001}}, blue: {{frozen: true}}}}. They get their names in {example}."
        )


def _who_plays(values: Mapping[str, Any]) -> list[Any]:
    """Return what decides the players of an evaluation, which is nothing in most runs."""
    frozen = {name: keys for name, keys in values.get("policies", {}).items() if keys.get("frozen")}
    found = [values.get("agents"), frozen, values.get("self_play", {}).get("teams")]
    found += [values["eval"].get(key) for key in ("opponent", "opening")]
    return [each for each in found if each not in (None, {}, [])]


def env_references(env: EnvConfig) -> list[str]:
    """Return the values under `env` that may name the user's own code."""
    wrappers = [name for wrapper in env.wrappers for name in wrapper.references]
    return [env.id, f"{env.module}:", *wrappers]


def environment_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `ENVIRONMENT_KEYS` of a stored config, by which another run can play its task."""
    keys = {f"env.{name}": value for name, value in stored["env"].items()}
    keys["python_path"] = stored.get("python_path")
    # It changes neither observations nor actions, and a clone has no statistics for it.
    wrappers = keys.get("env.wrappers", ())
    keys["env.wrappers"] = [each for each in wrappers if "NormalizeReward" not in each["name"]]
    return {key: keys[key] for key in ENVIRONMENT_KEYS if keys.get(key)}


def default_policy_keys(
    values: Mapping[str, Any], given: Mapping[str, Any], init: InitRun | None
) -> dict[str, Any]:
    """Return the keys that come with the user's own model, with `init`, or with RLlib's."""
    policy, own = values.get("policy", {}), given.get("policy", {})
    if not (isinstance(policy, Mapping) and isinstance(own, Mapping)):
        return {}  # Validation will name the fault.
    if init and not values.get("agents"):
        init = select_init(init, values.get("init_policy"))
    defaults: dict[str, Any] = {}
    has_own_model = str(own.get("model")).lower() not in ("none", "lstm")
    if has_own_model and policy.get("normalise_observations"):
        defaults["normalise_observations"] = False  # It may have been trained on raw features.
    if init and "policy" in init.config and ControlRun.has_model_of(init.config):
        defaults |= _inherit_model(init, policy, own)
    keys = {f"policy.{name}": value for name, value in defaults.items()}
    if init and is_clone(init.config):
        keys |= _keys_from_clone(values, init)
    return keys | rllib.implied_keys({**values, "policy": {**policy, **defaults, **own}})


def _keys_from_clone(values: Mapping[str, Any], init: InitRun) -> dict[str, Any]:
    """A clone may have had its environment from its demonstrations, so it hands that on too."""
    after = keys_after_clone(policy_config_type(values))
    keys = {f"policy.{name}": value for name, value in after.items()}
    if not isinstance(env := values.get("env", {}), Mapping) or env.get("id"):
        return keys
    environment = environment_keys(init.config)
    return keys | (approved_config(environment, init.folder) if init.folder else environment)


def _inherit_model(
    init: InitRun, policy: Mapping[str, Any], own: Mapping[str, Any]
) -> dict[str, Any]:
    before = init.config["policy"]
    if init.folder:  # Only its model is taken over, and the folders with its code.
        taken = {key: init.config[key] for key in ("python_path", "policy") if key in init.config}
        replaced = ["policy.model"] if own.get("model") else []
        not_taken = before.keys() - {"model", "model_kwargs", *MODEL_KEYS}
        approved_config(taken, init.folder, [*replaced, *(f"policy.{key}" for key in not_taken)])
    extend_import_path(import_path_of(init.config))
    _refuse_other_activation(before, own, init.name)
    shared = before.keys() & policy_config_type({"policy": policy}).key_names()
    inherited = {name: before[name] for name in MODEL_KEYS if name in shared}
    if before.get("name") in ("sac", "td3") and "normalise_rewards" in shared:
        inherited["normalise_rewards"] = before["normalise_rewards"]  # It is the critics' unit.
    if not (model := before.get("model")):
        return inherited
    arguments = {"model_kwargs": before["model_kwargs"]}
    if not own.get("model"):
        return inherited | {"model": model} | arguments
    # The user's class may have moved to another module.
    return inherited | (arguments if _bare_name(str(own["model"])) == _bare_name(model) else {})


def _bare_name(reference: str) -> str:
    return reference.rpartition(":")[2].partition(" (")[0]


def _refuse_other_activation(
    before: Mapping[str, Any], own: Mapping[str, Any], source: str
) -> None:
    """Refuse the one difference that the shapes of the weights do not show."""
    old, new = before.get("activation"), own.get("activation")
    is_default_model = (before.get("model") or "lstm").lower() == "lstm"
    if is_default_model and old and new and str(new).lower() != old:
        raise BadInput(
            f"The weights of {source} were trained with policy.activation={old}, and would "
            f"compute something else with {new}. Leave that key out."
        )
