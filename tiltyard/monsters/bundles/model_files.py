"""Writes a bundle's model files, and checks them against the trained policy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save

from tiltyard.core.errors import RunFailed
from tiltyard.core.payloads import Metrics
from tiltyard.core.spaces.layouts import MASK_KEY
from tiltyard.export.onnx import MODEL, SMALL_MODEL, OnnxGraph, open_session, write_int8, write_onnx
from tiltyard.monsters.bundles.description import (
    DECLARATION,
    calibrate,
    describe_monster,
    plain_weights,
)
from tiltyard.monsters.bundles.game_setup import GameSetup
from tiltyard.monsters.runtime.bundle import MONSTER, WEIGHTS, json_bytes
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.policies.base import EvalMode

_LEAST_AGREEMENT = 0.995  # Rounding may tip a tie.


def write_monster(
    folder: Path, mode: EvalMode[Any, Any], setup: GameSetup, seeds: range, lessons: Sequence[str]
) -> tuple[Monster, Metrics]:
    """Calibrate the policy's monster, and write its weights, ONNX models and description.

    Return the monster, and how often the int8 model agrees with the policy.
    """
    model = mode.network.model
    weights = plain_weights(model)
    uncalibrated = describe_monster(setup, model)
    description, (features, masks) = calibrate(setup, uncalibrated, weights, seeds, lessons)
    monster = Monster(description, weights)
    with torch.no_grad():
        trained = mode.act(features.copy(), masks)[:, 0]
    plain = monster.network.choose(monster.network.logits(features), features, masks)
    if (agreement := np.mean(plain == trained)) < _LEAST_AGREEMENT:
        raise RunFailed(f"The plain weights match the policy in only {agreement:.1%} of states.")

    write_onnx(OnnxGraph(mode), folder / MODEL, ([features], masks))
    write_int8(folder / MODEL, folder / SMALL_MODEL)
    feed = {"observation": features, MASK_KEY: masks.astype(np.float32)}
    (int8_actions,) = open_session(folder / SMALL_MODEL).run(None, feed)
    (folder / WEIGHTS).write_bytes(save(weights))
    (folder / MONSTER).write_bytes(json_bytes(description))
    (folder / DECLARATION).write_text(setup.declaration_text, "utf-8")
    return monster, {"int8_agreement": float(np.mean(int8_actions == trained))}
