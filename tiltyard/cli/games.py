"""The commands for game teams: `rules`, `species` and `game`."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import (
    JsonOption,
    OutOption,
    exit_codes,
    printable,
    show,
)

rules = typer.Typer(help="Check and sign a designer's rules.", no_args_is_help=True)
species = typer.Typer(help="Work with the arena's species.", no_args_is_help=True)
game = typer.Typer(help="Work with a game of your own.", no_args_is_help=True)

_RulesArgument = Annotated[str, typer.Argument(metavar="FILE", help="The rules, as YAML.")]
_WHICH_GAME = "Which game, as in training: env.kwargs.command=./game. The arena by default."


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
        from tiltyard.monsters.rules import commands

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
        from tiltyard.monsters.rules import commands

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
        from tiltyard.monsters.arena import species_import

        found = species_import.import_species(folder, out)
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
