"""The folder that the studio was given: what lies in it, and no way out of it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.runs.folder import RunFolder
from tiltyard.runtime.bundle import MANIFEST, MONSTER, ORIGIN, sha256
from tiltyard.studio.runs import state_of
from tiltyard.teachers.trajectories import FILE as PLANS

MOST_FOLDERS, DEEPEST = 10_000, 8
_GAMES = ("tiltyard/Arena-v0", "tiltyard/Game-v0")
_UNSEARCHED = ("checkpoints", "tensorboard", "requests", "node_modules", "__pycache__")
_KINDS: dict[str, tuple[Any, re.Pattern[bytes]]] = {
    "recordings": (".jsonl", re.compile(rb'\A[^\n]*"recording":')),
    "telemetry": (".jsonl", re.compile(rb'\A[^\n]*"telemetry":')),
    "rules": ((".yaml", ".yml"), re.compile(rb"(?ims)\A(?=.*^version *:).*^rules *:")),
}


@dataclass
class Contents:
    """Everything is named by its path from the folder."""

    runs: list[dict[str, Any]] = field(default_factory=list)
    monsters: list[dict[str, Any]] = field(default_factory=list)
    writers: list[str] = field(default_factory=list)  # language models that were taught from plans
    plans: list[str] = field(default_factory=list)
    recordings: list[str] = field(default_factory=list)
    telemetry: list[str] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = Path(path).expanduser().resolve()
        if not self.root.is_dir():
            raise BadInput(f"There is no folder {path} on this machine.")

    def holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def find(self, name: str) -> Path:
        """A file, or a folder with no link in it that leads out. It need not exist yet."""
        if "\0" in name or not self.holds(path := self.root / name):
            raise BadInput(f"{name!r:.200} is outside the studio's folder.")
        for above, folders, files in os.walk(path):
            for link in (Path(above, one) for one in (*folders, *files)):
                if link.is_symlink() and not self.holds(link):
                    raise BadInput(f"{self.name_of(link)} leads out of the studio's folder.")
        return path.resolve()

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def contents(self) -> Contents:
        found, bundles = Contents(), dict[str, dict[str, Any]]()
        for path, files in islice(self._walk(), MOST_FOLDERS):
            name = self.name_of(path)
            if {MANIFEST, MONSTER} <= files:
                own = {"path": name, "kind": "bundle", "playable": (path / ORIGIN).is_dir()}
                own["id"] = identity = sha256((path / MANIFEST).read_bytes())[:12]
                if own["playable"] > bundles.setdefault(identity, own)["playable"]:
                    bundles[identity] = own  # a registry and its channel have copies
            elif {"config.yaml", "run.json"} <= files:
                self._add_run(found, path, files)
            elif path.name == "history" and (path.parent / "versions").is_dir():
                found.releases += [
                    f"{name}/{one}" for one in sorted(files) if one.endswith(".json")
                ]
            else:
                for file in (path / one for one in sorted(files)):
                    for kind in _kinds_of(file):
                        getattr(found, kind).append(self.name_of(file))
        found.monsters[:0] = bundles.values()
        return found

    def _walk(self) -> Iterator[tuple[Path, set[str]]]:
        """The shallowest first. Hidden folders and links to folders are left out."""
        waiting = [(self.root, 0)]
        for path, depth in waiting:
            _, folders, names = next(os.walk(path), (path, [], []))
            links = {
                one for one in names if (path / one).is_symlink() and not self.holds(path / one)
            }
            yield (
                path,
                (files := {one for one in names if one not in links and (path / one).is_file()}),
            )
            if depth < DEEPEST and MANIFEST not in files:
                below = (
                    path / one
                    for one in sorted(folders)
                    if one[0] != "." and one not in _UNSEARCHED
                )
                waiting += [(one, depth + 1) for one in below if not one.is_symlink()]

    def _add_run(self, found: Contents, path: Path, files: set[str]) -> None:
        name, run = self.name_of(path), RunFolder(path)
        if PLANS in files:
            found.plans.append(name)
        if not {"metrics.jsonl", "status.json"} <= files:
            return
        status = run.read_status()
        told = {key: status.get(key) for key in ("policy", "env", "steps")}
        found.runs.append({"path": name, "state": state_of(run), **told})
        if not (status.get("best") or status.get("checkpoint")):
            return
        if told["env"] in _GAMES and told["policy"] in ("ppo", "distil"):
            found.monsters.append({"path": name, "kind": "run", "playable": True})
        elif any(Path(plans).parent == Path(name).parent for plans in found.plans if plans != name):
            found.writers += [name] * (told["policy"] in ("sft", "srl", "rlvr", "dpo"))


def _kinds_of(file: Path) -> Iterator[str]:
    for kind, (suffixes, pattern) in _KINDS.items():
        if file.name.lower().endswith(suffixes) and os.access(file, os.R_OK):
            with file.open("rb") as opened:
                if pattern.match(opened.read(2**14).removeprefix(b"\xef\xbb\xbf").lstrip()):
                    yield kind
