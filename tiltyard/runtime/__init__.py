"""What a game needs to run a monster, with neither torch nor Ray. These names are public."""

from tiltyard.runtime.difficulty import Player
from tiltyard.runtime.npcs import Runtime
from tiltyard.runtime.remote import Remote

__all__ = ["Player", "Remote", "Runtime"]
