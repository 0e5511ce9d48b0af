"""The commands `registry`, `release` and `retrain`."""

import json
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tiltyard.cli.conventions import (
    Fields,
    JsonOption,
    LocalOption,
    OutOption,
    OverridesArgument,
    format_table,
    reserve_stdout,
    show,
)
from tiltyard.cli.shipping import KeyOption, score_lines
from tiltyard.core.errors import count_noun

if TYPE_CHECKING:
    from tiltyard.monsters.releases.registry import ModelRegistry
    from tiltyard.monsters.releases.release import Release

registry = typer.Typer(help="Keep versions of bundles and adapters.", no_args_is_help=True)
release = typer.Typer(help="Release a version to players in steps.", no_args_is_help=True)

ROLLBACK_EXIT_CODE = 3
_DEFAULT_REGISTRY = "registry"
_RegistryOption = Annotated[
    str,
    typer.Option(
        "--registry",
        metavar="DIR",
        envvar="TILTYARD_REGISTRY",
        help="A folder, or s3://BUCKET/NAME.",
    ),
]
_VersionArgument = Annotated[
    str, typer.Argument(metavar="VERSION", help="NAME@ID, or NAME for its newest.")
]
_ForceOption = Annotated[
    bool, typer.Option("--force", help="Register it though it misses its targets.")
]

_NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The name in the registry.")]
_TELEMETRY = typer.Option(metavar="DIR", help="The runtime's .jsonl files, or their s3:// address.")


def _open_registry(location: str) -> "ModelRegistry":
    from tiltyard.monsters.releases.registry import ModelRegistry

    return ModelRegistry(location)


def _release(location: str, name: str) -> "Release":
    from tiltyard.monsters.releases.release import Release

    return Release(_open_registry(location), name)


@registry.command("add")
def add(
    source: Annotated[
        str, typer.Argument(metavar="BUNDLE_OR_RUN", help="A bundle, a run, or a peft adapter.")
    ],
    name: Annotated[str | None, typer.Option("--name", help="[default: its species]")] = None,
    parent: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The version that it came from.")
    ] = None,
    force: _ForceOption = False,
    location: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Add a bundle, or a language model's adapter."""
    from tiltyard.monsters.releases.registry import register

    entry = register(_open_registry(location), source, name, parent, force)
    show(entry, as_json, [f"{entry['version']} is in {location}."])


@registry.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    location: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """List the versions, the oldest first."""
    entries = _open_registry(location).entries(name)
    lines = list(format_table(list(map(_version_cells, entries))))
    show({"versions": entries}, as_json, lines or [f"{location} has no version."])


@registry.command("show")
def show_version(
    version: _VersionArgument,
    location: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Show a version's data, rules, parent and scores."""
    entry = _open_registry(location).find(version)
    known = (
        f"{key.capitalize()}: {json.dumps(entry[key])}" for key in ("rules", "data") if entry[key]
    )
    show(entry, as_json, [*format_table([_version_cells(entry)]), *known, *score_lines(entry)])


@registry.command("get")
def get(
    version: _VersionArgument,
    out: OutOption,
    location: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Fetch a version's files, each checked against its hash."""
    from tiltyard.runs.store import require_empty, staged_folder

    opened = _open_registry(location)
    entry = opened.find(version)
    with staged_folder(require_empty(out)) as folder:
        opened.fetch(entry, folder)
    show(entry, as_json, [f"Wrote {entry['version']} to {out}."])


@release.command("start")
def start(
    version: _VersionArgument,
    margins: Annotated[
        list[str] | None, typer.Argument(metavar="[OBJECTIVE=MARGIN]...", help="Such as wins=0.03.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="VERSION", help="[default: what players have]")
    ] = None,
    location: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Give a version to 10% of players, or to all if it is the first version."""
    from tiltyard.monsters.releases.evidence import Margins
    from tiltyard.training.keys import read_overrides

    find, current = _open_registry(location).find, _release(location, version)
    allowed = Margins.read(read_overrides(margins), "")
    state = current.start(find(version), find(against) if against else None, allowed)
    show(state, as_json, [*_release_lines(state), f"Games read it from {current.channel}."])


@release.command("step")
def step(
    name: _NameArgument,
    telemetry: Annotated[str, _TELEMETRY],
    watch: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.1, help="Repeat until the release ends."),
    ] = None,
    location: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Compare the two versions, then wait, advance or roll back. A rollback exits with 3."""
    from tiltyard.monsters.releases.evidence import read_fights
    from tiltyard.monsters.releases.release import ROLLED_BACK, TESTING

    current = _release(location, name)
    was_testing = current.state()["state"] == TESTING
    while (state := current.step(read_fights(telemetry)))["state"] == TESTING and watch:
        if state["decision"] != "wait" and not as_json:
            show(state, False, _release_lines(state))
        time.sleep(watch)
    show(state, as_json, _release_lines(state))
    if state["decision"] == "roll back" or (was_testing and state["state"] == ROLLED_BACK):
        raise typer.Exit(ROLLBACK_EXIT_CODE)


@release.command("status")
def status(
    name: _NameArgument,
    telemetry: Annotated[str | None, _TELEMETRY] = None,
    location: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Show which players have which version, and with --telemetry how the versions compare."""
    from tiltyard.monsters.releases.evidence import read_fights

    current = _release(location, name)
    state = current.state()
    state["is_published"] = current.is_published(state)
    if telemetry:
        state |= current.weigh(state, read_fights(telemetry))
    show(state, as_json, _release_lines(state))


@release.command("rollback")
def rollback(
    name: _NameArgument, location: _RegistryOption = _DEFAULT_REGISTRY, as_json: JsonOption = False
) -> None:
    """Give every player the previous version."""
    state = _release(location, name).roll_back()
    show(state, as_json, _release_lines(state))


def retrain(
    version: _VersionArgument,
    telemetry: Annotated[str, _TELEMETRY],
    overrides: OverridesArgument = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="[default: runs/NAME-retrained]")
    ] = None,
    key: KeyOption = None,
    local: LocalOption = False,
    force: _ForceOption = False,
    location: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Train a version on the fights that drifted, and register its child."""
    with reserve_stdout(as_json):
        from tiltyard.monsters.releases import retraining

        opened = _open_registry(location)
        result = retraining.retrain(
            opened, version, telemetry, overrides, out=out, key=key, local=local, force=force
        )
    if result["child"]:
        added = f"{result['child']} is in {location}, as a child of {result['parent']}."
        show(result, as_json, [added, *score_lines(result)])
    else:
        share = f"{result['drifted']:,} of {result['fights']:,}"
        show(result, as_json, [f"Only {share} fights drifted, so nothing was trained."])


def _version_cells(entry: Fields) -> list[str]:
    wins = entry["scores"].get("success_rate")
    notes = [
        *([] if wins is None else [f"wins {wins:.1%}"]),
        *([f"from {entry['parent']}"] if entry["parent"] else []),
        *(["forced"] if entry["missed"] else []),
    ]
    added = entry["added"][:16].replace("T", " ")
    return [entry["version"], entry["kind"], added, ", ".join(notes)]


def _release_lines(state: Fields) -> Iterator[str]:
    from tiltyard.monsters.releases import evidence

    new, old = (f"{state['name']}@{state[arm]}" for arm in ("candidate", "stable"))
    standing = {
        "testing": f"{state['percent']}% of players have {new}, and the rest {old}.",
        "released": f"All players have {new}.",
        "rolled back": f"{new} is rolled back, and all players have {old}.",
    }[state["state"]]
    is_waiting = state.get("decision") == "wait"
    yield standing if is_waiting else f"{standing} {state['history'][-1]['why']}"
    if not state.get("is_published", True):
        yield evidence.UNPUBLISHED
    if "arms" in state:
        yield from (f"  {line}" for line in _evidence_lines(state))
        if "decision" not in state and state["state"] != "rolled back" and state["causes"]:
            yield evidence.describe_pending_rollback(state["causes"])
    if is_waiting:
        yield f"The release waits for more evidence on: {'; '.join(state['waits_for'])}."


def _evidence_lines(result: Fields) -> Iterator[str]:
    from tiltyard.monsters.releases import evidence

    if not any(item["fights"] for item in result["arms"].values()):
        yield f"The telemetry has no fight of this step, whose `release` is {result['label']}."
    for arm, item in result["arms"].items():
        if item["fights"]:
            fights, players, deaths = (
                count_noun(item[f"{noun}s"], noun) for noun in ("fight", "player", "death")
            )
            yield f"{arm}: {fights} of {players}, with {deaths}. {item['drifted']:,} drifted."
        if item["unnamed"]:
            yield f"  Fights that name no player do not count: {item['unnamed']:,} of these."
    if result["objectives"]:
        yield f"{'':<11}{'stable':>8}{'candidate':>11}  {'change, within':<20}{'margin':>6}"
    for name, item in result["objectives"].items():
        within = "{:+.3f} to {:+.3f}".format(*item["interval"])
        means = f"{item['stable']:>8.3f}{item['candidate']:>11.3f}"
        yield f"{name:<11}{means}  {within:<20}{item['margin']:>6g}  {item['verdict']}"
    for name, item in result["invariants"].items():
        yield evidence.describe_invariant(name, item)
        yield from (f"  {evidence.describe_record(line)}" for line in item["lines"])
