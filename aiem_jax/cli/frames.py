"""`aiem frames`: the pictures that the video reader sees, as PNG files."""

import argparse
import io
import itertools
import logging
import math
import re

from tqdm import tqdm

from aiem_jax.cli import arguments
from aiem_jax.errors import AiemError, some_of

log = logging.getLogger(__name__)

_FRAME_NAME = re.compile(r"\d{6}\.\d{3}\.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "video", metavar="VIDEO", help="a file, a folder of frames, a URL, or - for standard input"
    )
    parser.add_argument(
        "--every", type=float, default=1.0, metavar="SECONDS", help="time between frames (1)"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the PNG files")
    arguments.add_overwrite(parser)
    arguments.add_fps(parser)
    parser.add_argument(
        "--timeout", type=float, default=30.0, metavar="S", help="give up on a stalled stream (30)"
    )


def run(args: argparse.Namespace) -> int:
    from PIL import Image

    from aiem_jax.media.sources import is_live
    from aiem_jax.media.video import Video
    from aiem_jax.platform import files, outputs

    if not 0.001 <= args.every < math.inf:
        raise AiemError(f"--every must be at least 0.001 seconds, not {args.every:g}")
    folder = files.absolute(args.out)
    others = {path.name for path in folder.glob("*.png") if _FRAME_NAME.fullmatch(path.name)}
    due = [name for name in sorted(others) if name == _nearest_name(name, args.every)]
    if outputs.identity(folder) == outputs.identity(args.video):
        raise AiemError(f"{args.out} is also an input: choose another output")
    guard = outputs.Guard("frames", [args.video], args.overwrite)
    lasting = is_live(args.video)  # a stream's frames cannot be made again
    for name in (_file_name(0), *due):
        guard.check(folder / name, ".png")
    count = 0
    with Video(args.video, args.timeout, args.fps) as video:
        pictures = video.frames((index * args.every for index in itertools.count()), None)
        for picture in tqdm(pictures, unit=" frames", disable=None, leave=False):
            name = _file_name(video.position)
            Image.fromarray(picture).save(png := io.BytesIO(), "PNG", compress_level=1)
            guard.write(folder / name, ".png", [png.getvalue()], lasting)
            others.discard(name)
            count += 1
    log.info("wrote %d frame%s to %s", count, "s" * (count != 1), args.out)
    if others:
        log.warning("%s also holds frames of an earlier run: %s", args.out, some_of(sorted(others)))
    return 0


def _nearest_name(name: str, every: float) -> str:
    return _file_name(round(float(name.removesuffix(".png")) / every) * every)


def _file_name(seconds: float) -> str:
    return f"{seconds:010.3f}.png"
