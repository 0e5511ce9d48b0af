"""What the `tiltyard lore` commands do. Each function returns what `--json` prints."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from tiltyard.monsters.lore.loaders import load_lore
from tiltyard.monsters.lore.store import open_store
from tiltyard.training.keys import Overrides, nest, read_overrides


def add_lore(paths: list[str], store: str, embedder: str | None) -> dict[str, Any]:
    """Load these files and folders into a store, which is made if it does not exist."""
    files: dict[Path, Any] = {}
    for path in paths:
        files |= load_lore(Path(path).expanduser())
    with open_store(store, create=True, embedder=embedder) as opened:
        return {"store": opened.name, **opened.add(files)}


def remove_lore(path: str, store: str) -> dict[str, Any]:
    """Take the passages of a file or a folder out of a store."""
    with open_store(store) as opened:
        return {"store": opened.name, **opened.remove(Path(path).expanduser())}


def search_lore(query: str, limit: int, store: str) -> dict[str, Any]:
    """Find the passages that best answer a query."""
    with open_store(store) as opened:
        hits = opened.search(query, limit)
    return {"query": query, "results": [hit.to_json() | {"score": score} for hit, score in hits]}


def dossier_of(species: str, situation: str, store: str, overrides: Overrides) -> dict[str, Any]:
    """Build a species' dossier for the game and rules that the keys name, as training does."""
    from tiltyard.monsters.game.spec import GameSpec
    from tiltyard.monsters.lore.dossier import build_dossier
    from tiltyard.monsters.pipeline.generate import GenerateRun

    given = read_overrides({"lore.store": store, "lore.species": species})
    keys = nest({"env.id": "tiltyard/Arena-v0"}, given, read_overrides(overrides))
    config, notify = GenerateRun.build(keys), partial(print, file=sys.stderr)
    spec = GameSpec.find(config.env, config.rules)
    return build_dossier(config.lore, config.teachers, spec, notify, situation)
