"""The folder that the studio serves: safe paths within it, and a listing of what it holds."""

import codecs
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import MAX_BYTES, read_yaml
from tiltyard.monsters.game.outline import NETWORK_POLICIES
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.runtime.bundle import MANIFEST, MONSTER, ORIGIN, sha256
from tiltyard.monsters.teachers.trajectories import FILE as PLANS
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.samples import SAMPLES_FILE

_MAX_FOLDERS, _MAX_DEPTH = 10_000, 8
_GAMES = ("tiltyard/Arena-v0", "tiltyard/Game-v0")
_UNSEARCHED = ("checkpoints", "tensorboard", "requests", "node_modules", "__pycache__")
_RUN_FILES = {"run.json", "status.json", "metrics.jsonl", "events.jsonl"}
_DOSSIER = "dossier.json"
_LOGS = {"recordings": b'"recording":', "telemetry": b'"telemetry":'}
_RULES_KEY = re.compile(rb"(?i)\brules[\"']? *:")
_RULE_FILE_KEYS = {"format", "version", "rules", "signature"}


class StudioFolder:
    """The only folder whose files the page may read or write."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = Path(path).expanduser().resolve()
        if not self.root.is_dir():
            raise BadInput(f"There is no folder {path} on this machine.")
        if (self.root / MANIFEST).is_file() and (self.root / MONSTER).is_file():
            raise BadInput(f"{path} is a bundle, which is never changed. Give the folder it is in.")

    def holds(self, path: Path) -> bool:
        """Return whether the path is inside the folder, after links are resolved."""
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def find(self, name: str) -> Path:
        """Resolve a name from the page, which need not exist yet. Refuse links that lead out."""
        if "\0" in name or not self.holds(path := self.root / name):
            raise BadInput(f"{name!r:.200} is outside the studio's folder.")
        for above, folders, files in os.walk(path):
            for link in (Path(above, entry) for entry in (*folders, *files)):
                if link.is_symlink() and not self.holds(link):
                    raise BadInput(f"{self.name_of(link)} leads out of the studio's folder.")
        return path.resolve()

    def may_read(self, path: Path) -> bool:
        """Return whether `find` would accept this path."""
        try:
            return bool(self.find(str(path.absolute())))
        except BadInput:
            return False

    def name_of(self, path: Path) -> str:
        """Return the name by which the page knows a path."""
        return Path(os.path.relpath(path, self.root)).as_posix()


@dataclass
class Contents:
    """What the folder holds, each thing named by its path from the folder."""

    runs: list[dict[str, Any]] = field(default_factory=list)
    monsters: list[dict[str, Any]] = field(default_factory=list)
    language_models: list[str] = field(default_factory=list)  # These were taught from plans.
    samples: list[str] = field(default_factory=list)  # These runs have saved completions.
    plans: list[str] = field(default_factory=list)
    recordings: list[str] = field(default_factory=list)
    telemetry: list[str] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)
    unreadable_rules: list[str] = field(default_factory=list)  # These are among `rules` too.
    releases: list[str] = field(default_factory=list)
    dossiers: list[str] = field(default_factory=list)


def list_contents(folder: StudioFolder) -> Contents:
    """Search the folder, and recognise each thing by its files or by its first lines."""
    contents = Contents()
    bundles: list[dict[str, Any]] = []
    for path, files in islice(_walk(folder), _MAX_FOLDERS):
        with suppress(FileNotFoundError, PermissionError):  # It was just deleted, or is another's.
            if {MANIFEST, MONSTER} <= files:
                bundles.append({"path": folder.name_of(path), **_bundle_at(path)})
            else:
                _add_files(contents, folder, path, files)
    contents.monsters[:0] = _without_copies(bundles)
    contents.language_models = [
        name
        for name in contents.language_models
        if any(Path(plans).parent == Path(name).parent for plans in contents.plans if plans != name)
    ]
    return contents


def state_of(status: Mapping[str, Any]) -> str:
    """Return a run's state, or "lost" if its driver has died."""
    return "lost" if status.get("lost") else str(status.get("state") or "unknown")


def file_stamp(path: Path) -> tuple[int, int, int]:
    """Return a file's modification time, size and inode, or zeros if it has gone."""
    try:
        stat = path.stat()
    except OSError:
        return 0, 0, 0
    return stat.st_mtime_ns, stat.st_size, stat.st_ino


def rules_version(path: Path) -> str | None:
    """Return the version that a rule file states, or None if the file cannot be read."""
    return _read_rules_version(path, file_stamp(path))


@lru_cache(2**10)
def _read_rules_version(path: Path, _stamp: object) -> str | None:
    with suppress(BadInput):
        return RuleFile.read(path).version
    return None


def _add_files(contents: Contents, folder: StudioFolder, path: Path, files: set[str]) -> None:
    name = folder.name_of(path)
    dossiers = (n for n in sorted(files) if n.lower().endswith(_DOSSIER))
    contents.dossiers += [folder.name_of(path / n) for n in dossiers]
    if {"config.yaml", "run.json"} <= files:
        _add_run(contents, name, RunFolder(path), files)
    elif path.name == "history" and (path.parent / "versions").is_dir():
        contents.releases += [f"{name}/{n}" for n in sorted(files) if n.endswith(".json")]
    else:
        for file in (path / n for n in sorted(files)):
            with suppress(OSError, BadInput):
                for kind in _read_kinds(file, file_stamp(file)):
                    getattr(contents, kind).append(folder.name_of(file))


def _walk(folder: StudioFolder) -> Iterator[tuple[Path, set[str]]]:
    """Yield each folder and its files, the shallowest first. Skip hidden and linked folders."""
    waiting = [(folder.root, 0)]
    for path, depth in waiting:
        _, folders, names = next(os.walk(path), (path, [], []))
        inside = (n for n in names if not (path / n).is_symlink() or folder.holds(path / n))
        files = {name for name in inside if (path / name).is_file()}
        yield path, files
        if depth < _MAX_DEPTH and MANIFEST not in files:
            searched = (path / n for n in sorted(folders) if n[0] != "." and n not in _UNSEARCHED)
            waiting += [(sub, depth + 1) for sub in searched if not sub.is_symlink()]


def _without_copies(bundles: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop the copies that a registry and its channel keep in folders named after their ids."""

    def is_copy(bundle: dict[str, Any]) -> bool:
        return bool(Path(bundle["path"]).name == bundle["id"])

    bundles = sorted(bundles, key=lambda b: (is_copy(b), not b["playable"]))
    firsts = {b["id"]: b for b in reversed(bundles)}
    return [b for b in bundles if firsts[b["id"]] is b or not is_copy(b)]


def _add_run(contents: Contents, name: str, run: RunFolder, files: set[str]) -> None:
    if PLANS in files:
        contents.plans.append(name)
    if SAMPLES_FILE in files:
        contents.samples.append(name)
    status = run.read_status()
    if "status.json" not in files or status.get("stages"):  # Each stage is listed by itself.
        return
    about = {key: status.get(key) for key in ("policy", "env")}
    written = {file: (run.path / file).stat().st_mtime for file in files & _RUN_FILES}
    times = {"started": written["run.json"], "written": max(written.values())}
    contents.runs.append({"path": name, "state": state_of(status), **about, **times})
    if not (status.get("best") or status.get("checkpoint")):
        return
    if about["env"] in _GAMES and about["policy"] in NETWORK_POLICIES:
        contents.monsters.append({"path": name, "kind": "run", "playable": True})
    elif about["policy"] in ("sft", "srl", "rlvr", "dpo", "expert-iteration"):
        contents.language_models.append(name)


@lru_cache(2**14)
def _read_kinds(file: Path, _stamp: object) -> list[str]:
    if file.suffix.lower() == ".jsonl":
        with file.open("rb") as opened:
            start = opened.read(2**14)
        kinds = [kind for kind, key in _LOGS.items() if key in start]
        return kinds or (["telemetry"] if _may_be_damaged_telemetry(file, start) else [])
    is_a_dossier = file.name.lower().endswith(_DOSSIER)  # It names the version of its `rules`.
    may_be_rules = file.suffix.lower() in (".yaml", ".yml", ".json") and not is_a_dossier
    if may_be_rules and _looks_like_rules(file):
        return ["rules"] if rules_version(file) else ["rules", "unreadable_rules"]
    return []


def _may_be_damaged_telemetry(file: Path, start: bytes) -> bool:
    """Accept a damaged file too, so that the Telemetry view can name its invalid lines."""
    is_named_so = re.search(r"/fights|telemetry", f"{file.parent.name}/{file.name}".lower())
    first = start.removeprefix(codecs.BOM_UTF8).lstrip()[:1]
    return bool(first) and (first != b"{" or bool(is_named_so))


def _bundle_at(path: Path) -> dict[str, Any]:
    written, species = (path / MANIFEST).read_bytes(), None
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        species = itemgetter("game", "species")(json.loads(written))
    facts = {"id": sha256(written)[:12], "species": species}
    return {"kind": "bundle", "playable": (path / ORIGIN).is_dir(), **facts}


def _looks_like_rules(path: Path) -> bool:
    """Return whether a file looks like rules, however broken, so that the editor can say why."""
    try:
        with path.open("rb") as file:
            start = file.read(MAX_BYTES).replace(b"\0", b"")  # UTF-16 text is half zeros.
    except OSError:
        return "rules" in f"{path.parent.name}/{path.stem}".lower()
    if not _RULES_KEY.search(start):
        return path.parent.name == "rules" and path.suffix == ".yaml"
    try:
        values = _by_lower_key(read_yaml(path))
    except BadInput:
        return True
    rules = values.get("rules")  # In a recipe, this is a group of keys.
    if isinstance(rules, list) and any("reason" in _by_lower_key(rule) for rule in rules):
        return True
    return {"version", "rules"} <= values.keys() <= _RULE_FILE_KEYS


def _by_lower_key(values: object) -> dict[str, object]:
    pairs = values.items() if isinstance(values, dict) else ()
    return {str(key).strip().lower(): value for key, value in pairs}
