"""What a game needs to run a monster. These names are public, and load neither torch nor Ray."""

from tiltyard.monsters.runtime.difficulty import Player
from tiltyard.monsters.runtime.runtime import Remote, Runtime

__all__ = ["Player", "Remote", "Runtime"]
