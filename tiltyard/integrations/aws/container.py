"""/opt/ml, as SageMaker lays it out for a training job and for a processing job."""

import json
import os
import shutil
import socket
import sys
import tarfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from tiltyard.core.errors import BadInput, RunFailed

ROOT = "/opt/ml"
PROJECT = "project"  # the channel with the user's own files, and their folder
BAD_INPUT = "Bad input: "  # This begins a failure that a retry would only repeat.
_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_MAX_FAILURE_LENGTH = 1024


@dataclass(frozen=True)
class Container:
    """What the containers of both kinds of job have in common. `root` is /opt/ml."""

    root: Path
    failure_file: ClassVar[str]

    def enter_project(self, channel: Path | None) -> None:
        """Unpack the user's files, and make their folder the current one."""
        (folder := self.root / PROJECT).mkdir(exist_ok=True)
        if channel:
            unpack(channel, folder)
        os.chdir(folder)
        sys.path.insert(0, str(folder))

    def check_gpus(self) -> None:
        """Fail if torch cannot use the host's GPU, since the job would pay for it in vain."""
        if (self.root / "../../dev/nvidiactl").exists():
            import torch

            if not torch.cuda.is_available():
                raise RunFailed(
                    f"torch {torch.__version__} cannot use this host's GPU, whose driver may be "
                    "too old for it. Build the image with a TORCH_INDEX for an older CUDA."
                )

    def _read(self, name: str) -> dict[str, Any]:
        path = self.root / name
        try:
            values = json.loads(path.read_bytes())
        except FileNotFoundError:
            raise BadInput(f"There is no {path}: this runs in a SageMaker job.") from None
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise BadInput(f"{path} is not a JSON object.")
        return values

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Write an exception's cause to the file from which SageMaker shows it."""
        try:
            yield
        except Exception as error:
            if self.root.is_dir():
                (self.root / "output").mkdir(exist_ok=True)
                (self.root / self.failure_file).write_text(_cause(error), "utf-8", "replace")
            raise


class TrainingContainer(Container):
    """The inputs and outputs of a training job."""

    failure_file = "output/failure"

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The job's hyperparameters, as SageMaker has written them."""
        return self._read("input/config/hyperparameters.json")

    @property
    def channels(self) -> dict[str, Path]:
        """The folder of each input channel, by its name in lower case."""
        return {item.name.lower(): item for item in self.root.glob("input/data/*") if item.is_dir()}

    @property
    def hosts(self) -> tuple[str, list[str]]:
        """This host's name, and the names of all hosts with the head first."""
        config = self._read("input/config/resourceconfig.json")
        host, hosts = config.get("current_host"), config.get("hosts")
        if not (isinstance(host, str) and isinstance(hosts, list) and host in hosts):
            raise BadInput("resourceconfig.json should have a current_host among its hosts.")
        return host, hosts

    @property
    def checkpoints(self) -> Path:
        """The folder that SageMaker syncs to S3, and restores for a retry."""
        return self.root / "checkpoints"

    @property
    def model(self) -> Path:
        """The folder that SageMaker uploads as `model.tar.gz`."""
        return self.root / "model"

    def channel_path(self, channel: str) -> Path:
        """Return a channel's only file, or the contents of its only archive, or its folder."""
        folder = self.channels[channel]
        if _archive_in(folder):
            return unpack(folder, self.root / "unpacked" / channel)
        inside = list(folder.iterdir())
        return inside[0] if len(inside) == 1 else folder


class ProcessingContainer(Container):
    """The inputs and outputs of a processing job."""

    failure_file = "output/message"

    def input(self, name: str) -> Path | None:
        """Return the folder of a named input, or None if the job has no such input."""
        listed = self._job.get("ProcessingInputs") or ()
        paths = [item["S3Input"]["LocalPath"] for item in listed if item["InputName"] == name]
        return self._local(paths[0]) if paths else None

    @property
    def output(self) -> Path:
        """The folder that SageMaker uploads when the job ends."""
        listed = (self._job.get("ProcessingOutputConfig") or {}).get("Outputs")
        if not listed:
            raise BadInput("The job has no output, so its verdict would be lost.")
        return self._local(listed[0]["S3Output"]["LocalPath"])

    @property
    def _job(self) -> dict[str, Any]:
        return self._read("config/processingjobconfig.json")

    def _local(self, path: str) -> Path:
        return self.root / os.path.relpath(path, ROOT)


def unpack(channel: Path, folder: Path) -> Path:
    """Copy a channel into `folder`, or extract it if it is one archive, as an earlier model is."""
    if not (archive := _archive_in(channel)):
        return Path(shutil.copytree(channel, folder, dirs_exist_ok=True))
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise BadInput(f"{archive} cannot be unpacked: {str(error).splitlines()[0]}") from None
    return folder


def _archive_in(folder: Path) -> Path | None:
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].name.lower().endswith(_ARCHIVES) else None


def _cause(error: Exception) -> str:
    """Return the failure's text. If it is too long its middle goes, since the cause comes last."""
    is_ours = isinstance(error, BadInput | RunFailed | OSError)
    text = str(error) if is_ours else "".join(traceback.format_exception(error)).rstrip()
    if isinstance(error, BadInput) and not _is_network_error(error):
        text = BAD_INPUT + text
    kept = _MAX_FAILURE_LENGTH // 2 - 4
    return text if len(text) <= _MAX_FAILURE_LENGTH else f"{text[:kept]}\n...\n{text[-kept:]}"


def _is_network_error(error: BaseException) -> bool:
    # A model that could not be downloaded is refused too, but may come the next time.
    if isinstance(error, ConnectionError | TimeoutError | socket.gaierror):
        return True
    return error.__context__ is not None and _is_network_error(error.__context__)
