"""A state with edits made one after another, in the game where it takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.studio.atlas import Atlas
from tiltyard.monsters.studio.recordings import Edit
from tiltyard.monsters.studio.sparring import Sparring, seen_by
from tiltyard.monsters.studio.tracking import GONE, match_entities


@dataclass(frozen=True)
class EditedState:
    """An edit names an entity by its row in the unedited state, wherever the game lists it now."""

    atlas: Atlas
    actual: StateBatch  # as the game has it
    rows: Array  # in `actual`, of each entity of the unedited state, or GONE
    pretended: tuple[Edit, ...] = ()  # the edits that the game did not take
    made: tuple[Edit, ...] = ()  # every edit as the game was given it, for a recording

    @classmethod
    def of(cls, atlas: Atlas, states: StateBatch, pretended: Sequence[Edit] = ()) -> Self:
        return cls(atlas, _copied(states), np.arange(len(states.entities)), tuple(pretended))

    @property
    def seen(self) -> StateBatch:
        """The state that the monster is shown."""
        states = self.actual
        for edit in filter(None, map(self._with_its_row, self.pretended)):
            states = _with_value(self.atlas, states, edit)
        return states

    def value_of(self, edit: Edit) -> float:
        """Return what the monster sees of that edit's feature, or NaN if its entity is gone."""
        if edit.entity < 0:
            return float(self.seen.own[0, self.atlas.own.index(edit.feature)])
        row, column = self.rows[edit.entity], self.atlas.entity.index(edit.feature)
        return np.nan if row == GONE else float(self.seen.entities[row, column])

    def is_pretended(self, edit: Edit) -> bool:
        features = _place_features(self.atlas, edit) or [edit.feature]
        return any(one.feature in features and one.entity == edit.entity for one in self.pretended)

    def edited(self, edits: Sequence[Edit], played: Sparring | None) -> Self:
        """Make the edits in `played`, which is in this state. With no game, all are pretended."""
        state = self
        for edit in map(self._checked, edits):
            for one in state._as_settable(edit):
                state = state._after(one, played)
        return state

    def _checked(self, edit: Edit) -> Edit:
        if edit.feature not in self.atlas.ranges:
            raise unknown_name("feature", f"{edit.feature:.80}", self.atlas.ranges)
        if not self.atlas.has(edit.feature, edit.entity, len(self.rows)):
            raise BadInput(f"This moment has no entity {edit.entity + 1} with {edit.feature}.")
        return edit.to(self.atlas.within(edit.feature, edit.value))

    def _as_settable(self, edit: Edit) -> list[Edit]:
        """Turn a distance into the place that has it, on the line from the monster as it is now."""
        atlas, names = self.atlas, _place_features(self.atlas, edit)
        if not names or (row := self.rows[edit.entity]) == GONE:
            return [edit]
        seen = self.seen
        away = _offsets(atlas, seen)[row]
        way = away / np.hypot(*away) if away.any() else np.array([1, 0])
        start = 0 if atlas.is_relative else atlas.place(seen.own[0])
        place = np.nan_to_num(start + way * edit.value).tolist()
        return [
            Edit(feature=name, value=atlas.within(name, value), entity=edit.entity)
            for name, value in zip(names, place, strict=False)
        ]

    def _with_its_row(self, edit: Edit) -> Edit | None:
        if edit.entity < 0:
            return edit
        row = int(self.rows[edit.entity])
        return None if row == GONE else edit.model_copy(update={"entity": row})

    def _after(self, edit: Edit, played: Sparring | None) -> Self:
        if not (given := self._with_its_row(edit)):
            return self
        made = (*self.made, given)
        if not (played and give(played, given)):
            return replace(self, pretended=(*self.pretended, edit), made=made)
        # The game may now list its entities in another order, or one of them may have died.
        actual = _copied(seen_by(played.game, played.side))
        moved = match_entities(self.atlas, _with_value(self.atlas, self.actual, given), actual)
        rows = np.append(moved, GONE)[self.rows]
        pretended = tuple(one for one in self.pretended if one.target != edit.target)
        return replace(self, actual=actual, rows=rows, pretended=pretended, made=made)


def give(played: Sparring, edit: Edit) -> bool:
    """Ask the game to make an edit, and return whether it did."""
    return played.game.edit(0, played.side, edit.entity, edit.feature, edit.value)


def _copied(states: StateBatch) -> StateBatch:
    """A game may write its next state into the same arrays."""
    return StateBatch(*map(np.array, states))


def _place_features(atlas: Atlas, edit: Edit) -> list[str]:
    """Return the features that an edit of a distance is made in. Any other edit has none."""
    is_distance = edit.entity >= 0 and atlas.entity.index(edit.feature) == atlas.distance
    has_places = atlas.places != [atlas.distance]
    return [atlas.entity[one] for one in atlas.places] if is_distance and has_places else []


def _offsets(atlas: Atlas, states: StateBatch) -> Array:
    return np.asarray(atlas.places_of(states.own[0], states.entities) - atlas.place(states.own[0]))


def _with_value(atlas: Atlas, states: StateBatch, edit: Edit) -> StateBatch:
    """Return the state with that one value changed, and the distances that follow from it."""
    changed = states._replace(own=states.own.copy(), entities=states.entities.copy())
    own, entities = changed.own[0], changed.entities
    if edit.entity < 0:
        own[column := atlas.own.index(edit.feature)] = edit.value
    else:
        entities[edit.entity, column := atlas.entity.index(edit.feature)] = edit.value
    if not len(entities) or column not in (atlas.at if edit.entity < 0 else atlas.places):
        return changed
    if atlas.is_relative:  # The entities stay where they are when the monster moves.
        step = atlas.place(own) - atlas.place(states.own[0])
        entities[:, atlas.places] -= step[: len(atlas.places)]
    moved = slice(None) if edit.entity < 0 else edit.entity
    entities[moved, atlas.distance] = np.hypot(*_offsets(atlas, changed)[moved].T)
    return changed
