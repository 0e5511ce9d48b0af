"""`policy.model` as an RLModule's class, spec or instance, with its `policy.model_kwargs`."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import Any, Self

from pydantic import Field, JsonValue
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.rl_module import MultiRLModule, MultiRLModuleSpec, RLModule, RLModuleSpec
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.util import log_once
from torch import nn

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.references import resolve
from tiltyard.core.spaces import ActionLayout, ObservationLayout, Spaces
from tiltyard.integrations.rllib.actions import ActionColumns
from tiltyard.integrations.rllib.model import ModuleModel
from tiltyard.integrations.rllib.observations import RllibObservations, is_flat
from tiltyard.policies.ppo import PPOConfig
from tiltyard.runs.paths import RLLIB_PREFIX


class ModuleOptions(Section):
    """Runs store these, so their names stay."""

    settings: dict[str, JsonValue] = Field(default_factory=dict, alias="model_config")
    catalog_class: str | None = None
    flatten_observations: bool | None = None  # by default, where the module needs it
    filter_clip: float | None = Field(None, gt=0)  # of a checkpoint's MeanStdFilter
    normalize_actions: bool = True

    @classmethod
    def of(cls, kwargs: Mapping[str, Any]) -> Self:
        """Any other key is one of `model_config`'s."""
        own = {key: value for key, value in kwargs.items() if key in cls.key_names()}
        options = cls.read(own, "policy.model_kwargs")
        others = {key: value for key, value in kwargs.items() if key not in own}
        return options.model_copy(update={"settings": options.settings | others})


@dataclass(frozen=True)
class ModuleMaker:
    """Makes the model in any process. The options are `model_kwargs`, read once by the driver."""

    module: Any  # an instance, or a spec with its class and `model_config` settled
    options: ModuleOptions

    @classmethod
    def of(cls, model: Any, config: PPOConfig) -> Self:
        kind = model if isinstance(model, type) else type(model)
        if issubclass(kind, MultiRLModule | MultiRLModuleSpec):
            raise BadInput("policy.model is multi-agent, and a run has one agent. Give one module.")
        if config.normalise_observations:
            raise BadInput(
                "An RLModule takes observations as RLlib gives them, or through its checkpoint's "
                "own filter. Leave policy.normalise_observations false."
            )
        options = ModuleOptions.of(config.model_kwargs)
        if isinstance(model, RLModule):
            return cls(_checked_instance(model, options), options)
        spec = RLModuleSpec(model) if isinstance(model, type) else model
        return cls(_settled(spec, options), options)

    def __call__(self, spaces: Spaces, /, **_: Any) -> ModuleModel:
        flatten, clip = self._flattens(spaces), self.options.filter_clip
        observations = RllibObservations(spaces.observation, flatten, clip)
        actions = ActionColumns(spaces.action.space, normalised=self.options.normalize_actions)
        self._check_fit(spaces)
        model = ModuleModel(self._build(observations, spaces), observations, actions)
        model.check(spaces)
        return model

    def _flattens(self, spaces: Spaces) -> bool:
        module = self.module
        if self.options.flatten_observations is not None:
            return self.options.flatten_observations
        if module.observation_space is not None or isinstance(module, RLModule):
            return is_flat(module.observation_space)
        is_default = module.module_class is DefaultPPOTorchRLModule and not module.catalog_class
        return is_default and len(spaces.observation.space.shape or ()) != 3  # it convolves those

    def _check_fit(self, spaces: Spaces) -> None:
        observation, action = self.module.observation_space, self.module.action_space
        made_for = Spaces(
            spaces.observation if observation is None else ObservationLayout(observation),
            spaces.action if action is None else ActionLayout(action),
        )
        if _sizes(made_for) != _sizes(spaces):
            raise BadInput(f"The RLModule takes {made_for}; this environment has {spaces}.")

    def _build(self, observations: RllibObservations, spaces: Spaces) -> Any:
        if isinstance(self.module, nn.Module):
            return copy.deepcopy(self.module).cpu()
        skip_false_deprecation()
        # Not by the spec's `build`, which hides an AttributeError in `setup` behind another error.
        return self.module.module_class(
            observation_space=observations.space,
            action_space=spaces.action.space,
            inference_only=False,
            model_config=copy.deepcopy(self.module.model_config),
            catalog_class=self.module.catalog_class,
        )


def refuse_unknown_options(model: Any, kwargs: Mapping[str, Any]) -> None:
    """Refuse a key that RLlib's default module would pass over in silence."""
    if isinstance(model, RLModule | MultiRLModuleSpec):
        return
    spec, options = (
        RLModuleSpec(model) if isinstance(model, type) else model,
        ModuleOptions.of(kwargs),
    )
    has_own_catalog = options.catalog_class or spec.catalog_class not in (None, PPOCatalog)
    if spec.module_class in (None, DefaultPPOTorchRLModule) and not has_own_catalog:
        known = [*asdict(DefaultModelConfig()), *options.key_names()]
        for key in (key for key in kwargs if key not in known):
            raise BadInput(
                f"RLlib's default module has no policy.model_kwargs.{key}.{suggest(key, known)}"
            )


def skip_false_deprecation() -> None:
    """Every RLModule's constructor makes an `RLModuleConfig`, and blames the user for it."""
    log_once("RLModule(config=[RLModuleConfig object])")


def as_dict(model_config: Any) -> dict[str, Any]:
    is_typed = is_dataclass(model_config) and not isinstance(model_config, type)
    return asdict(model_config) if is_typed else dict(model_config or {})


def _checked_instance(module: RLModule, options: ModuleOptions) -> RLModule:
    _refuse_other_frameworks(type(module))
    if module.inference_only:
        raise BadInput("policy.model is inference_only, so it has no critic. Build it without.")
    if options.settings or options.catalog_class:
        raise BadInput("policy.model is built already. To configure it, give its class or a spec.")
    return module


def _settled(spec: RLModuleSpec, options: ModuleOptions) -> RLModuleSpec:
    """With what RLlib's PPO would fill in."""
    if spec.load_state_path:
        raise BadInput(
            f"The spec's load_state_path is a pickle. If you trust it, give it as "
            f"init={RLLIB_PREFIX}{spec.load_state_path} instead."
        )
    kind, catalog = spec.module_class or DefaultPPOTorchRLModule, spec.catalog_class
    _refuse_other_frameworks(kind)
    if options.catalog_class:
        catalog = resolve(options.catalog_class, "policy.model_kwargs.catalog_class")
    model_config = {"vf_share_layers": False} | as_dict(spec.model_config) | options.settings
    return replace(spec, module_class=kind, catalog_class=catalog, model_config=model_config)


def _refuse_other_frameworks(kind: type) -> None:
    if not issubclass(kind, nn.Module):
        raise BadInput(f"The RLModule {kind.__name__} should be a TorchRLModule.")


def _sizes(spaces: Spaces) -> tuple[object, ...]:
    """Return what must agree, since a module's own space may be a flattened one."""
    return spaces.observation.size, spaces.action.choices, spaces.action.continuous
