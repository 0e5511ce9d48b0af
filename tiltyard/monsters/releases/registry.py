"""The registry of bundles and adapters. A version is named by its content, and never replaced."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.monsters.bundles.minimal_run import write_minimal_run
from tiltyard.monsters.rules.signing import is_same_key
from tiltyard.monsters.runtime import bundle
from tiltyard.monsters.runtime.bundle import ORIGIN, Bundle
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import list_entries, local_folder, location_of, open_store
from tiltyard.runs.targets import missed_targets

FORMAT = 1
_FINGERPRINT_DIGITS = 32  # An entry may name its signer by a hash of the key.
_ENTRY = re.compile(r"([^/]+)/([0-9a-f]{12})\.json")
_FILE = re.compile(r"(?!.*\.\.)[^/\\].*")
RegistryEntry = dict[str, Any]
_MANIFEST_KEYS = ("species", "game", "rules", "data", "scores", "targets")
_NO_FACTS: dict[str, Any] = {"rules": None, "data": {}, "scores": {}, "targets": {}}


class ModelRegistry:
    """The stored versions in one folder or below one S3 address."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.store = open_store(location)

    def add(
        self, name: str, identity: str, folder: Path, facts: Mapping[str, Any], *, force: bool
    ) -> RegistryEntry:
        """Store a folder as a version, unless it is there already, and return its entry.

        A version whose `scores` in `facts` miss its `targets` is refused without `force`.
        """
        name = plain_name(name)
        if known := self._entry((name, identity)):
            return known
        missed = missed_targets(facts["targets"], facts["scores"])
        if missed and not force:
            raise BadInput(
                f"The version misses its recipe's targets: {'; '.join(missed)}. "
                "Use --force to add it anyway."
            )
        files = bundle.hashes_below(folder)
        self.store.write(f"files/{bundle.GIT_ATTRIBUTES}", bundle.NO_CONVERSION)
        for file in files:
            self.store.write(f"files/{name}/{identity}/{file}", (folder / file).read_bytes())
        entry = {"format": FORMAT, "version": f"{name}@{identity}", "name": name, "id": identity}
        entry |= {"added": now(), **facts, "missed": missed, "files": files}
        # The entry is written last, so that a version is listed only once it is whole.
        self.store.write_json(f"versions/{name}/{identity}.json", entry)
        return entry

    def entries(self, name: str | None = None) -> list[RegistryEntry]:
        """Return the versions of one name, or of all, the oldest first."""
        keys = [key for key in self._keys() if name is None or key[0] == plain_name(name)]
        return sorted(map(self._entry, keys), key=lambda entry: entry["added"])

    def find(self, version: str) -> RegistryEntry:
        """Return the entry of NAME@ID, or the newest of NAME. A unique prefix will do as ID."""
        name, _, prefix = version.strip().lower().partition("@")
        name, keys = plain_name(name), self._keys()
        if not keys:
            raise BadInput(f"The registry {self.store.location} is empty, or is not there.")
        if not (versions := [key for key in keys if key[0] == name]):
            raise unknown_name("name", name[:80], {key[0] for key in keys})
        if not prefix:
            return self.entries(name)[-1]
        if len(matches := [key for key in versions if key[1].startswith(prefix)]) != 1:
            raise unknown_name("version", version[:100], map("@".join, matches or versions))
        return self._entry(matches[0])

    def place_of(self, entry: RegistryEntry) -> Path | str:
        """Return where a version's files are stored."""
        return self.store.place_of(f"files/{entry['name']}/{entry['id']}")

    def files(self, entry: RegistryEntry) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the content of each of a version's files, checked against its hash."""
        for file, digest in entry["files"].items():
            stored = f"files/{entry['name']}/{entry['id']}/{file}"
            content = self.store.read(stored) if _FILE.fullmatch(file) else None
            if content is None or (content := bundle.restore_line_endings(content, digest)) is None:
                raise BadInput(f"{self.store.place_of(stored)} is missing, or has been changed.")
            yield file, content

    def fetch(self, entry: RegistryEntry, folder: Path) -> Path:
        """Copy a version's files into a folder, and return that folder."""
        for file, content in self.files(entry):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(content)
        return folder

    def _keys(self) -> list[tuple[str, str]]:
        matches = map(_ENTRY.fullmatch, self.store.names("versions"))
        return [(match[1], match[2]) for match in matches if match]

    def _entry(self, key: tuple[str, str]) -> RegistryEntry:
        entry = self.store.read_json(f"versions/{key[0]}/{key[1]}.json", FORMAT) or {}
        if len(entry.get("signer") or "") == _FINGERPRINT_DIGITS:  # The bundle has the whole key.
            signature = self.store.read(f"files/{key[0]}/{key[1]}/{bundle.SIGNATURE}") or b""
            if is_same_key(entry["signer"], whole := signature[:64].decode("ascii", "replace")):
                entry["signer"] = whole
        return entry


def register(
    registry: ModelRegistry,
    source: str | os.PathLike[str],
    name: str | None = None,
    parent: str | None = None,
    force: bool = False,
) -> RegistryEntry:
    """Add a bundle, a language model's run or a peft adapter, as `tiltyard registry add` does."""
    inside, parent = list_entries(location_of(source)), parent and registry.find(parent)["version"]
    with tempfile.TemporaryDirectory() as scratch:
        folder, identity = Path(scratch, "version"), None
        if bundle.MANIFEST in inside:
            (export := Bundle.read(local_folder(source))).copy_to(folder)
            if not (folder / ORIGIN).exists():
                raise BadInput(f"{source} is a players' copy. Add the export, with its {ORIGIN}/.")
            facts = {key: export.manifest[key] for key in _MANIFEST_KEYS}
            facts |= {"kind": "bundle", "signer": export.signer.hex()}
            default_name, identity = facts["species"], export.id
            parent_id = export.manifest["parent"]
            listed = (e["version"] for e in registry.entries() if e["id"] == parent_id)
            parent = parent or (parent_id and next(listed, parent_id))
        elif "adapter_config.json" in inside:
            folder, facts = local_folder(source), _NO_FACTS | {"kind": "adapter"}
            default_name = Path(source).resolve().name
        else:
            default_name, facts = _export_adapter(RunFolder.existing(source), folder)
        identity = identity or bundle.sha256(json.dumps(bundle.hashes_below(folder)).encode())[:12]
        facts = facts | {"parent": parent}
        return registry.add(name or default_name, identity, folder, facts, force=force)


def _export_adapter(run: RunFolder, folder: Path) -> tuple[str, dict[str, Any]]:
    from tiltyard.monsters.bundles.exporting import data_provenance  # These modules load torch.
    from tiltyard.monsters.pipeline.families import CARD
    from tiltyard.training.stage_status import best_scores
    from tiltyard.training.stored import open_run

    if "task" not in run.read_config():
        raise BadInput(
            f"{run.location} is neither a bundle nor a language model. Export a monster first: "
            f"tiltyard export {run.location} --format onnx --out DIR"
        )
    workload, stored = open_run(run.location)
    config, saved = workload.config, stored.checkpoint
    write_minimal_run(run, saved, folder)
    values, card = config.to_values(), run.fetch(CARD)
    scores = json.loads(card.read_bytes())["scores"] if card.exists() else best_scores(run)
    facts = {"kind": "adapter", "model": config.policy.model, "data": data_provenance(config, run)}
    facts |= {"rules": values.get("rules", {}).get("used"), "targets": values["targets"]}
    parts = Path(str(run.location).partition("?")[0]).parts
    is_a_stage = (run.path.parent / "run.json").exists()
    return "-".join(parts[-2:] if is_a_stage else parts[-1:]), facts | {"scores": scores}


def plain_name(name: str) -> str:
    """Return a name in the lower-case form that is safe in a path."""
    return re.sub(r"\W+", "-", name.lower()).strip("-")[:80] or "unnamed"


def now() -> str:
    """Return the time in UTC, as text that sorts in order."""
    return datetime.now(UTC).isoformat(timespec="microseconds")
