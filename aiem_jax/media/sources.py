"""Opens files, pipes and URLs, and nothing that they point to."""

import errno
import io
import os
import re
import ssl
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.media.rates import split_rate
from aiem_jax.media.truncation import final_zeros, holes, is_cut_off
from aiem_jax.media.waiting import Pipe
from aiem_jax.platform import urls
from aiem_jax.platform.files import is_remote

Source = str | os.PathLike | BinaryIO | Iterable[tuple[float, np.ndarray]]

MAX_PIXELS = 8192 * 8192  # pixels in a frame
URL_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "udp", "tcp", "srt")
_NETWORK_PROTOCOLS = ",".join([*URL_SCHEMES, "tls", "rtp", "crypto", "httpproxy"])
# These open other files or addresses, or draw a text file as if it were a video.
_NOT_VIDEO = {"concat", "dash", "hls", "imf", "sdp", "image2", "vobsub", "tty", "bin", "lavfi"}
_LOCAL_FORMATS = ",".join(sorted(av.formats_available - _NOT_VIDEO))
# FFmpeg would study 5 s of a stream before it gave out the first frame.
_START_AT_ONCE = {"analyzeduration": "200000", "fpsprobesize": "0"}
_ESCAPE_PASSWORDS = "In a password, write / as %2F, ? as %3F and # as %23"
_LAST_FRAME_SECONDS = 2  # it may start so long before the end that a header states
_PHOTO = re.compile(rb"\xff\xd8\xff|....ftyp(?:heic|mif1)", re.S)
_CLIP = re.compile(rb"\0\0\0.ftyp(?:mp4|iso|qt  )", re.S)
_MOST_PHOTO_BYTES = 64 << 20
_GIVEN_ID = re.compile(r"#id=(\w[\w.-]*)\Z")
_FILE_URL = re.compile(r"file:(?://(?:localhost)?)?(/.*)", re.I | re.S)


def is_url(source: Source) -> bool:
    """Mistyped ones count too, so that their secrets are kept."""
    return isinstance(source, str | os.PathLike) and urls.looks_like_url(split_rate(source)[0])


def is_http(source: Source) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and source != "-" and not is_url(source)


def from_file_url(text: str) -> str:
    """The path that a file:// URL stands for. Any other text stays as it is."""
    url = _FILE_URL.fullmatch(text)
    return unquote(url[1], errors="surrogateescape") if url else text


def name_of(source: Source) -> str:
    """What messages call a source. For a file, that is its path."""
    if is_url(source):
        return f"{urls.safe_url(str(source))} ({_label(str(source))})"
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else from_file_url(split_rate(source)[0])
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        return name if isinstance(name, str) else "the stream"
    return "the source of frames"


def stem_of(source: Source) -> str:
    """A source's id in predictions, references and the names of output files."""
    if not is_url(source):
        return "stdin" if source == "-" else PurePosixPath(name_of(source)).stem
    url = str(source)
    if _GIVEN_ID.search(url):
        return _label(url)
    host = re.sub(r"\W+", "-", urls.safe_host(url)).strip("-")
    return f"{host or 'stream'}-{_label(url)}"


def _label(url: str) -> str:
    """Tells apart the cameras of one host, whose paths cannot be shown."""
    given = _GIVEN_ID.search(url)
    return given[1] if given else urls.fingerprint(url)


def is_live(source: Source) -> bool:
    """Whether it is anything but a seekable file."""
    if is_path(source):
        path = name_of(source)
        return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    file: Any = sys.stdin.buffer if source == "-" else source
    return not (hasattr(file, "seekable") and file.seekable())


def is_local_file(source: Source) -> bool:
    return is_path(source) and not is_remote(name_of(source)) and not is_live(source)


@contextmanager
def naming_errors(name: str, hint: Callable[[], str] = str) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        cause = error.strerror or str(error)
        if isinstance(error, av.FFmpegError):  # it stays in the chain, and holds the whole URL
            error.args = error.args[:2]
        raise AiemError(f"{name} cannot be read: {cause}{hint()}") from None


class Opener:
    """Opens one source, and closes what it opened: never a file that the caller passed."""

    def __init__(self, source: Source, timeout: float) -> None:
        self.source, self.name, self.timeout = source, name_of(source), timeout
        self._opened = ExitStack()
        self._pipe: Pipe | None = None
        self.cut_off = False  # these four are known once it is open
        self.recorded = False  # a URL that states its video's size or duration
        self.final_zeros = 0
        self.holes: list[int] = []

    def open(self) -> InputContainer:
        with naming_errors(self.name, self._hint):
            container = self._open_url() if is_url(self.source) else self._open_file()
        self.recorded = is_url(self.source) and _states_its_length(container)
        return self._opened.enter_context(container)

    def packets(self, container: InputContainer, *streams: Stream) -> Iterator[av.Packet]:
        """FFmpeg takes it for an error if an HTTP reply of no stated size ends by closing."""
        may_close = is_http(self.source) and not _has_size(container)
        stated = (container.duration or 0) / av.time_base if self.recorded else 0
        reached = 0.0
        try:
            for packet in container.demux(*streams):
                if stated and packet.pts is not None:
                    first = packet.stream.start_time or 0
                    reached = float((packet.pts - first) * packet.time_base)
                yield packet
        except av.FFmpegError as error:
            if not may_close or error.errno != errno.EIO or reached < stated - _LAST_FRAME_SECONDS:
                raise

    def abandon(self) -> None:
        """Makes a read that waits on a pipe, in another thread, return."""
        if self._pipe:
            self._pipe.abandoned = True

    def close(self) -> None:
        self._opened.close()

    def _hint(self) -> str:
        in_doubt = is_url(self.source) and not urls.safe_host(str(self.source))
        return f". {_ESCAPE_PASSWORDS}" if in_doubt else ""

    def _open_url(self) -> InputContainer:
        url = _GIVEN_ID.sub("", str(self.source))
        scheme, _, rest = url.partition("://")
        if scheme.lower() not in URL_SCHEMES:
            starts = ", ".join(f"{known}://" for known in ("file", "gs", *URL_SCHEMES))
            raise AiemError(f"{self.name} is no file, and a URL must start with one of {starts}")
        if urls.has_broken_password(url):  # FFmpeg would take the user's name for the host
            raise AiemError(f"{self.name} names no host. {_ESCAPE_PASSWORDS}")
        options = {
            "protocol_whitelist": _NETWORK_PROTOCOLS,
            "tls_verify": "1",
            "rtsp_flags": "prefer_tcp",
            "overrun_nonfatal": "1",  # UDP: lose packets, not the stream, when behind
            **_START_AT_ONCE,
        }
        if certificates := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = certificates
        # Each protocol uses only some of them.
        warnings.filterwarnings("ignore", "The demuxer did not use these options")
        # The watchdog reports a stall. FFmpeg's later timeout only frees the abandoned thread.
        return _open(f"{scheme.lower()}://{rest}", options, timeout=self.timeout + 2)

    def _open_file(self) -> InputContainer:
        file = self._file()
        options = {"format_whitelist": _LOCAL_FORMATS, "protocol_whitelist": "file"}
        target: Any = file
        if is_live(file):
            if hasattr(file, "isatty") and file.isatty():
                raise AiemError(f"{self.name} is a terminal: pipe a video into it")
            target = self._pipe = Pipe(file)
            options |= _START_AT_ONCE
        else:
            file.seek(0)
            if not file.read(1):
                raise AiemError(f"{self.name} is empty")
            if clip := _clip_in_photo(file):
                target = file = clip
            self.cut_off, self.final_zeros = is_cut_off(file), final_zeros(file)
            if not clip and is_local_file(
                self.source
            ):  # the prefix keeps "a:b.mp4" from naming a protocol
                target = "file:" + os.path.abspath(self.name)
                self.holes = holes(file)
        try:
            return _open(target, options)
        except av.error.ArgumentError:
            raise AiemError(f"{self.name} is a playlist, a text or a still, not a video") from None
        except (av.error.InvalidDataError, av.error.EOFError):
            raise AiemError(f"{self.name} is empty, cut off or not a video") from None

    def _file(self) -> BinaryIO:
        if self.source == "-":
            return sys.stdin.buffer
        if not is_path(self.source):
            return cast(BinaryIO, self.source)
        if not is_remote(self.name):
            return self._opened.enter_context(open(self.name, "rb"))
        if not self.name.startswith("gs://"):
            raise AiemError(f"{self.name} cannot be read: of remote files, only gs:// can")
        return cast(BinaryIO, self._opened.enter_context(epath.Path(self.name).open("rb")))


def _clip_in_photo(file: BinaryIO) -> BinaryIO | None:
    """Android's motion photos are a JPEG or HEIC picture with an MP4 file after it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size > _MOST_PHOTO_BYTES or not _PHOTO.match(head := file.read(12)):
        return None
    clip = _CLIP.search(data := head + file.read())
    return io.BytesIO(data[clip.start() :]) if clip else None


def _has_size(container: InputContainer) -> bool:
    return (container.size or 0) > 0 and container.format.name != "hls"  # a playlist's is no use


def _states_its_length(container: InputContainer) -> bool:
    # Of a fragmented MP4, which has no index, the duration is that of the first fragments.
    in_fragments = "mp4" in container.format.name and not any(s.frames for s in container.streams)
    return _has_size(container) or (bool(container.duration) and not in_fragments)


# PyAV 18, the last for Python 3.11, fails on a tag that is not UTF-8 unless it is told otherwise.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__[:3] == "18." else {}


def _open(target: Any, options: dict[str, str], timeout: float | None = None) -> InputContainer:
    return av.open(
        target,
        "r",
        container_options=options,
        options={"max_pixels": str(MAX_PIXELS)},
        timeout=timeout,
        **_ANY_TAGS,
    )


def main_stream(container: InputContainer, name: str) -> VideoStream:
    """The video stream that a player would show: not cover art, stills or a small preview."""
    still = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & still]
    if not streams:
        raise AiemError(
            f"{name} has no video" + (", only audio" if container.streams.audio else "")
        )
    streams = [stream for stream in streams if stream.codec_context is not None]
    if not streams:
        raise AiemError(f"{name} has video in a codec that FFmpeg cannot decode")
    stream = max(
        streams,
        key=lambda s: (
            s.frames != 1 and s.codec_context.name not in ("mjpeg", "png"),  # unmarked cover art
            not any(_is_stills_beside(s, other) for other in streams),
            bool(s.disposition & Disposition.default),
            s.width * s.height,
        ),
    )
    check_size(stream.codec_context.width, stream.codec_context.height, name)
    return stream


def _is_stills_beside(stream: VideoStream, other: VideoStream) -> bool:
    """A motion photo has a few large pictures in one track, and the video in another."""
    if 0 < stream.frames <= 8:
        return other.frames >= 5 * stream.frames
    rate, other_rate = stream.average_rate or 0, other.average_rate or 0
    return 0 < rate <= 2 and other_rate >= 5 * rate and not 0 < other.frames <= stream.frames


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise AiemError(f"{name} is {width} x {height}: the limit is {MAX_PIXELS:,} pixels a frame")
