"""Commands in processes of their own, which start warm. fork_servers/ has the other side."""

import atexit
import os
import pickle
import select
import signal
import socket
import subprocess
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.fork_servers.sitecustomize import COMMAND_CHANNEL

_SERVERS = str(Path(__file__).with_name("fork_servers"))
PLAIN_PYTHONPATH = os.environ.get("PYTHONPATH", "")
PYTHONPATH = os.pathsep.join(filter(None, [_SERVERS, PLAIN_PYTHONPATH]))
# These are from before any test has run. Tiltyard would set the first before it imports torch.
_VARIABLES = {"OMP_WAIT_POLICY": "passive", **os.environ, "PYTHONPATH": PYTHONPATH}


class ForkedCommand:
    """A process in a new session, with pipes for text and the methods of `subprocess.Popen`.

    A variable that Python, torch or numba reads as it starts has no effect on it. To test one of
    those, or what a command imports, use `subprocess`.
    """

    def __init__(self, program, arguments, cwd, env=None, input="", merge_stderr=False):
        self.args, self.returncode = [*program, *arguments], None
        stdin, feed = os.pipe()
        os.write(feed, input.encode())
        os.close(feed)
        self.stdout, stdout = _pipe()
        self.stderr, stderr = (None, os.dup(stdout)) if merge_stderr else _pipe()
        self._connection, theirs = socket.socketpair()
        descriptors = [stdin, stdout, stderr, theirs.detach()]
        socket.send_fds(_server(*program), [b"!"], descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        request = list(map(str, arguments)), dict(env or os.environ), cwd
        self._connection.sendall(pickle.dumps(request))
        self.pid = self._receive_number()

    def _receive_number(self):
        return int(self._connection.recv(8, socket.MSG_WAITALL))

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._connection], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = self._receive_number()
            self._connection.close()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def communicate(self, timeout=300):
        deadline, pipes = time.monotonic() + timeout, (self.stdout, self.stderr)
        printed = {pipe: b"" for pipe in pipes if pipe}
        while unread := [pipe for pipe in printed if not pipe.closed]:
            if not (ready := select.select(unread, [], [], max(0, deadline - time.monotonic()))[0]):
                raise subprocess.TimeoutExpired(self.args, timeout)
            for pipe in ready:
                printed[pipe] += (chunk := os.read(pipe.fileno(), 2**16))
                if not chunk:
                    pipe.close()
        self.wait(max(0, deadline - time.monotonic()))
        return tuple(pipe and printed[pipe].decode() for pipe in pipes)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def fresh_command(program, arguments, cwd, env):
    """Start a command in a new session and a new interpreter, with one pipe for all it prints."""
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def _pipe():
    reading, writing = os.pipe()
    return os.fdopen(reading), writing


@cache
def _server(*program):
    """Start a fork server, and return its socket. The server ends when that is closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        variables = _VARIABLES | {COMMAND_CHANNEL: str(theirs.fileno())}
        # A fork keeps the server's `sys.stdout` and the like, so these must be pipes too.
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        server = subprocess.Popen(program, env=variables, pass_fds=[theirs.fileno()], **pipes)
    atexit.register(server.kill)
    return ours
