"""`aiem caption`: timed sentences for videos or a live stream."""

import argparse
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

from aiem_jax.errors import AiemError

if TYPE_CHECKING:
    from aiem_jax.data.annotations import AnnotatedVideo

log = logging.getLogger(__name__)

FORMATS = ("text", "json", "jsonl", "vtt", "srt", "chapters", "html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an exported model folder, or zero-shot")
    parser.add_argument(
        "videos", nargs="+", metavar="VIDEO", help="a file, a URL, or - for standard input"
    )
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help="default: by the extension of -o; else text on a terminal, and jsonl in a pipe",
    )
    parser.add_argument(
        "-o", "--out", metavar="PATH", help="a file, or a folder for one file a video"
    )
    parser.add_argument(
        "--references", metavar="FILE", help="annotations to show beside the captions on the page"
    )
    parser.add_argument(
        "--phrases", metavar="FILE", help="phrases to retrieve from: one a line, or a stored table"
    )
    parser.add_argument("--no-retrieval", action="store_true", help="caption without phrases")
    parser.add_argument(
        "--timeout", type=float, default=30.0, metavar="S", help="give up on a stalled stream (30)"
    )


def run(args: argparse.Namespace) -> int:
    from aiem_jax.render import destinations
    from aiem_jax.render.batch import Job, caption_all

    if not args.timeout > 0:
        raise AiemError(f"--timeout must be more than 0 seconds, not {args.timeout:g}")
    if args.videos.count("-") > 1:
        raise AiemError("standard input (-) can be read only once")
    format = destinations.choose_format(args.format, args.out)
    ids = destinations.video_ids(args.videos)
    targets = destinations.plan(format, args.out, ids)
    destinations.check_targets(filter(None, targets), _inputs(args))
    references = _references(args, format)
    jobs = list(map(Job, args.videos, ids, targets, references))

    from aiem_jax import Captioner
    from aiem_jax.platform import runtime

    runtime.use_compile_cache()
    captioner = Captioner.load(args.model, phrases=args.phrases, retrieve=not args.no_retrieval)
    with _unwinding_on_sigterm():
        failed = caption_all(captioner.events, jobs, format, args.timeout)
    if failed and len(jobs) > 1:
        log.error("aiem: error: %d of %d videos failed", failed, len(jobs))
    return 1 if failed else 0


def _inputs(args: argparse.Namespace) -> list[str]:
    paths = [*args.videos, *filter(None, [args.model, args.references, args.phrases])]
    for folder in filter(os.path.isdir, filter(None, [args.model, args.phrases])):
        paths += [entry.path for entry in os.scandir(folder)]
    return paths


def _references(args: argparse.Namespace, format: str) -> list[list["AnnotatedVideo"]]:
    """For each video, what each set of annotators wrote."""
    from aiem_jax.data.annotations import match_ids, read_annotations
    from aiem_jax.media.sources import stem_of

    stems = [stem_of(video) for video in args.videos]
    found: dict[str, list[AnnotatedVideo]] = {stem: [] for stem in stems}
    if args.references:
        if format != "html":
            raise AiemError("--references are shown on the page only: add --format html")
        for annotations in read_annotations(args.references, "val"):
            for stem, annotated_id in match_ids(stems, annotations).items():
                found[stem].append(annotations[annotated_id])
        for stem in [stem for stem in found if not found[stem]]:
            log.warning("%s has no video named %s", args.references, stem)
    return [found[stem] for stem in stems]


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM an exception, as Ctrl-C is, so that outputs are finished on the way out."""

    def stop(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
