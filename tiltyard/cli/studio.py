"""The commands `studio`, `explain`, `redteam` and `harden`."""

import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer

from tiltyard.cli.conventions import (
    Fields,
    JsonOption,
    LocalOption,
    OverridesArgument,
    format_table,
    reserve_stdout,
    show,
)
from tiltyard.core.errors import BadInput

_WAYS = ("script", "tactic", "exploiter")
_MonsterArgument = Annotated[
    str, typer.Argument(metavar="BUNDLE_OR_RUN", help="A monster's bundle or run.")
]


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
    from tiltyard.monsters.studio.server import serve_studio

    serve_studio(folder, port, key, partial(print, flush=True))


def explain(
    source: _MonsterArgument,
    state: Annotated[
        str, typer.Argument(metavar="STATE.json", help="A state that the Inspector saved.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Say what a monster does in one state, and why."""
    with reserve_stdout(as_json):
        from tiltyard.monsters.studio.explanation import explain_state

        result = explain_state(source, state)
    show(result, as_json, _explanation(result))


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
    with reserve_stdout(as_json):
        from tiltyard.monsters.redteam.commands import red_team

        result = red_team(source, overrides, threshold, out, partial(print, file=sys.stderr))
    show(result, as_json, _exploits(result))
    raise typer.Exit(not result["passed"])


def harden(
    source: _MonsterArgument,
    exploits: Annotated[
        str | None,
        typer.Argument(
            metavar="[EXPLOITS]", help="The red team's folder, or a file. --rounds needs none."
        ),
    ] = None,
    overrides: OverridesArgument = None,
    rounds: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Hunt and train in turn, until a hunt passes or N times."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="A hunt fails if an exploit wins more. [default: 0.5]"),
    ] = None,
    max_loss: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Set aside a round that loses more ordinary wins. [default: 0.03]"
        ),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="[default: runs/SPECIES-hardened]")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the league in --out.")
    ] = False,
    local: LocalOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a monster further against exploits, and compare it with before."""
    if exploits and re.match(r"[\w.]+=", exploits) and not os.path.exists(exploits):  # noqa: PTH110
        overrides = [exploits, *(overrides or ())]
        exploits = None
    if rounds is None:
        if resume or threshold is not None or max_loss is not None:
            raise BadInput("--resume, --threshold and --max-loss are for a league: give --rounds.")
        if exploits is None:
            raise BadInput("Give the red team's folder, or --rounds N to hunt and train in turn.")
        with reserve_stdout(as_json):
            from tiltyard.monsters.redteam import commands as hardening

            result = hardening.harden(source, exploits, overrides, out=out, local=local)
        show(result, as_json, _before_and_after(result))
        return
    with reserve_stdout(as_json):
        from tiltyard.monsters.redteam.league import run_league

        result = run_league(
            source,
            exploits,
            overrides,
            rounds=rounds,
            threshold=threshold,
            max_loss=max_loss,
            out=out,
            local=local,
            resume=resume,
            log=partial(print, file=sys.stderr),
        )
    show(result, as_json, _league(result))
    raise typer.Exit(not result["passed"])


def _before_and_after(result: Fields) -> list[str]:
    rates = {f"players win by {item['id']}": item for item in result["exploits"]}
    rates["it wins ordinary fights"] = result["monster_wins"]
    rows = [(name, f"{rate['before']:.1%}", f"{rate['after']:.1%}") for name, rate in rates.items()]
    heading = "On new fights" if "rounds" in result else f"Over {result['fights']:,} new fights"
    return ["", *format_table([(heading, "before", "after"), *rows], "<>>")]


def _league(result: Fields) -> Iterator[str]:
    rounds = result["rounds"]
    columns = {
        "ordinary wins": [item["monster_wins"] for item in rounds],
        "lore": [item["lore_adherence"] for item in rounds],
        **{way: [item["win_rates"].get(way) for item in rounds] for way in _WAYS},
    }
    shown = {name: cells for name, cells in columns.items() if set(cells) != {None}}
    rows = [("round", "pool", *shown, "verdict")]
    for number, item in enumerate(rounds):
        rates = (
            "" if cells[number] is None else f"{cells[number]:.1%}" for cells in shown.values()
        )
        verdict = f"fails: {', '.join(item['failures'])}" if item["failures"] else "passes"
        rows.append(
            (str(number), str(item["pool"]), *rates, "set aside" if item["set_aside"] else verdict)
        )
    yield from _before_and_after(result)
    yield ""
    yield from format_table(rows, ">" * (2 + len(shown)))
    yield ""
    for item in (item for item in rounds if item["set_aside"]):
        yield f"Round {item['round']} was set aside. {item['set_aside']}"
    yield result["reason"]
    which = f"of round {result['round']}" if result["round"] else "as it was given"
    verdict = "It passes." if result["passed"] else "It fails."
    yield f"{result['path']} holds the monster {which}. {verdict}"


def _explanation(result: Fields) -> Iterator[str]:
    if result["fallback"]:
        yield f"{result['action']}, by the fallback script ({result['fallback']})."
    else:
        held = [item["name"] for item in result["levels"] if item["held"]]
        holding = f" Its clock holds it to {'/'.join(held)}." if held else ""
        yield f"{result['action']}, with a confidence of {result['confidence']:.0%}.{holding}"
    difficulty = result["difficulty"]
    held_back = [f"It holds back {item}." for item in difficulty["held_back"]]
    if not difficulty["reacted"]:
        held_back.append("It goes by what it thought earlier.")
    mattered = "What mattered, in points of its chance"
    if result["as_if_free"]:
        mattered += " were it not held"
    sections = {
        "Alternatives": list(map(_alternative_line, result["alternatives"])),
        mattered: list(map(_feature_line, result["features"])) or ["No feature did."],
        "Rules": list(map(_rule_line, result["rules"])),
        "Nearest examples": list(map(_example_line, result["examples"]))
        or [result["note"] or "None."],
        f"Difficulty {difficulty['level']:g}": held_back,
    }
    for title, lines in sections.items():
        if lines:
            yield f"{title}:"
            yield from (f"  {line}" for line in lines)


def _alternative_line(item: Fields) -> str:
    line = f"{item['chance']:>5.0%}  {item['action']}"
    return f"{line}, were it not held" if item["held"] else line


def _feature_line(item: Fields) -> str:
    line = f"{100 * item['effect']:>+5.1f}  {item['name']}"
    if item["value"] is None:
        return line
    return f"{line} is {item['value']:g}, and usually {item['usual']:g}"


def _rule_line(item: Fields) -> str:
    return f"{item['id']}: {item['verb']} {', '.join(item['actions'])}. {item['reason']}"


def _example_line(item: Fields) -> str:
    line = f"{item['action']}, at tick {item['tick']} of seed {item['seed']} ({item['outcome']})"
    return f"{line}. The planner thought: {item['thought']}" if item["thought"] else line


def _exploits(result: Fields) -> Iterator[str]:
    for way, rate in result["win_rates"].items():
        how = "the game's own script" if way == "script" else f"the best {way}"
        yield f"With {how}, players win {rate:.0%} of {result['fights']:,} fights."
    for item in result["exploits"]:
        yield f"\n{item['id']}: players win {item['win_rate']:.0%}{'. FAILS' * item['fails']}"
        if item["fails"]:
            yield f"  {item['why']}"
        yield f"  {item['what']}\n  A replay of {item['ticks']} ticks: {item['replay']}"
    verdict = "\nIt passes." if result["passed"] else "\nIt fails."
    yield verdict if result["exploits"] else "No exploit was found."
