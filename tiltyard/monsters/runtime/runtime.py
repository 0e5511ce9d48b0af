"""The runtime, which keeps a game's NPCs and has a bundle or a server decide for them."""

import json
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection
from itertools import compress
from pathlib import Path
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime import telemetry as lines
from tiltyard.monsters.runtime.bundle import BUNDLES, Bundle, Trust, is_player_id, read_arm, sha256
from tiltyard.monsters.runtime.difficulty import FULL, Player
from tiltyard.monsters.runtime.monster import CAUSES, Cause, Monster
from tiltyard.monsters.runtime.network import one_thread
from tiltyard.monsters.runtime.observations import StateBatch, StateReader
from tiltyard.monsters.runtime.telemetry import OUTCOMES, Sink, TelemetryCounter, as_sink

_Folder = str | os.PathLike[str]
NO_ACTION = -1
_UNKNOWN_ROW = 0  # This row stands for any NPC that has not begun.
# An NPC's number holds its row and a generation, so that a reused row gets a new number.
_ROWS, _GENERATIONS = 2**20, 2**11
_TIMEOUT = 5.0  # A connection is given up after this many seconds without an answer.
_MOST_BYTES = 2**20  # of a server's answer


class Remote:
    """The client of `tiltyard serve`, which never makes a frame wait past its deadline.

    `last_error` says why the last request failed.
    """

    def __init__(
        self, url: str, *, deadline_ms: float, token: str | None = None, family: str | None = None
    ) -> None:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise BadInput("A remote's address begins with http:// or https://.")
        kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
        self._connection = kind(address.hostname, address.port, timeout=_TIMEOUT)
        self._route, self._seconds = f"{address.path.rstrip('/')}/v1/act", deadline_ms / 1000
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._named = {"family": family} if family else {}
        self._thread = ThreadPoolExecutor(1, "tiltyard-remote")
        self._sent: Future[Array] | None = None
        self.last_error: str | None = None

    def ask(self, features: Array, masks: Array) -> Callable[[], Array]:
        """Send a request, unless one is still out, and return a function that waits for it."""
        deadline, nothing = perf_counter() + self._seconds, np.full(len(features), -1)
        if self._sent and not self._sent.done():
            return lambda: nothing
        self._sent = sent = self._thread.submit(self._post, features, masks, nothing)

        def answer() -> Array:
            try:
                return sent.result(max(deadline - perf_counter(), 0))
            except TimeoutError:
                self.last_error = "it missed the deadline"
                return nothing

        return answer

    def _post(self, features: Array, masks: Array, nothing: Array) -> Array:
        asked = {"observations": features.tolist(), "action_masks": masks.astype(int).tolist()}
        try:
            body = json.dumps(asked | self._named).encode()
            self._connection.request("POST", self._route, body, self._headers)
            reply = self._connection.getresponse()
            content = reply.read(_MOST_BYTES)
            if reply.status != 200:
                raise ValueError(f"it answered {reply.status}: {content[:200]!r}")
            actions = np.array(json.loads(content)["actions"], np.int64).reshape(nothing.shape)
        except Exception as error:  # The game must go on, whatever a server sends.
            self._connection.close()
            self.last_error = str(error) or type(error).__name__
            return nothing
        self.last_error = None
        return actions


class Runtime:
    """Decides for a game's NPCs, on one thread at a time. Once loaded, deciding never raises."""

    def __init__(
        self,
        bundle: _Folder | Monster | None = None,
        *,
        trusted_key: _Folder | None = None,
        any_signer: bool = False,
        deadline_ms: float | None = None,
        telemetry: _Folder | Sink | None = None,
        recording: _Folder | Sink | None = None,
        remote: Remote | None = None,
    ) -> None:
        self._trust = Trust.of(trusted_key, any_signer)
        self._seconds = math.inf if deadline_ms is None else deadline_ms / 1000
        self._sink, self._recorder = as_sink(telemetry, "fights"), as_sink(recording, "recording")
        self._ask = remote.ask if remote else None
        self._causes = np.zeros(len(Cause), np.int64)
        self._begun: dict[int, dict[str, Any]] = {}  # each NPC's labels for telemetry
        self._serial, self._label = 0, ""
        self._follower: str | None = None  # the player for whom a release is followed
        self.id: str | None = None
        if isinstance(bundle, Monster):
            self._install(bundle)
        elif bundle is not None:
            self.load(bundle)

    def load(self, bundle: _Folder) -> None:
        """Load a bundle that the trusted key has signed. Fights go on under the new one."""
        self._install(Monster.of(Bundle.read(bundle, self._trust.key_to_load())))
        self._label, self._follower = "", None

    def follow(self, channel: _Folder, player: str) -> None:
        """Load the bundle that a release gives this player, unless it is loaded already."""
        key = self._trust.key_to_follow()
        arm = read_arm(path := Path(channel).expanduser(), player)
        if arm.bundle != self.id:
            bundle = Bundle.read(path / BUNDLES / arm.bundle, key)
            if bundle.id != arm.bundle:
                raise BadInput(f"{bundle.path} holds another bundle, {bundle.id}.")
            self._install(Monster.of(bundle))
        self._label, self._follower = arm.label, player

    def _install(self, monster: Monster) -> None:
        if self._begun and monster.described["layout"] != self._monster.described["layout"]:
            raise BadInput("That bundle has other features or actions. End every fight first.")
        encoder, tree = monster.encoder, monster.outline.tree
        self._monster: Monster = monster
        self._counter = TelemetryCounter(monster)
        self._reader = StateReader(encoder.own_names, encoder.entity_names, tree)
        self.id, self.actions = monster.id, tuple(tree.labels)
        if not self._begun:
            self._npcs = monster.new_npcs(1, more=[*self._counter.memory, ("number", np.int64)])
            self._free: list[int] = []
        self._npcs["wait"] = 0  # Their stored logits came from the old network.
        for labels in self._begun.values():
            labels["release"] = ""  # A fight under two bundles is evidence of neither.

    @property
    def fallbacks(self) -> dict[str, int]:
        """The number of decisions so far that the policy did not make, by cause."""
        return dict(zip(CAUSES, self._causes[1:].tolist(), strict=True))

    def begin(
        self, player: Player | None = None, *, level: float | None = None, remote: bool = False
    ) -> int:
        """Add an NPC, and return its number. Its level is `level`, the player's, or the highest."""
        if self.id is None:
            raise BadInput("Load a bundle first, or follow a release.")
        if not self._free:
            self._free = list(range(2 * len(self._npcs) - 1, len(self._npcs) - 1, -1))
            self._npcs = np.concatenate([self._npcs, self._npcs[[_UNKNOWN_ROW] * len(self._free)]])
        self._npcs[row := self._free.pop()] = self._npcs[_UNKNOWN_ROW]
        record, npc = self._npcs[row], self._serial % _GENERATIONS * _ROWS + row
        if level is not None and math.isfinite(level):
            record["level"] = int(min(max(level, 0), 1) * FULL + 0.5)
        elif player:
            record["level"] = self._monster.difficulty.level(player)
        record["serial"], record["is_remote"], record["number"] = self._serial, remote, npc
        known = player.id if player and is_player_id(player.id) else self._follower
        named = None if known is None else sha256(str(known).encode(errors="replace"))[:16]
        self._begun[npc], self._serial = {"release": self._label, "player": named}, self._serial + 1
        return npc

    def decide(self, npcs: Sequence[int] | Array, state: Any, legal: Any = None) -> Array:
        """Return each NPC's action number, from a `GameState` and flags [npcs, actions], or -1."""
        began = perf_counter()
        with np.errstate(all="ignore"):
            return self._decide(npcs, self._reader.from_arrays(len(npcs), state, legal), began)

    def act(self, states: Mapping[int, Any]) -> dict[int, str | None]:
        """Return each NPC's `Intent/Tactic/Execution`, from a mapping of its features by name."""
        began = perf_counter()
        with np.errstate(all="ignore"):
            read = self._reader.from_mappings(list(states.values()))
            actions = self._decide(list(states), read, began).tolist()
        named = [None if action == NO_ACTION else self.actions[action] for action in actions]
        return dict(zip(states, named, strict=True))

    def _decide(self, numbers: Any, states: StateBatch, began: float) -> Array:
        rows = self._rows(numbers)
        states.is_missing[rows == _UNKNOWN_ROW] = True
        actions, can_act = np.full(len(rows), NO_ACTION), np.asarray(states.legal.any(1))
        if not can_act.all():
            self._causes[Cause.missing] += (states.is_missing & ~can_act).sum()
            rows, states = rows[can_act], states.of_rows(can_act)
        if not len(rows):
            return actions
        # Rows are copied as bytes, since NumPy copies records field by field.
        stored = self._npcs.view(np.uint8).reshape(len(self._npcs), -1)
        copied = stored[rows]
        npcs = copied.view(self._npcs.dtype)[:, 0]
        deadline = began + self._seconds
        with one_thread():
            self.last = decided = self._monster.decide(npcs, states, deadline, self._ask)
        if self._sink:
            self._counter.add(npcs, decided, 1000 * (perf_counter() - began))
        if self._recorder:
            recorded = lines.decision_lines(self._monster.id, npcs, states, decided.actions)
            for line in compress(recorded, rows != _UNKNOWN_ROW):
                _write(self._recorder, line)
        copied[rows == _UNKNOWN_ROW] = stored[_UNKNOWN_ROW]
        stored[rows] = copied
        self._causes += np.bincount(decided.causes, minlength=len(Cause))
        actions[can_act] = decided.actions
        return actions

    def _rows(self, numbers: Any) -> Array:
        if not isinstance(numbers, np.ndarray) or numbers.dtype.kind != "i" or numbers.ndim != 1:
            known = (isinstance(npc, int | np.integer) and npc in self._begun for npc in numbers)
            numbers = np.array([n if k else 0 for n, k in zip(numbers, known, strict=True)], int)
        rows = numbers.astype(np.int64) % _ROWS % len(self._npcs)
        return np.asarray(rows * (self._npcs["number"][rows] == numbers))

    def end(
        self, npc: int, outcome: str, *, rating: float | None = None, broken: str | None = None
    ) -> None:
        """End an NPC's fight. `broken` names an invariant of the game that the fight broke."""
        if outcome not in OUTCOMES:
            raise unknown_name("outcome", outcome, OUTCOMES)
        if (labels := self._begun.pop(npc, None)) is None:
            return
        self._npcs["number"][row := npc % _ROWS] = 0
        self._free.append(row)
        if self._sink:
            fight = self._counter.fight(self._npcs[row], outcome)
            _write(self._sink, fight | labels | lines.feedback_fields(rating, broken))
        if self._recorder:
            _write(self._recorder, lines.outcome_line(int(self._npcs["serial"][row]), outcome))

    def record(self, player: Player, won: bool) -> None:
        """Update a player's skill. Call it once for each fight, however many NPCs were in it."""
        self._monster.difficulty.record(player, won)


def _write(sink: Sink, line: dict[str, Any]) -> None:
    try:
        sink(line)
    except OSError as error:
        warnings.warn(f"Some telemetry is lost: {error}", stacklevel=1)
