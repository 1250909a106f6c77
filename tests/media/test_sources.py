"""Pipes, URLs and frames from Python. Every server here is the test's own, on loopback."""

import functools
import http.server
import itertools
import os
import re
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from aiem_jax.errors import AiemError
from aiem_jax.media.sources import name_of, stem_of
from aiem_jax.media.video import StalledError, Video
from tests.videos import number_of, numbered, streamed, write_video


def numbers(video, times=None):
    return (number_of(p) for p in video.frames(times or itertools.count(0, 0.5), 40))


@contextmanager
def pipe(data, ends=True):
    """The reading end of a pipe that holds the data. Unless it ends, it then stalls."""
    reading, writing = os.pipe()
    with open(reading, "rb") as reader, open(writing, "wb", buffering=0) as writer:
        writer.write(data)
        if ends:
            writer.close()
        yield reader


@contextmanager
def web_server(folder):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@contextmanager
def stalling(kind):
    """A source that gives 4 s of video, and then nothing."""
    released = threading.Event()

    def generate():
        yield from ((index / 10, numbered(index)) for index in range(40))
        released.wait()

    def serve(server):
        with server.accept()[0] as connection:
            connection.sendall(streamed(40))
            released.wait()

    try:
        if kind == "python":
            yield generate()
        elif kind == "pipe":
            with pipe(streamed(40), ends=False) as reader:
                yield reader
        else:
            with socket.create_server(("127.0.0.1", 0)) as server:
                threading.Thread(target=serve, args=[server], daemon=True).start()
                yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
    finally:
        released.set()


@pytest.mark.parametrize("format", ["mpegts", "matroska", "flv", "nut", "h264"])
def test_a_pipe_gives_the_same_pictures_as_a_file(tmp_path, format):
    (tmp_path / "a").write_bytes(data := streamed(format=format))
    with pipe(data) as reader, Video(reader) as live, Video(tmp_path / "a") as file:
        assert live.live and not file.live
        pictures = [list(video.frames(itertools.count(0, 0.3), 24)) for video in (live, file)]
        assert len(pictures[0]) == 7 and np.array_equal(*pictures)
        assert live.end == file.end == pytest.approx(2)
        with pytest.raises(AiemError, match="only once"):
            next(live.frames([0], 8))


def test_a_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "camera")
    threading.Thread(target=path.write_bytes, args=[streamed()], daemon=True).start()
    with Video(path) as video:
        assert video.live and list(numbers(video)) == [0, 5, 10, 15]


def test_an_mp4_whose_index_comes_last_cannot_be_piped(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (20, 128, 128, 3), np.uint8)
    path = write_video(tmp_path / "a.mp4", noise, options={"preset": "ultrafast"})
    with (
        subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat,
        pytest.raises(AiemError, match="give it as a file"),
        Video(cat.stdout) as video,
    ):
        list(numbers(video))


def test_an_empty_pipe():
    with pipe(b"") as reader, pytest.raises(AiemError, match="the stream is empty"):
        Video(reader)


def test_urls(tmp_path):
    write_video(tmp_path / "a.mp4", container_options={"movflags": "faststart"})
    write_video(tmp_path / "list.m3u8", format="hls")
    with web_server(tmp_path) as (url, _):
        for name in ("a.mp4", "list.m3u8"):
            with Video(f"{url}/{name}") as video:
                assert list(numbers(video)) == [0, 5, 10, 15]
        with pytest.raises(AiemError, match=r"127\.0\.0\.1.* cannot be read: .*404"):
            Video(f"{url}/gone.mp4")


def test_cameras_of_one_host_get_ids_of_their_own():
    first, second = (f"rtsp://admin:p@ss@camera.invalid:554/cam?channel={n}" for n in (1, 2))
    assert re.fullmatch(r"camera-invalid-554-\w{6}", stem_of(first))
    assert stem_of(first) != stem_of(second) and name_of(first) != name_of(second)
    assert stem_of(first + "#id=door") == "door"


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("http://bob:SECRET@{}/SECRET.mp4?key=SECRET", "404"),
        ("http://{}/user=admin&password=SECRET&channel=1#id=door", "404"),
        ("http://{}/a?key=x@SECRET", "404"),
        ("http://bob:pa/SECRET@{}/a", "write / as %2F"),
        ("rtsp://bob:pa#SECRET@{}/a", "names no host"),
        ("rstp://bob:SECRET@{}/a", "a URL must start with"),
        ("rtsp:/bob:SECRET@{}/a", "a URL must start with"),
        ("rtsp//{}/SECRET", "a URL must start with"),
        (" http://{}/SECRET", "a URL must start with"),
        ("bob:SECRET@{}/a", "a URL must start with"),
        ("{}/SECRET", "a URL must start with"),
    ],
)
def test_no_error_in_the_chain_holds_a_secret(tmp_path, form, cause):
    with web_server(tmp_path) as (url, _), pytest.raises(AiemError, match=cause) as raised:
        Video(source := form.format(url.removeprefix("http://")))
    error = raised.value
    while error:
        assert "SECRET" not in f"{error} {error!r} {getattr(error, 'filename', '')}"
        error = error.__cause__ or error.__context__
    assert "SECRET" not in stem_of(source)


def test_file_urls_and_files_that_look_like_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_video(tmp_path / "at 10:30 @home?v=1.mp4")
    for source in (path.as_uri(), path.name):
        with Video(source) as video:
            assert not video.live and list(numbers(video)) == [0, 5, 10, 15]
        assert stem_of(source) == path.stem


HLS = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
CONCAT = "ffconcat version 1.0\nfile '{}'\n"


@pytest.mark.parametrize(
    ("name", "text"), [("a.m3u8", HLS), ("a.mp4", HLS), ("a.mp4", CONCAT), ("a.ffconcat", CONCAT)]
)
def test_a_local_playlist_fetches_nothing(tmp_path, name, text):
    write_video(tmp_path / "part.ts")
    with web_server(tmp_path) as (url, requests):
        for entry in (f"{url}/part.ts", "part.ts"):
            (tmp_path / name).write_text(text.format(entry))
            with pytest.raises(AiemError, match=f"{name} .*not a video"):
                Video(tmp_path / name)
            with pipe(text.format(entry).encode()) as reader, pytest.raises(AiemError):
                Video(reader)
    assert requests == []


@pytest.mark.parametrize("kind", ["pipe", "url", "python"])
def test_a_stall_times_out_after_giving_what_came(kind):
    seen = []
    with (
        stalling(kind) as source,
        Video(source, timeout=0.7) as video,
        pytest.raises(StalledError) as raised,
    ):
        seen.extend(numbers(video))
    assert seen == [0, 5, 10, 15, 20, 25, 30, 35]
    assert str(raised.value) == f"{video.name} stalled: no video came for 0.7 s"


def test_a_source_that_never_starts_times_out():
    with pipe(b"", ends=False) as reader, pytest.raises(StalledError):
        Video(reader, timeout=0.1)


@pytest.mark.parametrize("kind", ["pipe", "url", "python"])
def test_ctrl_c_interrupts_a_blocked_read(kind):
    with stalling(kind) as source, Video(source) as video, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        list(numbers(video))


def test_python_frames_are_pulled_only_when_needed_and_may_share_a_buffer():
    pulled, buffer = [], numbered(0)

    def camera():
        for index in range(20):
            pulled.append(index)
            buffer[:] = numbered(index)
            yield 1.7e9 + index / 10, buffer

    with Video(camera()) as video:
        seen = [(number, pulled[-1]) for number in numbers(video, [0, 0.5, 0.75, 1.95, 2])]
    assert seen == [(0, 0), (5, 5), (7, 8), (19, 19)]
    assert video.end == pytest.approx(2)


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([], "is empty"),
        ([numbered(0)], "pairs"),
        ([(0, numbered(0) / 255)], "not float64"),
        ([(0, numbered(0)[..., 0])], r"not uint8 \[48, 80\]"),
        ([(float("nan"), numbered(0))], "nan"),
        ([(1, numbered(0)), (0.5, numbered(0))], "back in time"),
        ([(0, numbered(0)), (1e9, numbered(0))], "limit"),
    ],
)
def test_bad_python_frames(pairs, cause):
    with Video(pairs) as video, pytest.raises(AiemError, match=cause):
        list(numbers(video))


def test_a_generators_own_error_reaches_the_caller():
    with Video(1 / 0 for _ in range(1)) as video, pytest.raises(ZeroDivisionError):
        list(numbers(video))
