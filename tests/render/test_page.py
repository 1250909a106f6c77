"""The page and its preview."""

import base64
import io
import itertools
import re

import av
import numpy as np
import pytest
from PIL import Image

from aiem_jax.data.annotations import AnnotatedVideo, read_annotations
from aiem_jax.events import Event
from aiem_jax.media.video import Video, duration
from aiem_jax.platform.outputs import Guard
from aiem_jax.render import preview
from aiem_jax.render.destinations import Source
from aiem_jax.render.output import Options, Output
from aiem_jax.render.preview import Preview
from tests.videos import number_of, numbered, write_video

MARKUP = "\"'></script></title><script>window.ran = 1</script><img src=x onerror=ran=1> $video -->"
EVENTS = [Event(4, 7, MARKUP, 0.5, (MARKUP, "b")), Event(0, 2, "first"), Event(5, 8, "overlapping")]
REFERENCES = [AnnotatedVideo("a", 10, (Event(0, 1, MARKUP), Event(9, 10.01, "not found")))]


def make_preview(source):
    with Video(source) as video, Preview(video) as made:
        list(video.frames(itertools.count(), 8))
        return made.finish(video.end).read_bytes()


@pytest.mark.parametrize("live", [False, True])
def test_the_preview_is_small_upright_and_in_time(tmp_path, live):
    pictures = [numbered(number, 1000, 300) for number in range(6)]
    source = list(zip(np.arange(6) / 2 + 99, pictures, strict=True))
    if not live:
        source = write_video(
            tmp_path / "a.mov",
            map(np.rot90, pictures),
            fps=2,
            options={"preset": "ultrafast"},
            prepare=lambda _, stream: stream.set_display_rotation(-90),
        )
    with Video(io.BytesIO(make_preview(source))) as video:
        seen = list(video.frames(itertools.count(0.25, 0.5), None))
    assert [number_of(picture) for picture in seen] == list(range(6))
    assert seen[0].shape == (192, 640, 3) and video.end == pytest.approx(3, abs=0.01)
    assert seen[0][10, 10].tolist() == pytest.approx([200, 40, 40], abs=8)


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_the_preview_has_the_sound(tmp_path, suffix):
    webm = make_preview(write_video(tmp_path / f"a.{suffix}", audio=True))
    with av.open(io.BytesIO(webm)) as container:
        samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    assert samples.shape[1] == pytest.approx(2 * 48000, rel=0.05) and samples.std() > 0.05


@pytest.mark.parametrize("live", [False, True])
def test_the_preview_drops_frames_to_stay_under_its_limit(tmp_path, monkeypatch, live):
    noise = np.random.default_rng(0).integers(0, 256, (150, 48, 48, 3), np.uint8)
    path = write_video(tmp_path / "a.mp4", noise, options={"preset": "ultrafast"})
    source = list(zip(np.arange(150) / 10, noise, strict=True)) if live else path
    assert len(make_preview(source)) > 100_000
    monkeypatch.setattr(preview, "MAX_BYTES", 50_000)
    (tmp_path / "b.webm").write_bytes(make_preview(source))
    assert (tmp_path / "b.webm").stat().st_size < 50_000
    assert duration(tmp_path / "b.webm") == pytest.approx(15, abs=0.01)


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    """Made from a file that no browser plays."""
    folder = tmp_path_factory.mktemp("page")
    path = write_video(folder / "<script>ran=1 -->\n\n.ts", 100, codec="mpeg2video", audio=True)

    def caption(video):
        list(video.frames(itertools.count(), 8))
        yield from EVENTS

    options = Options("html", Guard("caption"), show_phrases=True)
    with Output(options, str(folder / "page.html"), []) as output, Video(path) as video:
        output.write(Source(str(path), "a", "a"), video, caption(video), REFERENCES)
    return folder / "page.html"


def test_text_stays_text_and_thumbnails_show_the_middles(page_file):
    text = page_file.read_text()
    assert text.count("<script") == 3 and "<img src=x" not in text
    jpegs = re.findall(r"data:image/jpeg;base64,([^\"]+)", text)
    pictures = [np.asarray(Image.open(io.BytesIO(base64.b64decode(jpeg)))) for jpeg in jpegs]
    numbers = [number_of(picture) for picture in pictures]
    assert numbers == pytest.approx([5, 10, 55, 65, 95], abs=1)
    (video,) = read_annotations(page_file, "val")[0].values()
    assert [event.sentence for event in video.events] == ["first", MARKUP, "overlapping"]


def test_a_page_of_an_earlier_release_is_read(tmp_path):
    (tmp_path / "old.html").write_text(
        '<!doctype html>\n<h1>a&amp;b.mp4</h1>\n<p>0:10</p>\n<p class="maker">captioned by aiem-jax'
        '</p><div class="bar colour-0" data-start="1.000" data-end="2.500"><span>x &lt; y</span>'
    )
    assert read_annotations(tmp_path / "old.html", "val")[0]["a&b"].events == (
        Event(1, 2.5, "x < y"),
    )


@pytest.mark.slow
def test_in_a_browser(page_file, tab):
    tab.open(page_file)
    page = tab.page
    assert tab.position() == 0 and page.evaluate("video.duration") == pytest.approx(10, abs=0.1)
    assert page.title() == "<script>ran=1 --> .ts"
    assert page.locator(".sentence").all_inner_texts() == ["first", MARKUP, "overlapping"]
    assert page.locator(".phrases li").all_inner_texts() == [MARKUP, "b"]
    assert "tIoU 0.50" in page.locator(".card").first.inner_text()
    assert "not found" in page.locator(".card.missed").inner_text()
    page.wait_for_function("[...document.images].filter((i) => i.naturalWidth == 80).length == 4")

    tab.seek(7.55)
    assert tab.position() == pytest.approx(7.55, abs=0.02)
    assert page.locator("#now").inner_text() == "overlapping"
    pixels = page.evaluate("""() => {
        const context = new OffscreenCanvas(80, 48).getContext("2d");
        context.drawImage(video, 0, 0);
        return [...context.getImageData(0, 0, 80, 48).data];
    }""")
    assert number_of(np.reshape(pixels, (48, 80, 4))) == 75

    page.locator(".card").nth(1).click()
    assert tab.position() == 4 and page.locator("#now").inner_text() == MARKUP
    tab.press("Home")
    assert tab.position() == 0
    tab.press("Space")
    page.wait_for_function("video.currentTime > 0.3")
    assert page.evaluate("window.ran") is None
