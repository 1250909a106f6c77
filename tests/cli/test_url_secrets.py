"""No command shows or stores a URL's secret, wherever the URL is given."""

from contextlib import suppress
from pathlib import Path

import pytest

import aiem_jax
from aiem_jax.cli import caption
from aiem_jax.cli.main import main
from tests.fake_captioner import FakeCaptioner
from tests.media.test_sources import web_server
from tests.videos import write_video


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address, with a password, of a server that has SECRET.mp4."""
    monkeypatch.setitem(vars(aiem_jax), "Captioner", FakeCaptioner)
    monkeypatch.chdir(tmp_path)
    write_video("SECRET.mp4", container_options={"movflags": "faststart"})
    with web_server(tmp_path) as (url, _):
        yield url.replace("//", "//bob:SECRET@")


@pytest.mark.parametrize("format", caption.FORMATS)
def test_outputs_and_their_names(server, capsys, format):
    good = [f"{server}/SECRET.mp4?key=SECRET&channel={number}" for number in (1, 2)]
    bad = [f"{server}/gone/SECRET", server.replace("http", "htp")]
    assert main(["caption", "fake", *bad, *good, "--format", format, "-o", "out/"]) == 1
    said = "".join(capsys.readouterr())
    written = [f"{path} {path.read_text()}" for path in Path("out").iterdir()]
    assert len(written) == 2 and "2 of 4 videos failed" in said
    assert not [text for text in (said, *written) if "SECRET" in text]


@pytest.mark.parametrize(
    "command",
    [
        "URL",
        "caption URL a.mp4",
        "caption fake a.mp4 -o a.json URL",
        "caption fake a.mp4 -o URL --format json",
        "caption fake a.mp4 --format html --references=URL",
        "frames a.mp4 --out f URL",
        "score URL URL",
    ],
)
@pytest.mark.parametrize("start", ["http://", "http:/"])
def test_a_url_in_the_wrong_place(server, capsys, command, start):
    with suppress(SystemExit):
        main(command.replace("URL", server.replace("http://", start) + "/SECRET").split())
    said = capsys.readouterr().err
    assert "error" in said and "SECRET" not in said


def test_a_file_url_names_its_file(server, capsys):
    path = write_video(Path("a b.mp4").absolute())
    assert main(["caption", "fake", path.as_uri(), "--format", "csv"]) == 0
    assert "\na b.mp4," in capsys.readouterr().out
