"""Tiny environments whose every step can be worked out by hand."""

import ctypes
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Counting(gymnasium.Env):
    """Observes [episode, step]. Step k pays k, and the episode ends at step `length`."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, ending="terminated"):
        self.length, self.ending, self.episode = length, ending, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.count = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        over = self.count == self.length
        flags = over and self.ending == "terminated", over and self.ending == "truncated"
        return self.observe(), float(self.count), *flags, {}

    def observe(self):
        return np.array([self.episode, self.count], np.float32)


def vector_of(num_envs, kind="Counting", mode="NextStep", **kwargs):
    makers = [lambda: globals()[kind](**kwargs)] * num_envs
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)


class Steady(gymnasium.Env):
    """One state that pays 1 a step, so its value is 1 / (1 - gamma) unless the end is terminal."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, terminal=False):
        self.terminal = terminal

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, self.terminal, not self.terminal, {}


class Masked(gymnasium.Env):
    """Only action (step % 3) and action 3 are allowed, and any other raises. The first pays 1."""

    action_space = spaces.Discrete(4)

    def __init__(self, where="info", dead_end=False):
        self.where, self.dead_end = where, dead_end
        self.observation_space = spaces.Dict({"turn": spaces.Discrete(3)})
        if where == "observation":
            self.observation_space["action_mask"] = spaces.MultiBinary(4)
        if where == "method":
            self.action_masks = self.mask

    def mask(self):
        allowed = np.isin(np.arange(4), [self.count % 3, 3])
        stuck = self.count == 5 or (self.dead_end and self.count == 2)
        return (allowed & (not stuck)).astype(np.int8)

    def observe(self):
        mask = {"action_mask": self.mask()}
        observation = {"turn": self.count % 3} | (mask if self.where == "observation" else {})
        return observation, mask if self.where == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.observe()

    def step(self, action):
        assert self.mask()[action], f"action {action} is masked"
        self.count += 1
        observation, info = self.observe()
        return observation, float(action != 3), self.count == 5, False, info


SPACES = {
    "discrete": spaces.Discrete(3, start=5),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [3, 2]], start=[[1, 0], [-1, 4]]),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "matrix": spaces.Box(-2, 3, (2, 3), np.float64),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    "scalar": spaces.Box(0, 1, ()),
    "whole": spaces.Box(-3, 4, (2,), np.int32),
    "pixels": spaces.Box(0, 255, (4, 4, 3), np.uint8),
    "choices": spaces.Tuple([spaces.Discrete(2), spaces.Dict({"on": spaces.MultiBinary(2)})]),
    "nested": spaces.Dict(
        {
            "pair": spaces.Tuple([spaces.Box(0, np.inf, (2,)), spaces.Discrete(3, start=-1)]),
            "deep": spaces.Dict({"flags": spaces.MultiBinary(3)}),
        }
    ),
}


class AnySpaces(gymnasium.Env):
    def __init__(self, observation="nested", action="nested"):
        self.observation_space, self.action_space = SPACES[observation], SPACES[action]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        over = self.np_random.random() < 0.3
        return self.observation_space.sample(), self.np_random.random(), over, False, {}


class Unruly(Counting):
    """Reuses its observation array, spoils the action, and has an info that comes and goes."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self):
        super().__init__()
        self.buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = super().observe()
        return self.buffer

    def step(self, action):
        action[:] = 99
        *rest, _ = super().step(action)
        return *rest, {"ragged": [0] * self.count} if self.count % 2 else {"ragged": "text"}


class GlobalDice(Counting):
    """Draws from the process's own generators, as hastily written environments do."""

    def observe(self):
        return np.array([random.random(), self.count], np.float32)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, random.random() + np.random.rand() * action, *rest


class Faulty(Counting):
    def __init__(self, fault, after=4):
        super().__init__()
        self.fault, self.left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left < 0:
            if self.fault == "raise":
                raise ZeroDivisionError("the toy broke")
            observation[1] = np.nan if self.fault == "observation" else 0
            reward = np.inf if self.fault == "reward" else reward
        return observation, reward, *rest


class Simulator(Counting):
    """Marks its opening and closing in a folder, and may start a process that it never ends."""

    def __init__(self, folder, index, pause=0.0, child=False, fail_after=None, hang_after=None):
        super().__init__()
        self.mark, self.pause, self.left = Path(folder) / f"env-{index}", pause, fail_after
        self.steps, self.hang_after = 0, hang_after
        with self.mark.open("x") as mark:  # so an index that is given twice is an error
            mark.write(os.environ["HOME"])
        if child and index == 0:
            process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            (Path(folder) / "child").write_text(str(process.pid))

    def step(self, action):
        time.sleep(self.pause)
        self.steps += 1
        if self.steps == self.hang_after:
            self.mark.with_name("hanging").touch()
            time.sleep(600)
        if self.left is not None:
            self.left -= 1
            if self.left < 0:
                raise ZeroDivisionError("the simulator broke")
        return super().step(action)

    def close(self):
        self.mark.rename(self.mark.with_suffix(".closed"))


class Unhurried(Counting):
    def step(self, action):
        time.sleep(0.003)
        return super().step(action)


class Chatty(Counting):
    def reset(self, **kwargs):
        print("from Python")
        os.write(1, b"from C\n")
        return super().reset(**kwargs)


class OldReset(Counting):
    def reset(self):
        return self.observe()


class OldStep(Counting):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class Sticky(Counting):
    """Environment `at` hangs in call number `after` of `where`, in each of its first `lives`."""

    def __init__(self, folder, index, at=0, where="step", after=40, lives=1, how="sleep"):
        super().__init__()
        life = len(list(Path(folder).glob(f"life-{index}-*")))
        self.mark, is_doomed = Path(folder) / f"life-{index}-{life}", index == at and life < lives
        self.mark.with_suffix(".open").touch()
        self.where, self.left, self.how = where, after if is_doomed else -1, how

    def hang_if_due(self, where):
        self.left -= where == self.where
        if self.left == 0 and self.how == "sleep":
            time.sleep(600)
        elif self.left == 0 and self.how == "raise":
            raise ZeroDivisionError("the toy broke")
        elif self.left == 0:
            ctypes.PyDLL(None).pthread_mutex_lock(mutex := ctypes.create_string_buffer(64))
            ctypes.PyDLL(None).pthread_mutex_lock(mutex)  # for ever, in C, holding the GIL

    def reset(self, **options):
        self.hang_if_due("reset")
        return super().reset(**options)

    def step(self, action):
        self.hang_if_due("step")
        return super().step(action)

    def close(self):
        self.mark.with_suffix(".open").rename(self.mark.with_suffix(".closed"))
