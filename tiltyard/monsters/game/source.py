"""Opens a game, and wraps it so that its answers are checked and its fights can be saved."""

import hashlib
import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.references import resolve
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.interface import Game, GameState
from tiltyard.monsters.game.remote import GameCommand, RemoteGame
from tiltyard.monsters.game.tcp.attached import AttachedGame, GamePort

_REPLAY = b'{"replay": '  # A save that is a replay begins with this.


@dataclass(frozen=True)
class GameSource:
    """A game that any process can open: its class, its command or its port, and its options."""

    maker: Any
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def find(cls, game: Any, command: Any, options: Any, listen: Any = None) -> Self:
        """Validate these keys of `env.kwargs`, and return the game that they name."""
        if sum(value is not None for value in (game, command, listen)) != 1:
            raise BadInput(
                "Give one game: a program as env.kwargs.command, module:Class as env.kwargs.game, "
                "or a port as env.kwargs.listen. To drop one that is set already, give it as null."
            )
        if not isinstance(options, Mapping | None):
            raise BadInput("env.kwargs.options is a group of keys, which the game is started with.")
        if command is not None:
            return cls(GameCommand.read(command), options or {})
        if listen is not None:
            return cls(GamePort(listen), options or {})
        maker = resolve(game, "env.kwargs.game") if isinstance(game, str) else game
        if not (isinstance(maker, type) and issubclass(maker, Game)):
            raise BadInput("env.kwargs.game should be a subclass of tiltyard.Game.")
        try:
            inspect.signature(maker).bind(1, **options or {})
        except TypeError as error:
            raise BadInput(f"{maker.__name__}(count, **env.kwargs.options): {error}.") from None
        return cls(maker, options or {})

    @property
    def port(self) -> GamePort | None:
        """The port at which the game attaches, unless Tiltyard starts it."""
        return self.maker if isinstance(self.maker, GamePort) else None

    def most_fights(self) -> int | None:
        """Return how many fights the game can host at once, if it has a limit."""
        if not self.port:
            return None
        with closing(self.open(1)):  # An attached game says so when it is first opened.
            return self.port.most_fights

    def fit(self, count: int) -> int:
        """Return `count`, or the most fights that the game can host if those are fewer."""
        return min(count, self.most_fights() or count)

    def open(self, count: int, seconds: float | None = None) -> "CheckedGame":
        """Start `count` fights. `seconds` limits the wait for each answer of another process."""
        if isinstance(self.maker, GameCommand):
            game: Game = RemoteGame(count, self.maker, self.options, seconds)
        elif self.port:
            game = AttachedGame(count, self.port, self.options, seconds)
        else:
            game = self.maker(count, **self.options)
        try:
            return CheckedGame(game, count)
        except BaseException:
            game.close()
            raise


class CheckedGame(Game):
    """A wrapper that checks the shape of every answer, since the kernels trust those shapes."""

    def __init__(self, game: Game, count: int) -> None:
        self.game, self.count = game, count
        self.declaration = read_declaration(game.declare())
        self._sides = list(self.declaration.sides.values())
        self._own_widths = [len(side.features.own_ranges) for side in self._sides]
        self._action_counts = np.array([len(side.actions) for side in self._sides])

    def declare(self) -> str:
        return self.game.declare()

    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        self.game.reset(fights, seeds, settings)

    def state(self, side: int) -> GameState:
        own, entities, counts = self.game.state(side)
        counts = _checked_copy(counts, np.int32, (self.count,), "counts of entities")
        if counts.min() < 0:
            raise BadInput(f"The game gave {counts.min()} as a count of entities.")
        shape = int(counts.sum()), len(self._sides[side].features.entity)
        return GameState(
            _checked_copy(own, np.float32, (self.count, self._own_widths[side]), "self and world"),
            _checked_copy(entities if shape[0] else np.zeros(shape), np.float32, shape, "entities"),
            counts,
        )

    def legal(self, side: int) -> Array:
        shape = self.count, len(self._sides[side].actions)
        return _checked_copy(self.game.legal(side), np.bool_, shape, "legal actions")

    def step(self, actions: Array) -> tuple[Array, Array]:
        taken, rewards = self.game.step(actions.copy())
        taken = _checked_copy(taken, np.int32, actions.shape, "actions taken")
        if (taken >= self._action_counts).any():
            raise BadInput(f"The game took action {taken.max()}, which it has not declared.")
        return taken, _checked_copy(rewards, np.float32, actions.shape, "rewards")

    def outcome(self) -> Array:
        outcomes = _checked_copy(self.game.outcome(), np.int32, (self.count,), "outcomes")
        for wrong in outcomes[(outcomes < Game.DRAW) | (outcomes >= len(self._sides))]:
            raise BadInput(f"The game gave the outcome {wrong}, not a side, PLAYING or DRAW.")
        return outcomes

    def save(self, fight: int) -> bytes | None:
        return self.game.save(fight)

    def restore(self, fight: int, saved: bytes) -> None:
        self.game.restore(fight, saved)

    def copy_from(self, other: Self, fights: Array) -> bool:
        return self.game.copy_from(other.game, fights)

    def edit(self, fight: int, side: int, entity: int, feature: str, value: float) -> bool:
        return bool(self.game.edit(fight, side, entity, feature, value))

    def scenery(self, fight: int) -> Sequence[tuple[str, float, float, float]]:
        return self.game.scenery(fight)

    def picture(self, fight: int) -> Array | None:
        return self.game.picture(fight)

    def rest(self) -> None:
        """Say that the fights will stand idle for a while, so an attached game may end them."""
        if isinstance(self.game, AttachedGame):
            self.game.rest()

    def close(self) -> None:
        self.game.close()


class ReplayableGame(CheckedGame):
    """A wrapper that can save any game. If the game cannot, it saves the seed and the actions."""

    def __init__(self, checked: CheckedGame) -> None:
        super().__init__(checked.game, checked.count)
        self._logs: dict[int, dict[str, Any]] = {}

    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        super().reset(fights, seeds, settings)
        for fight, seed, values in zip(fights.tolist(), seeds.tolist(), settings, strict=True):
            self._logs[fight] = {"seed": seed, "settings": dict(values), "actions": []}

    def step(self, actions: Array) -> tuple[Array, Array]:
        moving = (actions[:, 0] != Game.WAIT) & (self.outcome() == Game.PLAYING)
        for fight in np.flatnonzero(moving).tolist():
            self._logs[fight]["actions"].append(actions[fight].tolist())
        return super().step(actions)

    def save(self, fight: int) -> bytes:
        if saved := super().save(fight):
            return saved
        return json.dumps({"replay": self._logs[fight], "digest": self._digest(fight)}).encode()

    def _digest(self, fight: int) -> str:
        """Hash all that the sides see of a fight, to tell whether a replay came out the same."""
        digest = hashlib.sha256()
        for side in range(len(self.declaration.sides)):
            own, entities, counts = self.state(side)
            first = counts[:fight].sum()
            digest.update(own[fight].tobytes() + entities[first : first + counts[fight]].tobytes())
        return digest.hexdigest()[:16]

    def restore(self, fight: int, saved: bytes) -> None:
        if not saved.startswith(_REPLAY):
            super().restore(fight, saved)
            self._logs[fight] = {"actions": []}  # A game that saves needs no log.
            return
        values = json.loads(saved)
        log = values["replay"]
        self.reset(np.array([fight]), np.array([log["seed"]]), [log["settings"]])
        actions = np.full((self.count, len(self.declaration.sides)), Game.WAIT, np.int32)
        for taken in log["actions"]:
            actions[fight] = taken
            self.step(actions)
        if values.get("digest") not in (None, self._digest(fight)):
            raise BadInput(
                "That fight cannot be restored: the game does not save, and replaying the seed "
                "gave another fight. Either the game has changed, or it fails "
                "`tiltyard game check`."
            )


def _checked_copy(values: Any, dtype: Any, shape: tuple[int, ...], what: str) -> Array:
    """Copy the values, since a game may reuse its arrays."""
    array = np.array(values, dtype, order="C")
    if array.shape != shape:
        raise BadInput(
            f"The game gave {what} shaped {array.shape}, where its declaration makes {shape}."
        )
    return array
