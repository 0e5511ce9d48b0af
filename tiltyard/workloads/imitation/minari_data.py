"""Demonstrations in a Minari data set that is on this machine. Nothing is ever downloaded.

Minari would make the stored environment, and so run what that names, if a data set had no spaces.
Such a one is refused, and the stored spec is only ever read as JSON.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.spaces import ActionLayout, ObservationLayout, Spaces
from tiltyard.envs.wrappers import find_mask
from tiltyard.workloads.imitation.source import Source, Steps, chunk_steps, printable, rows_of

# These change nothing that a policy sees or does.
_IDLE_WRAPPERS = (
    *("DataCollector", "RecordEpisodeStatistics", "RecordVideo"),
    *("HumanRendering", "RenderCollection"),
)


def local_data_set(name: str) -> Path:
    """Return the folder in which Minari keeps the data set with this id, if it has that one."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / name


def data_folder(folder: Path) -> Path | None:
    """Return the folder with the episodes, if `folder` is a data set or is that folder itself."""
    places = folder / "data", folder
    return next((place for place in places if (place / "metadata.json").is_file()), None)


class MinariSource(Source):
    """A data set in any of Minari's storage formats."""

    def __init__(self, folder: Path, name: str) -> None:
        """`folder` has the episodes, and `name` is what messages call the data set."""
        require_extra("minari", "minari", "h5py", "PIL")
        from minari.dataset.minari_storage import MinariStorage

        self._name = name
        with self._naming_faults():
            metadata = MinariStorage.read_raw_metadata(folder)
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise BadInput("it does not store its spaces")
            self._storage = storage = MinariStorage.read(folder)
            self.spaces = Spaces(
                ObservationLayout(storage.observation_space), ActionLayout(storage.action_space)
            )
            self.total_steps = int(storage.total_steps)
            if spec := metadata.get("env_spec"):
                self.keys = _environment_keys(json.loads(spec))

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Minari and HDF5 raise errors of every kind for a damaged file.
            cause = printable(error, 400).rstrip(".") or type(error).__name__
            raise BadInput(f"The Minari data set {self._name} cannot be read: {cause}.") from None

    def read(self, spaces: Spaces) -> Iterator[Steps]:
        with self._naming_faults():
            episodes = self._storage.get_episodes(range(self._storage.total_episodes))
            for number, episode in enumerate(episodes):
                # The last observation and the last mask have no action.
                length, size = len(episode["rewards"]), chunk_steps(spaces)
                masks = find_mask(None, episode.get("infos")) if spaces.masked else None
                for first in range(0, length, size):
                    rows = slice(first, min(first + size, length))
                    yield Steps(
                        rows_of(episode["observations"], spaces.observation.space, rows),
                        rows_of(episode["actions"], spaces.action.space, rows),
                        masks[rows] if isinstance(masks, np.ndarray) else None,
                        np.full(rows.stop - first, number),
                        partial(self._place, number, first),
                    )

    def _place(self, episode: int, first: int, row: int) -> str:
        return f"{self._name}, episode {episode:,}, step {first + row:,}"


def _environment_keys(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys for a stored `EnvSpec`. Its entry point is left to the id's registration."""
    registered = gymnasium.registry.get(spec["id"])
    usual = dict(registered.kwargs) if registered else {}
    usual["max_episode_steps"] = registered.max_episode_steps if registered else None
    given = {**(spec.get("kwargs") or {}), "max_episode_steps": spec.get("max_episode_steps")}
    given.pop("render_mode", None)
    kwargs = {name: value for name, value in given.items() if usual.get(name, ...) != value}
    wrappers = [
        {"name": wrapper["entry_point"], "kwargs": wrapper["kwargs"] or {}}
        for wrapper in spec.get("additional_wrappers") or ()
        if wrapper["name"] not in _IDLE_WRAPPERS
    ]
    if any(wrapper["name"].endswith(":NormalizeObservation") for wrapper in wrappers):
        raise BadInput("it was recorded behind NormalizeObservation, whose statistics are lost")
    return {"env.id": spec["id"], "env.kwargs": kwargs, "env.wrappers": wrappers}
