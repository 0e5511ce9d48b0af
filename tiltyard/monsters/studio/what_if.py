"""A moment with some features changed, and the fight that goes on from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.monsters.bundles.field import Bout
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.studio.editing import EditedState, give
from tiltyard.monsters.studio.fights import Fight, Moments
from tiltyard.monsters.studio.recordings import Edit, Recording
from tiltyard.monsters.studio.sparring import Sparring, seen_by
from tiltyard.monsters.studio.subject import Subject


class Sandbox:
    """An edit is made in the game where that can be, so that all else follows from it.

    One that the game does not take changes only what the monster sees at this moment.
    """

    def __init__(self, subject: Subject, fight: Fight, tick: int) -> None:
        self._subject, self.recording, self._tick = subject, fight.recording, tick
        self.moment = fight.moment(tick)
        self.state = EditedState.of(subject.atlas, self.moment.states)  # with the applied edits
        self._played: Sparring | None = None
        self._saved: bytes | None = None
        self._needs_rewind = False
        self.obstacle: str | None = "A game's own recording has no seed to play it again from."
        if fight.recording.facts.seed is not None:
            try:
                self._start_game()
                self.obstacle = None
            except BadInput as error:
                self.close()
                self._played, self.obstacle = None, str(error)

    def _start_game(self) -> None:
        if breach := self._subject.replay_breach:
            raise BadInput(f"This game does not replay a fight from its seed. {breach}")
        self._played = played = self._replayed()
        earlier = self.recording.ticks[self._tick].edits
        with wrap_user_errors("game"):
            refused = [one for one in earlier if not give(played, one)]
            actual = seen_by(played.game, played.side)
            self._save()
        if not (played.going[0] and _is_alike(actual, self.moment.states, bool(earlier))):
            raise BadInput("The game no longer plays this fight as it was recorded.")
        atlas = self._subject.atlas
        known = [one for one in refused if atlas.has(one.feature, one.entity, len(actual.entities))]
        self.state = EditedState.of(atlas, actual, known)

    def _replayed(self) -> Sparring:
        """Return the game at this tick, before any edit of it."""
        facts, subject = self.recording.facts, self._subject
        assert facts.seed is not None
        if list(facts.settings) != list(subject.declaration.settings):
            raise BadInput("That fight has other settings than this game.")
        sides = [len(side.actions) for side in subject.declaration.sides.values()]
        with wrap_user_errors("game"):
            played = Sparring(subject, [Bout(facts.seed, facts.settings)], facts.level, True)
            for tick in self.recording.ticks[: self._tick]:
                if not played.going[0]:
                    break
                for edit in tick.edits:
                    give(played, edit)
                asked = played.unasked()
                if len(tick.others) == len(sides) and np.less(tick.others, sides).all():
                    asked[0] = tick.others
                asked[0, played.side] = tick.action
                played.step(asked)
        return played

    def _save(self) -> None:
        """With no save to be trusted, the game is rewound by playing the fight again."""
        if self._played and self._subject.can_restore:
            self._saved = self._played.game.save(0)

    def _rewound(self) -> Sparring | None:
        """Return the game as it is in `state`."""
        if self._played and self._needs_rewind:
            if self._saved:
                self._played.game.restore(0, self._saved)
            else:
                self.close()
                self._played = self._replayed()
                for edit in self._edits_so_far():
                    give(self._played, edit)
            self._needs_rewind = False
        return self._played

    def _edits_so_far(self) -> list[Edit]:
        return [*self.recording.ticks[self._tick].edits, *self.state.made]

    def tried(self, edits: Sequence[Edit]) -> EditedState:
        """Return the state with these edits too, and leave the sandbox as it was."""
        played = self._rewound()
        self._needs_rewind = True  # also if an edit is refused halfway
        state = self.state.edited(edits, played)
        self._needs_rewind = state.actual is not self.state.actual
        return state

    def apply(self, edits: Sequence[Edit]) -> None:
        """Make these edits, so that all that follows starts from them."""
        self.state, self._needs_rewind = self.tried(edits), False
        self._save()

    def moment_of(self, *states: EditedState) -> Moments:
        """Return the monster's memory at this tick, with a row for each of these states."""
        seen = StateBatch(*map(np.concatenate, zip(*(one.seen for one in states), strict=True)))
        return Moments(self.moment.npcs.repeat(len(states)), seen)

    def played_on(self) -> Recording:
        """Play the fight out against the game's script. It is the sandbox's last use."""
        if not (played := self._rewound()):
            raise BadInput(f"It cannot be played on. {self.obstacle}")
        played.npcs[:] = self.moment.npcs
        with wrap_user_errors("game"):
            played.step(played.unasked(), self.state.seen)
        recording = played.play().recordings[0]
        first, *rest = recording.ticks[self._tick :]
        earlier = self.recording.ticks[: self._tick]
        ticks = [*earlier, first._replace(edits=self._edits_so_far()), *rest]
        note = "Played on from a change."
        if pretended := ", ".join(dict.fromkeys(one.feature for one in self.state.pretended)):
            note += f" The change of {pretended} was only pretended, for one decision."
        played_on = replace(recording, ticks=ticks, serial=self.recording.serial)
        return played_on.noting(note=note, forced=True)

    def close(self) -> None:
        if self._played:
            self._played.game.close()


def _is_alike(actual: StateBatch, recorded: StateBatch, was_edited: bool) -> bool:
    """Return whether the game is as recorded. After an edit, a recorded value may be pretended."""
    pairs = (actual.own, recorded.own), (actual.entities, recorded.entities)
    return all(
        ours.shape == theirs.shape
        and (was_edited or np.allclose(ours, theirs, atol=1e-3, equal_nan=True))
        for ours, theirs in pairs
    )
