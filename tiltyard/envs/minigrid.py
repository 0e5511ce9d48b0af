"""MiniGrid's observations as a policy can learn from them: cells as categories, and the mission.

MiniGrid declares its view as pixels, but the numbers there name an object, a colour and a state.
"""

import re
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces.trees import is_pixel_box
from tiltyard.envs.wrappers import layers_of

_CELL_VALUES = (11, 6, 4)  # In the full view, the agent's state is one of four directions.
# These tell missions apart. Weights depend on their order.
_WORDS = (
    *("red", "green", "blue", "purple", "yellow", "grey"),
    *("key", "ball", "box", "door", "goal", "object"),
    *("go", "pick", "put", "open", "next", "near", "left", "right", "front", "behind"),
    *("and", "then", "after"),
)
MISSION_WORDS = 36  # BabyAI joins up to four orders, with eight such words in each.


class GridObservations(gymnasium.ObservationWrapper[Any, Any, Any]):
    """A wrapper that declares cells as categories, and gives a mission as its words' numbers.

    A mission that never changes is left out, so that the bare observation serves as it is.
    """

    def __init__(self, env: Any, keeps_pixels: bool = False) -> None:
        super().__init__(env)
        self._numbers: dict[str, int] = {}
        declare: Callable[[Any, Any], Any] = (lambda view, _: view) if keeps_pixels else _as_cells
        if not isinstance(env.observation_space, spaces.Dict):
            self.observation_space = declare(env.observation_space, env)
            return
        fields = dict(env.observation_space.spaces)
        if "image" in fields:
            fields["image"] = declare(fields["image"], env)
        if hasattr(mission := fields.get("mission"), "mission_func"):
            words = _vocabulary(mission)
            self._numbers = {word: number for number, word in enumerate(words, start=1)}
            fields["mission"] = spaces.MultiDiscrete([len(words) + 1] * MISSION_WORDS)
            if not words:
                del fields["mission"]
        self.observation_space = spaces.Dict(list(fields.items()))

    def observation(self, observation: Any) -> Any:
        if not self._numbers:
            return observation
        words = _words_of(observation["mission"])
        numbers = [self._numbers[word] for word in words if word in self._numbers]
        if len(numbers) > MISSION_WORDS:
            raise BadInput(f"A mission may have {MISSION_WORDS} key words, not {len(numbers)}.")
        padded = np.array(numbers + [0] * (MISSION_WORDS - len(numbers)))
        return {**observation, "mission": padded}


def with_grid_observations(env: Any, *, keeps_pixels: bool) -> Any:
    """Return a MiniGrid environment inside `GridObservations`, and any other as it is."""
    layers = layers_of(env)
    is_minigrid = any(kind.__name__ == "MiniGridEnv" for kind in type(layers[0]).__mro__)
    is_wrapped = any(isinstance(layer, GridObservations) for layer in layers)
    return GridObservations(env, keeps_pixels) if is_minigrid and not is_wrapped else env


def _as_cells(view: Any, env: Any) -> Any:
    """A rendered picture has several pixels for each cell, so it is larger than any grid."""
    views = (vars(layer).get("agent_view_size", 0) for layer in layers_of(env))
    widest = max(env.unwrapped.width, env.unwrapped.height, *views)
    if not is_pixel_box(view) or view.shape[2:] != (3,) or max(view.shape) > widest:
        return view
    return spaces.MultiDiscrete(np.broadcast_to(_CELL_VALUES, view.shape), np.uint8)


def _vocabulary(mission: Any) -> list[str]:
    """Return no words for a mission that never changes. BabyAI's own space declares nothing."""
    placeholders = mission.ordered_placeholders or ()
    if not placeholders and type(mission).__name__ == "MissionSpace":
        return []
    own = {word for options in placeholders for text in options for word in _words_of(str(text))}
    return [*_WORDS, *sorted(own - set(_WORDS))]


def _words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
