"""An RLModule as the model of our PPO: `policy.model` as its class, its spec or an instance.

Adapters turn our features into its observations, and its `action_dist_inputs` into our outputs.
"""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, JsonValue
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch import torch_distribution
from ray.rllib.core.rl_module import MultiRLModule, MultiRLModuleSpec, RLModule, RLModuleSpec
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.util import log_once
from torch import Tensor, nn

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.payloads import Array
from tiltyard.core.references import resolve
from tiltyard.core.spaces import ActionLayout, ObservationLayout, Spaces
from tiltyard.core.spaces.layouts import MASK_KEY, centre_and_scale
from tiltyard.core.spaces.trees import KeyPath, Leaf, Space, assemble, categories, leaves, pick
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.networks.distributions import log_probs_and_entropies
from tiltyard.policies.ppo import PPOConfig
from tiltyard.runs.paths import RLLIB_PREFIX

_DISTRIBUTIONS = (
    torch_distribution.TorchCategorical,
    torch_distribution.TorchDiagGaussian,
    torch_distribution.TorchMultiCategorical,
    torch_distribution.TorchMultiDistribution,
)


class FrozenFilter(nn.Module):
    """A `MeanStdFilter` as a checkpoint left it, with its statistics among the weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], clip: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("deviation", torch.ones(shape, dtype=torch.float64))
        self.clip = clip

    def forward(self, observations: Tensor) -> Tensor:
        return ((observations - self.mean) / self.deviation).clamp(-self.clip, self.clip).float()


class ObservationAdapter(nn.Module):
    """Turns our features into the observations that RLlib would give a module.

    Those are the raw values, or with `flatten` what `FlattenObservations` makes of them. `space` is
    the space of the result.
    """

    def __init__(self, layout: ObservationLayout, flatten: bool, filter_clip: float | None) -> None:
        super().__init__()
        self._layout = layout
        self._leaves = dict(leaves(layout.space))
        self._flatten = flatten and not is_flat(layout.space)
        self.space = spaces.Box(-np.inf, np.inf, (layout.size,)) if self._flatten else layout.space
        self.filter: nn.Module = nn.Identity()
        if filter_clip is not None:
            if not holds_floats(self.space):
                raise BadInput(f"A MeanStdFilter needs a Box of floats, not {self.space}.")
            self.filter = FrozenFilter(self.space.shape or (), filter_clip)
            self.space = spaces.Box(-filter_clip, filter_clip, self.space.shape)

    def forward(self, features: Tensor) -> Any:
        nested = self._layout.unflatten(features)
        parts = {path: _unscaled(pick(nested, path), leaf) for path, leaf in self._leaves.items()}
        if self._flatten:  # RLlib sorts the keys, whatever the space's own order.
            rows = [parts[path].reshape(len(features), -1) for path in sorted(parts)]
            return self.filter(torch.cat(rows, dim=1))
        raw = (_raw(parts[path], leaf) for path, leaf in self._leaves.items())
        return self.filter(assemble(self._layout.space, raw))


def is_flat(space: Space | None) -> bool:
    """Return whether a space is a vector of floats."""
    return space is not None and holds_floats(space) and len(space.shape or ()) == 1


def holds_floats(space: Space) -> bool:
    """Return whether a space is a `Box` of floats."""
    return isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f"


def _unscaled(features: Tensor, leaf: Leaf) -> Tensor:
    pixels = isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8 and (leaf.high == 255).all()
    return (features * 255).round() if pixels else features


def _raw(features: Tensor, leaf: Leaf) -> Tensor:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts, firsts = categories(leaf)
        chosen = torch.stack([part.argmax(1) for part in features.split(counts.tolist(), 1)], dim=1)
        return (chosen + chosen.new_tensor(firsts)).reshape(-1, *(leaf.shape or ()))
    # An embedding needs whole numbers. Bytes stay floats, which is all that a convolution takes.
    if holds_floats(leaf) or leaf.dtype == np.uint8:
        return features
    return features.to(torch.from_numpy(np.empty(0, leaf.dtype)).dtype)


class ActionAdapter(nn.Module):
    """Converts between RLlib's `action_dist_inputs` and the outputs of a PPO model.

    RLlib orders the parts of an action by their sorted keys, and gives each box as its means and
    then its log deviations. We put all logits first, then all means, then all log deviations. So
    ours = theirs[:, columns] * scales + shifts. `normalised` is RLlib's `normalize_actions`.
    """

    columns: Tensor
    scales: Tensor
    shifts: Tensor
    lows: Tensor  # This and `highs` bound the means, which RLlib does not do.
    highs: Tensor

    def __init__(self, space: Space, *, normalised: bool) -> None:
        super().__init__()
        parts = dict(leaves(space))
        columns = _rllib_columns(parts)
        boxes = {path: leaf for path, leaf in parts.items() if isinstance(leaf, spaces.Box)}
        logits = [_table(columns[path]) for path in parts if path not in boxes]
        pairs = [_box_tables(columns[path], box, normalised) for path, box in boxes.items()]
        means, log_stds = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        table = np.concatenate([*logits, *means, *log_stds])
        self.register_buffer("columns", torch.tensor(table[:, 0]).long(), persistent=False)
        for name, column in zip(("scales", "shifts", "lows", "highs"), table.T[1:], strict=True):
            self.register_buffer(name, torch.tensor(column).float(), persistent=False)

    def from_rllib(self, inputs: Tensor) -> Tensor:
        """Convert `action_dist_inputs` to our model's outputs."""
        return inputs[:, self.columns] * self.scales + self.shifts

    def to_rllib(self, outputs: Tensor, *, clipped: bool) -> Tensor:
        """Convert our model's outputs to `action_dist_inputs`, with bounded means if `clipped`."""
        inputs = (outputs - self.shifts) / self.scales
        if clipped:
            inputs = inputs.clamp(self.lows, self.highs)
        return inputs[:, self.columns.argsort()]


def refuse_offsets(space: Space) -> None:
    """Refuse a discrete space with a `start`, since RLlib always counts options from 0."""
    for _, leaf in leaves(space):
        if not isinstance(leaf, spaces.Box) and categories(leaf)[1].any():
            raise BadInput(f"RLlib ignores the start of {leaf}, so the two would not act alike.")


def _rllib_columns(parts: dict[KeyPath, Leaf]) -> dict[KeyPath, Array]:
    """Return the columns of `action_dist_inputs` that each part of an action has."""
    paths = sorted(parts)
    ends = np.cumsum([_width(parts[path]) for path in paths])
    return dict(zip(paths, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))


def _width(leaf: Leaf) -> int:
    if len(leaf.shape or ()) <= 1:
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            return int(categories(leaf)[0].sum())
        if isinstance(leaf, spaces.Box) and leaf.dtype in (np.float32, np.float64):
            return 2 * leaf.low.size
    raise BadInput(
        f"RLlib has no distribution for actions in {leaf}. It takes Discrete, and MultiDiscrete "
        "and float Box of one dimension."
    )


def _box_tables(columns: Array, box: spaces.Box, normalised: bool) -> tuple[Array, Array]:
    """Return the rows for a box's means, and those for its log deviations."""
    means, log_stds = np.split(columns, 2)
    centre, scale = centre_and_scale(box)
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    if normalised and box.is_bounded():  # RLlib stretches [-1, 1] over it, as we do.
        if not np.allclose(2 * scale, high - low):
            raise BadInput(
                f"RLlib would stretch actions over all of {box}. Make those bounds infinite."
            )
        return _table(means), _table(log_stds)
    scale = np.where(scale > 0, scale, 1)
    return (
        _table(means, 1 / scale, -centre / scale, low, high),
        _table(log_stds, shift=-np.log(scale)),
    )


def _table(
    columns: Array,
    scale: Array | float = 1,
    shift: Array | float = 0,
    low: Array | float = -np.inf,
    high: Array | float = np.inf,
) -> Array:
    return np.stack(np.broadcast_arrays(columns, scale, shift, low, high), axis=1)


class RLModuleModel(nn.Module):
    """An RLModule behind our model interface. It keeps its class, and so its shared layers."""

    def __init__(
        self, module: Any, observations: ObservationAdapter, actions: ActionAdapter
    ) -> None:
        super().__init__()
        self.module = module
        self.observations = observations
        self.actions = actions

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        output, values = self._run(features)
        return self.actions.from_rllib(output[Columns.ACTION_DIST_INPUTS]), values

    def _run(self, features: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        # `forward_train` would turn dropout on.
        module, batch = self.module, self._batch(features)
        if isinstance(batch[Columns.OBS], dict):
            # As in RLlib's learner, values come first: its masking module unpacks the batch there.
            values = module.compute_values(batch)
            return module._forward_train(batch), values
        output = module._forward_train(batch)
        return output, module.compute_values(batch, embeddings=output.get(Columns.EMBEDDINGS))

    def _batch(self, features: Tensor) -> dict[str, Any]:
        batch = {Columns.OBS: self.observations(features)}
        # An export of ours insists on a mask, and here the policy applies the true one afterwards.
        if width := getattr(self.module, "mask_width", 0):
            batch[MASK_KEY] = features.new_ones(len(features), width)
        return batch

    @torch.no_grad()
    def check(self, spaces: Spaces) -> None:
        """Refuse a module that would act otherwise here than in RLlib."""
        self.eval()
        if self.module.is_stateful():
            raise self._error("is recurrent, and PPO here keeps no state between steps")
        if not isinstance(self.module, ValueFunctionAPI):
            raise self._error("has no critic: PPO needs ValueFunctionAPI's compute_values")
        self._check_outputs(torch.zeros(2, spaces.observation.size))
        self._check_distributions(spaces)

    def _check_outputs(self, features: Tensor) -> None:
        acting = self.module.forward_inference(self._batch(features))
        if Columns.ACTIONS in acting or Columns.ACTION_DIST_INPUTS not in acting:
            raise self._error("should give action_dist_inputs, and not choose its own actions")
        inputs = acting[Columns.ACTION_DIST_INPUTS]
        wanted = (2, len(self.actions.columns))
        if inputs.shape != wanted:
            raise self._error(f"gives action_dist_inputs of {tuple(inputs.shape)}, not {wanted}")
        learning = self._run(features)[0].get(Columns.ACTION_DIST_INPUTS)
        if learning is None or not torch.allclose(inputs, learning, atol=1e-5, equal_nan=True):
            raise self._error("gives other action_dist_inputs in training than in inference")

    def _check_distributions(self, spaces: Spaces) -> None:
        module = self.module
        for kind in (module.get_inference_action_dist_cls(), module.get_train_action_dist_cls()):
            # RLlib binds a space's sizes to a distribution by subclassing it.
            plain = kind.__base__ if kind.__name__.endswith("Partial") else kind
            if plain not in _DISTRIBUTIONS or not self._has_our_entropy(kind, spaces):
                raise self._error(
                    f"draws from a {plain.__name__} of its own kind, and PPO here only from "
                    "categorical and Gaussian distributions"
                )

    def _has_our_entropy(self, kind: Any, spaces: Spaces) -> bool:
        """Catch what a type does not show: a temperature, or an unusual part in a nested one."""
        layout, columns = spaces.action, self.actions.columns
        inputs = torch.linspace(-1, 2, len(columns))[None]
        no_offset = torch.zeros(layout.continuous)
        actions = torch.zeros(1, layout.width)
        _, ours = log_probs_and_entropies(layout, inputs[:, columns], no_offset, actions, None)
        try:
            return torch.allclose(kind.from_logits(inputs).entropy(), ours, rtol=1e-4, atol=1e-4)
        except (ValueError, RuntimeError):  # It has no entropy.
            return False

    def _error(self, reason: str) -> BadInput:
        return BadInput(f"The RLModule {type(self.module).__name__} {reason}.")


class ModuleOptions(Section):
    """The keys of `policy.model_kwargs` for an RLModule. Runs store them, so their names stay."""

    settings: dict[str, JsonValue] = Field(default_factory=dict, alias="model_config")
    catalog_class: str | None = None
    flatten_observations: bool | None = None  # The default is true if the module needs it.
    filter_clip: float | None = Field(None, gt=0)  # of a checkpoint's MeanStdFilter
    normalize_actions: bool = True

    @classmethod
    def from_kwargs(cls, kwargs: Mapping[str, Any]) -> Self:
        """Read the options, and take any other key as one of `model_config`'s."""
        own = {key: value for key, value in kwargs.items() if key in cls.key_names()}
        options = cls.read(own, "policy.model_kwargs")
        others = {key: value for key, value in kwargs.items() if key not in own}
        return options.model_copy(update={"settings": options.settings | others})


@dataclass(frozen=True)
class RLModuleFactory:
    """Builds the model in any process, from options that the driver has read once."""

    module: Any  # an instance, or a spec with its class and `model_config` filled in
    options: ModuleOptions

    @classmethod
    def of(cls, model: Any, config: PPOConfig) -> Self:
        """Check an RLModule's class, spec or instance against the config, and return a factory."""
        kind = model if isinstance(model, type) else type(model)
        if issubclass(kind, MultiRLModule | MultiRLModuleSpec):
            raise BadInput("policy.model is multi-agent, and a run has one agent. Give one module.")
        if config.normalise_observations:
            raise BadInput(
                "An RLModule takes observations as RLlib gives them, or through its checkpoint's "
                "own filter. Leave policy.normalise_observations false."
            )
        options = ModuleOptions.from_kwargs(config.model_kwargs)
        if isinstance(model, RLModule):
            return cls(_check_instance(model, options), options)
        spec = RLModuleSpec(model) if isinstance(model, type) else model
        return cls(_complete_spec(spec, options), options)

    def __call__(self, spaces: Spaces, /, **_: Any) -> RLModuleModel:
        flatten, clip = self._should_flatten(spaces), self.options.filter_clip
        observations = ObservationAdapter(spaces.observation, flatten, clip)
        actions = ActionAdapter(spaces.action.space, normalised=self.options.normalize_actions)
        self._check_spaces(spaces)
        model = RLModuleModel(self._build(observations, spaces), observations, actions)
        model.check(spaces)
        return model

    def _should_flatten(self, spaces: Spaces) -> bool:
        module = self.module
        if self.options.flatten_observations is not None:
            return self.options.flatten_observations
        if module.observation_space is not None or isinstance(module, RLModule):
            return is_flat(module.observation_space)
        is_default = module.module_class is DefaultPPOTorchRLModule and not module.catalog_class
        return is_default and len(spaces.observation.space.shape or ()) != 3  # It convolves images.

    def _check_spaces(self, spaces: Spaces) -> None:
        observation, action = self.module.observation_space, self.module.action_space
        made_for = Spaces(
            spaces.observation if observation is None else ObservationLayout(observation),
            spaces.action if action is None else ActionLayout(action),
        )
        if _sizes(made_for) != _sizes(spaces):
            raise BadInput(f"The RLModule takes {made_for}; this environment has {spaces}.")

    def _build(self, observations: ObservationAdapter, spaces: Spaces) -> Any:
        if isinstance(self.module, nn.Module):
            return copy.deepcopy(self.module).cpu()
        silence_config_deprecation()
        # The spec's own `build` would hide an AttributeError in `setup` behind another error.
        return self.module.module_class(
            observation_space=observations.space,
            action_space=spaces.action.space,
            inference_only=False,
            model_config=copy.deepcopy(self.module.model_config),
            catalog_class=self.module.catalog_class,
        )


def _refuse_unknown_options(model: Any, kwargs: Mapping[str, Any]) -> None:
    """Refuse a key that RLlib's default module would pass over in silence."""
    if isinstance(model, RLModule | MultiRLModuleSpec):
        return
    spec = RLModuleSpec(model) if isinstance(model, type) else model
    options = ModuleOptions.from_kwargs(kwargs)
    has_own_catalog = options.catalog_class or spec.catalog_class not in (None, PPOCatalog)
    if spec.module_class in (None, DefaultPPOTorchRLModule) and not has_own_catalog:
        known = [*asdict(DefaultModelConfig()), *options.key_names()]
        for key in (key for key in kwargs if key not in known):
            hint = suggest(key, known)
            raise BadInput(f"RLlib's default module has no policy.model_kwargs.{key}.{hint}")


def silence_config_deprecation() -> None:
    """Suppress the warning about the `RLModuleConfig` that RLlib's own constructor makes."""
    log_once("RLModule(config=[RLModuleConfig object])")


def as_dict(model_config: Any) -> dict[str, Any]:
    """Return a `model_config` as a dict, whether it is a dataclass, a mapping or None."""
    is_typed = is_dataclass(model_config) and not isinstance(model_config, type)
    return asdict(model_config) if is_typed else dict(model_config or {})


def _check_instance(module: RLModule, options: ModuleOptions) -> RLModule:
    _refuse_other_frameworks(type(module))
    if module.inference_only:
        raise BadInput("policy.model is inference_only, so it has no critic. Build it without.")
    if options.settings or options.catalog_class:
        raise BadInput("policy.model is built already. To configure it, give its class or a spec.")
    return module


def _complete_spec(spec: RLModuleSpec, options: ModuleOptions) -> RLModuleSpec:
    """Return the spec with what RLlib's PPO would fill in."""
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


def adapt_module(model: Any, config: PolicyConfig) -> Any:
    """Return a factory for an RLModule, and any other model as it is."""
    if not _is_module(model):
        return model
    if not isinstance(config, PPOConfig):
        raise BadInput(f"An RLModule can be the model of ppo, but not of {config.name}.")
    return RLModuleFactory.of(model, config)


def module_keys(model: Any, policy: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that an RLModule implies. It expects observations as RLlib gives them."""
    if not _is_module(model):
        return {}
    if isinstance(kwargs := policy.get("model_kwargs"), Mapping):
        _refuse_unknown_options(model, kwargs)
    return {"policy.normalise_observations": False}


def _is_module(model: object) -> bool:
    kind = model if isinstance(model, type) else type(model)
    return issubclass(kind, RLModule) or isinstance(model, RLModuleSpec | MultiRLModuleSpec)
