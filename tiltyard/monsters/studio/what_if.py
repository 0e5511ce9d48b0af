"""The What if view: one tick of a fight with edited features, which can be played on.

`smallest_changes` searches for a counterfactual: the smallest edit that changes the decision.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from tiltyard.core.errors import BadInput, unknown_name, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.playtest.map_layout import GONE, MapLayout, match_entities
from tiltyard.monsters.playtest.recordings import Recording, StateEdit, as_states
from tiltyard.monsters.playtest.simulation import LoadedMonster, Simulation, observe
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.studio.explanation import action_probabilities
from tiltyard.monsters.studio.fights import DecisionInputs, ReplayedFight
from tiltyard.monsters.studio.reference import ReferenceData

_CHANGES_SHOWN = 5
_STEPS = (0.02, 0.06, 0.15, 0.3, 0.55, 1.0)  # shares of a range, up and down
_MOST_FEATURES = 3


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


class _Change(NamedTuple):
    edit: StateEdit
    before: float
    span: float
    digits: int  # The search rounds this feature to this many decimals.

    def to(self, value: float) -> "_Change":
        return self._replace(edit=self.edit.to(round(value, self.digits)))

    def is_moved_to(self, value: float) -> bool:
        """Return whether that value differs visibly from the one before."""
        return abs(value - self.before) >= 10.0**-self.digits / 2


_Changes = tuple[_Change, ...]


def smallest_changes(
    reference: ReferenceData, sandbox: Sandbox, wanted: str | None
) -> dict[str, Any]:
    """Return the smallest edits that lead to another action, or to one with the name `wanted`.

    The search starts from the sandbox's edited state, and tries each feature alone. If none is
    enough, it keeps the one that comes nearest and adds another. A size is measured in feature
    ranges.
    """
    search = _Search(reference, sandbox, wanted)
    return {"already": search.is_met, "changes": [] if search.is_met else search.proposals()}


def _size(changes: _Changes) -> float:
    return sum(abs(change.edit.value - change.before) / change.span for change in changes)


def _rank(changes: _Changes) -> tuple[float, list[tuple[str, int]]]:
    return _size(changes), [change.edit.target for change in changes]


class _Search:
    def __init__(self, reference: ReferenceData, sandbox: Sandbox, wanted: str | None) -> None:
        self._loaded, self._sandbox = reference.loaded, sandbox
        self._monster = monster = reference.loaded.monster
        in_this_fight = self._loaded.layout.fractional(as_states(sandbox.recording.ticks, monster))
        self._fractional = reference.fractional | in_this_fight
        paths = monster.outline.tree.paths
        self._action = self._action_in(sandbox.state)
        self._wanted = np.array([wanted in (None, *path, "/".join(path)) for path in paths])
        self.is_met = bool(wanted and self._wanted[self._action])
        self._wanted[self._action] = False

    def proposals(self) -> list[dict[str, Any]]:
        kept: _Changes = ()
        singles = list(self._single_changes())
        for _ in range(_MOST_FEATURES):
            changed = {change.edit.target for change in kept}
            tried = [(*kept, change) for change in singles if change.edit.target not in changed]
            if not tried:
                break
            works, probability = self._evaluate(tried)
            ranked = sorted((tried[i] for i in np.flatnonzero(works)), key=_size)
            by_feature = {changes[-1].edit.target: changes for changes in ranked[::-1]}
            smallest = sorted(by_feature.values(), key=_size)[: 2 * _CHANGES_SHOWN]
            if narrowed := set(filter(None, map(self._minimise, smallest))):
                return list(map(self._to_json, sorted(narrowed, key=_rank)[:_CHANGES_SHOWN]))
            kept = tried[int(np.where(works, -1, probability).argmax())]
        return []

    def _action_in(self, state: EditedState) -> int:
        return int(self._sandbox.inputs_for(state).decide(self._monster).actions[0])

    def _state_after(self, changes: _Changes) -> EditedState:
        return self._sandbox.try_edits([change.edit for change in changes])

    def _single_changes(self) -> Iterator[_Change]:
        layout, state = self._loaded.layout, self._sandbox.state
        seen = state.observed
        yield from self._changes_of(-1, layout.own, seen.own[0])
        ranks = layout.ranks(seen.entities)
        for entity, row in enumerate(state.rows.tolist()):
            if row != GONE and ranks[row] <= SLOTS:
                yield from self._changes_of(entity, layout.entity, seen.entities[row])

    def _changes_of(self, entity: int, names: Sequence[str], values: Array) -> Iterator[_Change]:
        """Yield each feature of one entity, or with -1 of the monster, at steps to either side."""
        layout = self._loaded.layout
        for name, value in zip(names, np.nan_to_num(values).tolist(), strict=True):
            low, high = layout.ranges[name]
            is_whole = value % 1 == 0 and name not in self._fractional
            digits = min(layout.digits[name], 0) if is_whole else layout.digits[name]
            edit = StateEdit(feature=name, value=value, entity=entity)
            same = _Change(edit, value, high - low, digits)
            tried = np.clip(value + (high - low) * np.r_[_STEPS, np.negative(_STEPS)], low, high)
            changes = dict.fromkeys(map(same.to, tried.tolist()))
            yield from (change for change in changes if change.is_moved_to(change.edit.value))

    def _evaluate(self, tried: Sequence[_Changes]) -> tuple[Array, Array]:
        """Return whether each set of changes works, and the probability of a wanted action.

        A set does not count if the fallback script decides, or if the game rounds or caps one of
        its values back to what it was.
        """
        states, monster = list(map(self._state_after, tried)), self._monster
        decided = self._sandbox.inputs_for(*states).decide(monster)
        is_real = [
            all(change.is_moved_to(state.value_of(change.edit)) for change in changes)
            for changes, state in zip(tried, states, strict=True)
        ]
        counts = (decided.causes == 0) & is_real
        logits = monster.network.logits(decided.features)
        chances = action_probabilities(monster, logits, decided.features, decided.masks)
        return self._wanted[decided.actions] & counts, np.where(counts, chances @ self._wanted, -1)

    def _works(self, changes: _Changes) -> bool:
        return bool(changes and self._evaluate([changes])[0][0])

    def _minimise(self, changes: _Changes) -> _Changes | None:
        """Leave out each change that is not needed, and bring the others back by halving."""
        for i in reversed(range(len(changes))):
            if self._works(without := (*changes[:i], *changes[i + 1 :])):
                changes = without
                continue
            too_little = changes[i].to(changes[i].before).edit.value
            while True:
                enough = changes[i].edit.value
                halfway = changes[i].to((too_little + enough) / 2)
                if halfway.edit.value in (too_little, enough):
                    break
                if self._works(tried := (*changes[:i], halfway, *changes[i + 1 :])):
                    changes = tried
                else:
                    too_little = halfway.edit.value
        return self._settle(changes)

    def _settle(self, changes: _Changes) -> _Changes | None:
        """Return the values that the game makes of these, if it takes those as they are.

        It may count a time in ticks, say, or stop a move at a wall.
        """
        settled = self._as_observed(changes)
        return settled if self._works(settled) and self._as_observed(settled) == settled else None

    def _as_observed(self, changes: _Changes) -> _Changes:
        state = self._state_after(changes)
        values = (np.nan_to_num(state.value_of(change.edit)) for change in changes)
        return tuple(
            change._replace(edit=change.edit.to(self._rounded(change, value)))
            for change, value in zip(changes, values, strict=True)
        )

    def _rounded(self, change: _Change, value: float) -> float:
        """Round as the page shows a value, which is one digit finer than the search's steps."""
        return round(float(value), self._loaded.layout.digits[change.edit.feature] + 1)

    def _is_capped(self, change: _Change) -> bool:
        """Return whether the game's own value lies beyond the end of the range that it shows."""
        is_at_an_end = change.before in self._loaded.layout.ranges[change.edit.feature]
        unchanged = change._replace(edit=change.edit.to(change.before))
        return is_at_an_end and self._action_in(self._state_after((unchanged,))) != self._action

    def _to_json(self, changes: _Changes) -> dict[str, Any]:
        state = self._state_after(changes)
        edits = [
            change.edit.model_dump()
            | {
                "before": self._rounded(change, change.before),
                "capped": self._is_capped(change),
                "pretended": state.is_pretended(change.edit),
            }
            for change in changes
        ]
        action = self._loaded.actions[self._action_in(state)]
        return {"action": action, "size": round(_size(changes), 4), "edits": edits}
