"""The folder that the studio was given: what lies in it, and no way out of it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.runs.folder import RunFolder
from tiltyard.core.yaml_text import read_text, read_yaml
from tiltyard.runtime.bundle import MANIFEST, MONSTER, ORIGIN, sha256
from tiltyard.studio.runs import state_of
from tiltyard.teachers.trajectories import FILE as PLANS

MOST_FOLDERS, DEEPEST = 10_000, 8
_GAMES = ("tiltyard/Arena-v0", "tiltyard/Game-v0")
_UNSEARCHED = ("checkpoints", "tensorboard", "requests", "node_modules", "__pycache__")
_LOGS = {"recordings": b'"recording":', "telemetry": b'"telemetry":'}
_RULES = re.compile(r"(?is)(?=.*version[\"']? *:).*rules[\"']? *:")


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
        if (self.root / MANIFEST).is_file() and (self.root / MONSTER).is_file():
            raise BadInput(f"{path} is a bundle, which is never changed. Give the folder it is in.")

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
        found, bundles = Contents(), list[dict[str, Any]]()
        for path, files in islice(self._walk(), MOST_FOLDERS):
            name = self.name_of(path)
            if {MANIFEST, MONSTER} <= files:
                bundles.append({"path": name, **_bundle_at(path)})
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
        # A registry and its channel have copies, in folders that are named for their ids.
        bundles.sort(key=lambda one: (Path(one["path"]).name == one["id"], not one["playable"]))
        firsts = {one["id"]: one for one in reversed(bundles)}
        found.monsters[:0] = [
            one
            for one in bundles
            if firsts[one["id"]] is one or Path(one["path"]).name != one["id"]
        ]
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


def _kinds_of(file: Path) -> list[str]:
    try:
        found = file.stat()
        return _read_kinds(file, found.st_size, found.st_mtime_ns)
    except (OSError, BadInput):
        return []


@lru_cache(2**14)
def _read_kinds(file: Path, *_: int) -> list[str]:
    if file.suffix.lower() == ".jsonl":
        with file.open("rb") as opened:
            start = opened.read(2**14)
        return [kind for kind, key in _LOGS.items() if key in start]
    is_text = file.suffix.lower() in (".yaml", ".yml", ".json")
    return ["rules"] if is_text and _RULES.match(read_text(file)) and _has_rules(file) else []


def _has_rules(file: Path) -> bool:
    """One with a mistake in it counts, so that the editor can say where."""
    try:
        values = read_yaml(file)
    except BadInput:
        return True
    keys = {str(key).strip().lower() for key in values} if isinstance(values, dict) else set()
    return {"version", "rules"} <= keys <= {"version", "rules", "format", "signature"}


def _bundle_at(path: Path) -> dict[str, Any]:
    written, species = (path / MANIFEST).read_bytes(), None
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        species = itemgetter("game", "species")(json.loads(written))
    facts = {"id": sha256(written)[:12], "species": species}
    return {"kind": "bundle", "playable": (path / ORIGIN).is_dir(), **facts}
