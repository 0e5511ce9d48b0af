"""An installed copy trains from another folder, with no checkout in sight."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.running import ROOT, SMALL, as_arguments, rows

PIP = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains(tmp_path, route):
    source, site, elsewhere = tmp_path / "source", tmp_path / "site", tmp_path / "elsewhere"
    shutil.copytree(
        ROOT / "tiltyard", source / "tiltyard", ignore=shutil.ignore_patterns("__pycache__")
    )
    copied = re.search(r"^COPY (pyproject.*) \./", (ROOT / "Dockerfile").read_text(), re.M)[1]
    for name in (*copied.split(), ".gitignore"):  # so the image has all that a build needs
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True)
        (package,) = source.glob("dist/*.whl")
    else:
        author = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            "-c",
            "commit.gpgsign=false",
        ]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
            subprocess.run(["git", *command], cwd=source, check=True)
        package = f"git+file://{source}"
    subprocess.run([*PIP, "--target", site, package], check=True)
    shutil.rmtree(source)

    elsewhere.mkdir()
    # One route compiles the kernels, which is slow. test_jobs.py has an installed copy on Ray.
    keys = SMALL | {"stop.updates": 2, "policy.compiled": route == "wheel"}
    command = [site / "bin/tiltyard", "train", "cartpole", *as_arguments(keys), "--local"]
    variables = os.environ | {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": ""}
    subprocess.run(command, cwd=elsewhere, env=variables, check=True)
    assert len(rows(elsewhere / "runs/cartpole")) == 2
    assert (elsewhere / "runs/cartpole/report.html").exists()
    assert (site / "tiltyard/monsters/studio/page/views/runs.js").exists()
    assert (site / "tiltyard/monsters/studio/page/index.html").exists()
    assert (site / "tiltyard/integrations/aws/prices.csv").exists()
    assert list(site.rglob("*.nbi"))  # it was this copy that ran, and compiled its kernels
