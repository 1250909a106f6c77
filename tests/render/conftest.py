"""A real browser, and what a person does on the page."""

import shutil

import pytest

from aiem_jax.data.annotations import read_annotations


class Tab:
    def __init__(self, page, downloads):
        self.page, self.downloads = page, downloads

    def open(self, path):
        self.page.goto(path.as_uri())
        self.position()

    def reload(self):
        self.page.reload()
        self.position()

    def position(self):
        self.page.wait_for_function("video.readyState >= 2 && !video.seeking")
        return self.page.evaluate("video.currentTime")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type(self, text):
        self.page.keyboard.insert_text(text)
        self.press("Enter")

    def text(self, selector):
        return self.page.locator(selector).inner_text()

    def _timeline(self):
        """Its left and top, and its pixels a second."""
        timeline = self.page.locator("#timeline")
        box = timeline.bounding_box()
        return box["x"], box["y"], box["width"] / float(timeline.get_attribute("aria-valuemax"))

    def seek(self, seconds):
        left, top, scale = self._timeline()
        self.page.mouse.click(left + seconds * scale, top + 10)

    def drag(self, number, side, seconds):
        """Moves an edge of the event with this number by so many seconds."""
        box = self.page.locator(f".edge.{side}").nth(number).bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + 10
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(x + seconds * self._timeline()[2], y, steps=3)
        self.page.mouse.up()

    def save(self):
        """The saved table, as training reads it."""
        with self.page.expect_download() as download:
            self.press("Control+s")
        self.table = self.downloads / download.value.suggested_filename
        download.value.save_as(self.table)
        return read_annotations(self.table, "train")[0]

    def saved_events(self, video="a"):
        return [(round(e.start, 2), round(e.end, 2), e.sentence) for e in self.save()[video].events]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def tab(browser, tmp_path):
    """With empty storage. A script's error, or a request for any address, fails the test."""
    problems, local = [], ("data:", "blob:", "file:")
    with browser.new_context() as context:
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("request", lambda to: to.url.startswith(local) or problems.append(to))
        yield Tab(context.new_page(), tmp_path / "downloads")
    assert problems == []
