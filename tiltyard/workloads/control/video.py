"""The first evaluation episode, as an animated picture or a film."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from gymnasium.error import DependencyNotInstalled

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, install_line, wrap_user_errors
from tiltyard.core.options import option
from tiltyard.core.payloads import Array, Weights
from tiltyard.envs.batch import EnvironmentRaised
from tiltyard.envs.probe import Environment
from tiltyard.policies.base import EvalMode
from tiltyard.policies.blueprint import Blueprint, write_weights
from tiltyard.workloads.control.config import ControlRun

SUFFIXES = (".gif", ".webp", ".mp4")
MAX_FRAMES = 1000  # of a picture, since all are held in memory until they are written
_MOST_CELLS, _CELL_PIXELS = 12, 32  # So small a frame has a pixel for each cell, as MinAtar's has.
Scene = tuple[Any, Any]  # an environment, and the picture that it has just rendered


def record_episode(
    config: ControlRun, environment: Environment, blueprint: Blueprint, weights: Weights, path: Path
) -> None:
    """Play the first evaluation episode, and write its frames to `path`."""
    mode = blueprint.eval_mode()
    write_weights(mode.network, weights)
    environment = replace(environment, source=environment.source.one_by_one())
    write_video(config, partial(_first_episode, config, environment, mode), path)


def write_video(
    config: ControlRun, play: Callable[[], Generator[Scene, None, None]], path: Path
) -> None:
    """Write a frame of each scene that `play` yields."""
    if path.suffix.lower() not in SUFFIXES or not path.parent.is_dir() or path.is_dir():
        raise BadInput(
            f"{option('video')} takes a .gif, .webp or .mp4 file in a folder that exists."
        )
    write = _write_film if path.suffix.lower() == ".mp4" else _write_picture
    with wrap_user_errors("environment"):
        try:
            with closing(play()) as scenes:
                env, _ = first = next(scenes)
                rate = getattr(env, "metadata", {}).get("render_fps") or 30
                frames = (_in_colour(frame, config.env.id) for _, frame in chain([first], scenes))
                write(frames, rate, path)
        except Exception as error:
            cause = error.__cause__ if isinstance(error, EnvironmentRaised) else error
            if isinstance(cause, ImportError | DependencyNotInstalled):
                raise BadInput(
                    f"A video needs a package that is missing ({cause}). {install_line('video')}"
                ) from None
            if isinstance(cause, TypeError) and "render_mode" in str(cause):
                raise BadInput(f"A video needs {config.env.id} to take a render_mode.") from None
            raise


@torch.no_grad()
def _first_episode(
    config: ControlRun, environment: Environment, mode: EvalMode[Any, Any]
) -> Generator[Scene, None, None]:
    with closing(environment.open(1, config.evaluation_envs[0], render_mode="rgb_array")) as batch:
        batch.reset(seeds.first_evaluation_seed(config.seed))
        batch.restarts = False
        for _ in range(config.eval.step_limit(environment)):
            yield batch.first, batch.render()
            outcome = batch.step(mode.act(batch.observations, batch.masks))
            mode.forget(outcome.restarted)
            if len(outcome.over):
                return


def _in_colour(frame: Any, name: str) -> Array:
    """Return a frame as RGB bytes. It may be grey, or hold floats up to 1."""
    if np.ndim(frame) not in (2, 3) or (frame := np.atleast_3d(frame)).shape[2] not in (1, 3, 4):
        raise BadInput(f"A video needs {name} to render an rgb_array.")
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = np.rint(frame * 255)
    if max(frame.shape[:2]) <= _MOST_CELLS:
        frame = frame.repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)
    return np.array(np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3)), np.uint8, order="C")


def _write_picture(frames: Iterator[Array], rate: float, path: Path) -> None:
    """A long episode keeps every second frame, or every fourth, and plays at its own speed."""
    from PIL import Image

    kept, stride = [], 1
    for number, frame in enumerate(frames):
        if number % stride == 0:
            kept.append(Image.fromarray(frame))
        if len(kept) > MAX_FRAMES:
            kept, stride = kept[::2], 2 * stride
    duration = 1000 * stride / rate
    try:
        kept[0].save(path, save_all=True, append_images=kept[1:], duration=duration, loop=0)
    except OSError as error:
        raise BadInput(f"{path} could not be written: {error.strerror or error}.") from None


def _write_film(frames: Iterator[Array], rate: float, path: Path) -> None:
    import imageio_ffmpeg

    first = next(frames)
    height, width = first.shape[:2]
    # Not its `write_frames`, which ignores how ffmpeg ends.
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        *f"-v error -y -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate} -i -".split(),
        *("-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"),  # as players need it
        f"file:{path}",  # or a name that begins with - or holds a colon means something else
    ]
    with TemporaryFile("w+") as errors:
        with suppress(BrokenPipeError), Popen(command, stdin=PIPE, stderr=errors) as ffmpeg:
            assert ffmpeg.stdin
            ffmpeg.stdin.writelines(frame.data for frame in chain([first], frames))
        if ffmpeg.wait():
            errors.seek(0)
            raise BadInput(f"{path} could not be written. ffmpeg says: {errors.readline().strip()}")
