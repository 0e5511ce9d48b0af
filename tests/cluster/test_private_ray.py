import subprocess
import sys

import psutil
import pytest

from tests.running import ROOT, SMALL, rows, status, toy, wait_until
from tests.watching import strays, watched_variables


@pytest.mark.parametrize("imports", ["tiltyard", "ray, tiltyard"])
def test_it_keeps_to_loopback_and_out_of_the_home_folder(run, tmp_path, imports):
    home, variables = tmp_path / "home", watched_variables(tmp_path)
    keys = (
        SMALL | toy("Simulator", folder=str(tmp_path)) | {"collect.actors": 1, "stop.steps": None}
    )
    program = f"import {imports}; tiltyard.train('ppo', {keys}, out={str(run)!r})"

    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, env=variables) as process:
        try:
            wait_until(lambda: process.poll() is not None or len(rows(run)) > 3)
            driver = psutil.Process(process.pid)
            family = [driver, *driver.children(recursive=True)]
            sockets = [one for member in family for one in member.net_connections("inet")]
            (agent,) = [one for one in family if "DashboardAgent" in " ".join(one.cmdline())]
        finally:
            process.terminate()

    assert sum(one.status == psutil.CONN_LISTEN for one in sockets) > 5
    assert strays(tmp_path, sockets) == set()
    assert all(
        (tmp_path / f"watched.{pid}").exists()
        for pid in (agent.pid, status(run)["actors"][0]["pid"])
    )
    assert list(home.iterdir()) == []
    assert (tmp_path / "env-0.closed").read_text() == str(home)  # workers have the real one
