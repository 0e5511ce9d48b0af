"""/opt/ml, as SageMaker lays it out for a training job and for a processing job."""

import json
import os
import shutil
import socket
import sys
import tarfile
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, RunFailed

ROOT = "/opt/ml"
PROJECT = "project"  # the channel with the user's own files, and the folder that they go to
BAD_INPUT = "Bad input: "  # begins a failure that another attempt would only repeat
_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_SHOWN = 1024  # characters of a failure


@dataclass(frozen=True)
class Container:
    root: Path

    def enter_project(self, channel: Path | None) -> None:
        """It becomes the current folder, as the user's own was."""
        (folder := self.root / PROJECT).mkdir(exist_ok=True)
        if channel:
            unpack(channel, folder)
        os.chdir(folder)
        sys.path.insert(0, str(folder))

    def check_gpus(self) -> None:
        """Otherwise a job would rent a GPU, and work on the CPU."""
        if (self.root / "../../dev/nvidiactl").exists():
            import torch

            if not torch.cuda.is_available():
                raise RunFailed(
                    f"torch {torch.__version__} cannot use this host's GPU, whose driver may be "
                    "too old for it. Build the image with a TORCH_INDEX for an older CUDA."
                )

    def _read(self, name: str) -> dict[str, Any]:
        try:
            values = json.loads((self.root / name).read_bytes())
        except FileNotFoundError:
            raise BadInput(
                f"There is no {self.root / name}: this runs in a SageMaker job."
            ) from None
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise BadInput(f"{self.root / name} is not a JSON object.")
        return values

    @contextmanager
    def _reporting_to(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.root.is_dir():
                (self.root / "output").mkdir(exist_ok=True)
                (self.root / "output" / name).write_text(_cause(error), "utf-8", "replace")
            raise


class Training(Container):
    @property
    def hyperparameters(self) -> dict[str, Any]:
        return self._read("input/config/hyperparameters.json")

    @property
    def channels(self) -> dict[str, Path]:
        return {one.name.lower(): one for one in self.root.glob("input/data/*") if one.is_dir()}

    @property
    def hosts(self) -> tuple[str, list[str]]:
        """This one's name, and all of them with the head first."""
        config = self._read("input/config/resourceconfig.json")
        own, hosts = config.get("current_host"), config.get("hosts")
        if not (isinstance(own, str) and isinstance(hosts, list) and own in hosts):
            raise BadInput("resourceconfig.json should have a current_host among its hosts.")
        return own, hosts

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def model(self) -> Path:
        return self.root / "model"

    def opened(self, channel: str) -> Path:
        """Its one file, what its one archive holds, or else its folder."""
        folder = self.channels[channel]
        if _archive_in(folder):
            return unpack(folder, self.root / "unpacked" / channel)
        inside = list(folder.iterdir())
        return inside[0] if len(inside) == 1 else folder

    def reporting(self) -> AbstractContextManager[None]:
        return self._reporting_to("failure")


class Processing(Container):
    def input(self, name: str) -> Path | None:
        listed = self._job.get("ProcessingInputs") or ()
        found = [one["S3Input"]["LocalPath"] for one in listed if one["InputName"] == name]
        return self._local(found[0]) if found else None

    @property
    def output(self) -> Path:
        listed = (self._job.get("ProcessingOutputConfig") or {}).get("Outputs")
        if not listed:
            raise BadInput("The job has no output, so its verdict would be lost.")
        return self._local(listed[0]["S3Output"]["LocalPath"])

    def reporting(self) -> AbstractContextManager[None]:
        return self._reporting_to("message")

    @property
    def _job(self) -> dict[str, Any]:
        return self._read("config/processingjobconfig.json")

    def _local(self, path: str) -> Path:
        return self.root / os.path.relpath(path, ROOT)


def unpack(channel: Path, folder: Path) -> Path:
    """SageMaker hands over an earlier job's model as the archive that it made of it."""
    if not (archive := _archive_in(channel)):
        return Path(shutil.copytree(channel, folder, dirs_exist_ok=True))
    try:
        with tarfile.open(archive) as opened:
            opened.extractall(folder, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise BadInput(f"{archive} cannot be unpacked: {str(error).splitlines()[0]}") from None
    return folder


def _archive_in(folder: Path) -> Path | None:
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].name.lower().endswith(_ARCHIVES) else None


def _cause(error: Exception) -> str:
    """A traceback ends with its cause, and only the beginning is shown: so the middle goes."""
    is_ours = isinstance(error, BadInput | RunFailed | OSError)
    text = str(error) if is_ours else "".join(traceback.format_exception(error)).rstrip()
    if isinstance(error, BadInput) and not _is_from_the_network(error):
        text = BAD_INPUT + text
    kept = _SHOWN // 2 - 4
    return text if len(text) <= _SHOWN else f"{text[:kept]}\n...\n{text[-kept:]}"


def _is_from_the_network(error: BaseException | None) -> bool:
    """A model that could not be downloaded is refused too, but may come the next time."""
    if error is None or isinstance(error, ConnectionError | TimeoutError | socket.gaierror):
        return error is not None
    return _is_from_the_network(error.__context__)
