"""What `generate` learns from the lore before it plans: a dossier, and its words for a model."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.lore import embedding
from tiltyard.monsters.lore.decisions import Decision, beside, key_of, read_decisions
from tiltyard.monsters.lore.dossier import encounters, gather
from tiltyard.monsters.lore.entailment import DEFAULT, NONE, EntailmentModel, NoJudge
from tiltyard.monsters.lore.reading import SUFFIXES, read_lore
from tiltyard.monsters.lore.statements import PARTS
from tiltyard.monsters.lore.store import IN_MEMORY, LoreStore, open_store
from tiltyard.monsters.pipeline.config import GenerateRun
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.teachers.models.cached import open_teacher
from tiltyard.runs.outputs import local_copy

MOST_SITUATIONS = 64  # that have encounters of their own; the rest share the species'
MOST_PRINTED = 40  # sentences that are understood, and again those that are not
_MORE = "More sentences that are {how}: {count:,}. The studio lists them all."
_TOLD_CHARACTERS = 2000  # to a model: of the statements, and again of the encounters


@contextmanager
def consulted(config: GenerateRun, world: GameSpec) -> Iterator[tuple[LoreStore, str]]:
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


def designers_decisions(
    config: GenerateRun, world: GameSpec
) -> tuple[Path, dict[tuple[str, ...], Decision]]:
    """Return the file that has them or would have them, and the decisions."""
    given = config.lore.readings
    path = local_copy(given).absolute() if given else beside(config.lore.store)
    if given and not path.is_file():
        raise BadInput(f"lore.readings: there is no file {given}.")
    found = read_decisions(path)
    about = key_of(world.declaration.name, config.lore.species or world.species, "")
    for one in (one for key, one in found.items() if key[:2] == about):
        try:
            one.check(world.outline)
        except BadInput as error:
            raise BadInput(f"{path}, in the reading of {one.sentence!r:.80}: {error}") from None
    return path, found


def open_judge(config: GenerateRun, tell: Callable[[str], None]) -> EntailmentModel | NoJudge:
    """The lore that a game comes with is in plain forms, so it needs no download."""
    name = config.lore.reader or (DEFAULT if config.lore.store else NONE)
    if name == NONE:
        return NoJudge()
    return EntailmentModel(name, config.teachers.cache, tell, is_optional=not config.lore.reader)


def research(
    config: GenerateRun, world: GameSpec, tell: Callable[[str], None], situation: str | None = None
) -> dict[str, Any]:
    """The dossier as JSON. Its `encounters` are by situation, unless one is asked for."""
    path, decided = designers_decisions(config, world)
    judge = open_judge(config, tell)
    with consulted(config, world) as (store, species):
        teacher = open_teacher(config.teachers, "lore")
        dossier = gather(store, species, world, judge, decided, teacher)
        found: Any = encounters(store, species, situation or "")
        if situation is None:
            listed = world.situations[: MOST_SITUATIONS if found else 0]
            own = {"/".join(one): encounters(store, species, " ".join(one)) for one in listed}
            found = {"": found} | own
    as_rules = dossier.as_rules() if dossier.behaviours else None
    # With these, the studio can show the readings and check a correction without the game.
    game: dict[str, Any] = {"name": world.declaration.name, "outline": world.outline.to_json()}
    game["ranges"] = world.side.features.all_ranges
    game["circumstances"] = {one.words[0]: one.when for one in world.side.glossary.circumstances}
    reader = {"model": judge.name, "failure": judge.failure, "decisions": str(path)}
    return dossier.to_json() | {
        "encounters": found,
        "as_rules": as_rules,
        "game": game,
        "reader": reader,
    }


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
        yield f"The lore of the {species} has no habit that was understood, so none can be checked."
    for one in dossier["conflicts"]:
        yield f"The lore {_cited(one)} conflicts with the rule {one['rule']}, and the rule wins."
    for one in dossier["contradictions"]:
        yield f"The lore {_cited(one)} contradicts {_cited(one['against'])}."
    if failure := dossier.get("reader", {}).get("failure"):
        yield f"Only the plain forms of lore were read. {failure}"
    for one in dossier.get("outdated", ()):
        said = json.dumps(one["text"], ensure_ascii=False)
        yield f"You {one['decision']} a reading of {said}, which is no longer in the lore."


def reading_lines(dossier: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a note for each sentence that is understood, and a warning for each that is not."""
    read = [one for one in dossier.get("readings", ()) if one["behaviours"] or one["decision"]]
    for one in read[:MOST_PRINTED]:
        asked = "; ".join(map(behaviour_line, one["behaviours"])) or "no rule"
        decided = f" ({one['decision']})" if one["decision"] else ""
        yield "note", f"From the lore {_cited(one)}: {asked}{decided}"
    if (more := len(read) - MOST_PRINTED) > 0:
        yield "note", _MORE.format(how="understood", count=more)
    partly_read = {one["text"] for one in read}
    for one in dossier["unread"][:MOST_PRINTED]:
        how = "understood only in part" if one["text"] in partly_read else "not understood"
        yield "warning", f"The lore {_cited(one)} is {how}: {one['why']}."
    if (more := len(dossier["unread"]) - MOST_PRINTED) > 0:
        yield "warning", _MORE.format(how="not understood", count=more)


def _cited(statement: Mapping[str, Any]) -> str:
    return f"{json.dumps(statement['text'], ensure_ascii=False)} ({statement['source']})"


def behaviour_line(one: Mapping[str, Any]) -> str:
    when = "" if one["when"] == "always" else f" when {one['when']}"
    return f"{one['verb']} {', '.join(one['actions'])}{when}"
