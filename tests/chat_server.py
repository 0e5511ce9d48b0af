"""An OpenAI-compatible server on loopback, whose answers and troubles a test chooses."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def first_allowed(schema):
    """The first value that a schema allows."""
    if "const" in schema:
        return schema["const"]
    if options := schema.get("anyOf"):
        return first_allowed(options[0])
    if "properties" in schema:
        return {name: first_allowed(one) for name, one in schema["properties"].items()}
    return schema.get("enum", ["Because."])[0]


def obeying(request):
    return json.dumps(first_allowed(request["response_format"]["json_schema"]["schema"]))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
        trouble = server.troubles.pop(0) if server.troubles else None
        if trouble == "silence":
            server.closing.wait()
            return
        text, reason = server.answer(request), "stop"
        if trouble == "length":
            text, reason = text[:5], "length"
        body = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": reason}]})
        self.send_response(trouble if isinstance(trouble, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "7")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body.encode()[: 20 if trouble == "torn" else None])

    def log_message(self, *_):
        pass


@contextmanager
def chat_server(answer=obeying, troubles=()):
    """A trouble is a status, `silence`, `torn` or `length`. Each spoils one request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.troubles, server.requests = answer, list(troubles), []
        server.closing, server.url = threading.Event(), f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
