"""Roles that do no work, so that only the loop is left. Their processes never import torch."""

import time

import numpy as np

from tiltyard.core.payloads import Broadcast, Envelope, UpdateReport

SLEEP_SECONDS = 0.01
# Both are over the 100 kB from which Ray uses its object store.
ROLLOUT_BYTES = WEIGHT_BYTES = 200_000


class Sleeper:
    def collect(self, broadcast: Broadcast, settings: dict) -> tuple[Envelope, np.ndarray]:
        time.sleep(SLEEP_SECONDS)
        envelope = Envelope(broadcast.version, 1, ROLLOUT_BYTES, settings, [], [], {})
        return envelope, np.zeros(ROLLOUT_BYTES, np.uint8)


class IdleLearner:
    def __init__(self) -> None:
        self._version = 0

    def broadcast(self) -> Broadcast:
        return Broadcast(self._version, {"weights": np.zeros(WEIGHT_BYTES, np.uint8)})

    def update(self, settings: dict, *payloads: np.ndarray) -> tuple[UpdateReport, Broadcast]:
        self._version += 1
        return UpdateReport(
            {"cpu_seconds": time.process_time(), "kl": 0.0}, settings
        ), self.broadcast()

    def state(self, replay_bytes: float) -> dict:
        return {}
