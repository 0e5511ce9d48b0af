"""The commands for game teams: `rules`, `species`, `game`, `lore`, `families` and `data curate`."""

import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tiltyard.cli.conventions import (
    Fields,
    JsonOption,
    OutOption,
    OverridesArgument,
    SignAnywayOption,
    TrustedKeyOption,
    format_table,
    printable,
    reserve_stdout,
    show,
)
from tiltyard.core.errors import BadInput, count_noun

rules = typer.Typer(help="Check and sign a designer's rules.", no_args_is_help=True)
species = typer.Typer(help="Work with the arena's species.", no_args_is_help=True)
game = typer.Typer(help="Work with a game of your own.", no_args_is_help=True)
lore = typer.Typer(help="Keep and search a studio's lore.", no_args_is_help=True)
families = typer.Typer(help="Work with the families' adapters.", no_args_is_help=True)

_RulesArgument = Annotated[str, typer.Argument(metavar="FILE", help="The rules, as YAML.")]
_WHICH_GAME = "Which game, as in training: env.kwargs.command=./game. The arena by default."
_GameArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help=_WHICH_GAME)
]
_DEFAULT_STORE = "lore.sqlite"
_StoreOption = Annotated[
    str, typer.Option(metavar="FILE|URL", help="A SQLite file, or a postgresql:// URL.")
]
_PARTS = ("traits", "behaviour", "weaknesses", "resistances", "history", "factions", "encounters")


@rules.command("check")
def check_rules(
    file: _RulesArgument,
    overrides: _GameArgument = None,
    key: TrustedKeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find unknown names, rules that never fire, and rules that leave no action."""
    with reserve_stdout():
        from tiltyard.monsters.game import commands

        result = commands.check_rules(file, overrides, key)
    show(result, as_json, _rule_lines(result, file))
    raise typer.Exit(1 if result["problems"] else 0)


@rules.command()
def keygen(
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="Names the files NAME.key and NAME.pub.")
    ] = "rules",
) -> None:
    """Make an Ed25519 key pair."""
    from tiltyard.monsters.rules.signing import make_keys, trusted_bytes

    private, public = make_keys(Path(name).expanduser())
    print(f"Wrote {private}, which signs and should stay secret, and {public}, which verifies.")
    print(f"Its public key is {trusted_bytes(public).hex()}.")


@rules.command()
def sign(
    file: _RulesArgument,
    key: Annotated[str, typer.Option(metavar="FILE.key", help="The private key.")],
    overrides: _GameArgument = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write here, and leave FILE unchanged.")
    ] = None,
    force: SignAnywayOption = False,
) -> None:
    """Check the rules, and add a signature as the last line."""
    with reserve_stdout():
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
    from tiltyard.monsters.arena import open5e

    result = open5e.import_species(folder, out)
    show(result, as_json, _import_lines(result))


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
    with reserve_stdout():
        from tiltyard.monsters.game import commands

        result = commands.check_game(arguments)
    show(result, as_json, _game_lines(result))
    raise typer.Exit(0 if result["ok"] else 1)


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
    with reserve_stdout():
        from tiltyard.monsters.lore.commands import add_lore

        result = add_lore(paths, store, embedder)
    show(result, as_json, _change_lines(result))


@lore.command()
def remove(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file or folder that was added.")],
    store: _StoreOption = _DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Take a file's passages out of a store."""
    from tiltyard.monsters.lore.commands import remove_lore

    result = remove_lore(path, store)
    show(result, as_json, _change_lines(result))


@lore.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    limit: Annotated[int, typer.Option(metavar="N", help="The most passages to show.")] = 5,
    store: _StoreOption = _DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Find passages, by keyword and by meaning."""
    with reserve_stdout():
        from tiltyard.monsters.lore.commands import search_lore

        result = search_lore(query, limit, store)
    show(result, as_json, _result_lines(result["results"]))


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
    with reserve_stdout():
        from tiltyard.monsters.lore.commands import dossier_of

        result = dossier_of(species, situation, store, overrides)
    show(result, as_json, _dossier_lines(result))


def curate(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Trajectories, or their run.")],
    out: OutOption,
    overrides: OverridesArgument = None,
    as_json: JsonOption = False,
) -> None:
    """Make a data set of a planner's trajectories. More files may follow the first."""
    from tiltyard.monsters.teachers.curation import card_lines, curate_data

    more = [word for word in overrides or () if "=" not in word or Path(word).exists()]
    card = curate_data([file, *more], out, [word for word in overrides or () if word not in more])
    show(card, as_json, card_lines(card))


@families.command("list")
def list_families(
    store: Annotated[
        str, typer.Argument(metavar="STORE", help="The folder that families.store named.")
    ],
    as_json: JsonOption = False,
) -> None:
    """List a store's families. Each opens as a run, at STORE/NAME."""
    from tiltyard.monsters.pipeline.families import Families

    result = Families(store).list()
    if not (result or Path(store).expanduser().is_dir()):
        raise BadInput(f"There is no folder {store}.")
    show({"families": result}, as_json, _family_lines(result, store))


def _rule_lines(result: Fields, file: str) -> Iterator[str]:
    yield f"Version {result['version']}, over {result['steps']:,} steps of random play:"
    for rule in result["rules"]:
        kind = "hard" if rule["hard"] else "soft"
        yield f"  {kind}  fired in {rule['fired']:6.1%}  {rule['id']}"
    for kind in ("note", "problem"):
        for item in result[f"{kind}s"]:
            yield f"{kind.title()}: {file}, line {item['line']}: {item['message']}"
    if not result["problems"]:
        yield "No problem found."


def _import_lines(result: Fields) -> Iterator[str]:
    for item in result["species"]:
        yield f"{item['file']}: {', '.join(item['abilities'])}"
        if item["not_expressed"]:
            yield f"  not expressed: {'; '.join(item['not_expressed'])}"
    for item in result["skipped"]:
        yield f"Skipped {item['name']}: {item['reason']}"
    yield f"Wrote {len(result['species']):,} species to {result['out']}."


def _game_lines(result: Fields) -> Iterator[str]:
    yield f"{result['name']}, with the lessons {', '.join(result['lessons'])}"
    for check in result["checks"]:
        yield f"{'BROKEN' if check['breach'] else 'ok':<8}{check['promise']}"
        if said := check["breach"] or check["note"]:
            yield from (f"{'':<10}{line}" for line in said.splitlines())
        if check["rules_out"]:
            yield f"{'':<10}This rules out {check['rules_out']}"
    if result["ok"]:
        yield (
            f"It keeps the contract: {len(result['features']):,} features, {result['actions']:,} "
            f"actions, about {result['steps_per_second']:,} steps a second."
        )


def _change_lines(result: Fields) -> Iterator[str]:
    files = count_noun(result["files"], "file")
    changes = [f"{result[kind]:,} {kind}" for kind in ("added", "removed") if result[kind]]
    text = f"Passages from {files}: {' and '.join(changes)}" if changes else f"No change in {files}"
    yield f"{text}. {result['store']} has {result['passages']:,}."


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ")


def _result_lines(results: list[Fields]) -> Iterator[str]:
    for item in results:
        yield f"{item['title'] or '(no heading)'}  [{item['source']}]\n{_wrapped(item['text'])}"
    if not results:
        yield "Nothing found."


def _dossier_lines(result: Fields) -> Iterator[str]:
    from tiltyard.monsters.lore.dossier import behaviour_line

    yield f"The {result['species']}, under the rules of version {result['rules'] or 'none'}"
    parts = {
        part.capitalize(): [f"{fact['text']} [{fact['source']}]" for fact in result[part]]
        for part in _PARTS
    }
    parts["Checked in a fight"] = [
        f"{behaviour_line(item)}: {reading['text']}"
        for reading in result["readings"]
        for item in reading["behaviours"]
    ]
    parts["Not understood, in whole or in part"] = [
        f"{item['text']} [{item['source']}]: {item['why']}" for item in result["unread"]
    ]
    parts["Decided by you"] = [
        f"{item['text']} ({item['decision']})" for item in result["readings"] if item["decision"]
    ] + [
        f"{item['text']} ({item['decision']}, and no longer in the lore)"
        for item in result["outdated"]
    ]
    parts["Only plain forms were read"] = list(filter(None, [result["reader"]["failure"]]))
    parts["At odds with itself"] = [
        f"{item['text']} But: {item['against']['text']}" for item in result["contradictions"]
    ]
    parts["In conflict with the rules"] = [
        f"{item['text']} The rule {item['rule']} says: {item['which_says']}"
        for item in result["conflicts"]
    ]
    parts["Dropped"] = [f"{item['text']} ({item['why']})" for item in result["dropped"]]
    for heading, lines in parts.items():
        yield from [f"\n{heading}", *map(_wrapped, lines)] if lines else ()


def _family_lines(result: Fields, store: str) -> Iterator[str]:
    rows = []
    for name, card in result.items():
        wins = card["scores"].get("success_rate")
        scored = "" if wins is None else f", wins {wins:.1%}"
        rows.append((name, f"the {card['species']} in {card['game']}{scored}"))
    yield from format_table(rows)
    models = {card["backbone"]["model"] for card in result.values()}
    yield f"On the backbone {', '.join(models)}." if result else f"{store} has no family."
