"""Videos that a plain decode would misread: late, raw, HDR, interlaced, unfinished, or pictures."""

import io
import itertools
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from aiem_jax.errors import AiemError
from aiem_jax.media import contents
from aiem_jax.media.library import find_videos
from aiem_jax.media.video import Video, duration, scan
from tests.media.test_video import X265, assert_refused, first_picture, read
from tests.videos import number_of, numbered, streamed, write_frames, write_video


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "webm", "ts", "flv"])
def test_a_picture_that_starts_after_its_sound(tmp_path, suffix):
    times = [1.5 + index / 10 for index in range(20)]
    path = write_video(tmp_path / f"a.{suffix}", times=times, audio=True)
    with Video(path) as video:
        numbers = [number_of(p) for p in video.frames(itertools.count(0.06, 0.5), 40)]
    assert numbers == [0, 0, 0, 0, 5, 10, 15]
    assert scan(path) == (pytest.approx(3.5, abs=0.11), ["late"])


NO_TIMING = {**X265, "x265-params": X265["x265-params"] + ":vui-timing-info=0"}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cam.hevc", {"codec": "libx265", "options": NO_TIMING}),
        ("cam.mjpeg", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
        ("cam.bin", {"codec": "png", "pix_fmt": "rgb24", "format": "image2pipe"}),
    ],
)
def test_a_raw_stream_needs_its_rate(tmp_path, name, settings):
    path = write_video(tmp_path / name, fps=5, **settings)
    assert_refused(path, "no frame rate: give --fps")
    for source in (path, io.BytesIO(path.read_bytes())):
        with Video(source, fps=5) as video:
            assert [number_of(p) for p in video.frames(itertools.count(0), 40)] == [0, 5, 10, 15]
            assert video.end == pytest.approx(4)


def test_a_rate_replaces_a_raw_streams_own_and_leaves_other_videos_alone(tmp_path):
    for name, end in (("a.h264", 4), ("a.mp4", 2)):
        with Video(write_video(tmp_path / name), fps=5) as video:
            assert duration(video.source) == pytest.approx(end)


COLOURS = np.array([[0, 191, 0], [191, 0, 0], [0, 0, 191], [100, 100, 100], [200, 150, 120]])
BT709_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
)
LUMA = np.array([0.2627, 0.678, 0.0593])


def write_hdr(path, colours, transfer):
    """Bars of SDR colours as BT.2100 stores them, with white at 203 nits."""
    nits = 203 * (colours / 255) ** 2.4 @ BT709_TO_BT2020.T
    if transfer == "pq":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ LUMA / 1000)[:, None] ** (-0.2 / 1.2)
        high = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)
    y = signal @ LUMA
    planes = [
        64 + 876 * y,
        512 + 896 * (signal[:, 2] - y) / 1.8814,
        512 + 896 * (signal[:, 0] - y) / 1.4746,
    ]
    frame = av.VideoFrame(32 * len(colours), 32, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(np.tile(values.round().astype("u2").repeat(32), (32, 1)))
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", 10, width=frame.width, height=32, options={"crf": "1"}
        )
        stream.pix_fmt, codec = "yuv420p10le", stream.codec_context
        codec.colorspace, codec.color_primaries = 9, 9
        codec.color_trc = {"pq": 16, "hlg": 18}[transfer]
        frame.colorspace = 9
        container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize("size", [None, 80])
@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_hdr_comes_out_in_the_colours_of_sdr(tmp_path, transfer, size):
    path = write_hdr(tmp_path / "a.mov", COLOURS, transfer)
    row = first_picture(path, size)[10].astype(int)
    assert np.abs(row[len(row) // 10 :: len(row) // 5] - COLOURS).max() <= (
        22 if transfer == "pq" else 30
    )
    assert scan(path)[1] == ["hdr"]


def test_hdr_highlights_are_rolled_off_and_not_clipped(tmp_path):
    greys = np.array([30, 191, 255, 330, 480])[:, None] * np.ones(3)
    levels = first_picture(write_hdr(tmp_path / "a.mov", greys, "pq"))[10, 16::32, 1].astype(int)
    assert levels[:2] == pytest.approx([30, 191], abs=3) and (np.diff(levels) > 5).all()


def test_interlaced_video_shows_one_moment(tmp_path):
    woven = [numbered(2 * number) for number in range(4)]
    for number, picture in enumerate(woven):
        picture[1::2] = numbered(1023 - number)[1::2]
    options = {"flags": "+ildct+ilme", "crf": "1"}
    path = write_video(tmp_path / "a.mp4", woven, options=options, pix_fmt="yuv422p")
    assert read(path, 0.1)[0] == [0, 2, 4, 6] and scan(path)[1] == ["interlaced"]
    stripes = first_picture(path)[30:].astype(int)
    assert stripes.shape == (18, 80, 3) and np.abs(np.diff(stripes, axis=0)).max() < 20


FORMATS = {
    "faststart.mp4": {"container_options": {"movflags": "faststart"}},
    "fragments.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    **{f"a.{suffix}": {} for suffix in ("mkv", "avi", "ts", "m2ts", "flv")},
    "a.mpg": {"codec": "mpeg2video"},
    "a.wmv": {"codec": "wmv2"},
    "a.ogv": {"codec": "libvpx"},
}


@pytest.fixture(scope="module", params=FORMATS)
def whole(request, tmp_path_factory):
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 64, 3), np.uint8)
    settings = FORMATS[request.param]
    options = {"g": "5"} | ({} if "codec" in settings else {"preset": "ultrafast"})
    path = write_video(
        tmp_path_factory.mktemp("whole") / request.param, noise, options=options, **settings
    )
    assert duration(path) == pytest.approx(4, abs=0.11)
    return path


@pytest.mark.parametrize("missing", ["cut", "zeros at the end", "zeros in the middle"])
def test_an_unfinished_download_is_refused_with_the_time_reached(whole, tmp_path, missing):
    data = bytearray(whole.read_bytes())
    half = len(data) // 2 + 101
    if missing == "cut":
        del data[half:]
    else:
        stop = len(data) if missing == "zeros at the end" else len(data) * 9 // 10
        data[half:stop] = bytes(stop - half)
    (path := tmp_path / whole.name).write_bytes(data)
    assert_refused(path, r"cut off at [12]\.\d s")


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [("frame{:06d}.jpg", range(1, 21)), ("{}.PNG", range(20)), ("cam2_{}.webp", range(0, 120, 6))],
)
def test_a_folder_of_frames_is_a_video_at_a_given_rate(tmp_path, pattern, numbers):
    folder = write_frames(tmp_path / "kitchen", pattern, numbers)
    write_frames(folder, "cover.jpg", [0])
    assert_refused(folder, "folder of frames.*--fps")
    (address,) = find_videos(tmp_path, ["kitchen"], fps=10).files["kitchen"]
    assert read(address) == ([0, 2, 5, 7, 10, 12, 15, 17], pytest.approx(2))
    assert duration(address) == pytest.approx(2)
    before = contents.digest(address)
    Image.fromarray(numbered(99)).save(folder / pattern.format(numbers[3]))
    assert contents.digest(address) != before


def test_frames_that_are_missing_mixed_or_broken_are_named(tmp_path):
    with pytest.raises(AiemError, match=r"lacks frames after 3\.jpg"):
        Video(write_frames(tmp_path / "gap", "{}.jpg", [1, 2, 3, 7, 8]), fps=1)
    folder = write_frames(tmp_path / "mixed", "img_{}.jpg", range(3))
    (folder / "img_1.jpg").write_bytes(b"")
    with (
        pytest.raises(AiemError, match=r"img_1\.jpg cannot be read"),
        Video(folder, fps=1) as video,
    ):
        list(video.frames([0, 1], 8))
    with pytest.raises(AiemError, match="more than one series"):
        Video(write_frames(folder, "flow_x_{}.jpg", range(3)), fps=1)
    with pytest.raises(AiemError, match="--fps must be"):
        Video(folder, fps=0)


def test_a_cut_off_mxf_file(tmp_path):
    path = write_video(tmp_path / "a.mxf", 50, fps=25, codec="mpeg2video")
    assert duration(path) == pytest.approx(2)
    path.write_bytes(path.read_bytes()[:-20_000])
    assert_refused(path, "cut off at")


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "fps", "shape"),
    [
        ("a.gif", "gif", "rgb8", 25, (48, 80)),
        ("a.dv", "dvvideo", "yuv420p", 25, (576, 720)),
        ("a.dv", "dvvideo", "yuv422p", Fraction(30000, 1001), (480, 720)),
        *(
            ("a.y4m", "rawvideo", pix_fmt, 25, (47, 78))
            for pix_fmt in ("yuv420p", "yuv411p", "yuv422p10le", "yuva444p", "gray", "gray16le")
        ),
    ],
)
def test_cut_off_files_that_state_no_length(tmp_path, name, codec, pix_fmt, fps, shape):
    noise = np.random.default_rng(0).integers(0, 256, (4, *shape, 3), np.uint8)
    settings = {"fps": fps, "codec": codec, "pix_fmt": pix_fmt}
    path = write_video(tmp_path / name, noise, container_options={"strict": "-1"}, **settings)
    assert duration(path) == pytest.approx(4 / fps, abs=0.01)
    path.write_bytes(path.read_bytes()[:-1000])
    assert_refused(path, "cut off")


def test_a_gif_is_whole_with_no_trailer_or_with_more_after_it(tmp_path):
    data = write_video(tmp_path / "a.gif", codec="gif", pix_fmt="rgb8").read_bytes()
    for ending in (b"", b";\n"):
        (tmp_path / "b.gif").write_bytes(data[:-1] + ending)
        assert duration(tmp_path / "b.gif") == pytest.approx(2)


CONSTANT_RATE = {"b": "9M", "minrate": "9M", "maxrate": "9M", "bufsize": "2M"}


@pytest.mark.parametrize(
    ("format", "settings"),
    [
        ("mpeg2video", {"codec": "mpeg2video", "options": CONSTANT_RATE}),
        ("matroska", {"codec": "mpeg2video", "options": CONSTANT_RATE}),
        ("yuv4mpegpipe", {"codec": "rawvideo", "pix_fmt": "gray"}),
        ("avi", {"codec": "rawvideo", "pix_fmt": "bgr24"}),
    ],
)
def test_black_and_stuffing_at_the_end_are_no_cut(tmp_path, format, settings):
    def in_slices(_, stream):  # or the encoder has no room for the stuffing
        stream.codec_context.thread_count = 2

    pictures = [numbered(1, 320, 240)] * 5 + [np.zeros((240, 320, 3), np.uint8)] * 20
    data = streamed(pictures, format, fps=25, prepare=in_slices, **settings)
    assert not any(data[-40_000:-16])
    (path := tmp_path / "a").write_bytes(data)
    assert duration(path) == pytest.approx(1, abs=0.05)
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert_refused(path, "cut off")


def test_uncompressed_black_in_a_mov_is_no_cut(tmp_path):
    black = np.zeros((20, 64, 64, 3), np.uint8)
    path = write_video(tmp_path / "a.mov", black, codec="r210", pix_fmt="gbrp10le")
    assert duration(path) == pytest.approx(2)


@pytest.mark.parametrize(("suffix", "rate"), [("mp4", 1), ("mp4", 30), ("mkv", 1)])
def test_a_motion_photos_stills_are_not_the_video(tmp_path, suffix, rate):
    def add_stills(container, stream):
        stills = container.add_stream("libx264", rate, width=320, height=240, pix_fmt="yuv420p")
        stills.disposition = stream.disposition = av.stream.Disposition.default
        for index in range(2):
            frame = av.VideoFrame.from_ndarray(numbered(999, 320, 240), "rgb24")
            frame.pts = index
            container.mux(stills.encode(frame))
        container.mux(stills.encode())

    path = write_video(tmp_path / f"a.{suffix}", prepare=add_stills)
    assert read(path, 0.5) == ([0, 5, 10, 15], pytest.approx(2))


def test_a_motion_photo_that_is_a_jpeg(tmp_path):
    Image.fromarray(numbered(999)).save(photo := tmp_path / "a.MP.jpg")
    photo.write_bytes(photo.read_bytes() + write_video(tmp_path / "a.mp4").read_bytes())
    assert read(photo, 0.5) == ([0, 5, 10, 15], pytest.approx(2))
