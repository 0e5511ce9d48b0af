"""An ogre and a hero in a corridor, with flaws that can be planted and mended."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import tiltyard
from tests.toy_bundles import QUICK

DECLARATION = """
format: 1
name: Corridor
tick_ms: 100
max_seconds: 5
sides:
  ogre:
    features: &features
      self: {health: [0, 20], x: [0, 12]}
      entity: {distance: [0, 12], x: [0, 12], health: [0, 20]}
    actions:
      Hunt: [Approach, Bite, Throw]
      Idle: [Wait, Taunt]
    hold_ms: {intent: 200}
    difficulty: {aggressive: [Bite], risky: [Throw]}
  hero:
    features: *features
    actions: [Hold, Left, Right, Shoot, Stun]
settings:
  start: {range: [2, 5], whole: true, default: [2, 5]}
"""
RULES = """# What the ogre is like. <b>Ask before changing it.</b>
version: 1
rules:
  # It would look silly.
  - id: no-jeers-when-hurt
    when: self.health < 16  # a fifth is gone
    never: Taunt
    reason: <img src=x onerror="window.ran=1"> It is too angry.

  - id: keep-at-it
    when: any(entity.distance < 3)
    prefer: Hunt
    weight: 2
    reason: It smells blood.
"""
APPROACH, BITE, THROW, WAIT, TAUNT = range(5)
HOLD, LEFT, RIGHT, SHOOT, STUN = range(5)
CORRIDOR = {"env.kwargs.game": "tests.toy_duels:Corridor"}
_FIGHT = np.dtype([("health", "f8", 2), ("x", "f8", 2), ("stunned", "i8"), ("immune", "i8")])


class Corridor(tiltyard.Game):
    """The hero stands and shoots. The ogre walks up, and wins with its third bite.

    ledge: the ogre cannot come below x = 2, though a throw would hit a hero who is at 0.
    stun:  it can be stunned again at once.
    farm:  a taunt earns it more than a bite.
    nan:   the hero's health is no number at the wall.
    """

    def __init__(self, count, flaws=(), edits=True, saves=True):
        self.flaws, self.edits, self.saves = flaws, edits, saves
        self.fights = np.zeros(count, _FIGHT)

    def declare(self):
        return DECLARATION

    def reset(self, fights, seeds, settings):
        for fight, one in zip(fights, settings, strict=True):
            self.fights[fight] = (20, 3), (10, one["start"]), 0, 0

    def state(self, side):
        health, x = self.fights["health"].clip(0), self.fights["x"]
        theirs = np.where(("nan" in self.flaws) & (x[:, 1] == 0), np.nan, health[:, 1 - side])
        own = np.column_stack([health[:, side], x[:, side]])
        other = np.column_stack([self._apart(), x[:, 1 - side], theirs])
        return tiltyard.GameState(own, other, np.ones(len(own), int))

    def _apart(self):
        return np.abs(self.fights["x"][:, 0] - self.fights["x"][:, 1])

    def legal(self, side):
        legal = np.ones((len(self.fights), 5), bool)
        if side:
            legal[:, STUN] = (self.fights["immune"] == 0) & (self.fights["stunned"] <= 1)
            return legal
        legal[:, BITE] = self._apart() <= 1
        legal[self.fights["stunned"] > 0] = np.arange(5) == WAIT
        return legal

    def step(self, actions):
        moving = (actions[:, 0] != self.WAIT) & (self.outcome() == self.PLAYING)
        script = np.select(self.legal(0).T[[BITE, APPROACH]], [BITE, APPROACH], WAIT)
        actions = np.where(
            actions == self.SCRIPT, np.c_[script, np.full(len(script), SHOOT)], actions
        )
        ogre, hero = np.where(moving, actions.T, [[WAIT], [HOLD]])
        health, x, fights = self.fights["health"], self.fights["x"], self.fights
        harm = (ogre == BITE) + (ogre == THROW) * (x[:, 1] == 0) * ("ledge" in self.flaws) / 2
        health -= np.column_stack([hero == SHOOT, harm])
        x[:, 1] = (x[:, 1] + (hero == RIGHT) - 1.0 * (hero == LEFT)).clip(0, 12)
        x[:, 0] += (ogre == APPROACH) * np.sign(x[:, 1] - x[:, 0])
        x[:, 0] = x[:, 0].clip(2 * ("ledge" in self.flaws))
        for timer, ticks in (("stunned", 4), ("immune", 99 * ("stun" not in self.flaws))):
            fights[timer] = np.where(hero == STUN, ticks, (fights[timer] - moving).clip(0))
        earned = harm / 10 + ("farm" in self.flaws) * (ogre == TAUNT) / 2
        return actions, np.column_stack([earned, (hero == SHOOT) / 50])

    def outcome(self):
        dead = self.fights["health"] <= 0
        return np.select([dead[:, 1], dead[:, 0]], [0, 1], self.PLAYING)

    def edit(self, fight, side, entity, feature, value):
        group, name = feature.split(".")
        if self.edits and name in ("health", "x"):
            self.fights[name][fight, int(group == "entity")] = value
            return True
        return False

    def save(self, fight):
        return self.fights[fight].tobytes() if self.saves else None

    def restore(self, fight, saved):
        self.fights[fight] = np.frombuffer(saved, _FIGHT)[0]


class Fluky(Corridor):
    """A hero who begins at 5, and holds still, kills the ogre."""

    def step(self, actions):
        self.fights["health"][(self.fights["x"][:, 1] == 5) & (actions[:, 1] == HOLD), 0] = 0
        return super().step(actions)


_scratch = cache(tempfile.TemporaryDirectory)


@cache
def ogre():
    """A folder with its `run` and its `bundle`, from the corridor with no flaw."""
    folder = Path(_scratch().name)
    (folder / "ogre.yaml").write_text(RULES)
    keys = QUICK | CORRIDOR | {"rules.file": folder / "ogre.yaml", "policy.lr": 3e-3}
    keys |= {"stop.updates": 10, "eval.episodes": 16}
    tiltyard.train("game", keys, out=folder / "run", local=True, quiet=True)
    tiltyard.export_model(folder / "run", folder / "bundle", format="onnx")
    return folder
