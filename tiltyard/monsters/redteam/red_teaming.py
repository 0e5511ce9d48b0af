"""`tiltyard redteam`: the hunt, the exploiter's training, and the folder of what was found."""

import io
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.references import reference_to
from tiltyard.core.yaml_text import to_yaml
from tiltyard.monsters.bundles.describing import describe_network, plain_weights
from tiltyard.monsters.game import exploits
from tiltyard.monsters.game.exploits import Exploit, ExploitNetwork
from tiltyard.monsters.redteam.config import RedTeamConfig
from tiltyard.monsters.redteam.contest import Contest
from tiltyard.monsters.redteam.hunting import Finding, Hunt
from tiltyard.monsters.redteam.opponent import against, habits
from tiltyard.monsters.studio.subject import Subject
from tiltyard.monsters.studio.subjects import open_subject
from tiltyard.runs import approvals
from tiltyard.runs.files import to_json
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.outputs import require_empty, staged_folder
from tiltyard.runs.programs import programs_in
from tiltyard.runs.s3.bucket import join_location
from tiltyard.training.keys import Keys, Overrides, nest, read_overrides
from tiltyard.training.opening import open_run
from tiltyard.training.stored import trained_mode
from tiltyard.training.train import train

FORMAT = 1
REPORT = "redteam.json"
_TOLD = ("way", "flaw", "what", "win_rate", "share", "fails", "why")


def red_team(
    source: str,
    overrides: Overrides,
    threshold: float,
    out: str | None,
    tell: Callable[[str], None],
) -> dict[str, Any]:
    """`passed` is false if any of its `exploits` fails."""
    config, keys = read_keys(overrides)
    for key in (key for key in keys if not key.startswith("env.kwargs.")):
        raise BadInput(f"Only redteam.* and env.kwargs.* can be given here, not {key}.")
    if not 0 <= threshold <= 1:
        raise BadInput("--threshold is the players' share of wins, from 0 to 1.")
    subject = open_subject(source, keys)[0]
    location = require_empty(out or RunFolder.unused(f"{subject.stem}-redteam").path)
    if isinstance(location, Path) and not next(filter(Path.exists, location.parents)).is_dir():
        raise BadInput(f"--out {out} would lie below a file.")
    with staged_folder(location) as folder:
        folder.mkdir()
        hunt = Hunt(subject, config, threshold)
        found = _named(hunt.findings(partial(_exploiter, subject, config), tell))
        monster = os.path.relpath(source, location) if isinstance(location, Path) else None
        for name, one in found.items():
            replay = one.replay.noting(note=one.what, monster=monster)
            (folder / f"{name}.jsonl").write_text(replay.text())
        kept = [one.exploit.model_copy(update={"id": n}) for n, one in found.items() if one.exploit]
        if kept and hunt.players:
            (folder / exploits.FILE).write_text(
                exploits.exploits_to_yaml(hunt.players.side, kept), "utf-8"
            )
        report = {
            "format": FORMAT,
            "species": subject.species,
            "bundle": subject.monster.id or None,
            "path": str(location),
            "keys": keys,
            "fights": config.fights,
            "threshold": threshold,
            "win_rates": hunt.win_rates,
            "exploits": [_listed(name, one, location) for name, one in found.items()],
            "passed": not any(one.fails for one in found.values()),
        }
        approvals.remember(programs_in(keys))  # `harden` will take them from the report.
        (folder / REPORT).write_text(to_json(report, indent=1))
    return report


def _listed(name: str, found: Finding, location: Path | str) -> dict[str, Any]:
    replay = {
        "replay": str(join_location(location, f"{name}.jsonl")),
        "ticks": len(found.replay.ticks),
    }
    return {"id": name, **{key: getattr(found, key) for key in _TOLD}, **replay}


def read_keys(overrides: Overrides) -> tuple[RedTeamConfig, Keys]:
    """Its own, and the rest."""
    keys = read_overrides(overrides)
    own = {key: keys.pop(key) for key in list(keys) if key.startswith("redteam.")}
    return RedTeamConfig.read(nest(own).get("redteam", {}), "redteam"), keys


def _named(findings: Iterable[Finding]) -> dict[str, Finding]:
    named, seen = {}, Counter[str]()
    for one in sorted(findings, key=lambda one: -one.win_rate):
        name = one.flaw.replace(" ", "-") if one.way in ("tactic", "invariant") else one.way
        seen[name] += 1
        named[f"{name}-{seen[name]}".removesuffix("-1")] = one
    return named


def _exploiter(subject: Subject, config: RedTeamConfig, players: Contest) -> Exploit:
    """In this process, which alone has the game with the monster in it."""
    game = {"game": reference_to(against(subject)), "side": players.side, "flat": True}
    scores = habits(subject, players.side, players.fresh())
    rules = [{"id": n, "prefer": n, "weight": one, "reason": "Habit"} for n, one in scores.items()]
    keys = {"seed": config.seed, "env.kwargs": game, "stop.steps": config.steps}
    keys["policy.lr"] = {"start": 2e-3, "end": 0}
    # Its health warnings would be of keys that nobody can give.
    with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
        keys["rules.file"] = file = Path(scratch, "habits.yaml")
        file.write_text(to_yaml({"version": 1, "rules": rules}))
        run = train("exploiter", keys, out=Path(scratch, "run"), local=True, quiet=True)
        model = trained_mode(*open_run(run, None, "best"), "the exploiter").network.model
    weights = ExploitNetwork.encode_weights(plain_weights(model))
    network = ExploitNetwork(**describe_network(model), scores=scores, weights=weights)
    return Exploit(id="exploiter", network=network)
