"""The first evaluation episode, as an animated picture or a film."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.error import DependencyNotInstalled

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, raising_failures
from tiltyard.core.extras import install_line
from tiltyard.core.payloads import Array, Weights
from tiltyard.envs.batch import EnvBatch
from tiltyard.envs.probe import Environment
from tiltyard.loop.config import ControlRun
from tiltyard.loop.control_plan import evaluation_envs
from tiltyard.policies.base import EvalMode
from tiltyard.policies.blueprint import Blueprint, write_weights

SUFFIXES = (".gif", ".webp", ".mp4")
MAX_FRAMES = 1000  # of a picture, since all are held in memory until they are written


def record_episode(
    config: ControlRun, environment: Environment, blueprint: Blueprint, weights: Weights, path: Path
) -> None:
    if path.suffix.lower() not in SUFFIXES or not path.parent.is_dir() or path.is_dir():
        raise BadInput("--video takes a .gif, .webp or .mp4 file in a folder that exists.")
    mode = blueprint.eval_mode()
    write_weights(mode.network, weights)
    write = _write_film if path.suffix.lower() == ".mp4" else _write_picture
    environment = replace(environment, source=environment.source.one_by_one())
    with raising_failures("environment"):
        try:
            batch = environment.open(1, evaluation_envs(config)[0], render_mode="rgb_array")
            with closing(batch):
                batch.reset(seeds.first_evaluation_seed(config.seed))
                rate = getattr(batch.first, "metadata", {}).get("render_fps") or 30
                write(_frames(batch, mode, config.eval.step_limit(environment)), rate, path)
        except (ImportError, DependencyNotInstalled) as error:
            raise BadInput(
                f"--video needs a package that is missing ({error}). {install_line('video')}"
            ) from None
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            raise BadInput(f"--video needs {config.env.id} to take a render_mode.") from None


@torch.no_grad()
def _frames(batch: EnvBatch, mode: EvalMode[Any, Any], limit: int) -> Iterator[Array]:
    batch.restarts = False
    for _ in range(limit):
        frame = batch.render()
        if np.ndim(frame) != 3:
            raise BadInput(f"--video needs {batch.name} to render an rgb_array.")
        yield np.array(frame[..., :3], np.uint8, order="C")
        outcome = batch.step(mode.act(batch.observations, batch.masks))
        mode.forget(outcome.restarted)
        if len(outcome.over):
            return


def _write_picture(frames: Iterator[Array], rate: float, path: Path) -> None:
    """A long episode keeps every second frame, or every fourth, and plays at its own speed."""
    from PIL import Image

    kept, stride = [], 1
    for number, frame in enumerate(frames):
        if number % stride == 0:
            kept.append(Image.fromarray(frame))
        if len(kept) > MAX_FRAMES:
            kept, stride = kept[::2], 2 * stride
    kept[0].save(path, save_all=True, append_images=kept[1:], duration=1000 * stride / rate, loop=0)


def _write_film(frames: Iterator[Array], rate: float, path: Path) -> None:
    import imageio_ffmpeg

    first = next(frames)
    height, width = first.shape[:2]
    # ffmpeg would read a name that begins with - or holds a colon as something else.
    film = imageio_ffmpeg.write_frames(
        f"file:{path}", (width, height), fps=rate, macro_block_size=2, ffmpeg_log_level="error"
    )
    with closing(film):
        film.send(None)
        for frame in chain([first], frames):
            film.send(frame)
