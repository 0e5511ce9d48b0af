"""Exports a monster's run as a bundle, and updates a bundle with other rules."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.payloads import Metrics
from tiltyard.loop.config import RunConfig
from tiltyard.loop.local import Globals
from tiltyard.monsters.bundles.game_setup import Origin, StrPath
from tiltyard.monsters.bundles.minimal_run import write_minimal_run
from tiltyard.monsters.game.outline import NETWORK_POLICIES
from tiltyard.monsters.policy.game_task import read_card
from tiltyard.monsters.rules.checks import describe_problems, refuse_to_sign
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.signing import (
    is_same_key,
    key_name,
    sign_text,
    signing_key,
    trusted_bytes,
)
from tiltyard.monsters.runtime.bundle import ORIGIN, RULES, Bundle, sign_bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import local_folder, require_empty, staged_folder
from tiltyard.training.keys import Overrides, read_overrides
from tiltyard.workloads.control.agent import load_eval_mode

DRIFTED = "drifted_success_rate"  # Only `retrain` can measure this score.
NO_RULES = "format: 1\nversion: none\nrules: []\n"


def has_game_network(config: RunConfig, saved: Checkpoint) -> bool:
    """Return whether a run trained the game's own network, the only one that the runtime runs."""
    is_its_own = config.policy.name in NETWORK_POLICIES and not config.policy.model
    return is_its_own and "outline" in saved.spaces


def export_bundle(origin: Origin, folder: Path, key: StrPath | None) -> Bundle:
    """Write a run's bundle. Unsigned rules with a problem pass only if it trained under them."""
    rules, used = origin.setup.match_config.rules, origin.config.rules.used
    if rules and not rules.signer and (problems := _rule_problems(origin)):
        if not used or used.sha256 != rules.sha256:
            raise BadInput(
                f"{problems}\nNothing was exported. To ship these rules as they are, sign them "
                "first with `tiltyard rules sign --force`."
            )
        warnings.warn(problems, stacklevel=1)
    return write_bundle(origin, folder, key)


def write_bundle(
    origin: Origin,
    folder: Path,
    key: StrPath | None,
    facts: Mapping[str, Any] | None = None,
    score: Callable[[Monster], Metrics] | None = None,
) -> Bundle:
    """Write and sign a bundle. `facts` and `score` replace the origin's own in the manifest."""
    require_extra("onnx", "onnx", "onnxruntime")
    from tiltyard.monsters.bundles.model_files import write_monster

    setup, signer = origin.setup, signing_key(key)
    rules = _signed_rules(origin, signer)
    mode = load_eval_mode(origin.config, origin.saved, str(origin.run.location))
    monster, checks = write_monster(folder, mode, setup, origin.seeds(1), origin.lessons())
    values = origin.config.with_digests(setup.files, rules).to_values()
    values["eval"] = origin.saved.config["eval"]  # Children must not inherit a quick export's keys.
    kept = write_minimal_run(origin.run, replace(origin.saved, config=values), folder / ORIGIN)
    for name, text in (*setup.files.items(), ("rules", rules.text)):
        kept.keep(name, text)
    (folder / RULES).write_bytes(rules.text.encode())
    known = {
        "species": setup.species,
        "game": setup.declaration.name,
        "parent": None,
        "rules": rules.identity().model_dump(),
        "data": data_provenance(origin.config, origin.run),
        "lessons": origin.lessons(),
        "targets": values["targets"],
        "scores": (score or origin.score)(monster) | checks,
    }
    sign_bundle(folder, {**known, **(facts or {})}, signer)
    return Bundle.read(folder)


def _signed_rules(origin: Origin, key: Ed25519PrivateKey) -> RuleFile:
    """Return the rules to ship. Only rules that nobody has signed get the bundle's signature."""
    rules = origin.setup.match_config.rules or RuleFile.of(NO_RULES, RULES)
    source, used = rules.document.source, origin.config.rules.used
    if rules.is_altered:
        raise BadInput(
            f"{source} has been changed since it was signed by {rules.signer}. If the change is "
            f"meant, sign it again first: tiltyard rules sign {source} --key FILE.key"
        )
    # Whoever changes a run's copy can take its signature off too, or sign it with another key.
    is_the_runs_copy = source == str(origin.run.kept("rules"))
    if is_the_runs_copy and used and used.signer and not is_same_key(used.signer, rules.signer):
        raise BadInput(
            f"{source} has lost the signature that it had in training. Restore it, or give the "
            "rules to ship as rules.file=FILE."
        )
    # Git's conversion of a file with mixed line endings could not be undone.
    text = rules.text.replace("\r\n", "\n")
    return RuleFile.of(text if rules.is_intact else sign_text(text, key), RULES)


def _rule_problems(origin: Origin) -> str:
    setup = origin.setup
    assert setup.match_config.rules
    return describe_problems(setup.match_config.rules, setup.source, setup.match_config)


def update_bundle(
    path: StrPath,
    rules: StrPath,
    out: StrPath | None,
    key: StrPath | None,
    overrides: Overrides,
    force: bool = False,
    trusted_key: str | None = None,
) -> dict[str, Any]:
    """Write a bundle with other rules, and return its summary with the old bundle's scores.

    The new signature vouches for the old weights, so `key` or `trusted_key` must have signed those.
    """
    trusted = None if trusted_key is None else trusted_bytes(trusted_key)
    old, keys = Bundle.read(local_folder(path), trusted), read_overrides(overrides)
    if not trusted and (signer := key_name(signing_key(key))) != old.signer.hex():
        raise BadInput(
            f"{path} is signed by {old.signer.hex()}, and not by your key {signer}, so nothing was "
            "signed. If the first is yours too, give its file as --key. To move a bundle to a new "
            "key, give the old one as --trusted-key."
        )
    location = require_empty(out or _default_update_path(path, RuleFile.read(rules).version))
    with Globals().in_use(), staged_folder(location) as folder:
        origin = Origin.of(old, keys | read_overrides({"rules.file": os.fspath(rules)}))
        if problems := _rule_problems(origin):
            if not force:
                raise refuse_to_sign(problems)
            warnings.warn(problems, stacklevel=1)
        targets = dict(old.manifest["targets"])
        targets.pop(DRIFTED, None)
        facts = {"parent": old.id, "data": old.manifest["data"], "targets": targets}
        new = write_bundle(origin, folder, key, facts)
        before = Origin.of(old, keys).score(Monster.of(old))
    return new.summary() | {"path": str(location), "parent_scores": before}


def _default_update_path(path: StrPath, version: str) -> Path:
    if "://" in os.fspath(path):
        raise BadInput("Give --out, for the new bundle.")
    whole = Path(path).expanduser().resolve()
    plain = "".join(filter(str.isalnum, version))
    return whole.with_name(f"{whole.name}-rules-{plain}")


def data_provenance(config: RunConfig, run: RunFolder) -> dict[str, Any]:
    """Return the digests of a run's own files, and its data set's version if it still exists."""
    values = config.to_values()
    provenance = dict(values.get("env", {}).get("files") or {})
    with suppress(BadInput, KeyError):
        is_taught = "task" in values or values["policy"].get("teacher")
        if values.get("init") and run.stage_name() and not is_taught:  # It refines another stage.
            values = RunFolder.existing(run.beside(values["init"])).read_config()
        if teacher := values["policy"].get("teacher"):
            values = RunFolder.existing(run.beside(teacher)).read_config()
        provenance["data_set"] = Path(data := values["task"]["data"]).name
        provenance["data_set"] = read_card(run.beside(data))["version"]
    return provenance
