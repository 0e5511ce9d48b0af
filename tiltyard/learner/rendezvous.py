"""How data-parallel learners find each other, listening on no address but their node's own."""

import os
import socket
import tempfile
import uuid
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch.distributed import FileStore, TCPStore  # type: ignore[attr-defined]

from tiltyard.core.errors import ActorLost, BadInput
from tiltyard.policies.team import Team

StoreAddress = str | tuple[str, int]  # This is a file, or a host and a port.

# The driver notices a lost learner. This is only for one that is alive and never answers.
_TIMEOUT = timedelta(hours=1)


class Rendezvous:
    """One learner's part in forming torch's process group."""

    def __init__(self, team: Team, device: str) -> None:
        self._team = team
        self._backend = "nccl" if device == "cuda" else "gloo"
        self._store: Any = None
        self._file: str | None = None

    def host(self, address: str, *, one_machine: bool) -> StoreAddress:
        """Open the store that the learners join through, and return its address."""
        if one_machine:
            return str(Path(tempfile.gettempdir(), f"tiltyard-rendezvous-{uuid.uuid4()}"))
        # Given no socket, torch's store would listen on every interface.
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, 0), family=family)
        port = listener.getsockname()[1]
        self._store = TCPStore(
            address,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        return address, port

    def join(self, store_address: StoreAddress, address: str) -> None:
        """Join the process group, on the network interface that has `address`."""
        for name, addresses in psutil.net_if_addrs().items():
            if any(entry.address == address for entry in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
        team, self._file = self._team, store_address if isinstance(store_address, str) else None
        try:
            store = (
                FileStore(store_address, team.size)
                if isinstance(store_address, str)
                else self._store or TCPStore(*store_address)
            )
            dist.init_process_group(
                self._backend, store=store, rank=team.rank, world_size=team.size, timeout=_TIMEOUT
            )
        except RuntimeError as error:
            raise ActorLost(f"The learners could not connect at {store_address}: {error}") from None

    def close(self) -> None:
        """Remove the store's file. That must wait until the end, since NCCL goes on reading it."""
        if self._file:
            Path(self._file).unlink(missing_ok=True)

    def check_same_weights(self, network: torch.nn.Module) -> None:
        """Refuse learners whose first weights differ, since they would stay apart unnoticed."""
        checksums = torch.stack([tensor.detach().double().sum() for tensor in network.parameters()])
        sums = self._team.gather(
            checksums[None], self._team.share(self._team.size), self._team.size
        )
        if not torch.allclose(sums, sums[0]):
            raise BadInput(
                "Each learner built policy.model with other weights. Draw them from torch's or "
                "NumPy's global generator, which the run seeds, or give an instance."
            )
