"""The commands around a monster's pipeline: `lore`, `data curate` and `families`."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import (
    AsJson,
    NewFolder,
    Overrides,
    exit_codes,
    show,
    stdout_to_stderr,
)
from tiltyard.core.errors import BadInput

lore = typer.Typer(help="Keep and search a studio's lore.", no_args_is_help=True)
families = typer.Typer(help="Work with the families' adapters.", no_args_is_help=True)

DEFAULT_STORE = "lore.sqlite"
Store = Annotated[
    str, typer.Option(metavar="FILE|URL", help="A SQLite file, or a postgresql:// URL.")
]
_PARTS = ("traits", "behaviour", "weaknesses", "resistances", "history", "factions", "encounters")


@lore.command()
def add(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Markdown, text, JSON, CSV, Open5e, or a folder."),
    ],
    store: Store = DEFAULT_STORE,
    embedder: Annotated[
        str | None,
        typer.Option(metavar="MODEL|none", help="For a new store.  [default: all-MiniLM-L6-v2]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Read lore into a store. A file that was added before is brought up to date."""
    with exit_codes(), stdout_to_stderr():
        from tiltyard.monsters.commands import add_lore

        found = add_lore(paths, store, embedder)
    show(found, as_json, _change_lines(found))


@lore.command()
def remove(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file or folder that was added.")],
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Take a file's passages out of a store."""
    with exit_codes():
        from tiltyard.monsters.commands import remove_lore

        found = remove_lore(path, store)
    show(found, as_json, _change_lines(found))


@lore.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    limit: Annotated[int, typer.Option(metavar="N", help="The most passages.")] = 5,
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Find passages, by keyword and by meaning."""
    with exit_codes(), stdout_to_stderr():
        from tiltyard.monsters.commands import search_lore

        found = search_lore(query, limit, store)
    show(found, as_json, _result_lines(found["results"]))


@lore.command()
def dossier(
    species: Annotated[str, typer.Argument(metavar="SPECIES", help="As the lore calls it.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="The game, rules and model, as in training."),
    ] = None,
    situation: Annotated[str, typer.Option(metavar="TEXT", help="To find encounters by.")] = "",
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show what the lore says of a species, what a game can check, and where rules disagree."""
    with exit_codes(), stdout_to_stderr():
        from tiltyard.monsters.commands import dossier_of

        found = dossier_of(species, situation, store, overrides)
    show(found, as_json, _dossier_lines(found))


def curate(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Trajectories, or their run.")],
    out: NewFolder,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Make a data set of a planner's trajectories. More files may follow the first."""
    more = [one for one in overrides or () if "=" not in one or Path(one).exists()]
    with exit_codes():
        from tiltyard.monsters.commands import curate_data
        from tiltyard.monsters.teachers.curation import card_lines

        card = curate_data([file, *more], out, [one for one in overrides or () if one not in more])
    show(card, as_json, card_lines(card))


@families.command("list")
def list_families(
    store: Annotated[str, typer.Argument(metavar="STORE", help="What families.store named.")],
    as_json: AsJson = False,
) -> None:
    """List a store's families. Each opens as a run, at STORE/NAME."""
    with exit_codes():
        from tiltyard.monsters.pipeline.families import Families

        found = Families(store).list()
        if not (found or Path(store).expanduser().is_dir()):
            raise BadInput(f"There is no folder {store}.")
    show({"families": found}, as_json, _family_lines(found, store))


def _change_lines(found: Mapping[str, Any]) -> Iterator[str]:
    files = f"{found['files']:,} file{'s' * (found['files'] != 1)}"
    changes = [f"{found[kind]:,} {kind}" for kind in ("added", "removed") if found[kind]]
    told = f"Passages from {files}: {' and '.join(changes)}" if changes else f"No change in {files}"
    yield f"{told}. {found['store']} has {found['passages']:,}."


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ")


def _result_lines(results: list[Mapping[str, Any]]) -> Iterator[str]:
    for one in results:
        yield f"{one['title'] or '(no heading)'}  [{one['source']}]\n{_wrapped(one['text'])}"
    if not results:
        yield "Nothing found."


def _dossier_lines(found: Mapping[str, Any]) -> Iterator[str]:
    from tiltyard.monsters.lore.dossier import behaviour_line

    yield f"The {found['species']}, under the rules of version {found['rules'] or 'none'}"
    said = {
        part.capitalize(): [f"{o['text']} [{o['source']}]" for o in found[part]] for part in _PARTS
    }
    said["Checked in a fight"] = [
        f"{behaviour_line(one)}: {reading['text']}"
        for reading in found["readings"]
        for one in reading["behaviours"]
    ]
    said["Not understood, in whole or in part"] = [
        f"{one['text']} [{one['source']}]: {one['why']}" for one in found["unread"]
    ]
    said["Decided by you"] = [
        f"{one['text']} ({one['decision']})" for one in found["readings"] if one["decision"]
    ] + [
        f"{one['text']} ({one['decision']}, and no longer in the lore)" for one in found["outdated"]
    ]
    said["Only plain forms were read"] = list(filter(None, [found["reader"]["failure"]]))
    said["At odds with itself"] = [
        f"{one['text']} But: {one['against']['text']}" for one in found["contradictions"]
    ]
    said["In conflict with the rules"] = [
        f"{one['text']} The rule {one['rule']} says: {one['which_says']}"
        for one in found["conflicts"]
    ]
    said["Dropped"] = [f"{one['text']} ({one['why']})" for one in found["dropped"]]
    for heading, lines in said.items():
        yield from [f"\n{heading}", *map(_wrapped, lines)] if lines else ()


def _family_lines(found: Mapping[str, Any], store: str) -> Iterator[str]:
    width = max(map(len, found), default=0)
    for name, card in found.items():
        wins = card["scores"].get("success_rate")
        scored = "" if wins is None else f", wins {wins:.1%}"
        yield f"{name:<{width}}  the {card['species']} in {card['game']}{scored}"
    models = {card["backbone"]["model"] for card in found.values()}
    yield f"On the backbone {', '.join(models)}." if found else f"{store} has no family."
