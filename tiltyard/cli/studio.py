"""The commands `studio`, `explain`, `redteam` and `harden`."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import AsJson, Overrides, exit_codes, show, stdout_to_stderr

Monster = Annotated[str, typer.Argument(metavar="BUNDLE_OR_RUN", help="A monster's.")]
Found = Mapping[str, Any]


def studio(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="With runs, bundles or telemetry.")
    ],
    port: Annotated[int, typer.Option(metavar="N", help="0 takes a free one.")] = 8642,
    key: Annotated[
        str | None, typer.Option(metavar="FILE", help="To sign the rules it saves.")
    ] = None,
) -> None:
    """Serve the designers' page on this machine, until it is interrupted."""
    with exit_codes():
        from tiltyard.monsters.studio.commands import serve_studio

        serve_studio(folder, port, key, partial(print, flush=True))


def explain(
    source: Monster,
    state: Annotated[str, typer.Argument(metavar="STATE.json", help="As the inspector saves one.")],
    as_json: AsJson = False,
) -> None:
    """Say what a monster does in one state, and why."""
    with exit_codes(), stdout_to_stderr() if as_json else nullcontext():
        from tiltyard.monsters.studio import commands

        found = commands.explain(source, state)
    show(found, as_json, _explanation(found))


def redteam(
    source: Monster,
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as redteam.steps=0.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="SHARE", help="Exit with 1 if an exploit wins more often.")
    ] = 0.5,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="[default: runs/SPECIES-redteam]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Play against a monster, and list its exploits."""
    with exit_codes(), stdout_to_stderr() if as_json else nullcontext():
        from tiltyard.monsters.redteam.commands import red_team

        found = red_team(source, overrides, threshold, out, partial(print, file=sys.stderr))
    show(found, as_json, _exploits(found))
    raise typer.Exit(not found["passed"])


def harden(
    source: Monster,
    exploits: Annotated[
        str, typer.Argument(metavar="EXPLOITS", help="The red team's folder, or a file.")
    ],
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="[default: runs/SPECIES-hardened]")
    ] = None,
    local: Annotated[
        bool, typer.Option("--local", help="Run in one process, without Ray.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a monster on against exploits, and compare it with what it was."""
    with exit_codes(), stdout_to_stderr() if as_json else nullcontext():
        from tiltyard.monsters.redteam import commands as hardening

        found = hardening.harden(source, exploits, overrides, out=out, local=local)
    rates = {f"players win by {one['id']}": one for one in found["exploits"]}
    rates["it wins ordinary fights"] = found["monster_wins"]
    width = max(map(len, rates))
    lines = [
        f"{name:<{width}} {one['before']:>7.1%} {one['after']:>7.1%}" for name, one in rates.items()
    ]
    title = f"Over {found['fights']:,} new fights"
    show(found, as_json, [f"\n{title:<{width}}  before   after", *lines])


def _explanation(found: Found) -> Iterator[str]:
    if found["fallback"]:
        yield f"{found['action']}, by the fallback script ({found['fallback']})."
    else:
        held = [one["name"] for one in found["levels"] if one["held"]]
        holding = f" Its clock holds it to {'/'.join(held)}." if held else ""
        yield f"{found['action']}, with a confidence of {found['confidence']:.0%}.{holding}"
    difficulty = found["difficulty"]
    held_back = [f"It holds back {one}." for one in difficulty["held_back"]]
    if not difficulty["reacted"]:
        held_back.append("It goes by what it thought earlier.")
    mattered = "What mattered, in points of its chance"
    if found["as_if_free"]:
        mattered += " were it not held"
    sections = {
        "Alternatives": list(map(_alternative_line, found["alternatives"])),
        mattered: list(map(_feature_line, found["features"])) or ["No feature did."],
        "Rules": list(map(_rule_line, found["rules"])),
        "Nearest examples": list(map(_example_line, found["examples"]))
        or [found["note"] or "None."],
        f"Difficulty {difficulty['level']:g}": held_back,
    }
    for title, lines in sections.items():
        if lines:
            yield f"{title}:"
            yield from (f"  {line}" for line in lines)


def _alternative_line(one: Found) -> str:
    line = f"{one['chance']:>5.0%}  {one['action']}"
    return f"{line}, were it not held" if one["held"] else line


def _feature_line(one: Found) -> str:
    line = f"{100 * one['effect']:>+5.1f}  {one['name']}"
    if one["value"] is None:
        return line
    return f"{line} is {one['value']:g}, and usually {one['usual']:g}"


def _rule_line(one: Found) -> str:
    return f"{one['id']}: {one['verb']} {', '.join(one['actions'])}. {one['reason']}"


def _example_line(one: Found) -> str:
    line = f"{one['action']}, at tick {one['tick']} of seed {one['seed']} ({one['outcome']})"
    return f"{line}. The planner thought: {one['thought']}" if one["thought"] else line


def _exploits(found: Found) -> Iterator[str]:
    for way, rate in found["win_rates"].items():
        how = "the game's own script" if way == "script" else f"the best {way}"
        yield f"With {how}, players win {rate:.0%} of {found['fights']:,} fights."
    for one in found["exploits"]:
        yield f"\n{one['id']}: players win {one['win_rate']:.0%}{'. FAILS' * one['fails']}"
        if one["fails"]:
            yield f"  {one['why']}"
        yield f"  {one['what']}\n  A replay of {one['ticks']} ticks: {one['replay']}"
    verdict = "\nIt passes." if found["passed"] else "\nIt fails."
    yield verdict if found["exploits"] else "No exploit was found."
