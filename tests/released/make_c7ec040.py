"""Stores tiny examples with the code that is importable. README.md says how to run it."""

import contextlib
import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np

from aiem_jax import Captioner
from aiem_jax.cli.main import main
from aiem_jax.media.video import Video
from aiem_jax.phrases.table import PhraseTable
from tests.tiny_data import FPS, paper_config, stream_config, train_command, write_dataset
from tests.tiny_towers import write_towers
from tests.videos import write_video

STOPPED_AT = 400
SMALLEST = {
    "model.width": 16,
    "model.mlp_width": 16,
    "model.dropout": 0,
    "model.input_dropout": 0,
    "compute.dtype": "float32",
    "train.steps": STOPPED_AT + 2,
    "train.learning_rate": 0.01,
    "train.log_every": 50,
    "train.checkpoint_every": STOPPED_AT,
    "train.validate_every": STOPPED_AT,
}
# The tests' lights all shine, which would give one phrase and leave retrieval nothing to choose.
VERBS = {"green": "glowing", "blue": "rising", "yellow": "burning"}
KEPT = ("towers", "videos", "train.json", "val.json", "stream", "paper", "run", "table")


def aiem(*words):
    assert main(words) == 0


def store():
    """In the current folder, by relative paths alone."""
    towers = {name: f"./{path}" for name, path in write_towers(Path("towers")).items()}
    data = write_dataset(Path(), train=8, val=1)
    for file in (Path("train.json"), Path("val.json")):
        for colour, verb in VERBS.items():
            lit = f"{colour} light is "
            file.write_text(file.read_text().replace(f"{lit}shining", lit + verb))
    aiem(*train_command(data, "run", stream_config(towers) | SMALLEST))
    aiem(*train_command(data, "other", paper_config(towers) | SMALLEST, "youcook2", val=False))
    aiem("phrases", "--captions", "train.json", "--embedder", towers["bert"], "--out", "table")
    shutil.move("run/model", "stream")
    shutil.move("other/model", "paper")
    shutil.rmtree(f"run/checkpoints/{STOPPED_AT + 2}")  # as if killed before this was saved
    shutil.rmtree("run/tensorboard")  # its files are named after the host
    for name in towers.keys() - {"dinov2", "bert"}:
        shutil.rmtree(towers[name])
    for mark in Path().rglob("commit_success.txt"):  # Orbax notes a path here, and never reads it
        mark.write_text(mark.read_text().replace(str(Path.cwd()), "."))


def events_of(captioner, path):
    """Only events that survive noise far above any processor's rounding are worth recording."""
    events = captioner.caption(path)
    with Video(path) as video:
        frames = list(video.frames(np.arange(0, 60, 1 / FPS), None))
    random = np.random.default_rng(0)
    for _ in range(5):
        noisy = [(f + random.integers(-1, 2, f.shape)).astype(np.uint8) for f in frames]
        lossless = write_video(Path("noisy.mov"), noisy, fps=FPS, codec="png", pix_fmt="rgb24")
        again = captioner.caption(lossless)
        assert [(e.start, e.end, e.sentence) for e in again] == [
            (e.start, e.end, e.sentence) for e in events
        ], (events, again)
    return [[e.start, e.end, e.sentence, round(e.score, 4), e.phrases[0]] for e in events]


def record():
    videos, table = ("videos/train_0.mp4", "videos/val_0.mp4"), PhraseTable.load("table")
    recorded = {"table": {p.text: p.count for p in table.phrases}}
    for name in ("stream", "paper"):
        captioner = Captioner.load(name)
        recorded[name] = {video: events_of(captioner, video) for video in videos}
    return recorded


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    stem = Path(sys.argv[1]).resolve()
    Path("stored").mkdir()
    with contextlib.chdir("stored"):
        store()
        with tarfile.open(f"{stem}.tar.xz", "w:xz") as archive:
            for name in KEPT:
                archive.add(name, filter=anonymous)
        Path(f"{stem}.json").write_text(json.dumps(record(), indent=1) + "\n")
