"""`make scores` for the red team: the shipped vampire, then with a flaw, and then hardened."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import output
from benchmarks.scores import run_tiltyard
from benchmarks.vampire import FOLDER, KEY, vampire
from tiltyard.monsters.rules.file import RuleFile

HOLY_GROUND = """
  - id: holy-ground
    when: world.altar_distance < 4
    never: [Burst, CrowdControl, Pounce]
    reason: It dares not lay a hand on anybody on holy ground.
"""
MOST_LOSS = 0.03  # of its ordinary wins
HEADERS = ("", "script", "tactic", "exploiter", "fails", "seconds")


def _hunt(monster: Path, out: Path) -> list[str]:
    began = time.monotonic()
    try:
        run_tiltyard("redteam", str(monster), f"--out={out}")
    except subprocess.CalledProcessError:
        if not out.exists():
            raise
    found = json.loads((out / "redteam.json").read_text())
    rates = (f"{found['win_rates'][way]:.3f}" for way in HEADERS[1:4])
    failing = ", ".join(one["id"] for one in found["exploits"] if one["fails"])
    return [monster.name, *rates, failing, f"{time.monotonic() - began:.0f}"]


def main() -> int:
    shutil.rmtree(folder := FOLDER / "red-team", ignore_errors=True)
    folder.mkdir(parents=True)
    rules, flawed, hardened = (folder / name for name in ("rules.yaml", "flawed", "hardened"))
    rules.write_text(RuleFile.read(vampire() / "rules.yaml").document.text + HOLY_GROUND)
    run_tiltyard(
        "bundle", "update", str(vampire()), f"--rules={rules}", f"--out={flawed}", f"--key={KEY}"
    )
    lines = [_hunt(vampire(), folder / "first"), _hunt(flawed, folder / "found")]
    given = str(flawed), str(folder / "found"), f"--out={hardened}", "--local", "--json"
    told = json.loads(run_tiltyard("harden", *given).stdout)
    output.show("red team", HEADERS, [*lines, _hunt(hardened, folder / "again")])
    wins = told["monster_wins"]
    rates = [*told["exploits"], {"id": "its ordinary wins", **wins}]
    shown = [[one["id"], f"{one['before']:.3f}", f"{one['after']:.3f}"] for one in rates]
    output.show("hardening", ("", "before", "after"), shown)
    is_cured = all(one["after"] < 0.5 for one in told["exploits"])
    return int(not (is_cured and wins["after"] >= wins["before"] - MOST_LOSS))


if __name__ == "__main__":
    sys.exit(main())
