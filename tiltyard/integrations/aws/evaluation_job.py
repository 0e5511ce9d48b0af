"""What the image does as a processing job: it scores a run, for the gate to judge."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Metrics
from tiltyard.integrations.aws.sagemaker.config import AwsConfig
from tiltyard.integrations.aws.sagemaker.container import PROJECT, Processing, unpack
from tiltyard.integrations.aws.sagemaker.names import VERDICT
from tiltyard.monsters.bundles.exporting import is_a_monster
from tiltyard.monsters.bundles.origin import FIGHTS_PER_EPISODE
from tiltyard.monsters.pipeline.hand_over import kind_of
from tiltyard.monsters.redteam.commands import red_team
from tiltyard.runs.approval_gate import approve
from tiltyard.runs.files import to_json
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.targets import missed_targets
from tiltyard.training.keys import Keys, nest, read_overrides
from tiltyard.training.opening import open_run
from tiltyard.training.stage_keys import CONTROL, FUNCTIONS
from tiltyard.training.stage_status import best_scores
from tiltyard.training.stored import evaluate

FORMAT = 1
ONLY_STAGE = "train"  # what a recipe without stages is called


def run_evaluation_job(container: Processing, arguments: Sequence[str]) -> None:
    """A model that falls short is no failure of the job's: that is for the gate to say."""
    with container.reporting(), tempfile.TemporaryDirectory() as scratch:
        container.check_gpus()
        container.enter_project(container.input(PROJECT))
        if (model := container.input("model")) is None:
            raise BadInput("The job has no input named model.")
        (output := container.output).mkdir(parents=True, exist_ok=True)
        verdict = _verdict(unpack(model, Path(scratch, "run")), read_overrides(arguments), output)
        (output / VERDICT).write_text(to_json(verdict, indent=1))
        print(verdict["summary"])


def _verdict(path: Path, keys: Keys, output: Path) -> dict[str, Any]:
    run, last = RunFolder(path), RunFolder.existing(path)
    if (state := run.read_status().get("state")) != "finished":
        raise BadInput(f"The run has not finished: it is {state}.")
    approve(path)  # The jobs before this one have trained it.
    aws = AwsConfig.read(nest(keys).get("aws", {}), "aws")
    overrides = {key: value for key, value in keys.items() if not key.startswith("aws.")}
    stages = {name: run.stage(name) for name in run.stage_names()} or {ONLY_STAGE: run}
    *earlier, final = stages
    scores = {name: _comparable(best_scores(stages[name])) for name in earlier}
    scores[final] = _comparable(_scored_anew(last, overrides))
    faults = [
        f"{name}: {miss}"
        for name, folder in stages.items()
        for miss in missed_targets(folder.read_config().get("targets", {}), scores[name])
    ]
    exploits = _exploits(last, overrides, aws, output)
    faults += [f"{one['id']}: {one['why'].rstrip('.')}" for one in exploits]
    summary = f"It falls short. {'. '.join(faults)}." if faults else "It meets its targets."
    return {"format": FORMAT, "scores": scores, "exploits": len(exploits), "summary": summary}


def _scored_anew(last: RunFolder, overrides: Keys) -> Metrics:
    """A policy's best weights were picked on the run's own episodes, so it plays others."""
    config = last.read_config()
    if kind_of(config) in FUNCTIONS:
        return best_scores(last)
    if kind_of(config) == CONTROL:
        episodes = FIGHTS_PER_EPISODE * config["eval"]["episodes"]
        overrides = {"seed": config["seed"] ^ 1, "eval.episodes": episodes} | overrides
    return evaluate(last.path, overrides).metrics()


def _exploits(last: RunFolder, overrides: Keys, aws: AwsConfig, output: Path) -> list[Any]:
    """Those that fail a monster."""
    is_control = kind_of(last.read_config()) == CONTROL
    if not (is_control and is_a_monster(*open_run(last.path, overrides, "best"))):
        return []
    keys = {key: value for key, value in overrides.items() if key.startswith("env.kwargs.")}
    keys |= {f"redteam.{key}": value for key, value in aws.redteam.items()}
    report = red_team(str(last.path), keys, aws.threshold, str(output / "redteam"), print)
    return [one for one in report["exploits"] if one["fails"]]


def _comparable(scores: Metrics) -> dict[str, float]:
    """By the names that targets have, and without what was not measured."""
    measured = {name: one for name, one in scores.items() if isinstance(one, int | float)}
    return {name.lower(): one for name, one in measured.items() if math.isfinite(one)}
