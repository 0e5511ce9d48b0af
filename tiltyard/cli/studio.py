"""The commands `studio`, `explain`, `redteam` and `harden`."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import (
    JsonOption,
    OverridesArgument,
    exit_codes,
    show,
)

_MonsterArgument = Annotated[
    str, typer.Argument(metavar="BUNDLE_OR_RUN", help="A monster's bundle or run.")
]
_Fields = Mapping[str, Any]


def studio(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="A folder of runs, bundles or telemetry.")
    ],
    port: Annotated[int, typer.Option(metavar="N", help="0 takes a free port.")] = 8642,
    key: Annotated[
        str | None, typer.Option(metavar="FILE", help="The key that signs saved rules.")
    ] = None,
) -> None:
    """Serve the designers' page on this machine, until it is interrupted."""
    with exit_codes():
        from tiltyard.monsters.studio.commands import serve_studio

        serve_studio(folder, port, key, partial(print, flush=True))


def explain(
    source: _MonsterArgument,
    state: Annotated[
        str, typer.Argument(metavar="STATE.json", help="A state that the Inspector saved.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Say what a monster does in one state, and why."""
    with exit_codes(reserve_stdout=as_json):
        from tiltyard.monsters.studio import commands

        found = commands.explain(source, state)
    show(found, as_json, _explanation(found))


def redteam(
    source: _MonsterArgument,
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as redteam.steps=0.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="SHARE", help="Exit with 1 if an exploit wins more often.")
    ] = 0.5,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="[default: runs/SPECIES-redteam]")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Play against a monster, and list its exploits."""
    with exit_codes(reserve_stdout=as_json):
        from tiltyard.monsters.redteam.commands import red_team

        found = red_team(source, overrides, threshold, out, partial(print, file=sys.stderr))
    show(found, as_json, _exploits(found))
    raise typer.Exit(not found["passed"])


def harden(
    source: _MonsterArgument,
    exploits: Annotated[
        str, typer.Argument(metavar="EXPLOITS", help="The red team's folder, or a file.")
    ],
    overrides: OverridesArgument = None,
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="[default: runs/SPECIES-hardened]")
    ] = None,
    local: Annotated[
        bool, typer.Option("--local", help="Run in one process, without Ray.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Train a monster further against exploits, and compare it with before."""
    with exit_codes(reserve_stdout=as_json):
        from tiltyard.monsters.redteam import commands as hardening

        found = hardening.harden(source, exploits, overrides, out=out, local=local)
    rates = {f"players win by {item['id']}": item for item in found["exploits"]}
    rates["it wins ordinary fights"] = found["monster_wins"]
    width = max(map(len, rates))
    lines = [
        f"{name:<{width}} {item['before']:>7.1%} {item['after']:>7.1%}"
        for name, item in rates.items()
    ]
    title = f"Over {found['fights']:,} new fights"
    show(found, as_json, [f"\n{title:<{width}}  before   after", *lines])


def _explanation(found: _Fields) -> Iterator[str]:
    if found["fallback"]:
        yield f"{found['action']}, by the fallback script ({found['fallback']})."
    else:
        held = [item["name"] for item in found["levels"] if item["held"]]
        holding = f" Its clock holds it to {'/'.join(held)}." if held else ""
        yield f"{found['action']}, with a confidence of {found['confidence']:.0%}.{holding}"
    difficulty = found["difficulty"]
    held_back = [f"It holds back {item}." for item in difficulty["held_back"]]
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


def _alternative_line(item: _Fields) -> str:
    line = f"{item['chance']:>5.0%}  {item['action']}"
    return f"{line}, were it not held" if item["held"] else line


def _feature_line(item: _Fields) -> str:
    line = f"{100 * item['effect']:>+5.1f}  {item['name']}"
    if item["value"] is None:
        return line
    return f"{line} is {item['value']:g}, and usually {item['usual']:g}"


def _rule_line(item: _Fields) -> str:
    return f"{item['id']}: {item['verb']} {', '.join(item['actions'])}. {item['reason']}"


def _example_line(item: _Fields) -> str:
    line = f"{item['action']}, at tick {item['tick']} of seed {item['seed']} ({item['outcome']})"
    return f"{line}. The planner thought: {item['thought']}" if item["thought"] else line


def _exploits(found: _Fields) -> Iterator[str]:
    for way, rate in found["win_rates"].items():
        how = "the game's own script" if way == "script" else f"the best {way}"
        yield f"With {how}, players win {rate:.0%} of {found['fights']:,} fights."
    for item in found["exploits"]:
        yield f"\n{item['id']}: players win {item['win_rate']:.0%}{'. FAILS' * item['fails']}"
        if item["fails"]:
            yield f"  {item['why']}"
        yield f"  {item['what']}\n  A replay of {item['ticks']} ticks: {item['replay']}"
    verdict = "\nIt passes." if found["passed"] else "\nIt fails."
    yield verdict if found["exploits"] else "No exploit was found."
