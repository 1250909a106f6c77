"""Ordinary files, and bad ones."""

import io
import itertools
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from aiem_jax.errors import AiemError
from aiem_jax.media import decoding, sources
from aiem_jax.media.video import Video, duration
from tests.videos import number_of, numbered, streamed, write_tone, write_video

B_FRAMES = {"bf": "3", "b_strategy": "0", "g": "8"}
X265 = {"x265-params": "log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"}


def read(source, every=0.25, size=40):
    with Video(source) as video:
        return [number_of(p) for p in video.frames(itertools.count(0, every), size)], video.end


def first_picture(path, size=None):
    with Video(path) as video:
        return next(video.frames([0], size))


def assert_twenty_frames_at_ten_a_second(path):
    assert read(path) == ([0, 2, 5, 7, 10, 12, 15, 17], pytest.approx(2))
    assert duration(path) == pytest.approx(2)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *[(f"b.{end}", {"options": B_FRAMES}) for end in ("mp4", "mov", "mkv", "avi", "ts", "flv")],
        ("bare.h264", {"options": B_FRAMES}),
        ("vp9.webm", {}),
        ("sound.mp4", {"audio": True}),
        ("sound.ts", {"audio": True}),
        ("xvid.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("mjpeg.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
        ("dvd.mpg", {"codec": "mpeg2video", "options": {"bf": "2"}}),
        ("ten bit.mp4", {"pix_fmt": "yuv420p10le"}),
        ("ten bit.mov", {"codec": "libx265", "pix_fmt": "yuv420p10le", "options": X265}),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("my holiday: day 1.mp4", {}),
        ("été à Zürich 100%d.mkv", {}),
        ("UPPER.MOV", {}),
        ("not\udce9unicode.mp4", {}),
    ],
)
def test_containers_codecs_and_names(tmp_path, name, settings):
    assert_twenty_frames_at_ten_a_second(write_video(tmp_path / name, **settings))


@pytest.mark.parametrize("name", ["12:30.mp4", "concat:a.mp4", "pipe:0.mp4", "-a.mp4"])
def test_a_relative_name_is_never_a_protocol(tmp_path, monkeypatch, name):
    write_video(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert_twenty_frames_at_ten_a_second(name)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le", "yuv444p"])
@pytest.mark.parametrize("color_range", [1, 2], ids=["limited", "full"])
def test_levels_survive_depth_and_range(tmp_path, pix_fmt, color_range):
    picture = np.zeros((32, 64, 3), np.uint8)
    picture[:, :32], picture[:, 32:] = 20, 235
    path = write_video(
        tmp_path / "a.mp4",
        [picture],
        pix_fmt=pix_fmt,
        prepare=lambda _, stream: setattr(stream.codec_context, "color_range", color_range),
    )
    for size in (None, 16):
        seen = first_picture(path, size).astype(int)
        assert np.abs(seen[:, 2] - 20).max() <= 2 and np.abs(seen[:, -2] - 235).max() <= 2


def test_hd_colours_use_the_matrix_that_the_file_names(tmp_path):
    red_in_bt709 = np.array([63, 102, 240], np.uint8)[:, None, None] * np.ones((32, 32), np.uint8)
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, width=32, height=32, pix_fmt="yuv444p")
        stream.codec_context.colorspace = 1
        container.mux(stream.encode(av.VideoFrame.from_ndarray(red_in_bt709, "yuv444p")))
        container.mux(stream.encode())
    assert first_picture(tmp_path / "a.mp4")[5, 5].tolist() == pytest.approx([255, 0, 0], abs=3)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_phone_rotation(tmp_path, turns, mirrored):
    upright = numbered(5)
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -turns)
    path = write_video(
        tmp_path / "a.mov",
        [stored] * 2,
        prepare=lambda _, stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    assert np.abs(first_picture(path).astype(int) - upright).mean() < 8
    assert number_of(first_picture(path, 40)) == 5


@pytest.mark.parametrize(("degrees", "shape"), [(0, (48, 120, 3)), (90, (120, 48, 3))])
def test_pixels_that_are_not_square(tmp_path, degrees, shape):
    def widen(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(degrees)

    assert first_picture(write_video(tmp_path / "a.mp4", 2, prepare=widen)).shape == shape


def test_shrinking_is_antialiased():
    lines = np.zeros((720, 1280, 3), np.uint8)
    lines[:, ::3] = 255
    assert np.abs(first_picture([(0, lines)], 112)[:, 2:-2].astype(int) - 85).max() <= 2


def test_resizing_is_close_to_pillows_bicubic_and_never_changes():
    picture = np.kron(numbered(341), np.ones((5, 5, 1), np.uint8))
    seen = first_picture([(0, picture)], 56).astype(int)
    theirs = np.asarray(Image.fromarray(picture).resize((56, 56), Image.Resampling.BICUBIC))
    assert np.abs(seen - theirs).mean() < 1.5
    assert seen.sum() == 1027028  # stored tokens depend on it


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "ts"])
def test_variable_frame_rate(tmp_path, suffix):
    times = [0, 0.1, 0.15, 1.2, 1.25, 1.3, 3.0, 3.1]
    numbers, end = read(write_video(tmp_path / f"a.{suffix}", 8, times=times), every=0.5)
    assert numbers == [0, 2, 2, 5, 5, 5, 6]
    assert 3.1 < end < 3.5


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_first_timestamp_far_from_zero(tmp_path, suffix):
    times = [5000 + index / 10 for index in range(20)]
    assert_twenty_frames_at_ten_a_second(write_video(tmp_path / f"a.{suffix}", times=times))


def test_frames_that_an_edit_list_hides_are_not_shown(tmp_path):
    times = [(index - 5) / 10 for index in range(25)]
    path = write_video(tmp_path / "a.mp4", 25, times=times)
    assert read(path, 0.5) == ([5, 10, 15, 20], pytest.approx(2))
    assert duration(path) == pytest.approx(2)


@pytest.mark.parametrize("format", ["matroska", "avi"])
def test_no_duration_in_the_header(tmp_path, format):
    (tmp_path / "a").write_bytes(streamed(format=format))
    assert_twenty_frames_at_ten_a_second(tmp_path / "a")


@pytest.mark.parametrize("claimed", [500.0, 9e6])
def test_a_wrong_duration_in_the_header(tmp_path, claimed):
    path = write_video(tmp_path / "a.mkv")
    true, false = (b"\x44\x89\x88" + struct.pack(">d", ms) for ms in (2000.0, claimed))
    assert true in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(true, false))
    assert_twenty_frames_at_ten_a_second(path)


def test_a_change_of_size_and_clock_midway(tmp_path):
    large = [numbered(number, 160, 120) for number in range(10, 20)]
    (tmp_path / "a.ts").write_bytes(streamed(10) + streamed(large))
    assert_twenty_frames_at_ten_a_second(tmp_path / "a.ts")
    with Video(tmp_path / "a.ts") as video:
        assert [p.shape[:2] for p in video.frames([0.9, 1], None)] == [(48, 80), (120, 160)]


def test_a_recording_that_starts_between_keyframes(tmp_path):
    data = streamed(30, options={"g": "10", "bf": "0", "sc_threshold": "0"})
    with av.open(io.BytesIO(data)) as container:
        starts = [packet.pos for packet in container.demux(video=0)]
    (tmp_path / "a.ts").write_bytes(data[starts[3] :])
    assert read(tmp_path / "a.ts", 0.5) == ([10, 15, 20, 25], pytest.approx(2))
    assert duration(tmp_path / "a.ts") == pytest.approx(2)


def add_cover(container, marked=True):
    cover = container.add_stream("mjpeg", 1, width=320, height=320, pix_fmt="yuvj420p")
    if marked:
        cover.disposition = av.stream.Disposition.attached_pic
    frame = av.VideoFrame.from_ndarray(numbered(999, 320, 320), "rgb24")
    return lambda: container.mux(cover.encode(frame) + cover.encode())


@pytest.mark.parametrize(("suffix", "marked"), [("mp4", True), ("mkv", False)])
def test_cover_art_is_not_the_video(tmp_path, suffix, marked):
    path = tmp_path / f"a.{suffix}"
    with av.open(str(write_video(tmp_path / "plain.mp4"))) as plain, av.open(str(path), "w") as out:
        write_cover = add_cover(out, marked)
        stream = out.add_stream_from_template(plain.streams.video[0])
        write_cover()
        for packet in filter(lambda packet: packet.size, plain.demux()):
            packet.stream = stream
            out.mux(packet)
    with av.open(str(path)) as container:
        assert len(container.streams.video) == 2
    assert_twenty_frames_at_ten_a_second(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_tags_that_are_not_utf8(tmp_path, suffix):
    def tag(container, stream):
        container.metadata["title"] = stream.metadata["title"] = "cafXXX"

    path = write_video(tmp_path / f"a.{suffix}", prepare=tag)
    assert b"cafXXX" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafXXX", b"caf\xe9\xff\xfe"))
    assert_twenty_frames_at_ten_a_second(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "avi", "ts"])
def test_a_one_frame_clip(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", [numbered(7)])
    numbers, end = read(path)
    assert numbers == [7]
    assert 0 < end == duration(path) <= 0.101


def test_a_file_object_is_read_again_and_left_open(tmp_path):
    with open(write_video(tmp_path / "a.mp4"), "rb") as file:
        with Video(file) as video:
            assert not video.live
            for _ in range(2):
                assert [number_of(p) for p in video.frames([0.3, 0.3, 1.9, 2], 40)] == [3, 3, 19]
        assert not file.closed


def test_end_is_unknown_until_it_is_reached(tmp_path):
    with Video(write_video(tmp_path / "a.mp4")) as video:
        assert len(list(video.frames([0, 1], 8))) == 2
        assert video.end is None


def test_times_must_increase(tmp_path):
    with Video(write_video(tmp_path / "a.mp4")) as video, pytest.raises(ValueError, match="incre"):
        list(video.frames([1, 0], 8))


def assert_refused(path, cause):
    for use in (duration, read):
        with pytest.raises(AiemError, match=cause) as raised:
            use(path)
        assert path.name in str(raised.value)


def test_missing_empty_and_foreign_files(tmp_path):
    assert_refused(tmp_path / "missing.mp4", "No such file")
    assert_refused(tmp_path, "directory")
    for name, data, cause in [
        ("empty.mp4", b"", "is empty"),
        ("page.mp4", b"<html>Not found</html>" * 99, "not a video"),
        ("notes.txt", b"Some notes.\n" * 999, "not a video"),
    ]:
        (tmp_path / name).write_bytes(data)
        assert_refused(tmp_path / name, cause)


@pytest.mark.parametrize("kept", [0.3, 0.6, 0.8])
@pytest.mark.parametrize(
    ("format", "flags"),
    [
        ("mp4", None),
        ("mp4", "faststart"),
        ("mp4", "frag_keyframe+empty_moov"),
        ("matroska", None),
        ("matroska", "piped"),
        ("avi", None),
        ("mpegts", None),
        ("flv", None),
    ],
)
def test_cut_off_files(tmp_path, format, flags, kept):
    noise = np.random.default_rng(0).integers(0, 256, (10, 64, 64, 3), np.uint8)
    settings = {"format": format, "options": {"preset": "ultrafast"}}
    path = tmp_path / "cut.bin"
    if flags == "piped":
        data = streamed(noise, **settings)
    else:
        muxing = {"movflags": flags} if flags else None
        data = write_video(path, noise, container_options=muxing, **settings).read_bytes()
    path.write_bytes(data[: int(len(data) * kept) | 1])
    assert_refused(path, "cut off")


def test_a_trailer_after_an_mp4_is_no_cut(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    path.write_bytes(path.read_bytes() + b"what a phone appends")
    assert_twenty_frames_at_ten_a_second(path)


@pytest.mark.parametrize("cover", [False, True])
def test_audio_only(tmp_path, cover):
    with av.open(str(tmp_path / "song.mp4"), "w") as container:
        sound = container.add_stream("aac", 48000)
        if cover:
            add_cover(container)()
        write_tone(container, sound, 0.3)
    assert_refused(tmp_path / "song.mp4", "only audio")


def test_damage_in_the_middle_is_reported_and_read_past(tmp_path, caplog):
    path = write_video(tmp_path / "a.mp4", options={"g": "5", "bf": "0"})
    with av.open(str(path)) as container:
        offset = [packet.pos for packet in container.demux()][7]
    data = bytearray(path.read_bytes())
    data[offset : offset + 8] = b"\xff" * 8
    path.write_bytes(data)
    assert read(path, 0.1)[0][10:] == list(range(10, 20))
    assert "a.mp4 has damaged frames" in caplog.text


def test_limits(tmp_path, monkeypatch):
    assert_refused(write_video(tmp_path / "gap.mkv", 3, times=[0, 1, 7200]), "limit is 1 hour")
    monkeypatch.setattr(decoding, "MAX_FILE_HOURS", 1)
    assert_refused(write_video(tmp_path / "long.webm", 3, times=[0, 2000, 4000]), "longer than")
    monkeypatch.setattr(sources, "MAX_PIXELS", 1000)
    assert_refused(write_video(tmp_path / "large.mp4", 2), "80 x 48: the limit")
