"""A run's adapters: their files in the folder that the server reads, and their loading there.

An adapter's files are written before it is loaded, and are deleted after it is unloaded. So the
folder lists all that the server may hold, whichever collector loaded it and whatever became of that
collector. The files must last that long anyway, since vLLM reads an evicted adapter again.
"""

import fcntl
import re
import secrets
import shutil
import socket
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Broadcast, Weights
from tiltyard.policies.lm.adapter_files import write_adapter
from tiltyard.policies.lm.server.client import Response, ServerClient, ServerFault
from tiltyard.policies.lm.server.config import SamplerConfig

_PREFIX = "tiltyard-"
_VERSION = re.compile(r"-v(\d+)-")
_UNLOAD_SECONDS = 10  # so that a server that hangs cannot keep a run from ending
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM takes as --max-lora-rank


@dataclass(frozen=True)
class Adapters:
    """The adapters of one start of one run or stage. All of its collectors share them."""

    config: SamplerConfig
    description: Mapping[str, Any]  # as in adapter_config.json
    folder: Path  # Its name is random, and begins the name of each adapter.

    @classmethod
    def new(cls, config: SamplerConfig, description: Mapping[str, Any]) -> Self:
        """Choose names that no other run, stage or resume has."""
        parent = Path(config.folder or tempfile.gettempdir())
        return cls(config, description, parent / f"{_PREFIX}{secrets.token_hex(6)}")

    def name_of(self, broadcast: Broadcast) -> str:
        """Return the name of a version. The server caches what it computes under that name.

        The name has a checksum, since a run that goes back to a checkpoint repeats its versions.
        """
        checksum = 0
        for name in sorted(broadcast.weights):
            checksum = zlib.crc32(np.ascontiguousarray(broadcast.weights[name]).data, checksum)
        return self.name_for(f"v{broadcast.version}-{checksum:08x}")

    def name_for(self, label: str) -> str:
        """Return a name that is this run's own."""
        return f"{self.folder.name}-{label}"

    def load(self, client: ServerClient, name: str, weights: Weights) -> Response | None:
        """Give the server an adapter. Return a failure that may pass, and raise any other."""
        self._write(name, weights)
        path = PurePosixPath(
            self.config.server_folder or self.folder.parent, self.folder.name, name
        )
        response = client.send("/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(path)})
        is_repeat = response.status == 400 and "already" in response.message
        if response.is_ok or is_repeat or response.status == 409:
            return None  # Another collector may have been first.
        if cause := self._explain(response, name, path):
            raise ServerFault(f"{client.title} {cause}")
        if not response.is_transient:
            raise self.refusal(client, response)
        return response

    def refusal(self, client: ServerClient, response: Response) -> ServerFault:
        """Return the error for a failure to load whose cause is not known."""
        model = self.description["base_model_name_or_path"]
        return ServerFault(
            f"{client.title} could not load the adapter. {client.describe(response)} Check that "
            f"it serves the base model {model}, and was started with --enable-lora."
        )

    def unload_before(self, client: ServerClient, version: int) -> None:
        """Unload the earlier versions. One that cannot be unloaded now is tried again next time."""
        found = filter(None, map(_VERSION.search, self._names()))
        self.unload(client, [match.string for match in found if int(match[1]) < version])

    def unload(self, client: ServerClient, names: Sequence[str]) -> None:
        """Unload adapters and delete their files, unless the server is busy or away.

        Some servers answer 500 for an adapter that they have evicted, however often they are asked.
        """
        bodies = [{"lora_name": name} for name in names]
        responses = client.send_all("/v1/unload_lora_adapter", bodies, _UNLOAD_SECONDS)
        for name, response in zip(names, responses, strict=True):
            if not response.is_transient or response.status == 500:
                shutil.rmtree(self.folder / name, ignore_errors=True)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the folder for the block, and then unload and delete all that is in it.

        The folder is locked meanwhile. If its program is killed, the next run on this machine finds
        the lock free, and clears the folder.
        """
        lock_name = f"{socket.gethostname()}.lock"  # A lock may not reach to other machines.
        for path in self.folder.parent.glob(f"{_PREFIX}*/{lock_name}"):
            with suppress(OSError), path.open("r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                replace(self, folder=path.parent)._clear()
        with self._naming_disk_faults():
            self._make_folder()
            lock = (self.folder / "lock").open("w")
        try:
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
                (self.folder / "lock").rename(self.folder / lock_name)
            yield
        finally:
            lock.close()
            self._clear()

    def _clear(self) -> None:
        try:
            self.unload(ServerClient(self.config), self._names())
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _names(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob(f"{self.folder.name}-*"))

    def _make_folder(self) -> None:
        # Every user of the machine can read the temporary folder.
        self.folder.mkdir(0o777 if self.config.folder else 0o700, parents=True, exist_ok=True)

    def _write(self, name: str, weights: Weights) -> None:
        """Several collectors may write one version at once. The first to finish it wins."""
        if (final := self.folder / name).is_dir():
            return
        partial = self.folder / f".partial-{secrets.token_hex(4)}"
        with self._naming_disk_faults():
            try:
                self._make_folder()
                partial.mkdir()
                write_adapter(self.description, weights, partial)
                for path in partial.iterdir():  # safetensors keeps a file from other users.
                    path.chmod(partial.stat().st_mode & 0o666)
                partial.rename(final)
            except OSError:
                if not final.is_dir():
                    raise
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    @contextmanager
    def _naming_disk_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            raise BadInput(
                f"No adapter can be written in {self.folder.parent} ({error}). Give "
                "another collect.sampler.folder."
            ) from None

    def _explain(self, response: Response, name: str, path: PurePosixPath) -> str | None:
        """Return the end of a sentence about the server, if the cause of a failure is known."""
        words, rank = response.message, self.description["r"]
        if "max_lora_rank" in words:
            enough = next((size for size in _RANKS if size >= rank), None)
            remedy = f"Start it with --max-lora-rank {enough}." if enough else "Lower the rank."
            return f"takes no adapter of policy.lora_rank={rank}. {remedy}"
        if "No adapter found" in words:
            shutil.rmtree(self.folder / name, ignore_errors=True)  # The driver may not see it.
            return (
                f"does not find the adapter that {socket.gethostname()} wrote for it, at {path}. "
                "Give a collect.sampler.folder that the server and all of the run's machines "
                "share, and collect.sampler.server_folder if the server has another path to it."
            )
        if response.status in (404, 405):
            return (
                "has no route /v1/load_lora_adapter. Check the address, and start vLLM with "
                "--enable-lora and with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 in its environment."
            )
        return None
