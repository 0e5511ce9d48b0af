"""The base of every config section, and the reading of its values with clear messages."""

import re
import reprlib
from collections.abc import Mapping
from inspect import Parameter
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from tiltyard.core.errors import BadInput, suggest

# These are names from RLlib and Stable-Baselines3, which no likeness of spelling finds.
_FOREIGN_KEYS = {
    "activation_fn": "policy.activation",
    "batch": "collect.steps",
    "batch_size": "policy.minibatch, or for a language model collect.steps",
    "buffer_size": "policy.replay_size",
    "clip_param": "policy.clip",
    "clip_range": "policy.clip",
    "clip_range_vf": "policy.value_clip",
    "device": "learner.device",
    "ent_coef": "policy.entropy_coef",
    "env_config": "env.kwargs",
    "env_id": "env.id",
    "env_kwargs": "env.kwargs",
    "epsilon": "policy.clip, or for dqn policy.epsilon",
    "exploration_final_eps": "the end of the schedule policy.epsilon",
    "exploration_fraction": "the steps of the schedule policy.epsilon",
    "fcnet_activation": "policy.activation",
    "fcnet_hiddens": "policy.hidden",
    "grad_clip": "policy.max_grad_norm",
    "gradient_steps": "policy.replay_ratio, for each environment step",
    "kl_target": "policy.kl_penalty_target",
    "learning_rate": "policy.lr",
    "learning_starts": "policy.warmup_steps",
    "log_std_init": "policy.initial_std, which is not a logarithm",
    "n_envs": "env.count",
    "n_epochs": "policy.epochs",
    "n_steps": "collect.steps, or for dqn, sac and td3 policy.n_step",
    "net_arch": "policy.hidden",
    "norm_obs": "policy.normalise_observations",
    "norm_reward": "policy.normalise_rewards",
    "num_env_runners": "collect.actors",
    "num_envs_per_env_runner": "env.count, over all collectors",
    "num_learners": "learner.count",
    "policies_to_train": "policies.NAME.frozen=true, for each of the others",
    "policy_mapping_fn": "agents, which maps each agent's name or pattern to a policy",
    "rollout_fragment_length": "collect.steps",
    "target_network_update_freq": "policy.target_every, in gradient steps",
    "target_policy_noise": "policy.target_noise",
    "target_update_interval": "policy.target_every, in gradient steps",
    "tau": "policy.tau, or for dqn policy.target_tau",
    "total_timesteps": "stop.steps",
    "train_batch_size": "env.count times collect.steps, or for dqn policy.minibatch",
    "train_freq": "collect.steps, with policy.replay_ratio",
    "vf_coef": "policy.value_coef",
    "vf_loss_coeff": "policy.value_coef",
    "wrapper_class": "env.wrappers",
}
_WITH_COMMA = r"[-+]?[\d.]+(,[\d.]+)+([eE][-+]?\d+)?"
_BOOL_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_BOOL_ANNOTATIONS = (bool, bool | None, "bool", "bool | None", "Optional[bool]")


class Section(BaseModel):
    """A typed group of keys, such as `collect.*`. Each lives beside the part that it sets up."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=()
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_bool_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool):
            annotation = cls.model_fields[str(info.field_name)].annotation
            kinds = {annotation, *get_args(annotation)}
            if not kinds & {bool, Any}:
                raise ValueError("should not be true or false")
        return value

    def changed(self, section: str, **keys: Any) -> Self:
        """Return a copy with these keys of one section replaced. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=keys)})

    @classmethod
    def key_names(cls) -> list[str]:
        """Return the section's keys as a user types them."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def read(cls, values: object, section: str) -> Self:
        """Validate `values`. Messages name each key as the user types it: `section.key`."""
        prefix = f"{section}." if section else ""
        if not isinstance(values, Mapping):
            raise BadInput(
                f"{section} is a group of keys, not {reprlib.repr(values)}. "
                f"Give one of: {', '.join(prefix + key for key in cls.key_names())}."
            )
        for key in values:
            if key not in cls.key_names():
                raise cls._unknown_key(str(key), prefix)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise BadInput(describe_problem(error, prefix)) from None

    @classmethod
    def _unknown_key(cls, key: str, prefix: str) -> BadInput:
        if key in _FOREIGN_KEYS:
            return BadInput(f"Unknown key {prefix}{key}. Here that is {_FOREIGN_KEYS[key]}.")
        hint = suggest(key, cls.key_names()).replace("mean ", f"mean {prefix}")
        return BadInput(f"Unknown key {prefix}{key}.{hint} Valid: {', '.join(cls.key_names())}.")


def describe_problem(error: ValidationError, prefix: str) -> str:
    """Return the first of pydantic's findings as one sentence that names the key."""
    problem = error.errors()[0]
    key = (prefix + ".".join(map(str, problem["loc"]))).rstrip(".")
    if problem["type"] == "missing":
        return f"{key} is missing: give {key}=..."
    if problem["type"] == "extra_forbidden":
        return f"Unknown key {key}."
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "tuple_type":
        reason = "should be a list in brackets, as in [1, 2]"
    elif re.search("number|integer", reason) and re.fullmatch(_WITH_COMMA, str(problem["input"])):
        reason = "should be a number with no comma, as in 1024 or 0.5"
    if not problem["loc"]:
        return f"{key}: {reason}."
    return f"{key}={reprlib.repr(problem['input'])}: {reason}."


def lower_case(value: object) -> object:
    """Return text in lower case and any other value as it is, for use as a validator."""
    return value.lower() if isinstance(value, str) else value


def parse_bool_word(value: Any) -> Any:
    """Return True or False for `yes`, `no`, `on` or `off`, and any other value as it is."""
    return _BOOL_WORDS.get(value.lower(), value) if isinstance(value, str) else value


def parse_bool_arguments(
    arguments: Mapping[str, Any], parameters: Mapping[str, Parameter]
) -> dict[str, Any]:
    """Return the arguments with `yes`, `no`, `on` and `off` read where the parameter is a bool.

    As text, `no` would count as true.
    """
    flags = {name for name, parameter in parameters.items() if _is_flag(parameter)}
    return {
        name: parse_bool_word(value) if name in flags else value
        for name, value in arguments.items()
    }


def _is_flag(parameter: Parameter) -> bool:
    return isinstance(parameter.default, bool) or parameter.annotation in _BOOL_ANNOTATIONS
