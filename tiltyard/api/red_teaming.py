"""`tiltyard redteam`, and `tiltyard harden`, which trains against what it has found."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiltyard.api.bundles import Origin
from tiltyard.api.opening import open_run
from tiltyard.api.stored import trained_mode
from tiltyard.api.subjects import open_subject
from tiltyard.api.training import train
from tiltyard.core.errors import BadInput
from tiltyard.core.references import name_of
from tiltyard.core.runs.files import to_json
from tiltyard.core.runs.folder import RunFolder
from tiltyard.core.runs.outputs import filling, local_folder, location_of, vacant
from tiltyard.core.runs.s3.bucket import joined
from tiltyard.core.yaml_text import to_yaml
from tiltyard.envs.game import exploits
from tiltyard.envs.game.exploits import Exploit, Exploits, Trained
from tiltyard.envs.game.rivals import Rivals, other_side
from tiltyard.export.describing import describe_network, plain_weights
from tiltyard.recipes.keys import Keys, Overrides, nest, read_overrides
from tiltyard.studio.redteam.hunting import Finding, Hunt, RedTeamConfig, held_out
from tiltyard.studio.redteam.opponent import against, habits
from tiltyard.studio.redteam.trials import put_to_test
from tiltyard.studio.subject import Subject

FORMAT = 1
REPORT = "redteam.json"
_MOST_KEPT = 6  # exploits, so that their networks fit in one file
Tell = Callable[[str], None]


def red_team(
    source: str, overrides: Overrides, threshold: float, out: str | None, tell: Tell
) -> dict[str, Any]:
    """`passed` is false if any of its `exploits` fails."""
    config, keys = _split(overrides)
    for key in (key for key in keys if not key.startswith("env.kwargs.")):
        raise BadInput(f"Only redteam.* and env.kwargs.* can be given here, not {key}.")
    if not 0 <= threshold <= 1:
        raise BadInput("--threshold is the players' share of wins, from 0 to 1.")
    subject = open_subject(source, keys)[0]
    location = vacant(out or RunFolder.unused(f"{_plain(subject.species)}-redteam").path)
    hunt = Hunt(subject, config)
    findings = sorted(
        _findings(subject, hunt, config, threshold, tell), key=lambda one: -one.win_rate
    )
    names = _names(findings)
    listed = [
        {"id": name, "way": one.way, "flaw": one.flaw, "what": one.what, "win_rate": one.win_rate}
        | {"share": one.share, "fails": one.fails(threshold, config.stalls)}
        | {"replay": str(joined(location, f"{name}.jsonl")), "ticks": len(one.replay.ticks)}
        for name, one in zip(names, findings, strict=True)
    ]
    report = {"format": FORMAT, "species": subject.species, "bundle": subject.monster.id or None}
    report |= {"path": str(location), "fights": config.fights, "threshold": threshold}
    report |= {"usual_win_rate": hunt.win_rates.get(hunt.players or ""), "exploits": listed}
    report["best_win_rates"] = hunt.best
    report["passed"] = not any(one["fails"] for one in listed)
    with filling(location) as folder:
        folder.mkdir()
        (folder / REPORT).write_text(to_json(report, indent=1))
        monster = os.path.relpath(source, location) if isinstance(location, Path) else None
        for name, one in zip(names, findings, strict=True):
            facts = one.replay.facts.model_copy(update={"note": one.what, "monster": monster})
            (folder / f"{name}.jsonl").write_text(replace(one.replay, facts=facts).text())
        named = zip(names, findings, strict=True)
        if found := [one.exploit.model_copy(update={"id": n}) for n, one in named if one.exploit]:
            (folder / exploits.FILE).write_text(exploits.as_text(str(hunt.players), found), "utf-8")
    return report


def _split(overrides: Overrides) -> tuple[RedTeamConfig, Keys]:
    keys = read_overrides(overrides)
    own = {key: keys.pop(key) for key in list(keys) if key.startswith("redteam.")}
    return RedTeamConfig.read(nest(own).get("redteam", {}), "redteam"), keys


def _plain(name: str) -> str:
    return "-".join("".join(one if one.isalnum() else " " for one in name).split())


def _names(findings: list[Finding]) -> list[str]:
    names = [
        _plain(one.flaw if one.way in ("tactic", "invariant") else one.way) for one in findings
    ]
    return [
        f"{one}-{names[:n].count(one) + 1}" if one in names[:n] else one
        for n, one in enumerate(names)
    ]


def _findings(
    subject: Subject, hunt: Hunt, config: RedTeamConfig, threshold: float, tell: Tell
) -> Iterator[Finding]:
    tell(f"Playing {config.fights:,} odd fights.")
    yield from hunt.odd_states()
    tell("Searching for rewards that can be farmed.")
    yield from hunt.farming()
    if not hunt.players:
        return
    if hunt.win_rates[hunt.players] > threshold:
        yield hunt.script()
    tell(f"Searching the tactics of the side {hunt.players}.")
    yield from hunt.tactics()
    if config.steps:
        tell(f"Training an exploiter for {config.steps:,} steps.")
        yield from hunt.exploiter(_exploiter(subject, hunt, config))


def _exploiter(subject: Subject, hunt: Hunt, config: RedTeamConfig) -> Exploit:
    """In this process, which alone has the game with the monster in it."""
    game = {"game": name_of(against(subject)), "side": hunt.players, "flat": True}
    scores = habits(subject, str(hunt.players), hunt.held_out[:16])
    rules = [
        {"id": n, "prefer": n, "weight": one, "reason": "A habit."} for n, one in scores.items()
    ]
    keys = {"seed": config.seed, "env.kwargs": game, "stop.steps": config.steps}
    keys["policy.lr"] = {"start": 2e-3, "end": 0, "steps": config.steps}
    # Its health warnings would be of keys that nobody can give.
    with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
        keys["rules.file"] = Path(scratch, "habits.yaml")
        Path(scratch, "habits.yaml").write_text(to_yaml({"version": 1, "rules": rules}))
        run = train("exploiter", keys, out=Path(scratch, "run"), local=True, quiet=True)
        model = trained_mode(*open_run(run, None, "best"), "the exploiter").network.model
    weights = Trained.written(plain_weights(model))
    network = Trained(**describe_network(model), scores=scores, weights=weights)
    return Exploit(id="exploiter", network=network)


def harden(
    source: str, found: str, overrides: Overrides, *, out: str | None, local: bool
) -> dict[str, Any]:
    """Returns win rates before and after, on fights that nothing has seen so far."""
    config, keys = _split(overrides)
    of_the_game = {key: one for key, one in keys.items() if key.startswith("env.kwargs.")}
    old, find_origin = open_subject(source, of_the_game)
    file = _exploits_at(found)
    Rivals.of(file, old.declaration, old.side_name, 1)
    side, origin = other_side(old.declaration, old.side_name, file.side), find_origin()
    run = location_of(out) if out else RunFolder.unused(f"{_plain(old.species)}-hardened").path
    with tempfile.TemporaryDirectory() as scratch:
        (both := Path(scratch, exploits.FILE)).write_text(
            _with_earlier(file, side, origin), "utf-8"
        )
        given = origin.keys_to_go_on() | {"env.kwargs.exploits": str(both)}
        given |= read_overrides({"targets": origin.config.to_values()["targets"]})
        train("harden", given | keys, out=run, local=local)
    bouts, rates = held_out(old, config.model_copy(update={"seed": config.seed + 1})), []
    for subject in (old, open_subject(run)[0]):
        ordinary = put_to_test(subject, subject.side_name, [], bouts).won.mean()
        rates.append([ordinary, *put_to_test(subject, side, file.listed, bouts).won.mean(1)])
    ordinary, *others = (
        {"before": float(one), "after": float(other)} for one, other in zip(*rates, strict=True)
    )
    listed = [{"id": one.id, **rate} for one, rate in zip(file.listed, others, strict=True)]
    return {"path": str(run), "fights": config.fights, "monster_wins": ordinary, "exploits": listed}


def _exploits_at(place: str) -> Exploits:
    path = local_folder(place.removesuffix(f"/{exploits.FILE}") if "://" in place else place)
    if (path / REPORT).exists() and not (path / exploits.FILE).exists():
        raise BadInput(f"{place} has no tactic or exploiter to train against.")
    return Exploits.read(path)


def _with_earlier(file: Exploits, side: str, origin: Origin) -> str:
    """Those that it was hardened against before, or it would forget them."""
    earlier = origin.field.terms.exploits
    if (
        not earlier
        or other_side(origin.field.declaration, origin.field.side_name, earlier.side) != side
    ):
        return file.text
    return exploits.as_text(side, list(dict.fromkeys([*file.listed, *earlier.listed]))[:_MOST_KEPT])
