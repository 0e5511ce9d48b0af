"""Where a program and all that it starts listen and connect."""

import ipaddress
import os
from pathlib import Path

from tests.fork_servers import sitecustomize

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
# A fork keeps the hook, so it too is marked as watched.
FORK_SERVER = """
os.register_at_fork(
    after_in_child=lambda: open(os.environ["WATCHED"] + f".{os.getpid()}", "w").close()
)
""" + Path(sitecustomize.__file__).read_text()


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def watched_variables(folder, forked=False):
    """Return variables with `folder/home` for a home, which list the hosts in `folder/watched`.

    With `forked`, the workers of each Ray node share their imports, which are watched too.
    """
    (folder / "home").mkdir()
    (folder / "watched").touch()
    (folder / "sitecustomize.py").write_text(WATCHER + FORK_SERVER if forked else WATCHER)
    own = {"HOME": folder / "home", "PYTHONPATH": folder, "WATCHED": folder / "watched"}
    return {name: one for name, one in os.environ.items() if not name.startswith("RAY_")} | own


def strays(folder, sockets):
    """The addresses beyond loopback that were listened on, connected to or asked for."""
    ends = (end.ip for one in sockets for end in (one.laddr, one.raddr) if end)
    asked = set((folder / "watched").read_text().split()) - {
        "127.0.0.1",
        "::1",
        "localhost",
        "None",
    }
    return {end for end in ends if not is_loopback(end)} | asked
