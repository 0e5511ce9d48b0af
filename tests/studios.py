"""A real studio in this process, and a page of it in a browser."""

import asyncio
import json
import re
import threading
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

from tiltyard.monsters.studio import server

_REFUSED = re.compile(
    r"status of 40[01]|net::ERR_(CONNECTION|EMPTY)"
)  # The page shows these itself.


class Studio:
    def __init__(self, folder, url):
        """`url` is the address that it prints, and `origin` is that with no token."""
        self.folder, self.url, self.port = folder, url, urllib.parse.urlsplit(url).port
        self.origin, self.token = url.split("?token=")

    def request(self, route, body=None, **headers):
        """The status, and the answer."""
        headers = {
            "Content-Type": "application/json",
            "Authorization": f"token {self.token}",
        } | headers
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(self.origin + route, body, headers)) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def ask(self, route, **given):
        status, answer = self.request(f"api/{route}", json.dumps(given).encode())
        assert status == 200, answer
        return json.loads(answer)

    def refusal(self, route, **given):
        status, answer = self.request(f"api/{route}", json.dumps(given).encode())
        assert status == 400, answer
        return json.loads(answer)["error"]


@contextmanager
def studio_in(folder, key=None, port=0):
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    with server.listen(port) as endpoint:
        serving = server.serve(server.routes_for(folder, key and str(key)), endpoint, stop)
        studio = Studio(folder, endpoint.address)
        (thread := threading.Thread(target=loop.run_until_complete, args=[serving])).start()
        try:
            yield studio
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            loop.close()


@contextmanager
def page_of(browser, url):
    """Fails if the page raises, runs a user's text, or asks another host for anything."""
    page, complaints = browser.new_page(), []
    origin = url.partition("?")[0]
    page.set_default_timeout(90_000)
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("console", lambda said: _REFUSED.search(said.text) or complaints.append(said.text))
    page.on("request", lambda one: origin in one.url or complaints.append(one.url))
    try:
        page.goto(url)
        yield page
        assert (complaints, page.evaluate("window.ran")) == ([], None)
    finally:
        page.close()
