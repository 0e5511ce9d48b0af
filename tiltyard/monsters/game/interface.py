"""All that Tiltyard asks of a game."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple, Self

from tiltyard.core.errors import ActorLost
from tiltyard.core.payloads import Array


class GameState(NamedTuple):
    """What one side knows of every fight, in the declaration's order and the game's own units."""

    own: Array  # [fights, the features of `self`, then those of `world`]
    entities: Array  # [all entities, the features of `entity`]: one fight's after another's
    counts: Array  # [fights]: how many of those belong to each


class Game(ABC):
    """Runs `count` fights side by side. It is made as `Game(count, **options)`.

    Sides, actions and features are numbered as the declaration lists them.
    """

    SCRIPT: Final = -1  # as an action: the game's own script chooses for this side
    WAIT: Final = -2  # as every side's action: this fight stands still
    PLAYING: Final = -1  # as an outcome, which is otherwise the side that won
    DRAW: Final = -2

    @abstractmethod
    def declare(self) -> str:
        """The YAML text that declares its features, actions, lessons and opponents."""

    @abstractmethod
    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        """Begins these fights. The same seed, settings and actions must give the same fight."""

    @abstractmethod
    def state(self, side: int) -> GameState: ...

    @abstractmethod
    def legal(self, side: int) -> Array:
        """[fights, actions] bool, with one action at least for each fight that is going on."""

    @abstractmethod
    def step(self, actions: Array) -> tuple[Array, Array]:
        """One tick, from actions [fights, sides]. A fight that has ended stays as it is.

        Returns the actions taken, with the script's choice for `SCRIPT`, and each side's reward
        for what happened on the way. Tiltyard adds the reward for winning.
        """

    @abstractmethod
    def outcome(self) -> Array:
        """[fights]"""

    def save(self, fight: int) -> bytes | None:
        """None from a game that cannot: a fight is then restored by replaying it from its seed."""
        return None

    def restore(self, fight: int, saved: bytes) -> None:
        """What was saved from any of its fights."""
        raise NotImplementedError

    def copy_from(self, other: Self, fights: Array) -> bool:
        """Makes its fight i a copy of the other's `fights[i]`. False from one that cannot save.

        Looking ahead does little else, so a game that has a quicker way may override this.
        """
        saves = {fight: other.save(fight) for fight in set(fights.tolist())}
        for place, fight in enumerate(fights.tolist()):
            if (saved := saves[fight]) is None:
                return False
            self.restore(place, saved)
        return True

    def edit(self, fight: int, side: int, entity: int, feature: str, value: float) -> bool:
        """Makes a feature such as `self.health` true of the fight, for the studio's "what if".

        `entity` is a place among those that `state` gives that side, for `entity.*`. False for a
        feature that cannot be set.
        """
        return False

    def scenery(self, fight: int) -> Sequence[tuple[str, float, float, float]]:
        """What the studio's map shows of this fight's place: each a name, x, y and a radius."""
        return ()

    def picture(self, fight: int) -> Array | None:
        """[height, width, 3] uint8, for `eval --video`."""
        return None

    def close(self) -> None:  # noqa: B027
        pass


class GameCrashed(ActorLost):
    """The game has been started again, and all its fights are lost."""
