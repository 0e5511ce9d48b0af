"""What the image does as a processing job: it scores a run, for the gate to judge."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Metrics
from tiltyard.integrations.aws.container import PROJECT, ProcessingContainer, unpack
from tiltyard.integrations.aws.plan import VERDICT, AwsConfig
from tiltyard.runs.approval_gate import approve
from tiltyard.runs.files import to_json
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.targets import missed_targets
from tiltyard.training.keys import Keys, nest, read_overrides
from tiltyard.training.stage_status import best_scores
from tiltyard.training.stored import evaluate, has_weights, open_run

FORMAT = 1
ONLY_STAGE = "train"  # what a recipe without stages is called


def run_evaluation_job(container: ProcessingContainer, arguments: Sequence[str]) -> None:
    """Score the input model and write the verdict. A poor model is no failure of the job."""
    with container.reporting_failure(), tempfile.TemporaryDirectory() as scratch:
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
    tested, exploits = _test(last, overrides, aws, output)
    scores[final] = _comparable(tested)
    faults = [
        f"{name}: {miss}"
        for name, folder in stages.items()
        for miss in missed_targets(folder.read_config().get("targets", {}), scores[name])
    ]
    faults += exploits
    summary = f"It falls short. {'. '.join(faults)}." if faults else "It meets its targets."
    return {"format": FORMAT, "scores": scores, "exploits": len(exploits), "summary": summary}


def _test(
    last: RunFolder, overrides: Keys, aws: AwsConfig, output: Path
) -> tuple[Metrics, list[str]]:
    """Return the last stage's scores on held-out episodes, and its exploits."""
    if not has_weights(last.path):
        return best_scores(last), []
    workload, run = open_run(last.path, overrides)
    scores = evaluate(last.path, workload.test_keys() | overrides).metrics()
    return scores, workload.find_exploits(run, aws.redteam, aws.threshold, output / "redteam")


def _comparable(scores: Metrics) -> dict[str, float]:
    """Return the finite scores, under the lower-case names that targets have."""
    measured = {name: score for name, score in scores.items() if isinstance(score, int | float)}
    return {name.lower(): score for name, score in measured.items() if math.isfinite(score)}
