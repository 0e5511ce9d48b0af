"""An environment that mostly waits, so that two cores can stand in for many."""

import time

import gymnasium


class RemoteCartPole(gymnasium.Wrapper):
    def __init__(self, seconds: float) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._seconds = seconds

    def step(self, action: int) -> tuple:
        time.sleep(self._seconds)
        return self.env.step(action)
