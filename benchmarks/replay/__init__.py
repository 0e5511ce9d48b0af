"""Records calls of the Python runtime, and has the C++ and C# cores make the same ones."""

import json
import os
import subprocess
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.monsters.runtime.difficulty import Player
from tiltyard.monsters.runtime.runtime import Runtime
from tiltyard.monsters.runtime.telemetry import OUTCOMES

HERE = Path(__file__).parent
ADAPTERS = HERE.parents[1] / "adapters"
Call = IntEnum(
    "Call",
    "load follow begin decide end record deadline remote again memory recording trust verify "
    "player",
    start=0,
)


class Recorder(Runtime):
    """`said` has a line for each call, as the cores print it. Its one `player` is theirs too."""

    def __init__(self, trusted_key: str = "", any_signer: bool = False) -> None:
        self.calls, self.said, self.fights = bytearray(), list[str](), list[dict]()
        self.player, self._numbers = Player("ana", "Easy"), dict[int, int]()
        self.note(Call.trust, trusted_key, int(any_signer))
        super().__init__(
            trusted_key=trusted_key, any_signer=any_signer, telemetry=self.fights.append
        )

    def note(self, call: Call, *given: Any) -> None:
        """An array or a text goes after its length."""
        for one in (call, *given):
            is_text = isinstance(one, str | os.PathLike)
            values = np.frombuffer(os.fsencode(one), np.uint8) if is_text else np.asarray(one)
            self.calls += np.int32(values.size).tobytes() * (values.ndim > 0)
            kind = {"f": "<f4", "i": "<i4"}.get(values.dtype.kind, "u1")
            self.calls += values.astype(kind).tobytes()

    def start_recording(self) -> list[dict]:
        """Returns the list that its lines go to."""
        self.note(Call.recording)
        self._recorder = (recorded := list[dict]()).append
        return recorded

    def load(self, bundle: Any) -> None:
        self.note(Call.load, bundle)
        super().load(bundle)
        self.said.append(f"has {self.id}")

    def follow(self, channel: Any, player: str) -> None:
        self.note(Call.follow, channel, player)
        super().follow(channel, player)
        self.said.append(f"has {self.id}")

    def begin(self, player: Any = None, *, level: Any = None, remote: bool = False) -> int:
        self.note(
            Call.begin, int(bool(player)), float(np.nan if level is None else level), int(remote)
        )
        npc = super().begin(player, level=level, remote=remote)
        self._numbers[npc] = self._serial  # the cores are told of NPCs by the order of their births
        return npc

    def decide(self, npcs: Any, state: Any, legal: Any = None) -> Any:
        own, entities, counts = state
        self.note(Call.decide, len(npcs))
        flags = np.zeros((len(npcs), 0), bool) if legal is None else legal
        for npc, *row in zip(npcs, own, np.split(entities, counts.cumsum()), flags, strict=False):
            self.note(self._numbers.get(npc, 0), *row)
        actions = super().decide(npcs, state, legal)
        self.said.append(" ".join(map(str, ["chose", *actions])))
        return actions

    def end(self, npc: int, outcome: str, *, rating: Any = None, broken: Any = None) -> None:
        rated = float(np.nan if rating is None else rating)
        self.note(Call.end, self._numbers.pop(npc), OUTCOMES.index(outcome), rated, broken or "")
        super().end(npc, outcome, rating=rating, broken=broken)

    def record(self, player: Player, won: bool) -> None:
        self.note(Call.record, int(won))
        super().record(player, won)
        self.said.append(f"skill {player.skill:.5f}")


def build_cpp(folder: Path, *flags: str) -> list[Any]:
    """Returns its command."""
    options = "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CXX_FLAGS={' '.join(flags)}"
    _run("cmake", "-S", HERE, "-B", folder, *options)
    _run("cmake", "--build", folder)
    return [folder / "replay"]


def build_csharp(folder: Path, *sources: Path) -> list[Any]:
    core, program = (ADAPTERS / "unity/Runtime/Core").glob("*.cs"), folder / "program.exe"
    options = "-warnaserror", "-langversion:7", "-optimize", "-unsafe", "-r:System.Numerics"
    _run("mcs", *options, f"-out:{program}", *core, *(sources or [HERE / "Replay.cs"]))
    return ["mono", program]


def on_dotnet(program: Path) -> list[Any]:
    """Returns the command that runs a program of `build_csharp` on the newest .NET installed."""
    options = {
        "framework": {"name": "Microsoft.NETCore.App", "version": "6.0.0"},
        "rollForward": "LatestMajor",
        # A short run would otherwise end before the compiler had optimised anything.
        "configProperties": {"System.Runtime.TieredCompilation": False},
    }
    program.with_suffix(".runtimeconfig.json").write_text(json.dumps({"runtimeOptions": options}))
    return ["dotnet", program]


def replay(command: Sequence[Any], recorder: Recorder) -> list[str]:
    return _run(*command, given=bytes(recorder.calls)).splitlines()


def _run(*command: Any, given: bytes = b"") -> str:
    done = subprocess.run(command, input=given, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError((done.stderr or done.stdout).decode()[-4000:])
    return done.stdout.decode()
