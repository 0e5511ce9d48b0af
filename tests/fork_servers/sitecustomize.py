"""Fork servers, by which the processes of the tests share their imports of torch and numba.

Those imports take seconds, which is most of what a short-lived process costs. Python runs this file
at start-up, because conftest.py puts its folder on PYTHONPATH. A server never leaves this file.
Each fork does, and Python then runs its program as usual, from importing Tiltyard to exiting.

A test that sets PYTHONPATH to something else gets processes that start from nothing.
"""

import gc
import os
import pickle
import signal
import socket
import sys

PRELOADED = "torch torch._dynamo numba pydantic.main"
# These are the names of variables.
COMMAND_CHANNEL = "TESTS_COMMAND_CHANNEL"  # It holds the descriptor of a socket.
PYTEST_PID, PYTEST_FOLDER = "TESTS_PYTEST_PID", "TESTS_PYTEST_FOLDER"
SHARED_WORKERS = "TESTS_SHARED_WORKERS"


def fork_ray_worker():
    """Keep the first worker process as a server, to which the later ones hand over.

    The Rays that pytest starts share one server. A Ray that a command starts has its own, so that
    its workers are still the command's descendants, which it must be seen to end. A test that does
    not look at those asks for the fixture `shared_workers`.
    """
    import psutil

    owner = psutil.Process().parent()  # the raylet
    is_shared = SHARED_WORKERS in os.environ or str(owner.ppid()) == os.environ.get(PYTEST_PID)
    if is_shared:
        owner = psutil.Process(int(os.environ[PYTEST_PID]))
        address = f"{os.environ[PYTEST_FOLDER]}/workers"
    else:
        (raylet,) = (word for word in sys.argv if word.startswith("--raylet-name="))
        address = f"{raylet.partition('=')[2]}.workers"  # It lies in Ray's private folder.
    request = pickle.dumps((sys.argv[1:], dict(os.environ), os.getcwd()))  # noqa: PTH109
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        try:
            channel.bind(address)
        except OSError:
            channel.sendto(request, address)
            os._exit(0)
        if is_shared:  # It leaves the raylet's session, which ends with this Ray.
            if os.fork():
                os._exit(0)
            os.setsid()
        preload(f"ray {PRELOADED}")
        channel.settimeout(1)
        while not (request and fork() == 0):
            try:
                request = channel.recv(2**20)
            except TimeoutError:
                request = None
                if not owner.is_running():
                    os._exit(0)
    os.setpgid(0, 0)  # Ray may end a worker by its process group.
    become(*pickle.loads(request))


def fork_command():
    """Serve `tests.forks.ForkedCommand`. Ray is not preloaded, since it reads variables then."""
    preload(PRELOADED)
    with socket.socket(fileno=int(os.environ[COMMAND_CHANNEL])) as channel:
        while descriptors := socket.recv_fds(channel, 1, 4)[1]:
            if fork() == 0:
                break
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            os._exit(0)

    # This process only waits for the command, to report its id and its exit code.
    *streams, connection = descriptors
    with socket.socket(fileno=connection) as client, client.makefile("rb") as file:
        request = pickle.load(file)
        pid = os.fork()
        for number, stream in enumerate(streams):
            os.dup2(stream if pid == 0 else number, number)
            os.close(stream)
        if pid:
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            try:
                client.sendall(b"%8d" % code)
            finally:
                os._exit(0)
        os.setsid()
        client.sendall(b"%8d" % os.getpid())
    become(*request)


def preload(modules):
    gc.disable()
    for name in modules.split():
        __import__(name)
    sys.modules["numba"].njit(lambda: None)()  # It loads most of itself at the first call.
    gc.freeze()
    gc.enable()


def fork():
    """Fork a child that leaves no zombie."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if (pid := os.fork()) == 0:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return pid


def become(arguments, variables, folder):
    sys.argv[1:] = arguments
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.modules["numpy"].random.seed()  # Otherwise every fork would draw the same numbers.


if __name__ == "sitecustomize":  # The tests import this file too, even inside a live worker.
    if sys.argv[0].endswith("/ray/_private/workers/default_worker.py"):
        fork_ray_worker()
    elif COMMAND_CHANNEL in os.environ:
        fork_command()
