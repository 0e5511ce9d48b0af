"""The commands `registry`."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiltyard.cli.conventions import AsJson, NewFolder, exit_codes, show
from tiltyard.cli.shipping import score_lines

if TYPE_CHECKING:
    from tiltyard.monsters.releases.registry import ModelRegistry

registry = typer.Typer(help="Keep versions of bundles and adapters.", no_args_is_help=True)

DEFAULT = "registry"
Place = Annotated[
    str,
    typer.Option(
        "--registry", metavar="DIR", envvar="TILTYARD_REGISTRY", help="Or s3://BUCKET/NAME."
    ),
]
Version = Annotated[str, typer.Argument(metavar="VERSION", help="NAME@ID, or NAME for its newest.")]
Force = Annotated[bool, typer.Option("--force", help="Register it though it misses its targets.")]


def open_registry(place: str) -> "ModelRegistry":
    from tiltyard.monsters.releases.registry import ModelRegistry

    return ModelRegistry(place)


@registry.command("add")
def add(
    source: Annotated[str, typer.Argument(metavar="BUNDLE_OR_RUN", help="Or a peft adapter.")],
    name: Annotated[str | None, typer.Option("--name", help="[default: its species]")] = None,
    parent: Annotated[
        str | None, typer.Option(metavar="VERSION", help="What it came from.")
    ] = None,
    force: Force = False,
    place: Place = DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Add a bundle, or a language model's adapter."""
    with exit_codes():
        from tiltyard.monsters.releases.registry import register

        entry = register(open_registry(place), source, name, parent, force)
    show(entry, as_json, [f"{entry['version']} is in {place}."])


@registry.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    place: Place = DEFAULT,
    as_json: AsJson = False,
) -> None:
    """List the versions, the oldest first."""
    with exit_codes():
        entries = open_registry(place).entries(name)
    width = max((len(one["version"]) for one in entries), default=0)
    lines = [_version_line(one, width) for one in entries]
    show({"versions": entries}, as_json, lines or [f"{place} has no version."])


@registry.command("show")
def show_version(version: Version, place: Place = DEFAULT, as_json: AsJson = False) -> None:
    """Show a version's data, rules, parent and scores."""
    with exit_codes():
        entry = open_registry(place).find(version)
    known = (
        f"{key.capitalize()}: {json.dumps(entry[key])}" for key in ("rules", "data") if entry[key]
    )
    show(entry, as_json, [_version_line(entry, 0), *known, *score_lines(entry)])


@registry.command("get")
def get(
    version: Version,
    out: NewFolder,
    place: Place = DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Fetch a version's files, each checked against its hash."""
    with exit_codes():
        from tiltyard.runs.outputs import require_empty, staged_folder

        opened = open_registry(place)
        entry = opened.find(version)
        with staged_folder(require_empty(out)) as folder:
            opened.fetch(entry, folder)
    show(entry, as_json, [f"Wrote {entry['version']} to {out}."])


def _version_line(entry: Mapping[str, Any], width: int) -> str:
    wins = entry["scores"].get("success_rate")
    notes = [
        *([] if wins is None else [f"wins {wins:.1%}"]),
        *([f"from {entry['parent']}"] if entry["parent"] else []),
        *(["forced"] if entry["missed"] else []),
    ]
    added = entry["added"][:16].replace("T", " ")
    return f"{entry['version']:<{width}}  {entry['kind']:<7}  {added}  {', '.join(notes)}".rstrip()
