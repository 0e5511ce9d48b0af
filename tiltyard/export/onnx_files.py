"""Writes a control policy as ONNX, and holds the file to the policy."""

import io
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from gymnasium.spaces import Box
from onnxruntime.quantization import QuantType, quantize_dynamic

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.payloads import Array
from tiltyard.core.spaces.actions import MASK_KEY
from tiltyard.core.spaces.trees import Leaf, assemble, categories
from tiltyard.export.graphs import Graph

MODEL, SMALL_MODEL = "model.onnx", "model.int8.onnx"
OPSET, IR_VERSION = 15, 8  # the newest that Unity imports
_NOT_IN_UNITY = {"If", "Loop", "Scan", "GRU"}
_CHECKED_FEATURES, _CHECKED_ROWS, _CHECKED_ALONE, _CHECKED_STEPS = 2**20, 512, 64, 3
_MOST_TIES = 0.005  # of the rows, in which rounding may tip a choice

Sample = tuple[list[Array], Array]  # a batch of each of the observation's leaves, and masks


def write_onnx(graph: Graph, path: Path, sample: Sample | None = None) -> None:
    """It is checked on `sample`, or else on random observations."""
    seen, masks = sample or _random_sample(graph)
    memory = np.zeros((len(masks), graph.acting.memory_size))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(_traced(graph, _floats(graph.feed(seen, masks, memory))), path)
    _check(graph, open_session(path), seen, masks)


def write_int8(source: Path, path: Path) -> None:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # it advises steps that are for other kinds of model
    try:
        quantize_dynamic(source, path, ["MatMul"], per_channel=True, weight_type=QuantType.QInt8)
    finally:
        logging.disable(before)


def open_session(path: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


@torch.no_grad()
def _traced(graph: Graph, feed: Mapping[str, Array]) -> onnx.ModelProto:
    memory = torch.zeros(1, size) if (size := graph.acting.memory_size) else None
    outputs = list(graph.outputs(torch.zeros(1, graph.spaces.action.width), memory))
    batched = {name: {0: "batch"} for name in (*feed, *outputs) if name not in graph.unbatched}
    given = tuple(torch.tensor(one[:2]) for one in feed.values())
    written: Any = io.BytesIO()
    names: Any = {"input_names": list(feed), "output_names": outputs, "dynamic_axes": batched}
    try:
        # The newer exporter writes no opset below 18.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                graph.eval(), given, written, opset_version=OPSET, dynamo=False, **names
            )
    except Exception as error:
        why = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise BadInput(f"This policy cannot be written as ONNX: {why:.300}") from error
    model = onnx.load_from_string(written.getvalue())
    model.ir_version = IR_VERSION
    if foreign := _NOT_IN_UNITY & {node.op_type for node in model.graph.node}:
        warnings.warn(
            f"Unity cannot import this model's {', '.join(sorted(foreign))}.", stacklevel=1
        )
    return model


def _check(graph: Graph, session: Any, seen: list[Array], masks: Array) -> None:
    """Rows also go through alone, since a model's branch may turn on the whole of a batch."""
    differs = _differing_rows(graph, session, seen, masks)
    for row in range(min(len(masks), _CHECKED_ALONE)):
        alone = [one[row : row + 1] for one in seen], masks[row : row + 1]
        differs[row] |= _differing_rows(graph, session, *alone)[0]
    if differs.mean() > _MOST_TIES:
        raise RunFailed(
            f"The exported model acts otherwise than the policy on {differs.mean():.1%} of "
            f"{len(masks):,} observations. Does the model branch on its input, or draw at random?"
        )


@torch.no_grad()
def _differing_rows(graph: Graph, session: Any, seen: list[Array], masks: Array) -> Array:
    mode, spaces, rows = graph.acting.mode, graph.spaces, len(masks)
    features = spaces.observation.encode_batch(assemble(spaces.observation.space, iter(seen)), rows)
    memory = np.zeros((rows, graph.acting.memory_size))
    taken, differs = session.get_inputs(), np.zeros(rows, bool)
    mode.reset()
    for _ in range(_CHECKED_STEPS if graph.acting.memory_size else 1):
        chosen = mode.act(features.copy(), masks if spaces.masked else None)
        feed = _floats(graph.feed(seen, masks, memory))
        try:
            found = session.run(None, {one.name: feed[one.name] for one in taken})
        except Exception as error:
            raise RunFailed(f"The exported model does not run: {error!s:.300}") from error
        wanted = graph.outputs(torch.tensor(chosen, dtype=torch.float32), None)
        for (name, theirs), ours in zip(wanted.items(), found, strict=False):
            if name not in graph.unbatched:
                is_same = ours.shape == theirs.shape and np.isclose(ours, theirs, 1e-3, 1e-3)
                differs |= ~np.broadcast_to(is_same, theirs.shape).reshape(rows, -1).all(1)
        memory = found[-1].reshape(rows, -1) if graph.acting.memory_size else memory
    return differs


def _floats(feed: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.ascontiguousarray(one, np.float32) for name, one in feed.items()}


def _random_sample(graph: Graph) -> Sample:
    spaces, rng = graph.spaces, np.random.default_rng(0)
    rows = min(max(_CHECKED_FEATURES // spaces.observation.size, 8), _CHECKED_ROWS)
    masks = rng.random((rows, spaces.action.options)) < (0.7 if spaces.masked else 1)
    masks[spaces.action.dead_ends(masks) if spaces.action.choices else slice(0)] = True
    seen = {route: _random_values(leaf, rows, rng) for route, leaf in graph.seen.items()}
    if graph.is_mask_seen:
        seen[MASK_KEY,] = masks.reshape(seen[MASK_KEY,].shape)
    return list(seen.values()), masks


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
