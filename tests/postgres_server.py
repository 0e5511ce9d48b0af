"""A real PostgreSQL with pgvector, on loopback, for as long as the tests need it."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.running import wait_until

PASSWORD = "s3cret-word"
_WHERE = "conda-forge has postgresql and pgvector."


@contextmanager
def postgres():
    """Yields the URL without a database's name."""
    psycopg = pytest.importorskip("psycopg")
    if not shutil.which("initdb"):
        pytest.skip(f"PostgreSQL is not on PATH. {_WHERE}")
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port, data, secret = probe.getsockname()[1], f"{folder}/data", Path(folder, "password")
        probe.close()
        secret.write_text(PASSWORD)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, options.setdefault("user", "nobody"))
        how = "--username=studio", "--auth=scram-sha-256", f"--pwfile={secret}", "--encoding=UTF8"
        subprocess.run(["initdb", "--no-sync", "--locale=C", *how, data], check=True, **options)
        where = "-h", "127.0.0.1", "-p", str(port), "-k", ""
        server = subprocess.Popen(["postgres", "-F", "-D", data, *where], **options)
        url = f"postgresql://studio:{PASSWORD}@127.0.0.1:{port}"

        def answers():
            assert server.poll() is None
            try:
                psycopg.connect(f"{url}/postgres").close()
            except psycopg.OperationalError:
                return False
            return True

        try:
            wait_until(answers)
            with psycopg.connect(f"{url}/postgres") as connection:
                if ("vector",) not in connection.execute(
                    "SELECT name FROM pg_available_extensions"
                ):
                    pytest.skip(f"The first PostgreSQL on PATH has no pgvector. {_WHERE}")
            yield url
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()
