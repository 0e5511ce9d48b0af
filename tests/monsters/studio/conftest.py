"""A studio with a trained ogre in its folder, and a page of it."""

import shutil
from contextlib import ExitStack

import pytest

from tests.browsers import chromium
from tests.studios import page_of, studio_in
from tests.toy_duels import ogre
from tiltyard.monsters.rules.signing import make_keys


@pytest.fixture(scope="package")
def browser():
    """Each test opens a tab in one window, which costs half as much as a window of its own."""
    with chromium() as launched:
        profile = launched.new_context(viewport={"width": 1280, "height": 900})
        profile.new_page()  # It keeps the window open.
        yield profile


@pytest.fixture
def studio(tmp_path):
    shutil.copytree(ogre(), folder := tmp_path / "studio")
    with studio_in(folder, make_keys(tmp_path / "designer")[0]) as studio:
        yield studio


@pytest.fixture
def visit(browser, studio):
    """Return a function that opens a view. Its first call opens the printed address."""
    with ExitStack() as closing:
        page = None

        def opened(place):
            nonlocal page
            if page:
                page.goto(f"{studio.origin}#{place}")
            else:
                page = closing.enter_context(page_of(browser, f"{studio.url}#{place}"))
                page.wait_for_url(lambda url: "token" not in url)  # It has been stored by then.
            return page

        yield opened
