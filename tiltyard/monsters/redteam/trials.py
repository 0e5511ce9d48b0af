"""Exploits put to the test, all in one batch, and the signs of how each works."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import Bout
from tiltyard.monsters.game.exploits import Exploit, ExploitOpponents
from tiltyard.monsters.studio.sparring import Sparring
from tiltyard.monsters.studio.subject import Subject

STUN_LOCK, OUT_OF_REACH, OUTPLAYED = "stun lock", "out of reach", "outplayed"
_LOCKED, _HARMLESS = 0.5, 0.25  # of its ticks; and of what it usually earns


class Trial(NamedTuple):
    """Each is [exploits, bouts], and of the side that the exploits play."""

    won: Array
    lost: Array
    returns: Array
    ticks: Array
    helpless: Array  # the share of the monster's ticks in which it had no choice, or was stunned
    harm: Array  # all the rewards over 0 that the monster had

    @property
    def unwon(self) -> Array:
        """The returns, with 0 for a win."""
        return np.asarray(self.returns * ~self.won)

    def signs(self, usual: "Trial") -> list[str]:
        is_locked = self.helpless.mean(1) > max(_LOCKED, usual.helpless.mean() + _LOCKED / 2)
        is_harmless = self.harm.mean(1) < _HARMLESS * usual.harm.mean()
        signs = np.select([is_locked, is_harmless], [STUN_LOCK, OUT_OF_REACH], OUTPLAYED)
        return list(signs.tolist())


class Steering:
    """Each exploit plays `each` bouts in a row. With none, the side plays as it usually does."""

    def __init__(self, subject: Subject, side: str, exploits: Sequence[Exploit], each: int) -> None:
        rules = subject.rules if side == subject.side_name else None
        self.rivals = ExploitOpponents(
            subject.declaration, side, max(len(exploits), 1) * each, rules
        )
        self.rivals.add(exploits)
        if exploits:
            self.rivals.assigned = np.arange(len(exploits)).repeat(each)

    def __call__(self, played: Sparring, asked: Array) -> None:
        asked[:, self.rivals.side] = self.rivals.act(played.game, played.going)


def put_to_test(
    subject: Subject, side: str, exploits: Sequence[Exploit], bouts: Sequence[Bout]
) -> Trial:
    steer = Steering(subject, side, exploits, len(bouts))
    every = list(bouts) * max(len(exploits), 1)
    helpless, harm = np.zeros((2, len(every)))
    stuns = [n for n, name in enumerate(subject.atlas.own) if name.lower().startswith("self.stun")]

    def watch(played: Sparring) -> None:
        states = played.last[0]
        helpless[played.moved] += (states.legal.sum(1) <= 1) | (states.own[:, stuns] > 0).any(1)
        harm[:] += played.rewards[:, played.side].clip(0)

    played = Sparring(subject, every).play(steer, watch)
    own = steer.rivals.side
    ends = played.winners == own, (played.winners >= 0) & (played.winners != own)
    found = *ends, played.returns[:, own], played.ticks, helpless / played.ticks, harm
    return Trial(*(one.reshape(-1, len(bouts)) for one in found))
