"""Searches for a counterfactual: the smallest edit of a state that changes the decision."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.playtest.map_layout import GONE
from tiltyard.monsters.playtest.recordings import StateEdit, as_states
from tiltyard.monsters.studio.explanation import action_probabilities
from tiltyard.monsters.studio.reference import ReferenceData
from tiltyard.monsters.studio.what_if import EditedState, Sandbox

_SHOWN = 5
_STEPS = (0.02, 0.06, 0.15, 0.3, 0.55, 1.0)  # shares of a range, up and down
_MOST_FEATURES = 3


class _Change(NamedTuple):
    edit: StateEdit
    before: float
    span: float
    digits: int  # The search rounds this feature to this many decimals.

    @property
    def size(self) -> float:
        return abs(self.edit.value - self.before) / self.span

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
    return {"already": search.is_met, "changes": [] if search.is_met else _proposals(search)}


def _proposals(search: "_Search") -> list[dict[str, Any]]:
    kept = tuple[_Change, ...]()
    singles = list(search.single_changes())
    for _ in range(_MOST_FEATURES):
        changed = {change.edit.target for change in kept}
        tried = [(*kept, change) for change in singles if change.edit.target not in changed]
        if not tried:
            break
        works, probability = search.evaluate(tried)
        ranked = sorted((tried[i] for i in np.flatnonzero(works)), key=_size)
        by_feature = {changes[-1].edit.target: changes for changes in ranked[::-1]}
        least = sorted(by_feature.values(), key=_size)
        if narrowed := set(filter(None, map(search.minimise, least[: 2 * _SHOWN]))):
            return list(map(search.to_json, sorted(narrowed, key=_rank)[:_SHOWN]))
        kept = tried[int(np.where(works, -1, probability).argmax())]
    return []


def _size(changes: _Changes) -> float:
    return sum(change.size for change in changes)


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

    def _action_in(self, state: EditedState) -> int:
        return int(self._sandbox.inputs_for(state).decide(self._monster).actions[0])

    def _state_after(self, changes: _Changes) -> EditedState:
        return self._sandbox.try_edits([change.edit for change in changes])

    def single_changes(self) -> Iterator[_Change]:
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

    def evaluate(self, tried: Sequence[_Changes]) -> tuple[Array, Array]:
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
        return bool(changes and self.evaluate([changes])[0][0])

    def minimise(self, changes: _Changes) -> _Changes | None:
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

    def to_json(self, changes: _Changes) -> dict[str, Any]:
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
