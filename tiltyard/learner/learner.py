"""The learner: owns the device, the replay and the weight version, and knows no algorithm.

Data-parallel learners find each other by a rendezvous, which listens on their node's address alone.
"""

import math
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

import numpy as np
import psutil
import torch
import torch.distributed as dist
from pydantic import BeforeValidator, Field
from torch.distributed import FileStore, TCPStore  # type: ignore[attr-defined]

from tiltyard.core import seeds
from tiltyard.core.config import Section, lower_case
from tiltyard.core.errors import ActorLost, BadInput, RunFailed
from tiltyard.core.payloads import Broadcast, Metrics, Settings, UpdateReport, Weights
from tiltyard.core.spaces.layouts import Packing
from tiltyard.learner.replay import ReplayBuffer
from tiltyard.policies.base import LearnMode, ReplayConfig
from tiltyard.policies.blueprint import read_weights, write_weights
from tiltyard.policies.team import ALONE, Team

StoreAddress = str | tuple[str, int]  # This is a file, or a host and a port.

# The driver notices a lost learner. This is only for one that is alive and never answers.
_TIMEOUT = timedelta(hours=1)


class LearnerConfig(Section):
    """The `learner.*` keys."""

    device: Annotated[Literal["auto", "cpu", "cuda"], BeforeValidator(lower_case)] = "auto"
    threads: int | None = Field(None, ge=1, le=1024)
    count: int = Field(1, ge=1, le=256)


class LearnerBlueprint(Protocol):
    """What the learner needs of a blueprint, for control or for text."""

    def network(self) -> torch.nn.Module:
        """Build the network."""

    def learn_mode(self, network: Any, rng: np.random.Generator, device: str, team: Team) -> Any:
        """Build the learn mode around the network."""


class Learner:
    """The role that hands rollouts to the policy's learn mode, and publishes the new weights."""

    def __init__(
        self,
        blueprint: LearnerBlueprint,
        device: str,
        seed: int,
        weights: Weights | None,
        state: Mapping[str, Any],
        team: Team = ALONE,
    ) -> None:
        self._team = team
        self._rendezvous = _Rendezvous(team, device)
        self._done_at: float | None = None
        self._version = 0
        self._rng = seeds.generator(seed, "learn")
        self._network = blueprint.network()
        if weights is not None:
            write_weights(self._network, weights)
        self._network.to(device)
        self._parameter_names = [name for name, _ in self._network.named_parameters()]
        self._mode = blueprint.learn_mode(self._network, self._rng, device, team)
        self._replay = None
        self._unpack: Callable[[Any], Any] = lambda payload: payload
        if isinstance(mode := self._mode, LearnMode):  # Its payloads are `Segment`s.
            if isinstance(mode.config, ReplayConfig):
                self._replay = ReplayBuffer(mode.config, mode.spaces, self._rng)
            elif not mode.takes_packed:
                self._unpack = Packing(mode.spaces.observation).unpacked
        if state:
            self._restore(state)

    def host_rendezvous(self, *locations: Mapping[str, Any]) -> StoreAddress:
        """Open a store for the learners at these locations, and return its address."""
        machines = {(location["node"], location["address"]) for location in locations}
        return self._rendezvous.host(locations[0]["address"], one_machine=len(machines) == 1)

    def join_team(self, store_address: StoreAddress, location: Mapping[str, Any]) -> None:
        """Join the other learners, and check that all begin with the same weights."""
        self._rendezvous.join(store_address, location["address"])
        team, parameters = self._team, self._network.parameters()
        checksums = torch.stack([tensor.detach().double().sum() for tensor in parameters])
        sums = team.gather(checksums[None], team.share(team.size), team.size)
        if not torch.allclose(sums, sums[0]):  # They would stay apart unnoticed.
            raise BadInput(
                "Each learner built policy.model with other weights. Draw them from torch's or "
                "NumPy's global generator, which the run seeds, or give an instance."
            )

    def broadcast(self) -> Broadcast:
        """Return a copy of the weights, with their version."""
        return Broadcast(self._version, read_weights(self._network))

    def learn(self, settings: Settings, *payloads: Any) -> Metrics:
        """Make one update from the collectors' payloads, and return its metrics."""
        if self._replay:
            self._replay.add(payloads)
        data: Any = self._replay or list(map(self._unpack, payloads))
        results = self._mode.update(data, settings)
        self._version += 1
        metrics: Metrics = dict.fromkeys(self._mode.monitored)
        return metrics | {name: _plain_number(value) for name, value in results.items()}

    def update(self, settings: Settings, *payloads: Any) -> tuple[UpdateReport, Broadcast]:
        """Learn, check the result, and return a report and the weights. Only rank 0 does this."""
        began = time.perf_counter()
        metrics, broadcast = self.learn(settings, *payloads), self.broadcast()
        self._refuse_non_finite(metrics, broadcast.weights)
        before, self._done_at = self._done_at, time.perf_counter()
        idle_share = before and round((began - before) / (self._done_at - before), 4)
        return UpdateReport(metrics, settings, idle_share), broadcast

    def _refuse_non_finite(self, metrics: Metrics, weights: Weights) -> None:
        bad_weights = [
            name for name in self._parameter_names if not np.isfinite(weights[name]).all()
        ]
        causes = [
            f"the {words} was {metrics[name]}"
            for name, words in {"loss": "loss", "grad_norm": "gradient's norm"}.items()
            if not math.isfinite(metrics.get(name) or 0)
        ]
        if bad_weights or causes:
            causes += [f"the gradient left {name} not finite" for name in bad_weights[:1]]
            raise RunFailed(
                f"Update {self._version} diverged: {', and '.join(causes)}. "
                "Its weights were neither sent nor saved. "
                "Lower policy.lr, or scale down the observations and rewards."
            )

    def state(self, replay_bytes: float) -> dict[str, Any]:
        """Return all that a resume needs beside the weights."""
        saved = {name: part.state_dict() for name, part in self._mode.saved().items()}
        return {
            "version": self._version,
            "mode": _convert(saved, torch.Tensor, lambda tensor: tensor.detach().cpu().numpy()),
            "replay": self._replay.state(replay_bytes) if self._replay else None,
            "rng": self._rng.bit_generator.state,
            "torch_rng": torch.get_rng_state().numpy(),
        }

    def close(self) -> None:
        """Remove what the rendezvous left behind."""
        self._rendezvous.close()

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._version = state["version"]
        for name, part in self._mode.saved().items():
            part.load_state_dict(_convert(state["mode"][name], np.ndarray, torch.tensor))
        if self._replay:
            self._replay.restore(state["replay"])
        self._rng.bit_generator.state = state["rng"]
        torch.set_rng_state(torch.tensor(state["torch_rng"]))


def _plain_number(value: Any) -> float | None:
    if value is None or isinstance(value, int):
        return value
    return float(value.detach() if isinstance(value, torch.Tensor) else value)


def _convert(value: Any, kind: type, convert: Any) -> Any:
    """Return a copy of nested dicts and lists, with each `kind` in them converted."""
    if isinstance(value, Mapping):
        return {key: _convert(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(item, kind, convert) for item in value]
    return convert(value) if isinstance(value, kind) else value


class _Rendezvous:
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
