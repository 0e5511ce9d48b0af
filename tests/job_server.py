"""A real Ray head with its job server, on loopback. Its Python has all of ours but Tiltyard.

It is one node, since nodes on one machine share a temporary folder and lose --working-dir there.
"""

import json
import os
import secrets
import socket
import subprocess
import sysconfig
import tempfile
import time
import urllib.request
import venv
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.watching import WATCHER
from tiltyard.cluster import private_ray

RAY = ["-m", "ray.scripts.scripts"]
# Each process notes its id when it opens a file in the local copy of a run on S3.
READERS = """
import re

def note(event, arguments):
    if event == "open" and re.search(r"/tiltyard-\\w{8}/", str(arguments[0])):
        with open(os.environ["READERS"], "a") as log:
            print(os.getpid(), file=log)

sys.addaudithook(note)
"""


class JobServer:
    def __init__(self, home):
        self.home, self.python = home, home / "node/bin/python"
        self.agent_port = _free_port()
        self.address = f"http://127.0.0.1:{_free_port()}"
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_", "PIP_", "PYTHON")) and "proxy" not in name.lower()
        }
        self.variables = inherited | private_ray._VARIABLES
        del self.variables["RAY_worker_niceness"]  # as on a cluster that a user has started
        self.variables |= {
            "HOME": str(home),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "PATH": f"{self.python.parent}{os.pathsep}{os.defpath}",
            "PIP_NO_DEPS": "1",  # they are there, and pip takes seconds to find that out
            "PIP_NO_INDEX": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_enable_worker_prestart": "0",
            "READERS": str(home / "readers"),
            "WATCHED": str(home / "watched"),
        }

    def submit(self, folder, *arguments, options=()):
        """As a user does. Returns the job's id."""
        job = secrets.token_hex(4)
        submit = ["job", "submit", "--address", self.address, "--submission-id", job, "--no-wait"]
        entrypoint = ["python", "-m", "tiltyard", *arguments]
        command = [self.python, *RAY, *submit, "--working-dir", ".", *options, "--", *entrypoint]
        done = subprocess.run(command, cwd=folder, env=self.variables, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return job

    def ask(self, route, method="GET"):
        token = {"Authorization": f"Bearer {self.variables['RAY_AUTH_TOKEN']}"}
        request = urllib.request.Request(f"{self.address}/api/{route}", None, token, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def has_ended(self, job):
        return self.ask(f"jobs/{job}")["status"] not in ("PENDING", "RUNNING")

    def outcome(self, job):
        """Waits for its status, its exit code and its log."""
        poll(lambda: self.has_ended(job))
        found = self.ask(f"jobs/{job}")
        log = self.ask(f"jobs/{job}/logs")["logs"] or found["message"]
        return found["status"], found["driver_exit_code"], log

    def is_up(self):
        """The agent, which runs the jobs, comes last."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.agent_port)):
            return self.ask("jobs/") == []


def poll(condition, seconds=600):
    """Seldom, since each look costs a server some work."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.5)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _make_node(folder):
    """Ray clones a virtual environment for `pip`, so this one only points at the packages."""
    venv.create(folder, symlinks=True)
    (packages := folder.with_name("packages")).mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "tiltyard" not in path.name:
            (packages / path.name).symlink_to(path)
    (own,) = folder.glob("lib/python*/site-packages")
    (own / "packages.pth").write_text(f"{packages}\n")
    (own / "sitecustomize.py").write_text(WATCHER + READERS)


@contextmanager
def serving_jobs():
    home = Path(tempfile.mkdtemp(prefix="ty-", dir="/tmp"))  # short, for Ray's sockets
    with private_ray._reaper(home) as reaper:
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        _make_node(home / "node")
        server = JobServer(home)
        start = [
            *("start", "--head", "--block", "--no-monitor", "--port=0", f"--temp-dir={home}"),
            *("--dashboard-host=127.0.0.1", f"--dashboard-port={server.address.split(':')[2]}"),
            *(f"--dashboard-agent-listen-port={server.agent_port}", "--num-cpus=2"),
            *("--min-worker-port=0", "--max-worker-port=0", "--object-store-memory=100000000"),
        ]
        server.head = head = psutil.Popen(
            [server.python, *RAY, *start],
            cwd=home,
            env=server.variables,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        print(head.pid, head.create_time(), file=reaper, flush=True)
        try:
            poll(lambda: head.poll() is not None or server.is_up())
            assert head.poll() is None, "the head did not start"
            yield server
        finally:
            for process in [*head.children(recursive=True), head]:  # jobs have their own sessions
                with suppress(psutil.Error):
                    process.kill()
            head.wait()
