"""`make scores` for the red team: the shipped vampire, then with a flaw, and then in a league."""

import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import output
from benchmarks.scores import evaluated, run_tiltyard
from benchmarks.vampire import FOLDER, KEY, vampire
from tiltyard.monsters.rules.file import RuleFile

HOLY_GROUND = """
  - id: holy-ground
    when: world.altar_distance < 4
    never: [Burst, CrowdControl, Pounce]
    reason: It dares not lay a hand on anybody on holy ground.
"""
ROUNDS, SECONDS = 6, 1800  # for the league, and the fresh hunt after it
WAYS = ("script", "tactic", "exploiter")


class Timed(NamedTuple):
    result: dict
    seconds: float
    cpu_seconds: float


def _timed(*arguments: str) -> Timed:
    """Run a command whose exit code is 1 if the monster fails."""

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    output.progress(" ".join(arguments[:2]))
    began, used = time.monotonic(), cpu_seconds()
    try:
        printed = run_tiltyard(*arguments, "--json").stdout
    except subprocess.CalledProcessError as error:
        if not (printed := error.stdout):
            raise
    return Timed(json.loads(printed), time.monotonic() - began, cpu_seconds() - used)


def _rates(win_rates: dict[str, float]) -> list[str]:
    return [f"{win_rates[way]:.3f}" if way in win_rates else "" for way in WAYS]


def _hunt_line(name: str, hunt: Timed) -> list[str]:
    failing = ", ".join(one["id"] for one in hunt.result["exploits"] if one["fails"])
    times = f"{hunt.seconds:.0f}", f"{hunt.cpu_seconds:.0f}"
    return [name, *_rates(hunt.result["win_rates"]), failing, *times]


def _round_line(played: dict) -> list[str]:
    verdict = "set aside" if played["set_aside"] else ", ".join(played["failures"])
    wins = f"{played['monster_wins']:.3f}"
    return [str(played["round"]), str(played["pool"]), wins, *_rates(played["win_rates"]), verdict]


def flawed_vampire(shipped: Path, key: Path, folder: Path) -> Path:
    rules, flawed = folder / "rules.yaml", folder / "flawed"
    rules.write_text(RuleFile.read(shipped / "rules.yaml").document.text + HOLY_GROUND)
    given = str(shipped), f"--rules={rules}", f"--out={flawed}", f"--key={key}"
    run_tiltyard("bundle", "update", *given)
    return flawed


def main() -> int:
    shutil.rmtree(folder := FOLDER / "red-team", ignore_errors=True)
    folder.mkdir(parents=True)
    flawed, hardened = flawed_vampire(vampire(), KEY, folder), folder / "hardened"
    first = _timed("redteam", str(vampire()), f"--out={folder / 'first'}")
    league = _timed("harden", str(flawed), f"--rounds={ROUNDS}", f"--out={hardened}", "--local")
    fresh = _timed("redteam", str(hardened), f"--out={folder / 'fresh'}")

    rounds = list(map(_round_line, league.result["rounds"]))
    output.show("the league", ("round", "pool", "ordinary wins", *WAYS, "fails"), rounds)
    times = f"{league.seconds:.0f}", f"{league.cpu_seconds:.0f}"
    lines = [_hunt_line("as shipped", first), ["the league", "", "", "", "", *times]]
    lines.append(_hunt_line("after the league", fresh))
    output.show("red team", ("", *WAYS, "fails", "seconds", "CPU seconds"), lines)
    # The league has chosen its rounds by its own ordinary fights, so these are others.
    runs = hardened / "round-0", hardened
    before, after = (evaluated(run, 0, "--episodes=1024")["success_rate"] for run in runs)
    output.show("ordinary wins", ("before", "after"), [[f"{before:.3f}", f"{after:.3f}"]])
    is_in_time = league.seconds + fresh.seconds <= SECONDS
    return int(not (fresh.result["passed"] and after >= before and is_in_time))


if __name__ == "__main__":
    sys.exit(main())
