"""`aiem demo`: draws small videos, trains on them, and captions and scores unseen ones."""

import argparse
import json
import logging
import shlex
from pathlib import Path

from aiem_jax.errors import AiemError
from aiem_jax.platform import files, own_folders

MARK, SCORES = ".aiem-demo", "scores.json"
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=Path, default=Path("aiem-demo"), metavar="DIR", help="default: aiem-demo"
    )
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> int:
    from aiem_jax import Captioner
    from aiem_jax.annotated import caption_annotated
    from aiem_jax.config import load_settings
    from aiem_jax.data.demo_videos import write_demo_videos
    from aiem_jax.data.prepare import Dataset
    from aiem_jax.data.splits import Inputs
    from aiem_jax.metrics.scorer import score
    from aiem_jax.platform import runtime
    from aiem_jax.systems.runs import train_model

    folder, settings = args.workdir, load_settings("demo", args.overrides)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / MARK).exists():
        raise AiemError(f"{folder} holds other files: choose an empty or new --workdir")
    if own_folders.listed(place := files.absolute(folder)) or not (folder / "run.json").exists():
        own_folders.require_own(place, [SCORES])  # an earlier release's run lists nothing yet
    (folder / MARK).touch()
    runtime.use_compile_cache()
    runtime.keep_freed_memory()
    log.info("Drawing videos in %s", folder / "videos")
    write_demo_videos(folder)
    inputs, val = Inputs(str(folder / "videos")), [str(folder / "val.json")]
    train_model(settings, Dataset(inputs, [str(folder / "train.json")], val), folder)

    predictions, references, _ = caption_annotated(Captioner.load(folder / "model"), inputs, val)
    scores = score(predictions, references)
    own_folders.write_text(place / SCORES, json.dumps(scores.to_json(), indent=1) + "\n")
    for name in list(predictions)[:2]:
        print(f"{name}.mp4, which was not trained on:")
        print(
            *(f"  {e.start:5.2f} - {e.end:5.2f}  {e.sentence}" for e in predictions[name]), sep="\n"
        )
    print(f"\n{scores.to_text()}")
    command = [
        "aiem",
        "caption",
        folder / "model",
        folder / "videos/val_00.mp4",
        "--references",
        *val,
        "-o",
        folder / "page.html",
    ]
    log.info("To watch one: %s", shlex.join(map(str, command)))
    return 0
