"""The first evaluation episode, as an animated picture."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from gymnasium.error import DependencyNotInstalled

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, raising_failures
from tiltyard.core.extras import install_line
from tiltyard.core.payloads import Weights
from tiltyard.envs.probe import Environment
from tiltyard.envs.serial import SerialBatch
from tiltyard.loop.config import ControlRun
from tiltyard.loop.control_plan import evaluation_envs
from tiltyard.policies.base import EvalMode
from tiltyard.policies.blueprint import Blueprint, write_weights

SUFFIXES = (".gif", ".webp")
MAX_FRAMES = 1000  # all are held in memory until they are written


def record_episode(
    config: ControlRun, environment: Environment, blueprint: Blueprint, weights: Weights, path: Path
) -> None:
    if path.suffix.lower() not in SUFFIXES or not path.parent.is_dir():
        raise BadInput(f"--video takes a {' or '.join(SUFFIXES)} file in a folder that exists.")
    mode = blueprint.eval_mode()
    write_weights(mode.network, weights)
    index, limit = evaluation_envs(config)[0], min(config.eval.step_limit(environment), MAX_FRAMES)
    with raising_failures("environment"):
        try:
            from PIL import Image

            batch = SerialBatch(
                environment.source, environment.spaces, 1, index, render_mode="rgb_array"
            )
            with closing(batch):
                batch.reset(seeds.first_evaluation_seed(config.seed))
                first, *rest = map(Image.fromarray, _frames(batch, mode, limit))
        except (ImportError, DependencyNotInstalled) as error:
            raise BadInput(
                f"--video needs a package that is missing ({error}). {install_line('video')}"
            ) from None
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            raise BadInput(f"--video needs {config.env.id} to take a render_mode.") from None
    milliseconds = 1000 / batch.envs[0].metadata.get("render_fps", 30)
    first.save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)


@torch.no_grad()
def _frames(batch: SerialBatch, mode: EvalMode[Any, Any], limit: int) -> Iterator[Any]:
    for _ in range(limit):
        frame: Any = batch.envs[0].render()
        if frame is None:
            raise BadInput(f"--video needs {batch.name} to render an rgb_array.")
        yield frame.copy()
        if len(batch.step(mode.act(batch.observations, batch.masks)).ended):
            return
