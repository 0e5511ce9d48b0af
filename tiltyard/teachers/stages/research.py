"""What `generate` learns from the lore before it plans: a dossier, and its words for a model."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.runs.outputs import local_copy
from tiltyard.envs.game.steps.world import World
from tiltyard.teachers.lore import embedding
from tiltyard.teachers.lore.dossier import encounters, gather
from tiltyard.teachers.lore.reading import SUFFIXES, read_lore
from tiltyard.teachers.lore.statements import PARTS
from tiltyard.teachers.lore.store import IN_MEMORY, LoreStore, open_store
from tiltyard.teachers.models.cached import open_teacher
from tiltyard.teachers.stages.config import GenerateRun

MOST_SITUATIONS = 64  # that have encounters of their own; the rest share the species'
_TOLD_CHARACTERS = 2000  # to a model: of the statements, and again of the encounters


@contextmanager
def consulted(config: GenerateRun, world: World) -> Iterator[tuple[LoreStore, str]]:
    """The store, and the species' name in it. Files of lore become a store in memory."""
    given, species = config.lore.store, config.lore.species or world.species
    is_on_s3 = given and given.lower().startswith("s3:")
    source = str(local_copy(given)) if given and is_on_s3 else given or world.default_lore
    is_files = not source or os.path.isdir(source) or str(source).lower().endswith(SUFFIXES)  # noqa: PTH112
    how: dict[str, Any] = {"create": True, "embedder": embedding.NONE} if is_files else {}
    with open_store(IN_MEMORY if is_files else str(source), **how) as store:
        if is_files:
            store.add(read_lore(Path(source)) if source else {})
        if given and not (store.about(species) or encounters(store, species, "")):
            hint = " If the lore has another name for it, give lore.species=NAME."
            raise BadInput(
                f"The lore in {given if is_files else store.name} says nothing of the {species}."
                + hint * (not config.lore.species)
            )
        yield store, species


def research(config: GenerateRun, world: World, situation: str | None = None) -> dict[str, Any]:
    """The dossier as JSON. Its `encounters` are by situation, unless one is asked for."""
    with consulted(config, world) as (store, species):
        dossier = gather(store, species, world, open_teacher(config.teachers, "lore"))
        found: Any = encounters(store, species, situation or "")
        if situation is None:
            listed = world.situations[: MOST_SITUATIONS if found else 0]
            own = {"/".join(one): encounters(store, species, " ".join(one)) for one in listed}
            found = {"": found} | own
    as_rules = dossier.as_rules() if dossier.behaviours else None
    return dossier.to_json() | {"encounters": found, "as_rules": as_rules}


def in_words(dossier: Mapping[str, Any]) -> dict[str, str]:
    """By situation. What bears most on a fight comes first, and so is never what is cut."""
    first = sorted(PARTS, key=lambda part: part not in ("weaknesses", "behaviour", "resistances"))
    said = _within([f"{part}: {one['text']}" for part in first for one in dossier[part]])
    return {
        situation: "\n".join(said + _within([f"encounter: {one['text']}" for one in logged]))
        for situation, logged in dossier["encounters"].items()
    }


def _within(lines: list[str]) -> list[str]:
    room = _TOLD_CHARACTERS
    return [line for line in lines if (room := room - len(line)) >= 0]


def cautions(dossier: Mapping[str, Any]) -> Iterator[str]:
    species = dossier["species"]
    if not any(dossier[part] for part in PARTS):
        yield f"There is no lore of the {species}, so only rules shape it: give lore.store."
    elif not dossier["checkable"]:
        yield f"The lore of the {species} names no action of this game, so none can be checked."
    for one in dossier["conflicts"]:
        yield f"The lore {_cited(one)} conflicts with the rule {one['rule']}, and the rule wins."
    for one in dossier["contradictions"]:
        yield f"The lore {_cited(one)} contradicts {_cited(one['against'])}."
    if unread := dossier["unread"]:
        more = f" `tiltyard lore dossier` lists all {len(unread)}." * (len(unread) > 1)
        yield f"The lore {_cited(unread[0])} is not kept to: {unread[0]['why']}.{more}"


def _cited(statement: Mapping[str, Any]) -> str:
    return f"{json.dumps(statement['text'], ensure_ascii=False)} ({statement['source']})"


def behaviour_line(one: Mapping[str, Any]) -> str:
    when = "" if one["when"] == "always" else f" when {one['when']}"
    return f"{one['verb']} {', '.join(one['actions'])}{when}"
