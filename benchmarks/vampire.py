"""The bundle that shipping is measured with: the vampire of the recipe `arena`, on seed 0."""

from pathlib import Path

from benchmarks.contenders import RESULTS
from benchmarks.scores import run_tiltyard, trained
from tiltyard.monsters.rules.signing import make_keys

FOLDER = RESULTS / "shipping"
KEY = FOLDER / "studio.key"


def vampire() -> Path:
    """Made once, and then kept."""
    if not (bundle := FOLDER / "vampire").exists():
        run = trained("arena", 0, name="shipped")[0]
        if not KEY.exists():
            make_keys(KEY)
        run_tiltyard("export", str(run), "--format=onnx", f"--out={bundle}", f"--key={KEY}")
    return bundle
