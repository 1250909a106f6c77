"""`aiem caption`: timed sentences for videos or a live stream."""

import argparse
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aiem_jax.cli import arguments
from aiem_jax.errors import AiemError

if TYPE_CHECKING:
    from aiem_jax.data.annotations import AnnotatedVideo
    from aiem_jax.platform.outputs import Guard
    from aiem_jax.render.destinations import Source

log = logging.getLogger(__name__)

FORMATS = ("text", "json", "jsonl", "csv", "vtt", "srt", "chapters", "html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an exported folder, hf://OWNER/NAME, or zero-shot"
    )
    add_sources_and_outputs(parser)
    arguments.add_fps(parser)
    parser.add_argument(
        "--references", metavar="FILE", help="annotations to show beside the captions on the page"
    )
    arguments.add_columns(parser)
    parser.add_argument(
        "--phrases", metavar="FILE", help="phrases to retrieve from: one a line, or a stored table"
    )
    parser.add_argument("--no-retrieval", action="store_true", help="caption without phrases")
    arguments.add_show_phrases(parser)
    arguments.add_writer(parser)
    arguments.add_model_config(parser)


def add_sources_and_outputs(parser: argparse.ArgumentParser) -> None:
    """`aiem transcribe` takes these too."""
    parser.add_argument(
        "videos",
        nargs="+",
        metavar="VIDEO",
        help="a file, a folder of videos, a URL, or - for standard input",
    )
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help="default: by the extension of -o; else text on a terminal, and jsonl in a pipe",
    )
    parser.add_argument(
        "-o", "--out", metavar="PATH", help="a file, or a folder for one file a video"
    )
    arguments.add_overwrite(parser)
    parser.add_argument(
        "--timeout", type=float, default=30.0, metavar="S", help="give up on a stalled stream (30)"
    )


def run(args: argparse.Namespace) -> int:
    from aiem_jax.config import parse_overrides
    from aiem_jax.media.video import Video
    from aiem_jax.platform import outputs
    from aiem_jax.render.batch import Job, caption_all
    from aiem_jax.render.destinations import sources_of
    from aiem_jax.render.output import Options

    config = parse_overrides(args.overrides)
    sources = sources_of(args.videos, frames=args.fps is not None)
    inputs = [args.model, args.phrases, args.writer, args.code, *(s.path for s in sources)]
    guard = outputs.Guard(
        "caption", inputs + arguments.annotation_inputs([args.references]), args.overwrite
    )
    format, targets = plan_outputs(args, sources, guard)
    jobs = list(map(Job, sources, targets, _references(args, sources, format)))

    from aiem_jax import Captioner
    from aiem_jax.platform import runtime

    runtime.use_compile_cache()
    captioner = Captioner.load(
        args.model, args.phrases, not args.no_retrieval, config, **arguments.writer_options(args)
    )
    options = Options(format, guard, args.show_phrases)
    return caption_all(
        lambda path: Video(path, args.timeout, args.fps), captioner.events, jobs, options
    )


def plan_outputs(
    args: argparse.Namespace, sources: Sequence["Source"], guard: "Guard"
) -> tuple[str, list[str | None]]:
    """The format and each source's target. What is wrong is refused before a model is loaded."""
    from aiem_jax.render import destinations

    if not args.timeout > 0:
        raise AiemError(f"--timeout must be more than 0 seconds, not {args.timeout:g}")
    if args.videos.count("-") > 1:
        raise AiemError("standard input (-) can be read only once")
    format = destinations.choose_format(args.format, args.out)
    targets = destinations.plan(format, args.out, [source.id for source in sources])
    lasting = {target for source, target in zip(sources, targets, strict=True) if source.is_stream}
    for target in dict.fromkeys(filter(None, targets)):
        guard.check(target, destinations.SUFFIXES[format], target in lasting)
    return format, targets


def _references(
    args: argparse.Namespace, sources: Sequence["Source"], format: str
) -> list[list["AnnotatedVideo"]]:
    """For each video, what each set of annotators wrote."""
    from aiem_jax.annotations.ids import match_ids
    from aiem_jax.data.annotations import read_annotations

    found: dict[str, list[AnnotatedVideo]] = {source.name: [] for source in sources}
    if args.references:
        if format != "html":
            raise AiemError("--references are shown on the page only: add --format html")
        for annotations in read_annotations(args.references, "val", args.columns):
            for name, annotated_id in match_ids(found, annotations).items():
                found[name].append(annotations[annotated_id])
        for source in [source for source in sources if not found[source.name]]:
            log.warning("%s has no video named %s", args.references, source.id)
    return [found[source.name] for source in sources]
