"""`aiem transcribe`: what is said in videos, sound files or a live stream, as timed cues."""

import argparse

from aiem_jax.cli.caption import add_sources_and_outputs, plan_outputs
from aiem_jax.errors import AiemError
from aiem_jax.settings import WHISPER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources_and_outputs(parser)
    parser.add_argument(
        "--model",
        default=WHISPER,
        metavar="NAME|FOLDER",
        help=f"a Whisper model, such as the quicker openai/whisper-base ({WHISPER})",
    )
    parser.add_argument("--language", metavar="CODE", help="such as en or de (default: detected)")


def run(args: argparse.Namespace) -> int:
    from aiem_jax.media.sound import Sound
    from aiem_jax.media.video import Video
    from aiem_jax.platform import outputs
    from aiem_jax.render.batch import Job, caption_all
    from aiem_jax.render.destinations import Source, sources_of
    from aiem_jax.render.output import Options

    sources = sources_of(args.videos, sounds=True)
    inputs = [args.model, *(source.path for source in sources)]
    guard = outputs.Guard("transcribe", inputs, args.overwrite)
    format, targets = plan_outputs(args, sources, guard)
    only_files = not any(source.is_stream for source in sources)
    if format == "html" and not only_files:
        raise AiemError("a page reads its video a second time: for a stream, choose another format")

    def open_sound(source: Source) -> Sound:
        if format == "html":  # a page needs pictures, and their lack is said before the work
            Video(source.path, args.timeout).close()
        return Sound(source.path, args.timeout)

    from aiem_jax import Transcriber
    from aiem_jax.platform import runtime

    runtime.use_compile_cache()
    if only_files:  # a stream may run for days
        runtime.keep_freed_memory()
    transcriber = Transcriber.load(args.model, args.language)
    jobs = list(map(Job, sources, targets))
    return caption_all(
        open_sound, lambda _, sound: transcriber.events(sound), jobs, Options(format, guard)
    )
