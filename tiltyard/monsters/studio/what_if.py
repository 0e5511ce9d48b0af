"""The What if sandbox: one tick of a fight with edited features, which can be played on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tiltyard.core.errors import BadInput, unknown_name, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.map_layout import GONE, MapLayout, match_entities
from tiltyard.monsters.playtest.recordings import Recording, StateEdit
from tiltyard.monsters.playtest.simulation import Simulation, observe
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.studio.fights import DecisionInputs, ReplayedFight


@dataclass(frozen=True)
class EditedState:
    """A state after a sequence of edits. An edit that the game refuses is only pretended.

    An edit names an entity by its row in the unedited state, wherever the game lists it now.
    """

    layout: MapLayout
    actual: StateBatch  # This is the state that the game has.
    rows: Array  # Each original entity has its row in `actual` here, or GONE.
    pretended: tuple[StateEdit, ...] = ()  # The game did not take these.
    sent: tuple[StateEdit, ...] = ()  # A recording needs every edit as the game was sent it.

    @classmethod
    def start(
        cls, layout: MapLayout, states: StateBatch, pretended: Sequence[StateEdit] = ()
    ) -> Self:
        """Return a state that has no edits yet, apart from any that are `pretended`."""
        return cls(layout, _copy_states(states), np.arange(len(states.entities)), tuple(pretended))

    @property
    def observed(self) -> StateBatch:
        """The state that the monster is shown."""
        states = self.actual
        for edit in filter(None, map(self._with_current_row, self.pretended)):
            states = _with_value(self.layout, states, edit)
        return states

    def value_of(self, edit: StateEdit) -> float:
        """Return what the monster sees of that edit's feature, or NaN if its entity is gone."""
        if edit.entity < 0:
            return float(self.observed.own[0, self.layout.own.index(edit.feature)])
        row, column = self.rows[edit.entity], self.layout.entity.index(edit.feature)
        return np.nan if row == GONE else float(self.observed.entities[row, column])

    def is_pretended(self, edit: StateEdit) -> bool:
        """Return whether only the monster sees this edit, and the game does not have it."""
        features = _place_features(self.layout, edit) or [edit.feature]
        return any(e.feature in features and e.entity == edit.entity for e in self.pretended)

    def edited(self, edits: Sequence[StateEdit], simulation: Simulation | None) -> Self:
        """Make the edits in a simulation that is in this state. With none, pretend them all."""
        state = self
        for edit in map(self._validate, edits):
            for part in state._as_settable(edit):
                state = state._apply(part, simulation)
        return state

    def _validate(self, edit: StateEdit) -> StateEdit:
        if edit.feature not in self.layout.ranges:
            raise unknown_name("feature", f"{edit.feature:.80}", self.layout.ranges)
        if not self.layout.has(edit.feature, edit.entity, len(self.rows)):
            raise BadInput(f"This moment has no entity {edit.entity + 1} with {edit.feature}.")
        return edit.to(self.layout.within(edit.feature, edit.value))

    def _as_settable(self, edit: StateEdit) -> list[StateEdit]:
        """Turn a distance into the place that has it, on the line from the monster as it is now."""
        layout, names = self.layout, _place_features(self.layout, edit)
        if not names or (row := self.rows[edit.entity]) == GONE:
            return [edit]
        seen = self.observed
        away = _offsets(layout, seen)[row]
        way = away / np.hypot(*away) if away.any() else np.array([1, 0])
        start = 0 if layout.is_relative else layout.place(seen.own[0])
        place = np.nan_to_num(start + way * edit.value).tolist()
        return [
            StateEdit(feature=name, value=layout.within(name, value), entity=edit.entity)
            for name, value in zip(names, place, strict=False)
        ]

    def _with_current_row(self, edit: StateEdit) -> StateEdit | None:
        if edit.entity < 0:
            return edit
        row = int(self.rows[edit.entity])
        return None if row == GONE else edit.model_copy(update={"entity": row})

    def _apply(self, edit: StateEdit, simulation: Simulation | None) -> Self:
        if not (current := self._with_current_row(edit)):
            return self
        sent = (*self.sent, current)
        if not (simulation and _edit_game(simulation, current)):
            return replace(self, pretended=(*self.pretended, edit), sent=sent)
        # The game may now list its entities in another order, or one of them may have died.
        actual = _copy_states(observe(simulation.game, simulation.side))
        moved = match_entities(self.layout, _with_value(self.layout, self.actual, current), actual)
        rows = np.append(moved, GONE)[self.rows]
        pretended = tuple(e for e in self.pretended if e.target != edit.target)
        return replace(self, actual=actual, rows=rows, pretended=pretended, sent=sent)


class Sandbox:
    """One tick of a fight, open for edits.

    Each edit is made in the game where possible, so that everything else follows from it. One that
    the game refuses changes only what the monster sees at this tick. `obstacle` says why there is
    no game, if there is none.
    """

    def __init__(self, loaded: LoadedMonster, fight: ReplayedFight, tick: int) -> None:
        self._loaded, self.recording, self._tick = loaded, fight.recording, tick
        self.inputs = fight.inputs_at(tick)
        self.state = EditedState.start(loaded.layout, self.inputs.states)
        self._simulation: Simulation | None = None
        self._saved: bytes | None = None
        self._needs_rewind = False
        self.obstacle: str | None = "A game's own recording has no seed to play it again from."
        if fight.recording.info.seed is not None:
            try:
                self._start_game()
                self.obstacle = None
            except BadInput as error:
                self.close()
                self._simulation, self.obstacle = None, str(error)

    def _start_game(self) -> None:
        if breach := self._loaded.replay_breach:
            raise BadInput(f"This game does not replay a fight from its seed. {breach}")
        self._simulation = simulation = self._replay_to_tick()
        earlier = self.recording.ticks[self._tick].edits
        with wrap_user_errors("game"):
            refused = [e for e in earlier if not _edit_game(simulation, e)]
            actual = observe(simulation.game, simulation.side)
            self._save()
        is_same = _matches_recording(actual, self.inputs.states, bool(earlier))
        if not (simulation.active[0] and is_same):
            raise BadInput("The game no longer plays this fight as it was recorded.")
        layout = self._loaded.layout
        known = [e for e in refused if layout.has(e.feature, e.entity, len(actual.entities))]
        self.state = EditedState.start(layout, actual, known)

    def _replay_to_tick(self) -> Simulation:
        """Return the game at this tick, before any edit of it."""
        info, loaded = self.recording.info, self._loaded
        assert info.seed is not None
        if list(info.settings) != list(loaded.declaration.settings):
            raise BadInput("That fight has other settings than this game.")
        sides = [len(side.actions) for side in loaded.declaration.sides.values()]
        with wrap_user_errors("game"):
            simulation = Simulation(loaded, [FightSpec(info.seed, info.settings)], info.level, True)
            for tick in self.recording.ticks[: self._tick]:
                if not simulation.active[0]:
                    break
                for edit in tick.edits:
                    _edit_game(simulation, edit)
                actions = simulation.default_actions()
                if len(tick.others) == len(sides) and np.less(tick.others, sides).all():
                    actions[0] = tick.others
                actions[0, simulation.side] = tick.action
                simulation.step(actions)
        return simulation

    def _save(self) -> None:
        """Save the game if its saves can be trusted. If not, `_rewind` replays the fight."""
        if self._simulation and self._loaded.can_restore:
            self._saved = self._simulation.game.save(0)

    def _rewind(self) -> Simulation | None:
        """Return the game as it is in `state`."""
        if self._simulation and self._needs_rewind:
            if self._saved:
                self._simulation.game.restore(0, self._saved)
            else:
                self.close()
                self._simulation = self._replay_to_tick()
                for edit in self._edits_so_far():
                    _edit_game(self._simulation, edit)
            self._needs_rewind = False
        return self._simulation

    def _edits_so_far(self) -> list[StateEdit]:
        return [*self.recording.ticks[self._tick].edits, *self.state.sent]

    def try_edits(self, edits: Sequence[StateEdit]) -> EditedState:
        """Return the state with these edits too, and leave the sandbox as it was."""
        simulation = self._rewind()
        self._needs_rewind = True  # This holds too if an edit raises halfway.
        state = self.state.edited(edits, simulation)
        self._needs_rewind = state.actual is not self.state.actual
        return state

    def apply(self, edits: Sequence[StateEdit]) -> None:
        """Make these edits, so that all that follows starts from them."""
        self.state, self._needs_rewind = self.try_edits(edits), False
        self._save()

    def inputs_for(self, *states: EditedState) -> DecisionInputs:
        """Return the monster's memory at this tick, with a row for each of these states."""
        columns = zip(*(state.observed for state in states), strict=True)
        seen = StateBatch(*map(np.concatenate, columns))
        return DecisionInputs(self.inputs.npcs.repeat(len(states)), seen)

    def play_on(self) -> Recording:
        """Play the fight out against the game's script. It is the sandbox's last use."""
        if not (simulation := self._rewind()):
            raise BadInput(f"It cannot be played on. {self.obstacle}")
        simulation.npcs[:] = self.inputs.npcs
        with wrap_user_errors("game"):
            simulation.step(simulation.default_actions(), self.state.observed)
        recording = simulation.play().recordings[0]
        first, *rest = recording.ticks[self._tick :]
        earlier = self.recording.ticks[: self._tick]
        ticks = [*earlier, first._replace(edits=self._edits_so_far()), *rest]
        note = "Played on from a change."
        if pretended := ", ".join(dict.fromkeys(e.feature for e in self.state.pretended)):
            note += f" The change of {pretended} was only pretended, for one decision."
        played_on = replace(recording, ticks=ticks, serial=self.recording.serial)
        return played_on.with_info(note=note, forced=True)

    def close(self) -> None:
        """Close the game, if one was started."""
        if self._simulation:
            self._simulation.game.close()


def _matches_recording(actual: StateBatch, recorded: StateBatch, was_edited: bool) -> bool:
    """Return whether the game is as recorded. After an edit, a recorded value may be pretended."""
    pairs = (actual.own, recorded.own), (actual.entities, recorded.entities)
    return all(
        ours.shape == theirs.shape
        and (was_edited or np.allclose(ours, theirs, atol=1e-3, equal_nan=True))
        for ours, theirs in pairs
    )


def _edit_game(simulation: Simulation, edit: StateEdit) -> bool:
    """Ask the game to make an edit, and return whether it did."""
    return simulation.game.edit(0, simulation.side, edit.entity, edit.feature, edit.value)


def _copy_states(states: StateBatch) -> StateBatch:
    """Copy the arrays, since a game may write its next state into the same ones."""
    return StateBatch(*map(np.array, states))


def _place_features(layout: MapLayout, edit: StateEdit) -> list[str]:
    """Return the features that an edit of a distance is made in. Any other edit has none."""
    is_distance = edit.entity >= 0 and layout.entity.index(edit.feature) == layout.distance
    has_places = layout.places != [layout.distance]
    return [layout.entity[i] for i in layout.places] if is_distance and has_places else []


def _offsets(layout: MapLayout, states: StateBatch) -> Array:
    own = states.own[0]
    return np.asarray(layout.places_of(own, states.entities) - layout.place(own))


def _with_value(layout: MapLayout, states: StateBatch, edit: StateEdit) -> StateBatch:
    """Return the state with that one value changed, and the distances that follow from it."""
    changed = states._replace(own=states.own.copy(), entities=states.entities.copy())
    own, entities = changed.own[0], changed.entities
    if edit.entity < 0:
        own[column := layout.own.index(edit.feature)] = edit.value
    else:
        entities[edit.entity, column := layout.entity.index(edit.feature)] = edit.value
    if not len(entities) or column not in (layout.at if edit.entity < 0 else layout.places):
        return changed
    if layout.is_relative:  # The entities stay where they are when the monster moves.
        step = layout.place(own) - layout.place(states.own[0])
        entities[:, layout.places] -= step[: len(layout.places)]
    moved = slice(None) if edit.entity < 0 else edit.entity
    entities[moved, layout.distance] = np.hypot(*_offsets(layout, changed)[moved].T)
    return changed
