"""The smallest folder that still opens as a run: its config, its own files and its best weights."""

import shutil
from dataclasses import replace
from pathlib import Path

from tiltyard.core.plugins import declared
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder

_KEPT = (*declared("kept_arguments"), "rules", "phrases")


def write_minimal_run(run: RunFolder, saved: Checkpoint, path: Path) -> RunFolder:
    """Copy a run to `path` with one checkpoint, and without the training state."""
    copy = RunFolder(path)
    copy.checkpoints.save("best", replace(saved, state={}), keep=1)
    copy.write_config(saved.config, run.read_origin(), is_copy=True)
    for kept in filter(None, map(run.kept, _KEPT)):
        shutil.copy(kept, copy.path)
    return copy
