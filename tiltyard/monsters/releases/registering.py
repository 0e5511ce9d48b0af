"""What `registry add` takes: a bundle, a language model's run, or an adapter for peft."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.bundles.minimal_run import write_minimal_run
from tiltyard.monsters.releases.registry import Entry, Registry
from tiltyard.monsters.runtime.bundle import MANIFEST, ORIGIN, Bundle, hashes_below, sha256
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.outputs import list_entries, local_folder, location_of

_OF_A_BUNDLE = ("species", "game", "rules", "data", "scores", "targets")
_UNKNOWN: dict[str, Any] = {"rules": None, "data": {}, "scores": {}, "targets": {}}


def register(
    registry: Registry,
    source: str | os.PathLike[str],
    name: str | None = None,
    parent: str | None = None,
    force: bool = False,
) -> Entry:
    inside, parent = list_entries(location_of(source)), parent and registry.find(parent)["version"]
    with tempfile.TemporaryDirectory() as scratch:
        folder, identity = Path(scratch, "version"), None
        if MANIFEST in inside:
            (bundle := Bundle.read(local_folder(source))).copy_to(folder)
            if not (folder / ORIGIN).exists():
                raise BadInput(f"{source} is a players' copy. Add the export, with its {ORIGIN}/.")
            facts = {key: bundle.manifest[key] for key in _OF_A_BUNDLE}
            facts |= {"kind": "bundle", "signer": bundle.signer.hex()}
            own, identity, elder = facts["species"], bundle.id, bundle.manifest["parent"]
            listed = (one["version"] for one in registry.entries() if one["id"] == elder)
            parent = parent or (elder and next(listed, elder))
        elif "adapter_config.json" in inside:
            folder, facts = local_folder(source), _UNKNOWN | {"kind": "adapter"}
            own = Path(source).resolve().name
        else:
            own, facts = _adapter(RunFolder.existing(source), folder)
        identity = identity or sha256(json.dumps(hashes_below(folder)).encode())[:12]
        return registry.add(name or own, identity, folder, facts | {"parent": parent}, force=force)


def _adapter(run: RunFolder, folder: Path) -> tuple[str, dict[str, Any]]:
    from tiltyard.monsters.bundles.exporting import data_of  # these bring in torch
    from tiltyard.monsters.pipeline.families import CARD
    from tiltyard.training.opening import open_run
    from tiltyard.training.stage_status import best_scores

    if "task" not in run.read_config():
        raise BadInput(
            f"{run.location} is no bundle and no language model. For a monster, first: "
            f"tiltyard export {run.location} --format onnx --out DIR"
        )
    config, saved = open_run(run.location, None, "best")
    write_minimal_run(run, saved, folder)
    values, card = config.to_values(), run.fetch(CARD)
    scores = json.loads(card.read_bytes())["scores"] if card.exists() else best_scores(run)
    facts = {"kind": "adapter", "model": config.policy.model, "data": data_of(config, run)}
    facts |= {"rules": values.get("rules", {}).get("used"), "targets": values["targets"]}
    parts = Path(str(run.location).partition("?")[0]).parts
    is_a_stage = (run.path.parent / "run.json").exists()
    return "-".join(parts[-2:] if is_a_stage else parts[-1:]), facts | {"scores": scores}
