"""Run folders with given scores, written without training."""

from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import nest

CONFIG = {"seed": 0, "env.id": "Maze-v0", "policy.name": "ppo", "policy.lr": 0.1, "init": None}


def write_run(path, scores, keys=(), *, state="finished", every=10, defaults=()):
    """Evaluation n is at `every * n` steps. `keys` are overrides, and `defaults` are not."""
    path.mkdir(parents=True, exist_ok=True)
    run, keys = RunFolder(path), dict(keys)
    recipe = {"own": {}, "shipped_name": None, "shipped": CONFIG}
    run.write_config(nest(CONFIG, dict(defaults), keys), {"recipe": recipe, "overrides": keys})
    run.metrics.path.unlink(missing_ok=True)
    for update, score in enumerate(scores, 1):
        steps = update * every
        scored = {"eval/mean_return": score, "eval/steps": None if score is None else steps}
        run.metrics.append({"update": update, "steps": steps} | scored)
    run.write_status({"state": state, "reason": None, "steps": every * len(scores)})
    return run


def write_seeds(folder, name, finals, keys=()):
    """Write a finished run for each final score, on the seeds 0, 1 and so on."""
    for seed, final in enumerate(finals):
        write_run(folder / f"{name}-{seed}", [0, final], {**dict(keys), "seed": seed})
