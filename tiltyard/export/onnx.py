"""A control policy as an ONNX file, which is checked against the policy once it is written.

The file's inputs and outputs are the environment's own, or those of Unity's ML-Agents.
"""

import io
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.payloads import Array
from tiltyard.core.spaces.layouts import MASK_KEY, Image, centre_and_scale
from tiltyard.core.spaces.trees import KeyPath, Leaf, assemble, categories, is_pixel_box, leaves
from tiltyard.export.traceable import TraceablePolicy
from tiltyard.policies.base import EvalMode

MODEL, SMALL_MODEL = "model.onnx", "model.int8.onnx"
OPSET, IR_VERSION = 15, 8  # These are the newest that Unity imports.
_NOT_IN_UNITY = {"If", "Loop", "Scan", "GRU"}
_CHECKED_FEATURES, _CHECKED_ROWS, _CHECKED_ALONE, _CHECKED_STEPS = 2**20, 512, 64, 3
_MAX_TIES = 0.005  # Rounding may tip a choice in this share of the rows.

_Sample = tuple[list[Array], Array]  # A batch of each observation leaf comes before the masks.
_ML_AGENTS_VERSION = 3


class OnnxGraph(nn.Module):
    """A policy with the environment's own inputs and outputs.

    Every input is float32, with a row for each agent. In a mask, 1 is allowed.
    """

    unbatched: tuple[str, ...] = ()

    def __init__(self, mode: EvalMode[Any, Any]) -> None:
        super().__init__()
        self.policy, self.spaces = TraceablePolicy(mode), mode.spaces
        self.obs_leaves = dict(leaves(self.spaces.observation.space))
        self.action_leaves = dict(leaves(self.spaces.action.space))
        self.observes_mask = self.spaces.masked and (MASK_KEY,) in self.obs_leaves

    def feed(self, obs: Sequence[Array], masks: Array, memory: Array) -> dict[str, Array]:
        """Return the inputs by name, given a batch of each of the observation's leaves."""
        names = (_name("observation", path) for path in self.obs_leaves)
        named = dict(zip(names, obs, strict=True))
        named |= {MASK_KEY: masks} if self.spaces.masked and not self.observes_mask else {}
        return named | ({"memory": memory} if self.policy.memory_size else {})

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        obs = inputs[: len(self.obs_leaves)]
        rest = list(inputs[len(self.obs_leaves) :])
        memory = rest.pop() if self.policy.memory_size else None
        if self.observes_mask:
            rest = [obs[list(self.obs_leaves).index((MASK_KEY,))].flatten(1)]
        masks = rest[0] > 0.5 if rest else None
        return tuple(self.outputs(*self.policy(self.features(obs), masks, memory)).values())

    def features(self, obs: Sequence[Tensor]) -> Tensor:
        """Encode the observation's leaves as the network's flat features."""
        pairs = zip(self.obs_leaves.values(), obs, strict=True)
        return torch.cat([_encode(leaf, values) for leaf, values in pairs], 1)

    def outputs(self, rows: Tensor, memory: Tensor | None) -> dict[str, Tensor]:
        """Return the outputs by name, given the eval mode's rows of actions."""
        results, choice, other = {}, 0, len(self.spaces.action.choices)
        for path, leaf in self.action_leaves.items():
            size = int(np.prod(leaf.shape or ()))
            if isinstance(leaf, Box):
                values = _scale_to_bounds(leaf, rows[:, other : other + size])
                other += size
            else:
                firsts = _constant(categories(leaf)[1], rows)
                values = rows[:, choice : choice + size].long() + firsts
                choice += size
            results[_name("action", path)] = values.reshape(-1, *(leaf.shape or ()))
        return results | ({} if memory is None else {"next_memory": memory})


class MlAgentsGraph(OnnxGraph):
    """A policy with the inputs and outputs that Unity's ML-Agents expects.

    Each leaf is a vector sensor, or a camera with its channels first and values from 0 to 1.
    """

    unbatched = (
        *("version_number", "memory_size"),
        *("continuous_action_output_shape", "discrete_action_output_shape"),
    )

    def feed(self, obs: Sequence[Array], masks: Array, memory: Array) -> dict[str, Array]:
        named: dict[str, Array] = {}
        for number, (leaf, values) in enumerate(zip(self.obs_leaves.values(), obs, strict=True)):
            named[f"obs_{number}"] = values.reshape(len(values), -1)
            if image := _image(leaf):
                frames = values.reshape(-1, image.frames, image.height, image.width, image.depth)
                planes = frames.transpose(0, 1, 4, 2, 3) / 255
                named[f"obs_{number}"] = planes.reshape(len(values), -1, image.height, image.width)
        named |= {"action_masks": masks} if self.spaces.action.choices else {}
        return named | ({"recurrent_in": memory[:, None]} if self.policy.memory_size else {})

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        obs, rest = list(inputs[: len(self.obs_leaves)]), list(inputs[len(self.obs_leaves) :])
        for index, image in enumerate(map(_image, self.obs_leaves.values())):
            if image:
                shape = -1, image.frames, image.depth, image.height, image.width
                obs[index] = obs[index].reshape(shape).permute(0, 1, 3, 4, 2) * 255
        memory = rest.pop()[:, 0] if self.policy.memory_size else None
        masks = rest[0] > 0.5 if rest else None
        return tuple(self.outputs(*self.policy(self.features(obs), masks, memory)).values())

    def outputs(self, rows: Tensor, memory: Tensor | None) -> dict[str, Tensor]:
        layout, results = self.spaces.action, {}
        actions = super().outputs(rows, None).values()
        continuous = [
            array.reshape(-1, leaf.low.size).float()
            for leaf, array in zip(self.action_leaves.values(), actions, strict=True)
            if isinstance(leaf, Box)
        ]
        for kind, parts, shape in (
            ("continuous", continuous, [layout.continuous]),
            ("discrete", [rows[:, : len(layout.choices)].long()], [layout.choices]),
        ):
            if shape[0]:
                results[f"{kind}_actions"] = torch.cat(parts, 1)
                results[f"deterministic_{kind}_actions"] = torch.cat(parts, 1)
                results[f"{kind}_action_output_shape"] = torch.tensor(shape, dtype=torch.float32)
        results["version_number"] = torch.tensor([float(_ML_AGENTS_VERSION)])
        results["memory_size"] = torch.tensor([float(self.policy.memory_size)])
        return results | ({} if memory is None else {"recurrent_out": memory[:, None]})


def write_onnx(graph: OnnxGraph, path: Path, sample: _Sample | None = None) -> None:
    """Write the graph, and check the file on `sample` or else on random observations."""
    obs, masks = sample or _random_sample(graph)
    memory = np.zeros((len(masks), graph.policy.memory_size))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(_trace(graph, _as_float32(graph.feed(obs, masks, memory))), path)
    _check(graph, open_session(path), obs, masks)


def write_int8(source: Path, path: Path) -> None:
    """Write a copy of an ONNX file with its matrices quantised to 8 bits."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # It advises steps that are for other kinds of model.
    try:
        quantize_dynamic(source, path, ["MatMul"], per_channel=True, weight_type=QuantType.QInt8)
    finally:
        logging.disable(before)


def open_session(path: Path) -> onnxruntime.InferenceSession:
    """Open an ONNX file on one CPU thread, with no telemetry."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


@torch.no_grad()
def _trace(graph: OnnxGraph, feed: Mapping[str, Array]) -> onnx.ModelProto:
    memory = torch.zeros(1, size) if (size := graph.policy.memory_size) else None
    outputs = list(graph.outputs(torch.zeros(1, graph.spaces.action.width), memory))
    batched = {name: {0: "batch"} for name in (*feed, *outputs) if name not in graph.unbatched}
    inputs = tuple(torch.tensor(array[:2]) for array in feed.values())
    buffer: Any = io.BytesIO()
    names: Any = {"input_names": list(feed), "output_names": outputs, "dynamic_axes": batched}
    try:
        # The newer exporter writes no opset below 18.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                graph.eval(), inputs, buffer, opset_version=OPSET, dynamo=False, **names
            )
    except Exception as error:
        why = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise BadInput(f"This policy cannot be written as ONNX: {why:.300}") from error
    model = onnx.load_from_string(buffer.getvalue())
    model.ir_version = IR_VERSION
    if unsupported := _NOT_IN_UNITY & {node.op_type for node in model.graph.node}:
        warnings.warn(
            f"Unity cannot import this model's {', '.join(sorted(unsupported))}.", stacklevel=1
        )
    return model


def _check(graph: OnnxGraph, session: Any, obs: list[Array], masks: Array) -> None:
    """Compare the file with the policy, on the batch and on single rows in case it branches."""
    differs = _differing_rows(graph, session, obs, masks)
    for row in range(min(len(masks), _CHECKED_ALONE)):
        alone = [array[row : row + 1] for array in obs], masks[row : row + 1]
        differs[row] |= _differing_rows(graph, session, *alone)[0]
    if differs.mean() > _MAX_TIES:
        raise RunFailed(
            f"The exported model acts differently from the policy on {differs.mean():.1%} of "
            f"{len(masks):,} observations. Does the model branch on its input, or draw at random?"
        )


@torch.no_grad()
def _differing_rows(graph: OnnxGraph, session: Any, obs: list[Array], masks: Array) -> Array:
    mode, spaces, rows = graph.policy.mode, graph.spaces, len(masks)
    features = spaces.observation.encode_batch(assemble(spaces.observation.space, iter(obs)), rows)
    memory = np.zeros((rows, graph.policy.memory_size))
    session_inputs, differs = session.get_inputs(), np.zeros(rows, bool)
    mode.reset()
    for _ in range(_CHECKED_STEPS if graph.policy.memory_size else 1):
        actions = mode.act(features.copy(), masks if spaces.masked else None)
        feed = _as_float32(graph.feed(obs, masks, memory))
        try:
            results = session.run(None, {node.name: feed[node.name] for node in session_inputs})
        except Exception as error:
            raise RunFailed(f"The exported model does not run: {error!s:.300}") from error
        wanted = graph.outputs(torch.tensor(actions, dtype=torch.float32), None)
        for (name, expected), actual in zip(wanted.items(), results, strict=False):
            if name not in graph.unbatched:
                has_shape = actual.shape == expected.shape
                is_same = has_shape and np.isclose(actual, expected, 1e-3, 1e-3)
                differs |= ~np.broadcast_to(is_same, expected.shape).reshape(rows, -1).all(1)
        memory = results[-1].reshape(rows, -1) if graph.policy.memory_size else memory
    return differs


def _as_float32(feed: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.ascontiguousarray(array, np.float32) for name, array in feed.items()}


def _random_sample(graph: OnnxGraph) -> _Sample:
    spaces, rng = graph.spaces, np.random.default_rng(0)
    rows = min(max(_CHECKED_FEATURES // spaces.observation.size, 8), _CHECKED_ROWS)
    masks = rng.random((rows, spaces.action.options)) < (0.7 if spaces.masked else 1)
    masks[spaces.action.dead_ends(masks) if spaces.action.choices else slice(0)] = True
    obs = {path: _random_values(leaf, rows, rng) for path, leaf in graph.obs_leaves.items()}
    if graph.observes_mask:
        obs[MASK_KEY,] = masks.reshape(obs[MASK_KEY,].shape)
    return list(obs.values()), masks


def _random_values(leaf: Leaf, rows: int, rng: np.random.Generator) -> Array:
    shape = rows, *(leaf.shape or ())
    if not isinstance(leaf, Box):
        counts, firsts = categories(leaf)
        return np.asarray(rng.integers(firsts, firsts + counts, (rows, len(counts))).reshape(shape))
    low, high = leaf.low.astype(float), leaf.high.astype(float)
    is_bounded = (np.abs(low) < 1e6) & (np.abs(high) < 1e6)
    within = rng.uniform(np.where(is_bounded, low, 0), np.where(is_bounded, high, 0), shape)
    scales = 10 ** rng.uniform(-1, 2, (rows, *[1] * low.ndim))  # Nothing says how large they get.
    others = (scales * rng.normal(size=shape)).clip(low, high)
    return np.where(is_bounded, within, others).astype(leaf.dtype)


def _name(stem: str, path: KeyPath) -> str:
    return ".".join(map(str, [stem, *path]))


def _constant(values: Any, like: Tensor) -> Tensor:
    return torch.as_tensor(values, device=like.device)


def _image(leaf: Leaf) -> Image | None:
    return Image.of(slice(0), leaf.shape or ()) if is_pixel_box(leaf) else None


def _encode(leaf: Leaf, values: Tensor) -> Tensor:
    flat = values.reshape(-1, int(np.prod(leaf.shape or ())))
    if not isinstance(leaf, Discrete | MultiDiscrete):
        return flat / 255 if is_pixel_box(leaf) else flat
    counts, firsts = categories(leaf)
    options = np.concatenate(list(map(np.arange, firsts, firsts + counts)))
    owners = np.repeat(np.arange(len(counts)), counts)
    return (flat.long()[:, _constant(owners, flat)] == _constant(options, flat)).float()


def _scale_to_bounds(leaf: Box, actions: Tensor) -> Tensor:
    largest = np.finfo(np.float32).max
    centre, scale, low, high = (
        _constant(array.ravel().astype(float).clip(-largest, largest).astype(np.float32), actions)
        for array in (*centre_and_scale(leaf), leaf.low, leaf.high)
    )
    values = torch.minimum(torch.maximum(actions * scale + centre, low), high)
    return values if np.dtype(leaf.dtype).kind == "f" else values.round().long()
