"""The commands around a monster's pipeline: `lore`, `data curate` and `families`."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import (
    JsonOption,
    OutOption,
    OverridesArgument,
    exit_codes,
    show,
)
from tiltyard.core.errors import BadInput

lore = typer.Typer(help="Keep and search a studio's lore.", no_args_is_help=True)
families = typer.Typer(help="Work with the families' adapters.", no_args_is_help=True)

DEFAULT_STORE = "lore.sqlite"
_StoreOption = Annotated[
    str, typer.Option(metavar="FILE|URL", help="A SQLite file, or a postgresql:// URL.")
]
_PARTS = ("traits", "behaviour", "weaknesses", "resistances", "history", "factions", "encounters")


@lore.command()
def add(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Markdown, text, JSON, CSV, Open5e, or a folder."),
    ],
    store: _StoreOption = DEFAULT_STORE,
    embedder: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL|none", help="A new store's model.  [default: all-MiniLM-L6-v2]"
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Read lore into a store. A file that was added before is brought up to date."""
    with exit_codes(reserve_stdout=True):
        from tiltyard.monsters.commands import add_lore

        found = add_lore(paths, store, embedder)
    show(found, as_json, _change_lines(found))


@lore.command()
def remove(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file or folder that was added.")],
    store: _StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Take a file's passages out of a store."""
    with exit_codes():
        from tiltyard.monsters.commands import remove_lore

        found = remove_lore(path, store)
    show(found, as_json, _change_lines(found))


@lore.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    limit: Annotated[int, typer.Option(metavar="N", help="The most passages to show.")] = 5,
    store: _StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Find passages, by keyword and by meaning."""
    with exit_codes(reserve_stdout=True):
        from tiltyard.monsters.commands import search_lore

        found = search_lore(query, limit, store)
    show(found, as_json, _result_lines(found["results"]))


@lore.command()
def dossier(
    species: Annotated[
        str, typer.Argument(metavar="SPECIES", help="The species' name in the lore.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="The game, rules and model, as in training."),
    ] = None,
    situation: Annotated[
        str, typer.Option(metavar="TEXT", help="Find the encounters that are like this.")
    ] = "",
    store: _StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show what the lore says of a species, what a game can check, and where rules disagree."""
    with exit_codes(reserve_stdout=True):
        from tiltyard.monsters.commands import dossier_of

        found = dossier_of(species, situation, store, overrides)
    show(found, as_json, _dossier_lines(found))


def curate(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Trajectories, or their run.")],
    out: OutOption,
    overrides: OverridesArgument = None,
    as_json: JsonOption = False,
) -> None:
    """Make a data set of a planner's trajectories. More files may follow the first."""
    more = [item for item in overrides or () if "=" not in item or Path(item).exists()]
    with exit_codes():
        from tiltyard.monsters.commands import curate_data
        from tiltyard.monsters.teachers.curation import card_lines

        card = curate_data(
            [file, *more], out, [item for item in overrides or () if item not in more]
        )
    show(card, as_json, card_lines(card))


@families.command("list")
def list_families(
    store: Annotated[
        str, typer.Argument(metavar="STORE", help="The folder that families.store named.")
    ],
    as_json: JsonOption = False,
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
    text = f"Passages from {files}: {' and '.join(changes)}" if changes else f"No change in {files}"
    yield f"{text}. {found['store']} has {found['passages']:,}."


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ")


def _result_lines(results: list[Mapping[str, Any]]) -> Iterator[str]:
    for item in results:
        yield f"{item['title'] or '(no heading)'}  [{item['source']}]\n{_wrapped(item['text'])}"
    if not results:
        yield "Nothing found."


def _dossier_lines(found: Mapping[str, Any]) -> Iterator[str]:
    from tiltyard.monsters.lore.dossier import behaviour_line

    yield f"The {found['species']}, under the rules of version {found['rules'] or 'none'}"
    parts = {
        part.capitalize(): [f"{o['text']} [{o['source']}]" for o in found[part]] for part in _PARTS
    }
    parts["Checked in a fight"] = [
        f"{behaviour_line(item)}: {reading['text']}"
        for reading in found["readings"]
        for item in reading["behaviours"]
    ]
    parts["Not understood, in whole or in part"] = [
        f"{item['text']} [{item['source']}]: {item['why']}" for item in found["unread"]
    ]
    parts["Decided by you"] = [
        f"{item['text']} ({item['decision']})" for item in found["readings"] if item["decision"]
    ] + [
        f"{item['text']} ({item['decision']}, and no longer in the lore)"
        for item in found["outdated"]
    ]
    parts["Only plain forms were read"] = list(filter(None, [found["reader"]["failure"]]))
    parts["At odds with itself"] = [
        f"{item['text']} But: {item['against']['text']}" for item in found["contradictions"]
    ]
    parts["In conflict with the rules"] = [
        f"{item['text']} The rule {item['rule']} says: {item['which_says']}"
        for item in found["conflicts"]
    ]
    parts["Dropped"] = [f"{item['text']} ({item['why']})" for item in found["dropped"]]
    for heading, lines in parts.items():
        yield from [f"\n{heading}", *map(_wrapped, lines)] if lines else ()


def _family_lines(found: Mapping[str, Any], store: str) -> Iterator[str]:
    width = max(map(len, found), default=0)
    for name, card in found.items():
        wins = card["scores"].get("success_rate")
        scored = "" if wins is None else f", wins {wins:.1%}"
        yield f"{name:<{width}}  the {card['species']} in {card['game']}{scored}"
    models = {card["backbone"]["model"] for card in found.values()}
    yield f"On the backbone {', '.join(models)}." if found else f"{store} has no family."
