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
    from aiem_jax.systems.joining import Spoken

log = logging.getLogger(__name__)

FORMATS = ("text", "json", "jsonl", "csv", "vtt", "srt", "chapters", "html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an exported folder, hf://OWNER/NAME, or zero-shot"
    )
    add_sources_and_outputs(parser).required = False  # --speech alone names the videos
    arguments.add_beside(parser)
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
    arguments.add_processes(parser)
    arguments.add_writer(parser)
    arguments.add_model_config(parser)


def add_sources_and_outputs(parser: argparse.ArgumentParser) -> argparse.Action:
    """`aiem transcribe` takes these too. It gives the argument of the videos."""
    videos = parser.add_argument(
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
    return videos


def run(args: argparse.Namespace) -> int:
    from aiem_jax.config import parse_overrides
    from aiem_jax.data.transcripts import path_of
    from aiem_jax.platform import outputs
    from aiem_jax.render.batch import Job, caption_all
    from aiem_jax.render.output import Options

    config = parse_overrides(args.overrides)
    sources, speech = _sources_and_speech(args)
    features = _features(args, sources)
    inputs = [args.model, args.phrases, args.writer, args.code, *(s.path for s in sources)]
    inputs += arguments.annotation_inputs([args.references, path_of(args.speech)])
    guard = outputs.Guard("caption", [*inputs, *args.features], args.overwrite)
    format, targets = plan_outputs(args, sources, guard)
    if format == "html" and not args.videos:
        raise AiemError("a page shows its video: name the video, or choose another format")
    only_files = not any(source.is_stream for source in sources)
    if args.coordinator and not only_files:
        raise AiemError("--coordinator shares files among hosts, and cannot share a live source")
    jobs = list(map(Job, sources, targets, _references(args, sources, format)))

    from aiem_jax import Captioner
    from aiem_jax.cli.sources import Together, one_by_one, opener
    from aiem_jax.platform import hosts, runtime

    with runtime.joined(args.coordinator, args.processes, args.process_id, keeps_memory=only_files):
        own = arguments.writer_options(args)
        captioner = Captioner.load(args.model, args.phrases, not args.no_retrieval, config, **own)
        options = Options(format, guard, args.show_phrases)
        if not Together.suits(captioner, sources):
            events = one_by_one(captioner, args, speech, features)
            return caption_all(opener(args), events, jobs, options)
        together = Together(captioner, args, sources, speech, features)
        status = (
            caption_all(opener(args), together.events, jobs, options) if hosts.is_first() else 0
        )
        together.finish()
        return int(hosts.gather(status)[0])


def _sources_and_speech(args: argparse.Namespace) -> tuple[list["Source"], dict[str, "Spoken"]]:
    """Each source's speech is by its id. One that has no transcript is transcribed."""
    from aiem_jax.data import transcripts
    from aiem_jax.render.destinations import sources_named, sources_of

    path = transcripts.path_of(args.speech)
    if not args.videos:
        if path is None:
            raise AiemError(
                "name a VIDEO, or the --speech of zero-shot or a model that reads no pictures"
            )
        found = transcripts.read_all(path)
        sources = sources_named(path, list(found))
        return sources, {
            source.id: own for source, own in zip(sources, found.values(), strict=True)
        }
    sources = sources_of(args.videos, frames=args.fps is not None)
    ids = [source.id for source in sources]
    if path is None:
        return sources, dict.fromkeys(ids, args.speech)
    found = transcripts.read_some(path, ids, lone=len(ids) == 1)
    transcripts.report_lacking(ids - found.keys(), len(ids), transcribes=True)
    return sources, {id: found.get(id) for id in ids}


def _features(
    args: argparse.Namespace, sources: Sequence["Source"]
) -> dict[str, Sequence[str] | AiemError]:
    from aiem_jax.media.feature_library import find_features

    if not args.features:
        return {}
    found = find_features(args.features, [source.id for source in sources])
    return {**found.files, **{id: AiemError(f"{id}: {why}") for id, why in found.problems.items()}}


def plan_outputs(
    args: argparse.Namespace, sources: Sequence["Source"], guard: "Guard"
) -> tuple[str, list[str | None]]:
    """The format and each source's target. What is wrong is refused before a model is loaded."""
    from aiem_jax.render import destinations

    if not args.timeout > 0:
        raise AiemError(f"--timeout must be more than 0 seconds, not {args.timeout:g}")
    if [source.path for source in sources].count("-") > 1:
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
