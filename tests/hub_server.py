"""A loopback server with the routes of the Hugging Face Hub that loading a data set calls."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")


class Hub(ThreadingHTTPServer):
    """One repository, whose commits each map paths to bytes."""

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.commits, self.branches = name, {}, {}
        self.url = f"http://127.0.0.1:{self.server_port}"

    def push(self, files, branch="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        return commit


@contextmanager
def serving_hub(name):
    with Hub(name) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def _entries(files):
    folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
    entries = {path: {"type": "directory", "oid": "0" * 40} for path in folders}
    for path, content in files.items():
        oid = hashlib.sha1(content).hexdigest()
        entries[path] = {"type": "file", "oid": oid, "size": len(content)}
    return {path: entry | {"path": path} for path, entry in sorted(entries.items())}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, address = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        match = _API.fullmatch(address.path) or _FILE.fullmatch(address.path)
        if not match or match[1] != hub.name:
            return self._send(404, {"X-Error-Code": "RepoNotFound"})
        route, revision, path = match[2], unquote(match[3] or "main"), unquote(match[4] or "")
        if (commit := hub.branches.get(revision, revision)) not in hub.commits:
            return self._send(404, {"X-Error-Code": "RevisionNotFound"})
        files, headers = hub.commits[commit], {"X-Repo-Commit": commit}
        entries = _entries(files)
        if path and path not in entries:
            return self._send(404, headers | {"X-Error-Code": "EntryNotFound"})
        if route == "resolve":
            return self._send(200, headers | {"ETag": f'"{entries[path]["oid"]}"'}, files[path])
        if route == "tree":
            is_deep = "recursive=true" in address.query.lower()
            below = re.escape(f"{path}/" if path else "") + (".+" if is_deep else "[^/]+")
            answer = [entries[name] for name in entries if re.fullmatch(below, name)]
        elif route == "paths-info":
            answer = [entries[name] for name in parse_qs(body)["paths"] if name in entries]
        else:
            siblings = [{"rfilename": name} for name in files]
            answer = {"id": hub.name, "sha": commit, "siblings": siblings}
        return self._send(200, {"Content-Type": "application/json"}, json.dumps(answer).encode())

    do_HEAD = do_POST = do_GET  # noqa: N815

    def _send(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
