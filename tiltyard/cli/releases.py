"""The commands `registry`, `release` and `retrain`."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiltyard.cli.conventions import (
    JsonOption,
    OutOption,
    OverridesArgument,
    exit_codes,
    show,
)
from tiltyard.cli.shipping import KeyOption, score_lines
from tiltyard.core.errors import count_noun

if TYPE_CHECKING:
    from tiltyard.monsters.releases.registry import ModelRegistry
    from tiltyard.monsters.releases.release import Release

registry = typer.Typer(help="Keep versions of bundles and adapters.", no_args_is_help=True)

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


def _open_registry(place: str) -> "ModelRegistry":
    from tiltyard.monsters.releases.registry import ModelRegistry

    return ModelRegistry(place)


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
    place: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Add a bundle, or a language model's adapter."""
    with exit_codes():
        from tiltyard.monsters.releases.registry import register

        entry = register(_open_registry(place), source, name, parent, force)
    show(entry, as_json, [f"{entry['version']} is in {place}."])


@registry.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    place: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """List the versions, the oldest first."""
    with exit_codes():
        entries = _open_registry(place).entries(name)
    width = max((len(item["version"]) for item in entries), default=0)
    lines = [_version_line(item, width) for item in entries]
    show({"versions": entries}, as_json, lines or [f"{place} has no version."])


@registry.command("show")
def show_version(
    version: _VersionArgument,
    place: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Show a version's data, rules, parent and scores."""
    with exit_codes():
        entry = _open_registry(place).find(version)
    known = (
        f"{key.capitalize()}: {json.dumps(entry[key])}" for key in ("rules", "data") if entry[key]
    )
    show(entry, as_json, [_version_line(entry, 0), *known, *score_lines(entry)])


@registry.command("get")
def get(
    version: _VersionArgument,
    out: OutOption,
    place: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Fetch a version's files, each checked against its hash."""
    with exit_codes():
        from tiltyard.runs.store import require_empty, staged_folder

        opened = _open_registry(place)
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


release = typer.Typer(help="Release a version to players in steps.", no_args_is_help=True)

ROLLBACK_EXIT_CODE = 3

_NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The name in the registry.")]
_TELEMETRY = typer.Option(metavar="DIR", help="The runtime's .jsonl files, or their s3:// address.")


def _release(place: str, name: str) -> "Release":
    from tiltyard.monsters.releases.release import Release

    return Release(_open_registry(place), name)


@release.command("start")
def start(
    version: _VersionArgument,
    margins: Annotated[
        list[str] | None, typer.Argument(metavar="[OBJECTIVE=MARGIN]...", help="Such as wins=0.03.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="VERSION", help="[default: what players have]")
    ] = None,
    place: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Give a version to 10% of players, or to all if it is the first version."""
    with exit_codes():
        from tiltyard.monsters.releases.evidence import Margins
        from tiltyard.training.keys import read_overrides

        find, own = _open_registry(place).find, _release(place, version)
        allowed = Margins.read(read_overrides(margins), "")
        state = own.start(find(version), find(against) if against else None, allowed)
    show(state, as_json, [*_release_lines(state), f"Games read it from {own.channel}."])


@release.command("step")
def step(
    name: _NameArgument,
    telemetry: Annotated[str, _TELEMETRY],
    watch: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.1, help="Repeat until the release ends."),
    ] = None,
    place: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Compare the two versions, then wait, advance or roll back. A rollback exits with 3."""
    with exit_codes():
        from tiltyard.monsters.releases.release import ROLLED_BACK, TESTING
        from tiltyard.monsters.releases.telemetry import read_fights

        own = _release(place, name)
        was_testing = own.state()["state"] == TESTING
        while (state := own.step(read_fights(telemetry)))["state"] == TESTING and watch:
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
    place: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Show which players have which version, and with --telemetry how the versions compare."""
    with exit_codes():
        from tiltyard.monsters.releases.telemetry import read_fights

        own = _release(place, name)
        state = own.state()
        state["is_published"] = own.is_published(state)
        if telemetry:
            state |= own.weigh(state, read_fights(telemetry))
    show(state, as_json, _release_lines(state))


@release.command("rollback")
def rollback(
    name: _NameArgument, place: _RegistryOption = _DEFAULT_REGISTRY, as_json: JsonOption = False
) -> None:
    """Give every player the previous version."""
    with exit_codes():
        state = _release(place, name).roll_back()
    show(state, as_json, _release_lines(state))


def retrain(
    version: _VersionArgument,
    telemetry: Annotated[str, _TELEMETRY],
    overrides: OverridesArgument = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="[default: runs/NAME-retrained]")
    ] = None,
    key: KeyOption = None,
    local: Annotated[bool, typer.Option("--local", help="Train without Ray.")] = False,
    force: _ForceOption = False,
    place: _RegistryOption = _DEFAULT_REGISTRY,
    as_json: JsonOption = False,
) -> None:
    """Train a version on the fights that drifted, and register its child."""
    with exit_codes(reserve_stdout=as_json):
        from tiltyard.monsters.releases import retraining

        found = retraining.retrain(
            _open_registry(place),
            version,
            telemetry,
            overrides,
            out=out,
            key=key,
            local=local,
            force=force,
        )
    lines = [
        f"Only {found['drifted']:,} of {found['fights']:,} fights drifted, so nothing was trained."
    ]
    if found["child"]:
        lines = [
            f"{found['child']} is in {place}, as a child of {found['parent']}.",
            *score_lines(found),
        ]
    show(found, as_json, lines)


def _release_lines(state: Mapping[str, Any]) -> Iterator[str]:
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


def _evidence_lines(found: Mapping[str, Any]) -> Iterator[str]:
    from tiltyard.monsters.releases import evidence

    if not any(item["fights"] for item in found["arms"].values()):
        yield f"The telemetry has no fight of this step, whose `release` is {found['label']}."
    for arm, item in found["arms"].items():
        if item["fights"]:
            fights, players, deaths = (
                count_noun(item[f"{noun}s"], noun) for noun in ("fight", "player", "death")
            )
            yield f"{arm}: {fights} of {players}, with {deaths}. {item['drifted']:,} drifted."
        if item["unnamed"]:
            yield f"  Fights that name no player do not count: {item['unnamed']:,} of these."
    if found["objectives"]:
        yield f"{'':<11}{'stable':>8}{'candidate':>11}  {'change, within':<20}{'margin':>6}"
    for name, item in found["objectives"].items():
        within = "{:+.3f} to {:+.3f}".format(*item["interval"])
        means = f"{item['stable']:>8.3f}{item['candidate']:>11.3f}"
        yield f"{name:<11}{means}  {within:<20}{item['margin']:>6g}  {item['verdict']}"
    for name, item in found["invariants"].items():
        yield evidence.describe_invariant(name, item)
        yield from (f"  {evidence.describe_record(line)}" for line in item["lines"])
