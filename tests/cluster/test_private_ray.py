import ipaddress
import os
import subprocess
import sys

import psutil
import pytest

from tests.running import ROOT, SMALL, rows, status, toy, wait_until

# Every Python process of the run notes where it connects, and is stopped short of any other host.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    with open(os.environ["WATCHED"], "a") as log:
        print(host, file=log)
    if host not in ("127.0.0.1", "::1", "localhost", None):
        raise OSError("not on loopback")

sys.addaudithook(watch)
open(os.environ["WATCHED"] + f".{os.getpid()}", "w").close()
"""


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.parametrize("imports", ["tiltyard", "ray, tiltyard"])
def test_it_keeps_to_loopback_and_out_of_the_home_folder(run, tmp_path, imports):
    home, watched = tmp_path / "home", tmp_path / "watched"
    home.mkdir()
    watched.touch()
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    variables |= {"HOME": str(home), "PYTHONPATH": str(tmp_path), "WATCHED": str(watched)}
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
    assert [
        end for one in sockets for end in (one.laddr, one.raddr) if end and not is_loopback(end.ip)
    ] == []
    assert all(
        (tmp_path / f"watched.{pid}").exists()
        for pid in (agent.pid, status(run)["actors"][0]["pid"])
    )
    assert set(watched.read_text().split()) <= {"127.0.0.1", "::1", "localhost", "None"}
    assert list(home.iterdir()) == []
    assert (tmp_path / "env-0.closed").read_text() == str(home)  # workers have the real one
