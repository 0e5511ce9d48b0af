"""`tiltyard serve`, in its own process and on a real Ray Serve."""

import asyncio
import json
import pickle
import re
import select
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import cloudpickle
import psutil
import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import Request

from tests.running import COMMAND, ROOT, is_running, wait_until
from tests.toy_bundles import (
    altered,
    ladder_bundle,
    on_the_ladder,
    own_key,
    released_registry,
    runtime_of,
    sitting,
)
from tests.toy_games import SIT, ladder
from tests.watching import strays, watched_variables
from tiltyard import BadInput, cluster
from tiltyard.integrations.serve.application import ModelRouter, ServeConfig, serve
from tiltyard.integrations.serve.server import BodyReader, HttpError, Limits, Server
from tiltyard.monsters.runtime.runtime import Remote
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import NotApproved
from tiltyard.training.serving import model_loader
from tiltyard.workloads.serving import Signers

TOKEN = "open sesame, please"
ASKED = {"observations": [ladder().reset(seed=0)[0].tolist()], "action_masks": [[1] * 6]}
WITH_RAY = """
import runpy
from tiltyard.cluster.private_ray import connected

with connected():
    runpy.run_module("tiltyard", run_name="__main__")
"""
ON_A_CLUSTER = [sys.executable, "-c", WITH_RAY]
ALONE = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh", *COMMAND]  # fewer files than clients


def answers(url):
    pool = urllib3.PoolManager(maxsize=16, timeout=60)

    def ask(route, body=None, token=TOKEN, kind="application/json"):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        content = json.dumps(body) if isinstance(body, dict) else body
        method = "GET" if body is None else "POST"
        return pool.request(method, url + route, body=content, headers=headers, retries=False)

    return ask


@pytest.mark.parametrize("program", [ALONE, ON_A_CLUSTER], ids=["alone", "on a cluster"])
def test_a_boss_is_served_on_loopback_within_limits_and_leaves_nothing(program, tmp_path):
    boss = altered(ladder_bundle(), tmp_path / "boss", sitting)
    command = [*program, "serve", boss, "--port=0", "--most-bytes=9000", "--trusted-key", own_key()]
    variables = watched_variables(tmp_path) | {"TILTYARD_TOKEN": TOKEN}
    with subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE) as process:
        try:
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+", process.stdout.readline().decode())
            server = SimpleNamespace(url=url, ask=answers(url))
            for check in (
                it_refuses,
                it_batches_and_counts,
                the_runtime_obeys_it,
                it_outlasts_stalls,
            ):
                check(server)
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            sockets = [
                one for member in filter(is_running, family) for one in member.net_connections()
            ]
        finally:
            process.terminate()
    assert (process.returncode, strays(tmp_path, sockets)) == (0, set())
    assert (len(family) > 1) == (program is ON_A_CLUSTER)
    wait_until(lambda: not any(map(is_running, family)))


def it_refuses(server):
    assert server.ask("/health", token="none").json() == {"status": "ok", "device": "cpu"}
    for status, cause, reply in [
        (401, "Give the token", server.ask("/v1/act", ASKED, token="wrong")),
        (401, "Give the token", server.ask("/metrics", token="")),
        (404, "POST /v1/act", server.ask("/act")),
        (413, "9,000 bytes", server.ask("/v1/act", b" " * 9001)),
        (413, "9,000 bytes", server.ask("/v1/act", iter([b" " * 5000] * 2))),
        (415, "Send JSON", server.ask("/v1/act", ASKED, kind="text/plain")),
        (400, "no JSON object", server.ask("/v1/act", b"[" * 8000)),
        (400, "Each observation has", server.ask("/v1/act", {"observations": [[1]]})),
        (400, "answers at /v1/act", server.ask("/v1/generate", {"prompt": "Hello"})),
    ]:
        assert (reply.status, cause in reply.json()["error"]) == (status, True), cause


def it_batches_and_counts(server):
    def one_legal(number):
        mask = [action == number % 6 for action in range(6)]
        return server.ask("/v1/act", ASKED | {"action_masks": [mask]}).json()["actions"]

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(one_legal, range(200))) == [[number % 6] for number in range(200)]
    families = text_string_to_metric_families(server.ask("/metrics").data.decode())
    found = {(one.name, *one.labels.values()): one.value for f in families for one in f.samples}
    assert found["tiltyard_requests_total", "/v1/act", "200"] == 200
    assert found["tiltyard_batch_size_count",] < found["tiltyard_batch_size_sum",]


def the_runtime_obeys_it(server):
    runtime = runtime_of(
        ladder_bundle(), remote=Remote(server.url, deadline_ms=60_000, token=TOKEN)
    )
    boss, minion = runtime.begin(remote=True), runtime.begin()
    chosen = runtime.act({boss: on_the_ladder(), minion: on_the_ladder()})
    assert (chosen[boss], chosen[minion][:5]) == (runtime.actions[SIT], "Climb")


def it_outlasts_stalls(server):
    """It takes in 288 bodies at once, which is nine batches."""
    half = (
        f"POST /v1/act HTTP/1.1\r\nHost: any\r\nAuthorization: Bearer {TOKEN}\r\n"
        "Content-Type: application/json\r\nContent-Length: 99\r\n\r\n{"
    )
    address = "127.0.0.1", urllib3.util.parse_url(server.url).port
    with ExitStack() as stack:
        stalled = [stack.enter_context(socket.create_connection(address)) for _ in range(289)]
        for client in stalled:
            client.sendall(half.encode())
        dropped, _, _ = select.select(stalled, [], [], 60)
        assert dropped[0].recv(12) == b"HTTP/1.1 408"
        assert (server.ask("/health").status, server.ask("/v1/act", ASKED).status) == (200, 200)
        assert len(select.select(stalled, [], [], 0)[0]) <= 2  # the others are stalling still


def test_a_body_that_stalls_is_given_up():
    async def stalling():
        yield b"{"
        await asyncio.Event().wait()

    with pytest.raises(HttpError, match="took too long"):
        asyncio.run(BodyReader(100, 4, seconds=0.01).receive(stalling(), 99))


def test_requests_wait_in_order_for_a_busy_model_up_to_nine_batches():
    batches, is_free = [], threading.Event()

    def models(requests):
        is_free.wait(60)
        batches.append([body["n"] for _, body in requests])
        return [body for _, body in requests]

    async def post(server, number):
        async def receive():
            return {"type": "http.request", "body": json.dumps({"n": number}).encode()}

        headers = [(b"content-type", b"application/json")]
        scope = {"type": "http", "method": "POST", "path": "/v1/act", "headers": headers}
        return await server.respond(Request(scope, receive))

    async def crowd():
        server = Server(models, None, Limits(batch=2, max_bytes=99))
        gone, *others, last = (asyncio.create_task(post(server, number)) for number in range(19))
        refused = await last
        gone.cancel()
        is_free.set()
        return refused, await asyncio.gather(*others)

    refused, replies = asyncio.run(crowd())
    assert refused.status_code == 503
    assert [json.loads(reply.body)["n"] for reply in replies] == list(range(1, 18))
    assert batches == [[number, number + 1] for number in range(0, 18, 2)]


def test_it_ends_when_its_raylet_dies():
    command = [*ON_A_CLUSTER, "serve", ladder_bundle(), "--port=0", "--any-signer"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        try:
            assert "Serving" in process.stdout.readline(), process.stderr.read()
            family = psutil.Process(process.pid).children(recursive=True)
            (raylet,) = [one for one in filter(is_running, family) if one.name() == "raylet"]
            raylet.kill()
            assert "raylet" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 1
    wait_until(lambda: not any(map(is_running, family)))


def test_a_bundle_is_served_only_with_its_key_or_for_any_signer(monkeypatch, tmp_path):
    bundle, run, ours = str(ladder_bundle()), str(ladder_bundle() / "origin"), own_key()
    with pytest.raises(BadInput, match=r"Give --trusted-key: .* give --any-signer"):
        serve(ServeConfig(source=bundle), "127.0.0.1", 0, print)
    with pytest.raises(BadInput, match="is no bundle"):
        serve(ServeConfig(source=run, trusted_key=ours), "127.0.0.1", 0, print)
    with pytest.raises(BadInput, match=f"signed by {ours}, which is not trusted"):
        serve(ServeConfig(source=bundle, trusted_key="ab" * 32), "127.0.0.1", 0, print)
    foreign = released_registry(tmp_path)[0] / "files/climber/ddb53bec6205/origin"
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # where nothing has been approved
    monkeypatch.setattr(approvals, "_in_this_process", set())
    with pytest.raises(NotApproved):
        serve(ServeConfig(source=str(foreign)), "127.0.0.1", 0, pytest.fail)
    monkeypatch.setenv("TILTYARD_TOKEN", TOKEN)
    with pytest.raises(BadInput, match=r"Give args\.trusted_key"):
        cluster.application({"source": bundle, "trusted_key": ""})
    for source, key, cause in ((bundle, "ab" * 32, "not trusted"), (run, ours, "no bundle")):
        with pytest.raises(BadInput, match=cause):
            ModelRouter(model_loader(source, Signers(key, any_signer=True)))
    assert ModelRouter(model_loader(bundle, Signers(any_signer=True)))([("act", ASKED)])[0][
        "actions"
    ]


def test_a_replica_with_another_home_has_the_users_approvals(monkeypatch, tmp_path):
    run = str(ladder_bundle() / "origin")  # It names the module of its game.
    monkeypatch.setenv("TILTYARD_TOKEN", TOKEN)
    monkeypatch.setattr(
        "tiltyard.integrations.serve.deployment.bind", lambda load, *_: cloudpickle.dumps(load)
    )
    monkeypatch.setattr(approvals, "_in_this_process", set())
    with_approvals = cluster.application({"source": run})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(NotApproved):
        pickle.loads(cluster.application({"source": run}))()
    assert pickle.loads(with_approvals)()([("act", ASKED)])[0]["actions"]


def test_beyond_loopback_it_needs_a_token(monkeypatch):
    with pytest.raises(BadInput, match="set a secret in TILTYARD_TOKEN"):
        serve(ServeConfig(source="any"), "0.0.0.0", 0, print)
    with pytest.raises(BadInput, match="set a secret in TILTYARD_TOKEN"):
        cluster.application({"source": "any"})
    monkeypatch.setenv("TILTYARD_TOKEN", "short")
    with pytest.raises(BadInput, match="16 characters"):
        cluster.application({"source": "any"})
