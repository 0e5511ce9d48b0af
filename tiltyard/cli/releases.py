"""The commands `release` and `retrain`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiltyard.cli.conventions import AsJson, Overrides, exit_codes, show, stdout_to_stderr
from tiltyard.cli.registry import DEFAULT, Force, Place, Version, open_registry
from tiltyard.cli.shipping import Key, score_lines
from tiltyard.core.errors import count_noun

if TYPE_CHECKING:
    from tiltyard.monsters.releases.release import Release

release = typer.Typer(help="Release a version to players in steps.", no_args_is_help=True)

ROLLBACK_EXIT_CODE = 3

Name = Annotated[str, typer.Argument(metavar="NAME", help="The name in the registry.")]
_TELEMETRY = typer.Option(metavar="DIR", help="The runtime's .jsonl files, or their s3:// address.")


def _release(place: str, name: str) -> "Release":
    from tiltyard.monsters.releases.release import Release

    return Release(open_registry(place), name)


@release.command("start")
def start(
    version: Version,
    margins: Annotated[
        list[str] | None, typer.Argument(metavar="[OBJECTIVE=MARGIN]...", help="Such as wins=0.03.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="VERSION", help="[default: what players have]")
    ] = None,
    place: Place = DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Give a version to 10% of players, or to all if it is the first version."""
    with exit_codes():
        from tiltyard.monsters.releases.evidence import Margins
        from tiltyard.training.keys import read_overrides

        find, own = open_registry(place).find, _release(place, version)
        allowed = Margins.read(read_overrides(margins), "")
        state = own.start(find(version), find(against) if against else None, allowed)
    show(state, as_json, [*_release_lines(state), f"Games read it from {own.channel}."])


@release.command("step")
def step(
    name: Name,
    telemetry: Annotated[str, _TELEMETRY],
    watch: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.1, help="Repeat until the release ends."),
    ] = None,
    place: Place = DEFAULT,
    as_json: AsJson = False,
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
    name: Name,
    telemetry: Annotated[str | None, _TELEMETRY] = None,
    place: Place = DEFAULT,
    as_json: AsJson = False,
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
def rollback(name: Name, place: Place = DEFAULT, as_json: AsJson = False) -> None:
    """Give every player the previous version."""
    with exit_codes():
        state = _release(place, name).roll_back()
    show(state, as_json, _release_lines(state))


def retrain(
    version: Version,
    telemetry: Annotated[str, _TELEMETRY],
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="[default: runs/NAME-retrained]")
    ] = None,
    key: Key = None,
    local: Annotated[bool, typer.Option("--local", help="Train without Ray.")] = False,
    force: Force = False,
    place: Place = DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Train a version on the fights that drifted, and register its child."""
    with exit_codes(), stdout_to_stderr() if as_json else nullcontext():
        from tiltyard.monsters.releases import retraining

        found = retraining.retrain(
            open_registry(place),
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

    if not any(one["fights"] for one in found["arms"].values()):
        yield f"The telemetry has no fight of this step, whose `release` is {found['label']}."
    for arm, one in found["arms"].items():
        if one["fights"]:
            fights, players, deaths = (
                count_noun(one[f"{noun}s"], noun) for noun in ("fight", "player", "death")
            )
            yield f"{arm}: {fights} of {players}, with {deaths}. {one['drifted']:,} drifted."
        if one["unnamed"]:
            yield f"  Fights that name no player do not count: {one['unnamed']:,} of these."
    if found["objectives"]:
        yield f"{'':<11}{'stable':>8}{'candidate':>11}  {'change, within':<20}{'margin':>6}"
    for name, one in found["objectives"].items():
        within = "{:+.3f} to {:+.3f}".format(*one["interval"])
        means = f"{one['stable']:>8.3f}{one['candidate']:>11.3f}"
        yield f"{name:<11}{means}  {within:<20}{one['margin']:>6g}  {one['verdict']}"
    for name, one in found["invariants"].items():
        yield evidence.describe_invariant(name, one)
        yield from (f"  {evidence.describe_record(line)}" for line in one["lines"])
