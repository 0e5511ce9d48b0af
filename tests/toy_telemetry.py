"""Lines of telemetry for a release, written by hand."""

import json
from itertools import count

from benchmarks.players import USUAL

_serials = count()


def line(state, arm, player, **values):
    told = {"bundle": state[arm], "release": state["label"], "player": player, "species": "boss"}
    return USUAL | told | {"outcome": "won", "latency_ms": 2, "serial": next(_serials)} | values


def players(state, arm, many, **values):
    """Return one fight for each player. The monster wins three in five."""
    outcomes = ("won" if number % 5 < 3 else "died" for number in range(many))
    return [
        line(state, arm, f"{arm}-{number}", **{"outcome": outcome} | values)
        for number, outcome in enumerate(outcomes)
    ]


def both_arms(state, **of_candidate):
    return players(state, "stable", 6000) + players(state, "candidate", 3000, **of_candidate)


def write(folder, lines, name="fights.jsonl"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("".join(f"{json.dumps(one)}\n" for one in lines))
    return folder
