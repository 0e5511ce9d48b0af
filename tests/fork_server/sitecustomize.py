"""Makes the workers of one Ray node share one import of torch, which is most of what each costs.

Python runs this file at start-up, because conftest.py puts its folder on PYTHONPATH. The first
process that a raylet starts as a worker stays behind as a fork server. Each later one sends that
server its arguments and environment, and exits. The workers are still real processes in the
raylet's session, and each still imports Tiltyard for itself.

A test that sets PYTHONPATH to something else gets workers that start from nothing.
"""

import os
import sys

PRELOADED = "ray torch torch._dynamo gymnasium numba pydantic.main"
MORE_PRELOADED = "TESTS_ALSO_PRELOAD"  # a variable that names further modules


def start_as_fork():
    """Return only in the forked worker, where Python goes on to run Ray's script."""
    import pickle
    import socket

    (raylet,) = (word for word in sys.argv if word.startswith("--raylet-name="))
    address = f"{raylet.partition('=')[2]}.fork"  # in Ray's private folder
    request = pickle.dumps((sys.argv, dict(os.environ), os.getcwd()))  # noqa: PTH109
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        try:
            channel.bind(address)
        except OSError:
            channel.sendto(request, address)
            os._exit(0)
        preload()
        request = serve(channel, request)
    sys.argv[:], variables, folder = pickle.loads(request)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.modules["numpy"].random.seed()  # Otherwise every worker would draw the same numbers.


def preload():
    import gc

    gc.disable()
    for name in f"{PRELOADED} {os.environ.get(MORE_PRELOADED, '')}".split():
        __import__(name)
    sys.modules["numba"].njit(lambda: None)()  # It loads most of itself at the first call.
    gc.freeze()
    gc.enable()


def serve(channel, request):
    """Fork for each request until the raylet dies. Each child returns its request."""
    import signal

    raylet = int(os.environ["RAY_RAYLET_PID"])
    handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no zombies are left
    channel.settimeout(1)
    while os.getppid() == raylet:
        if request and os.fork() == 0:
            signal.signal(signal.SIGCHLD, handler)
            os.setpgid(0, 0)  # Ray may end a worker by its process group.
            return request
        try:
            request = channel.recv(2**20)
        except TimeoutError:
            request = None
    os._exit(0)


if sys.argv[0].endswith("/ray/_private/workers/default_worker.py"):
    start_as_fork()
