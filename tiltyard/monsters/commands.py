"""The commands `lore` and `data curate`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from tiltyard.monsters.lore.loaders import load_lore
from tiltyard.monsters.lore.store import open_store
from tiltyard.runs.outputs import require_empty, staged_folder
from tiltyard.training.keys import Overrides, nest, read_overrides


def add_lore(paths: list[str], store: str, embedder: str | None) -> dict[str, Any]:
    files = {
        file: one for path in paths for file, one in load_lore(Path(path).expanduser()).items()
    }
    with open_store(store, create=True, embedder=embedder) as opened:
        return {"store": opened.name, **opened.add(files)}


def remove_lore(path: str, store: str) -> dict[str, Any]:
    with open_store(store) as opened:
        return {"store": opened.name, **opened.remove(Path(path).expanduser())}


def search_lore(query: str, limit: int, store: str) -> dict[str, Any]:
    with open_store(store) as opened:
        found = opened.search(query, limit)
    return {"query": query, "results": [one.to_json() | {"score": score} for one, score in found]}


def dossier_of(species: str, situation: str, store: str, overrides: Overrides) -> dict[str, Any]:
    """Set against the game and rules that the keys name, as in training."""
    from tiltyard.monsters.lore.dossier import build_dossier
    from tiltyard.monsters.pipeline.config import GenerateRun
    from tiltyard.monsters.policy.game_spec import GameSpec

    given = read_overrides({"lore.store": store, "lore.species": species})
    config = GenerateRun.build(
        nest({"env.id": "tiltyard/Arena-v0"}, given, read_overrides(overrides))
    )
    return build_dossier(
        config, GameSpec.find(config.env, config.rules), partial(print, file=sys.stderr), situation
    )


def curate_data(files: list[str], out: str, overrides: Overrides) -> dict[str, Any]:
    """Returns the card."""
    from tiltyard.monsters.teachers.curation import CurateConfig, curate

    keys = {key.removeprefix("curate."): one for key, one in read_overrides(overrides).items()}
    config = CurateConfig.read({"data": files[0], "also": files[1:]} | keys, "curate")
    with staged_folder(require_empty(out)) as folder:
        return curate(config, folder)
