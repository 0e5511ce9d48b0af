"""The client, against a server on loopback that misbehaves."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.toy_bundles import ladder_bundle, on_the_ladder, runtime_of
from tests.toy_games import JUMP, SIT
from tiltyard.monsters.runtime.runtime import Remote


@contextmanager
def answering(status, body, held):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            held.wait()
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body.encode())

    requests = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        held.set()
        server.shutdown()


def act(remote, ticks=1):
    runtime, state = runtime_of(ladder_bundle(), remote=remote), on_the_ladder(wind=0.9)
    boss, twin = runtime.begin(remote=True), runtime.begin()
    chosen = [runtime.act({boss: state, twin: state}) for _ in range(ticks)]
    return chosen[0].values(), runtime


@pytest.mark.parametrize(
    ("status", "body"),
    [(503, "Busy"), (200, "{"), (200, '{"actions": [1, 2]}'), (200, f'{{"actions": [{JUMP}]}}')],
)
def test_the_local_policy_stands_in_for_an_answer_that_cannot_be_used(status, body):
    (free := threading.Event()).set()
    with answering(status, body, free) as (url, _):
        (boss, twin), runtime = act(Remote(url, deadline_ms=60_000))
    assert (boss, runtime.fallbacks["remote"]) == (twin, 1)


def test_at_its_deadline_it_goes_on_and_does_not_ask_again_meanwhile():
    with answering(200, f'{{"actions": [{SIT}]}}', threading.Event()) as (url, requests):
        (boss, twin), runtime = act(remote := Remote(url, deadline_ms=5), ticks=10)
        assert (boss, runtime.fallbacks["remote"], len(requests) <= 1) == (twin, 10, True)
        assert remote.last_error == "it missed the deadline"
