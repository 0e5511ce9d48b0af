"""A studio with a trained ogre in its folder, and a page of it."""

import shutil

import pytest

from tests.studios import page_of, studio_in
from tests.toy_duels import ogre
from tiltyard.envs.game.rules.signing import make_keys


@pytest.fixture
def studio(tmp_path):
    shutil.copytree(ogre(), folder := tmp_path / "studio")
    with studio_in(folder, make_keys(tmp_path / "designer")[0]) as studio:
        yield studio


@pytest.fixture
def visit(browser, studio):
    with page_of(browser, studio.url) as page:
        page.wait_for_url(lambda url: "token" not in url)  # It has been stored by then.

        def opened(place):
            page.goto(f"{studio.origin}#{place}")
            return page

        yield opened
