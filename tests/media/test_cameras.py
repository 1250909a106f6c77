"""Cameras that drop, and recordings that end. Every server here is the test's own, on loopback."""

import gc
import itertools
import re
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

import av
import pytest

from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import cameras, waiting
from aiem_jax.media.cameras import timed_events
from aiem_jax.media.video import Video
from tests.media.test_sources import pipe, web_server
from tests.videos import number_of, numbered, streamed, write_video

OK = b"HTTP/1.1 200 OK\r\n"
AT_ONCE = {"tune": "zerolatency", "g": "5"}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(cameras, "PAUSES", (0.01,))


def clip(first, count=20, **settings):
    return streamed(map(numbered, range(first, first + count)), options=AT_ONCE, **settings)


@contextmanager
def serving(replies, scheme="http"):
    """A reply for each connection: its bytes, and "close", "reset" or "stall". Then it refuses."""
    done = threading.Event()

    def answer(connection, data, ending):
        with connection, suppress(OSError):
            if scheme == "http":
                connection.recv(65536)
            connection.sendall(data)
            if ending == "stall":
                done.wait()
            elif ending == "reset":
                time.sleep(0.1)  # a reset discards what has not been read
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def serve(server):
        with server, suppress(OSError):
            for reply in replies:
                threading.Thread(target=answer, args=[server.accept()[0], *reply]).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=[server], daemon=True).start()
        try:
            yield f"{scheme}://127.0.0.1:{server.getsockname()[1]}"
        finally:
            done.set()
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)


def name_each_second(video):
    for second, picture in enumerate(video.frames(itertools.count(), 40)):
        yield Event(second, second + 1, str(number_of(picture)))


def events(source, most=None, timeout=5, reconnect=True):
    with (
        Video(source, timeout) as video,
        closing(timed_events(video, name_each_second, reconnect)) as found,
    ):
        return list(itertools.islice(found, most))


def numbers(found):
    return [int(event.sentence) for event in found]


@pytest.mark.parametrize("scheme", ["http", "tcp"])
def test_a_camera_that_is_cut_ten_times(scheme, caplog):
    head = OK + b"\r\n" if scheme == "http" else b""
    endings = ["close", "reset", "stall", *["close", "reset"] * 4]
    replies = [(head + clip(20 * index), ending) for index, ending in enumerate(endings)]
    replies[5:5] = [(b"", "close"), (b"HTTP/1.1 503 Booting\r\n\r\n", "close")] * 5
    began = datetime.now(UTC)
    with serving(replies, scheme) as url:
        found = events(url, most=22, timeout=1)
    assert numbers(found) == list(range(0, 220, 10))
    assert all(a.end <= b.start for a, b in itertools.pairwise(found))
    gaps = re.findall(r"gap from ([\d.]+) to ([\d.]+) s", caplog.text)
    assert [float(to) for _, to in gaps] == pytest.approx([e.start for e in found[2::2]], abs=0.06)
    assert found[6].start - found[5].end > 0.5  # the stall is on the clock
    assert all(began <= event.wall_clock for event in found)
    assert (found[6].wall_clock - found[4].wall_clock).total_seconds() >= 1


def test_connections_leave_nothing_behind():
    def held():
        kinds = (Video, av.container.InputContainer, av.VideoFrame, av.Packet)
        return sum(type(thing) in kinds for thing in gc.get_objects())

    endings = itertools.cycle(["close"] * 9 + ["reset"])
    replies = [(clip(index), next(endings)) for index in range(31)]
    gc.disable()  # the command line makes full collections rare
    try:
        with serving(replies, "tcp") as url, Video(url) as video:
            found = timed_events(video, name_each_second, True)
            early, late = (held() for _ in itertools.islice(found, 20, 61, 40))
    finally:
        gc.enable()
    assert late <= early + 30  # packets that are read ahead come and go


def chunked(data):
    return OK + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(data), data)


@pytest.mark.parametrize("connections", [1, 5])
@pytest.mark.parametrize("format", ["mpegts", "matroska", "flv"])
@pytest.mark.parametrize(
    "reply",
    [
        lambda data: OK + b"\r\n" + data,
        lambda data: OK + b"Connection: close\r\n\r\n" + data,
        lambda data: OK + b"Content-Length: %d\r\n\r\n" % len(data) + data,
        chunked,
    ],
)
def test_a_recording_ends_and_is_captioned_once(reply, format, connections):
    with serving([(reply(clip(0, format=format)), "close")] * connections) as url:
        assert numbers(events(url, most=9)) == [0, 10]


def test_a_long_recording_is_not_fetched_again():
    replies = [(OK + b"\r\n" + clip(first, 70, fps=1), "close") for first in (0, 100)]
    with serving(replies) as url:
        assert numbers(events(url, most=99)) == list(range(70))


def test_a_recording_that_broke_off_goes_on_where_it_was():
    replies = [(clip(0, 20), "reset"), (clip(0, 40), "close"), (clip(0, 40), "close")]
    with serving([(OK + b"\r\n" + data, ending) for data, ending in replies]) as url:
        assert numbers(events(url, most=9)) == [0, 10, 20, 30]


def test_a_download_that_stops_short_of_its_size_is_an_error():
    reply = OK + b"Content-Length: 999999\r\n\r\n" + clip(0)
    with serving([(reply, "close")] * 3) as url, pytest.raises(AiemError, match="cannot be read"):
        events(url, most=9)


def test_a_camera_that_gives_no_picture_at_first_is_an_error():
    with serving([(b"", "stall")] * 3, "tcp") as url, pytest.raises(AiemError, match="stalled"):
        events(url, timeout=0.2)


def test_reconnecting_can_be_turned_off():
    with serving([(clip(0), "close"), (clip(20), "close")], "tcp") as url:
        assert numbers(events(url, reconnect=False)) == [0, 10]


def test_a_camera_that_sends_mp4_fragments_is_no_recording():
    muxing = {"format": "mp4", "container_options": {"movflags": "frag_keyframe+empty_moov"}}
    with serving([(chunked(clip(first, **muxing)), "close") for first in (0, 20)]) as url:
        assert numbers(events(url, most=4)) == [0, 10, 20, 30]


def test_those_who_watch_a_video_see_every_connection():
    seen = []
    with serving([(clip(0), "close"), (clip(20), "close")], "tcp") as url, Video(url) as video:
        video.on_frame = lambda seconds, *_: seen.append(seconds)
        *_, last = itertools.islice(timed_events(video, name_each_second, True), 4)
    assert len(seen) == 31 and seen == sorted(seen)
    assert seen[-1] == pytest.approx(last.start) == video.position and video.end is None


def test_only_live_sources_have_a_wall_clock(tmp_path):
    write_video(tmp_path / "a.mkv")
    write_video(tmp_path / "list.m3u8", format="hls")
    with web_server(tmp_path) as (url, _):
        for source in (tmp_path / "a.mkv", f"{url}/a.mkv", f"{url}/list.m3u8"):
            assert [event.wall_clock for event in events(source)] == [None, None]
    with pipe(streamed()) as reader:
        for source in (reader, [(0, numbered(0))]):
            assert events(source)[0].wall_clock.tzinfo


def test_the_wall_clock_follows_a_camera_whose_clock_drifts():
    clock = waiting.WallClock()
    for second in range(0, 86400, 10):
        clock.note(second, 1.8e9 + second * 1.001)
    for second in (0, 40000, 86000):
        assert clock.at(second).timestamp() == pytest.approx(1.8e9 + second * 1.001, abs=0.51)


def test_reading_ahead_is_bounded(monkeypatch):
    monkeypatch.setattr(waiting, "MAX_BYTES_AHEAD", 10_000)
    fetched = []
    packets = (fetched.append(index) or av.Packet(4000) for index in range(12))
    watchdog = waiting.Watchdog("camera", 5)
    assert max(len(fetched) - used for used, _ in enumerate(watchdog.ahead(packets))) <= 3
    watchdog.finish(lambda: None)
