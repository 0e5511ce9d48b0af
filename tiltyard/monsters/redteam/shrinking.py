"""The smallest replay of an exploit: its shortest fight, with no input that it does not need."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import Bout
from tiltyard.monsters.game.exploits import Exploit
from tiltyard.monsters.redteam.trials import Steering
from tiltyard.monsters.studio.recordings import Recording
from tiltyard.monsters.studio.sparring import FREE, Sparring
from tiltyard.monsters.studio.subject import Subject

Shows = Callable[[Sparring], Array]  # [bouts]: whether each is a case of it

_ROUNDS, _MOST_PIECES = 14, 64


def replay_of(
    subject: Subject, side: str, exploits: Sequence[Exploit], bouts: Sequence[Bout], shows: Shows
) -> Recording:
    """As delta debugging does (Zeller 2002), it hands ever smaller stretches back to the script."""
    steer = Steering(subject, side, exploits, len(bouts))
    played = Sparring(subject, bouts, recorded=True).play(steer)
    number = steer.rivals.side
    row = int(np.lexsort((played.ticks, ~shows(played)))[0])
    best, pieces = played.recordings[row], 2
    if number == played.side:
        return best.noting(forced=bool(exploits))
    inputs = np.array([one.others[number] if one.others else FREE for one in best.ticks])
    for _ in range(_ROUNDS):
        if not len(given := np.flatnonzero(inputs != FREE)):
            break
        cuts = np.array_split(given, min(pieces, len(given)))
        tried = np.array(
            [np.where(np.isin(np.arange(len(inputs)), cut), FREE, inputs) for cut in cuts]
        )
        played = Sparring(subject, [bouts[row]] * len(tried), recorded=True)
        played.play(partial(_enter, number, tried), partial(_cut_off, len(inputs)))
        if (works := shows(played)).any():
            least = int(np.lexsort((played.ticks, ~works))[0])
            best, inputs = played.recordings[least], tried[least, : played.ticks[least]]
        elif pieces >= len(given) or 2 * pieces > _MOST_PIECES:
            break
        else:
            pieces *= 2
    return best


def _enter(side: int, inputs: Array, played: Sparring, asked: Array) -> None:
    asked[:, side] = inputs[:, played.ticks.max()]


def _cut_off(most: int, played: Sparring) -> None:
    played.going &= played.ticks < most
