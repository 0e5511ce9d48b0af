"""`make bench` for the runtime and the two cores: from raw state to action, on one core."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import output
from benchmarks.replay import Call, Recorder, build_cpp, build_csharp, on_dotnet, replay
from benchmarks.vampire import vampire
from tiltyard.monsters.bundles.game_setup import Origin
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.monsters.runtime.runtime import Runtime

NPCS, TICKS, CALLS = 1000, 20, 1000
HEADERS = ("", "one, p50 ms", "p99", "1,000, p50 ms", "p99", "cycles each", "MB", "allocated")
MOST_MS = {"C++": 5, "Python": 15, "C#, Mono": 8, "C#, .NET": 8}
_MEMORY = """
import sys, numpy as np, psutil
from tiltyard.runtime import Runtime
*state, legal = np.load(sys.argv[2]).values()
before = psutil.Process().memory_info().rss
runtime = Runtime(sys.argv[1], any_signer=True, telemetry=print)
npcs = [runtime.begin() for _ in legal]
for _ in range(10):
    runtime.decide(npcs, state, legal)
with open("/proc/self/status") as status:
    print(int(status.read().split("VmHWM:")[1].split()[0]) * 1024 - before)
"""


class _Keeping(Runtime):
    kept: list

    def decide(self, npcs, state, legal=None):
        own, entities, counts = state
        self.kept += zip(own, np.split(entities, counts.cumsum()), legal, strict=False)
        return super().decide(npcs, state, legal)


def real_ticks(bundle: Path, rows: int, count: int) -> list[tuple]:
    """Each of states from any moment of the full game's fights."""
    setup, runtime = Origin.of(Bundle.read(bundle)).setup, _Keeping(bundle, any_signer=True)
    runtime.kept, rng, ticks = [], np.random.default_rng(0), []
    setup.play(runtime, setup.fight_specs(range(128)))
    for places in rng.integers(len(runtime.kept), size=(count, rows)):
        own, entities, legal = zip(*(runtime.kept[place] for place in places), strict=True)
        counts = np.array(list(map(len, entities)))
        ticks.append(((np.array(own), np.concatenate(entities), counts), np.array(legal)))
    return ticks


def in_python(bundle: Path, ticks: list[tuple]) -> dict[str, list[float]]:
    runtime, taken = Runtime(bundle, any_signer=True, telemetry=print), []
    npcs = np.array([runtime.begin() for _ in ticks[0][1]])
    for call in range(-len(ticks), CALLS):
        began = time.perf_counter()
        runtime.decide(npcs, *ticks[call % len(ticks)])
        taken.append(1000 * (time.perf_counter() - began))
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *ticks[0][0], ticks[0][1])
        added = subprocess.check_output([sys.executable, "-c", _MEMORY, bundle, file.name])
    return {"took": taken[-CALLS:], "holds": [0, int(added) / 1024]}


def in_a_core(command: list, bundle: Path, ticks: list[tuple]) -> dict[str, list[float]]:
    recorder = Recorder(any_signer=True)
    recorder.note(Call.memory)
    recorder.load(bundle)
    npcs = [recorder.begin() for _ in ticks[0][1]]
    for number, tick in enumerate(ticks):
        recorder.decide(npcs, *tick)
        if number == 0:
            recorder.note(Call.memory)
    recorder.note(Call.again, CALLS)
    found: dict[str, list[float]] = {"took": [], "holds": [], "allocated": []}
    for kind, value in (line.split()[:2] for line in replay(command, recorder)):
        if kind in found:
            found[kind].append(float(value))
    return found


def commands(folder: Path) -> dict[str, list | None]:
    """Builds the cores. Python runs in this process, and has no command."""
    mono, program = build_csharp(folder)
    found = {"C++": build_cpp(folder), "Python": None, "C#, Mono": [mono, program]}
    found["C#, Mono without SIMD"] = [mono, "--optimize=-simd", program]
    if shutil.which("dotnet"):
        found["C#, .NET"] = on_dotnet(program)
    else:
        print("C# is not timed on .NET, since dotnet is not on the PATH.", file=sys.stderr)
    return found


def main() -> int:
    bundle, lines, holds = vampire(), [], True
    hertz = 1e6 * float(re.search(r"cpu MHz\s*: (\S+)", Path("/proc/cpuinfo").read_text())[1])
    alone, crowd = real_ticks(bundle, 1, CALLS), real_ticks(bundle, NPCS, TICKS)
    with tempfile.TemporaryDirectory() as folder:
        cores = commands(Path(folder))
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        for name, command in cores.items():
            one, many = (
                in_a_core(command, bundle, ticks) if command else in_python(bundle, ticks)
                for ticks in (alone, crowd)
            )
            times = [*np.percentile(one["took"], [50, 99]), *np.percentile(many["took"], [50, 99])]
            cycles, megabytes = times[2] / 1000 / NPCS * hertz, np.ptp(many["holds"]) / 1024
            allocated = "".join(f"{size:.0f} bytes" for size in many.get("allocated", ()))
            lines.append([name, *map(output.figure, [*times, cycles, megabytes]), allocated])
            holds &= times[0] < 1.5 and times[1] < 5 and times[3] < MOST_MS.get(name, np.inf)
            holds &= cycles < 100_000 and megabytes < 50
    output.show(f"the runtime, at {hertz / 1e9:.1f} GHz", HEADERS, lines)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
