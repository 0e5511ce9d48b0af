"""The commands for game teams: `rules`, `species`, `game`, `lore`, `families` and `data curate`."""

import json
import re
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
    printable,
    show,
)
from tiltyard.core.errors import BadInput

rules = typer.Typer(help="Check and sign a designer's rules.", no_args_is_help=True)
species = typer.Typer(help="Work with the arena's species.", no_args_is_help=True)
game = typer.Typer(help="Work with a game of your own.", no_args_is_help=True)
lore = typer.Typer(help="Keep and search a studio's lore.", no_args_is_help=True)
families = typer.Typer(help="Work with the families' adapters.", no_args_is_help=True)

_RulesArgument = Annotated[str, typer.Argument(metavar="FILE", help="The rules, as YAML.")]
_WHICH_GAME = "Which game, as in training: env.kwargs.command=./game. The arena by default."
_DEFAULT_STORE = "lore.sqlite"
_StoreOption = Annotated[
    str, typer.Option(metavar="FILE|URL", help="A SQLite file, or a postgresql:// URL.")
]
_PARTS = ("traits", "behaviour", "weaknesses", "resistances", "history", "factions", "encounters")


@rules.command("check")
def check_rules(
    file: _RulesArgument,
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help=_WHICH_GAME)
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Refuse any other signer: a .pub file, or 64 hex digits."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find unknown names, rules that never fire, and rules that leave no action."""
    with exit_codes(reserve_stdout=True):
        from tiltyard.monsters.game import commands

        found = commands.check_rules(file, overrides, key)
    show(found, as_json, _rule_lines(found, file))
    raise typer.Exit(1 if found["problems"] else 0)


@rules.command()
def keygen(
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="Names the files NAME.key and NAME.pub.")
    ] = "rules",
) -> None:
    """Make an Ed25519 key pair."""
    with exit_codes():
        from tiltyard.monsters.rules.signing import make_keys, trusted_bytes

        private, public = make_keys(Path(name).expanduser())
    print(f"Wrote {private}, which signs and should stay secret, and {public}, which verifies.")
    print(f"Its public key is {trusted_bytes(public).hex()}.")


@rules.command()
def sign(
    file: _RulesArgument,
    key: Annotated[str, typer.Option(metavar="FILE.key", help="The private key.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help=_WHICH_GAME)
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write here, and leave FILE unchanged.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Sign rules that have problems.")] = False,
) -> None:
    """Check the rules, and add a signature as the last line."""
    with exit_codes(reserve_stdout=True):
        from tiltyard.monsters.game import commands

        signed = commands.sign_rules(file, key, out, overrides, force)
    print(printable(f"{out or file} is {signed.identity()}."))


@rules.command()
def verify(
    file: _RulesArgument,
    key: Annotated[
        str,
        typer.Option(metavar="KEY", help="The key that you trust: a .pub file, or 64 hex digits."),
    ],
) -> None:
    """Refuse a file that is unsigned, changed, or signed with another key."""
    with exit_codes():
        from tiltyard.monsters.rules import file as rule_file

        verified = rule_file.RuleFile.read(file, key)
    print(printable(f"{file} is {verified.identity()}, and unchanged."))


@species.command("import")
def import_species(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Open5e's Creature*.json files.")],
    out: OutOption,
    as_json: JsonOption = False,
) -> None:
    """Convert Open5e creatures, and list what could not be expressed."""
    with exit_codes():
        from tiltyard.monsters.arena import open5e

        found = open5e.import_species(folder, out)
    show(found, as_json, _import_lines(found))


@game.command("check")
def check_game(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[COMMAND] [KEY=VALUE]...",
            help="The program, in quotes if it has arguments, or module:Class.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Play a game, and say where it breaks the contract."""
    first, *rest = arguments or [""]
    if first and not first.startswith("env."):
        kind = "game" if re.fullmatch(r"[\w.]+:\w+", first) else "command"
        arguments = [f"env.kwargs.{kind}={json.dumps(first, ensure_ascii=False)}", *rest]
    with exit_codes(reserve_stdout=True):
        from tiltyard.monsters.game import commands

        found = commands.check_game(arguments)
    show(found, as_json, _game_lines(found))
    raise typer.Exit(0 if found["ok"] else 1)


@lore.command()
def add(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Markdown, text, JSON, CSV, Open5e, or a folder."),
    ],
    store: _StoreOption = _DEFAULT_STORE,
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
    store: _StoreOption = _DEFAULT_STORE,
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
    store: _StoreOption = _DEFAULT_STORE,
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
    store: _StoreOption = _DEFAULT_STORE,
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


def _rule_lines(found: Mapping[str, Any], file: str) -> Iterator[str]:
    yield f"Version {found['version']}, over {found['steps']:,} steps of random play:"
    for rule in found["rules"]:
        kind = "hard" if rule["hard"] else "soft"
        yield f"  {kind}  fired in {rule['fired']:6.1%}  {rule['id']}"
    for kind in ("note", "problem"):
        for item in found[f"{kind}s"]:
            yield f"{kind.title()}: {file}, line {item['line']}: {item['message']}"
    if not found["problems"]:
        yield "No problem found."


def _import_lines(found: Mapping[str, Any]) -> Iterator[str]:
    for item in found["species"]:
        yield f"{item['file']}: {', '.join(item['abilities'])}"
        if item["not_expressed"]:
            yield f"  not expressed: {'; '.join(item['not_expressed'])}"
    for item in found["skipped"]:
        yield f"Skipped {item['name']}: {item['reason']}"
    yield f"Wrote {len(found['species']):,} species to {found['out']}."


def _game_lines(found: Mapping[str, Any]) -> Iterator[str]:
    yield f"{found['name']}, with the lessons {', '.join(found['lessons'])}"
    for check in found["checks"]:
        yield f"{'BROKEN' if check['breach'] else 'ok':<8}{check['promise']}"
        if said := check["breach"] or check["note"]:
            yield from (f"{'':<10}{line}" for line in said.splitlines())
        if check["rules_out"]:
            yield f"{'':<10}This rules out {check['rules_out']}"
    if found["ok"]:
        yield (
            f"It keeps the contract: {len(found['features']):,} features, {found['actions']:,} "
            f"actions, about {found['steps_per_second']:,} steps a second."
        )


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
