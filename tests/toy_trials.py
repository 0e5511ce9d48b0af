"""An environment whose return is known beforehand, so that a sweep's outcome is too."""

import os
import signal
import time
from pathlib import Path

from tests.toy_envs import Steady

# 8 steps an update, and an evaluation of every one.
QUICK = {
    "env.id": "tests.toy_trials:Paying",
    "env.count": 2,
    "collect.actors": 1,
    "collect.steps": 4,
    "policy.compiled": False,
    "policy.epochs": 1,
    "policy.hidden": [4],
    "eval.every": 1,
    "eval.episodes": 1,
    "checkpoint.every": 2,
    "stop.steps": None,
    "stop.updates": 8,
}


class Paying(Steady):
    """Each episode returns `pay`. At some pays, and in the fourth update, something happens."""

    is_broken = False  # for good in this process, so that a replaced collector fails too

    def __init__(self, pay=1, raises_at=None, hangs_at=None, signals_at=None, marker=None):
        super().__init__()
        self.pay, self.steps, self.marker = pay, 0, marker and Path(marker)
        self.event = {raises_at: self.fail, hangs_at: self.hang, signals_at: self.signal}.get(pay)

    def step(self, action):
        self.steps += 1
        if self.event and (self.steps == 14 or (self.event == self.fail and self.is_broken)):
            self.event()
        observation, _, *rest = super().step(action)
        return observation, float(self.pay), *rest

    def fail(self):
        Paying.is_broken = True
        raise ZeroDivisionError("the <toy> broke")

    def hang(self):
        while self.marker.exists():
            self.marker.write_text("hanging")
            time.sleep(600)

    def signal(self):
        """To the process that the marker names, once. Then it waits for the sweep to pass it on."""
        if self.marker.exists():
            os.kill(int(self.marker.read_text()), signal.SIGTERM)
            self.marker.unlink()
            while not list(self.marker.parent.glob("*/.tune/stop")):
                time.sleep(0.02)
            time.sleep(1)
