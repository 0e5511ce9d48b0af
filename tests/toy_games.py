"""A game whose every number can be worked out, and the ways in which one may go wrong."""

import json
import os
import random
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import tiltyard
from tests.running import ROOT
from tiltyard.monsters.game.interface import GameCrashed

DECLARATION = """
format: 1
name: Ladder
tick_ms: 100
max_seconds: 3
sides:
  climber:
    features:
      self: {height: [-30, 30]}
      world: {time: [0, 30], wind: [0, 1]}
      entity: {distance: [0, 200], number: [0, 200]}
    actions:
      Climb:
        Steady: [Up, Stay]
        Rash: [Jump, Stay]
      Rest:
        Sit: [Stay, Down]
    hold_ms: {intent: 600, tactic: 200}
settings:
  top: {range: [1, 30], whole: true, default: 30}
  birds: {range: [0, 100], whole: true}
lessons:
  low: {settings: {top: 2}}
  high: {settings: {top: 8, birds: [0, 3]}}
"""
UP, STAY, JUMP, RASH_STAY, SIT, DOWN = range(6)
_RISES = np.array([1, 0, 2, 0, 0, -1])
LADDER = {"env.id": "tiltyard/Game-v0", "env.kwargs.game": "tests.toy_games:Ladder"}


class Ladder(tiltyard.Game):
    """It wins at the top. Jump is legal only at an even height. Bird n is n + 1 away."""

    def __init__(self, count, flaw=None, declaration=DECLARATION, saves=True):
        self.flaw, self.declaration, self.saves = flaw, declaration, saves
        self.fights = np.zeros((count, 5))  # height, time, wind, top, birds

    def declare(self):
        return self.declaration

    def reset(self, fights, seeds, settings):
        for fight, seed, one in zip(fights, seeds.tolist(), settings, strict=True):
            wind = random.Random(None if self.flaw == "unseeded" else seed).random()
            self.fights[fight] = 0, 0, wind, one["top"], one["birds"]
        if self.flaw == "resets all":
            self.fights[:, 1] = 0

    def state(self, side):
        if self.flaw == "crashes":
            self.flaw, self.fights[:] = None, np.nan
            raise GameCrashed("It fell.")
        counts = self.fights[:, 4].astype(int)
        birds = [bird for many in counts[counts > 0].tolist() for bird in _shuffled_birds(many)]
        own = self.fights[:, :3] * [1, {"range": 99, "nan": np.nan}.get(self.flaw, 1), 1]
        return tiltyard.GameState(own[:, : 2 if self.flaw == "narrow" else 3], birds, counts)

    def legal(self, side):
        legal = np.full((len(self.fights), 6), self.flaw != "stuck")
        legal[:, JUMP] &= self.fights[:, 0] % 2 == 0
        return legal

    def step(self, actions):
        moving = (actions[:, 0] != self.WAIT) | (self.flaw == "restless")
        moving &= (self.outcome() == self.PLAYING) | (self.flaw == "undead")
        if self.flaw == "cheating script":
            self.fights[:, 0] += self.fights[:, 0] == 0
        actions[actions == self.SCRIPT] = JUMP if self.flaw == "cheating script" else UP
        rises = moving * _RISES[actions[:, 0]]
        self.fights[:, 0] = np.clip(self.fights[:, 0] + rises, -30, 30)
        self.fights[:, 1] += moving
        return actions, rises[:, None] / 100 + (self.flaw == "lucky") * random.random()

    def outcome(self):
        return np.where(self.fights[:, 0] >= self.fights[:, 3], 0, self.PLAYING)

    def save(self, fight):
        return self.fights[fight].tobytes() if self.saves else None

    def restore(self, fight, saved):
        kept = 2 if self.flaw == "forgetful" else 5
        self.fights[fight, :kept] = np.frombuffer(saved)[:kept]


@cache
def _shuffled_birds(count):
    return [(n + 1, n) for n in random.Random(0).sample(range(count), count)]


def ladder(count=None, rules=None, **kwargs):
    options = {key: kwargs.pop(key) for key in ("declaration", "saves") if key in kwargs}
    kwargs |= {"game": Ladder, "options": options, "rules": rules}
    if count:
        return gymnasium.make_vec("tiltyard/Game-v0", count, **kwargs)
    return gymnasium.make("tiltyard/Game-v0", **kwargs).unwrapped


def write_rules(folder, *rules):
    """Rule n begins on line n + 3."""
    lines = (json.dumps({"id": f"r{n}", "reason": "So.", **rule}) for n, rule in enumerate(rules))
    path = folder / "rules.yaml"
    path.write_text("version: 1.10\nrules:\n" + "".join(f"  - {line}\n" for line in lines))
    return path


def named(env, observation):
    return dict(zip(env.unwrapped.outline.features, observation.tolist(), strict=True))


def at_random(rng, masks):
    return (rng.random(masks.shape) * masks).argmax(-1)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def build_mine(folder, max_seconds=None):
    """Copy the example game into the folder, with a shorter time limit if one is given."""
    need("g++")
    ignored = shutil.ignore_patterns("mine", "play", "editor")
    shutil.copytree(ROOT / "examples/mine", folder, dirs_exist_ok=True, ignore=ignored)
    if max_seconds:
        path = Path(folder, "game.yaml")
        path.write_text(path.read_text().replace("max_seconds: 40", f"max_seconds: {max_seconds}"))
    return os.fspath(shutil.copy(Path(_compiled_mine().name, "mine"), folder))


@cache
def _compiled_mine():
    flags = "-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'adapters/cpp'}"
    folder, source = tempfile.TemporaryDirectory(), ROOT / "examples/mine/mine.cpp"
    subprocess.run(["g++", *flags, "-o", Path(folder.name, "mine"), source], check=True)
    return folder


class Tide(Ladder):
    """It shows its `top` as the wind, and from 20 on Up and Down change places."""

    def state(self, side):
        self.fights[:, 2] = self.fights[:, 3] / 30
        return super().state(side)

    def legal(self, side):
        return super().legal(side) & (np.arange(6) != JUMP)

    def step(self, actions):
        is_turned = (self.fights[:, 3:4] >= 20) & np.isin(actions, [UP, DOWN])
        return actions, super().step(np.where(is_turned, UP + DOWN - actions, actions))[1]
