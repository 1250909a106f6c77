"""Arguments that several commands take."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from aiem_jax.annotations.columns import parse_columns
from aiem_jax.errors import AiemError

if TYPE_CHECKING:
    from aiem_jax.data.splits import Inputs


def add_config(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--config",
        required=required,
        metavar="NAME|FILE|MODEL",
        help="a preset such as small, a config file, or an exported model to fine-tune",
    )
    parser.epilog = (
        "Any config key can be set with --config.a.b=VALUE, as in --config.train.steps=500."
    )
    parser.set_defaults(overrides=[])
    add_code(parser)


def add_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--code",
        metavar="FILE",
        help="a Python file to run first, which registers a module, loss or backbone of your own",
    )


def add_model_config(parser: argparse.ArgumentParser) -> None:
    """For commands that load a model."""
    add_code(parser)
    parser.epilog = (
        "--config.decode.KEY=VALUE and --config.compute.KEY=VALUE change how the model is run."
    )
    parser.set_defaults(overrides=[])


def add_writer(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the writer of zero-shot").add_argument
    add("--writer", metavar="NAME|FOLDER", help="a SmolVLM2 model, or one that --server serves")
    add("--server", metavar="URL", help="an OpenAI-compatible server, to which frames are sent")
    add("--api-key-env", metavar="NAME", help="the variable that holds its key (default: no key)")
    add("--prompt", metavar="TEXT", help='what to look for, as in "which tool is used"')
    add("--language", metavar="NAME", help="what --server writes in, as in German")


def writer_options(args: argparse.Namespace) -> dict[str, Any]:
    """What `add_writer` added, for `Captioner.load`."""
    key = None
    if args.api_key_env:
        from aiem_jax.phrases.client import key_in  # slow to import

        key = key_in(args.api_key_env)
    options = {name: getattr(args, name) for name in ("writer", "server", "prompt", "language")}
    return options | {"api_key": key, "pictures": bool(args.videos)}


def add_inputs(parser: argparse.ArgumentParser, training: bool = False) -> None:
    parser.add_argument(
        "--videos", metavar="DIR", help="holds a file for each video id, at any depth"
    )
    add_beside(parser)
    if training:
        add_images(parser)
    add_fps(parser)


def add_beside(parser: argparse.ArgumentParser) -> None:
    """What a video may have beside its pictures, or in their place."""
    parser.add_argument(
        "--features",
        metavar="DIR|FILE",
        nargs="+",
        action="extend",
        default=[],
        help="NumPy, HDF5 or safetensors arrays for each video id; each adds its streams",
    )
    parser.add_argument(
        "--speech",
        metavar="DIR|FILE|whisper[:NAME]|none",
        help="subtitles or Whisper's files for each video id, or whisper to transcribe the videos",
    )


def inputs_of(args: argparse.Namespace) -> "Inputs":
    """What `add_inputs` added."""
    from aiem_jax.data.splits import Inputs

    if not (args.videos or args.features or args.speech):
        raise AiemError("one of --videos, --features and --speech is required")
    return Inputs(args.videos, args.features, args.fps, args.speech)


def add_fps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fps",
        type=float,
        metavar="N",
        help="frames a second of folders of frames and of raw streams, which state none",
    )


def add_images(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--images",
        metavar="PATH",
        nargs="+",
        action="extend",
        default=[],
        help="for pretraining: folders with a captions.csv, captions files, or WebDataset shards",
    )


def add_processes(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several processes")
    group.add_argument(
        "--coordinator",
        metavar="auto|HOST:PORT",
        help="auto on Cloud TPU and under Slurm, or the first process's address",
    )
    group.add_argument("--processes", type=int, metavar="N", help="with HOST:PORT")
    group.add_argument("--process-id", type=int, metavar="I", help="with HOST:PORT; counts from 0")


def add_training(parser: argparse.ArgumentParser) -> None:
    add_config(parser, required=False)
    parser.add_argument("--workdir", required=True, metavar="DIR", help="where the run is kept")
    add_inputs(parser, training=True)
    add_annotations(parser, required=False)
    parser.add_argument(
        "--task",
        metavar="NAME",
        help="a seqio task or mixture, such as youcook2_online, in place of --train and --val",
    )
    add_processes(parser)


def add_annotations(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--train",
        required=required,
        metavar="FILE",
        nargs="+",
        action="extend",
        help="annotations; several files are mixed",
    )
    parser.add_argument(
        "--val",
        required=required,
        metavar="FILE",
        nargs="+",
        action="extend",
        default=[],
        help="annotations that choose the best checkpoint",
    )
    add_columns(parser)


def add_columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        type=_columns,
        metavar="NAME=VALUE,...",
        help="what annotations leave open: the heading of the video, start, end, sentence or "
        "group, as in sentence=Step; the fps of frames and timecodes; or a clock's origin",
    )


def _columns(text: str) -> dict[str, str]:
    try:
        return parse_columns(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="also replace an output file that aiem did not write, or that was edited since",
    )


def add_show_phrases(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--show-phrases",
        action="store_true",
        help="put retrieved phrases, which may be training sentences, in jsonl, json and pages",
    )


def annotation_inputs(paths: Iterable[str | None]) -> list[str]:
    """The files that are read for these annotations. No output may replace one."""
    from aiem_jax.annotations.folders import annotation_files
    from aiem_jax.platform import files

    named = [path for path in paths if path]
    folders = [folder for folder in map(files.as_path, named) if folder.is_dir()]
    return named + [str(file) for folder in folders for file in annotation_files(folder)]
