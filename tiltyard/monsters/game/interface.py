"""The `Game` interface, which is all that Tiltyard asks of a game."""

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
    """A batch of `count` fights that run side by side. It is made as `Game(count, **options)`.

    Sides, actions and features are numbered as the declaration lists them.
    """

    SCRIPT: Final = -1  # As an action, this lets the game's own script choose for the side.
    WAIT: Final = -2  # As every side's action, this makes the fight stand still.
    PLAYING: Final = -1  # This outcome means that the fight has not ended.
    DRAW: Final = -2

    @abstractmethod
    def declare(self) -> str:
        """Return the YAML text that declares the features, actions, lessons and opponents."""

    @abstractmethod
    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        """Begin these fights. The same seed, settings and actions must give the same fight."""

    @abstractmethod
    def state(self, side: int) -> GameState:
        """Return what one side knows of every fight."""

    @abstractmethod
    def legal(self, side: int) -> Array:
        """Return [fights, actions] bool. Each running fight needs at least one legal action."""

    @abstractmethod
    def step(self, actions: Array) -> tuple[Array, Array]:
        """Play one tick with actions [fights, sides]. A fight that has ended stays as it is.

        Return the actions taken, with the script's choice in the place of `SCRIPT`, and each side's
        reward for the tick. Tiltyard adds the reward for winning.
        """

    @abstractmethod
    def outcome(self) -> Array:
        """Return, for each fight, `PLAYING`, `DRAW` or the number of the side that won."""

    def save(self, fight: int) -> bytes | None:
        """Return a fight as bytes. If this returns None, fights are restored by replaying them."""
        return None

    def restore(self, fight: int, saved: bytes) -> None:
        """Replace a fight with what `save` returned, for this or any other fight of the batch."""
        raise NotImplementedError

    def copy_from(self, other: Self, fights: Array) -> bool:
        """Make fight i a copy of `other`'s `fights[i]`. Return False if the game cannot save.

        Lookahead spends most of its time here, so a game with a quicker way should override this.
        """
        saves = {fight: other.save(fight) for fight in set(fights.tolist())}
        for row, fight in enumerate(fights.tolist()):
            if (saved := saves[fight]) is None:
                return False
            self.restore(row, saved)
        return True

    def edit(self, fight: int, side: int, entity: int, feature: str, value: float) -> bool:
        """Set a feature such as `self.health` for the studio's "what if", or return False.

        For `entity.*`, `entity` is an index among the entities that `state` gives that side.
        """
        return False

    def scenery(self, fight: int) -> Sequence[tuple[str, float, float, float]]:
        """Return the landmarks for the studio's map, each as a name, x, y and a radius."""
        return ()

    def picture(self, fight: int) -> Array | None:
        """Return a frame for `eval --video`, as [height, width, 3] uint8."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever the game holds."""


class GameCrashed(ActorLost):
    """The game crashed and was restarted, so all its fights are lost."""


class GameLeft(GameCrashed):
    """An attached game went away, or else was needed for other fights, which `is_planned`."""

    def __init__(self, message: str, *, is_planned: bool = False) -> None:
        super().__init__(message)
        self.is_planned = is_planned
