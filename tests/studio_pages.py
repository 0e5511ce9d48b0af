"""What the tests of the studio's views do in a browser."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=90_000)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drag(page, entity, pixels):
    box = page.locator(f"[data-entity='{entity}'] .body").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + pixels, y, steps=3)
    page.mouse.up()


def hurry(page):
    """Make the page's timers run 20 times as fast, so that no test waits for a poll."""
    quick = "{ const wait = setTimeout; setTimeout = (work, ms) => wait(work, ms / 20); }"
    page.add_init_script(quick)
    page.reload()
    return page


def overflowing(page, selector):
    """Return the text of those elements that have more in them than they are wide."""
    script = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.innerText)"
    return page.locator(selector).evaluate_all(script)
