"""Stores tiny examples with commit dc842d3, whose modules it imports. See README.md."""

import contextlib
import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
from tests.released.make import SMALLEST, STOPPED_AT, VERBS, aiem, anonymous, events_of

from aiem_jax import Captioner
from aiem_jax.metrics import scorer
from tests.tiny_data import flags, stream_config, train_command, write_dataset
from tests.tiny_images import write_shards
from tests.tiny_towers import write_towers
from tests.two_stage.tiny import TINY

TWO_STAGE = TINY | {key: 16 for key in TINY if key.endswith("width")}
TWO_STAGE |= {"train.steps": 300, "train.learning_rate": 0.02, "train.log_every": 10}
TWO_STAGE |= {"train.checkpoint_every": 10, "train.keep_checkpoints": 2, "two_stage.dropout": 0}
TWO_STAGE |= {"two_stage.reinforce.step_share": 0, "two_stage.reinforce.augmented_share": 0}
TWO_STAGE |= {"two_stage.captioner.embedding": 32, "two_stage.rerank.keep": 3}
SHORT = {"train.steps": 4, "train.checkpoint_every": 2, "train.log_every": 1, "pretrain.views": 2}


def store():
    """In the current folder, by relative paths alone. Gives the commands of the stopped runs."""
    towers = {name: f"./{path}" for name, path in write_towers(Path("towers")).items()}
    data, small = write_dataset(Path(), train=8, val=1), stream_config(towers) | SMALLEST
    for file in (Path("train.json"), Path("val.json")):
        for colour, verb in VERBS.items():
            lit = f"{colour} light is "
            file.write_text(file.read_text().replace(f"{lit}shining", lit + verb))
    for path in list(Path("features").iterdir()):  # a second stream, at half the rate
        np.save(path.with_name(f"{path.stem}_sound"), np.load(path)[::2, :4])
    write_shards(Path("shards"))
    commands = {
        "run": train_command(data, "run", small),
        "stages": train_command(data, "stages", TWO_STAGE, "two_stage_small", "features"),
        "pretraining": [
            *("train", "--config", "small", "--workdir", "pretraining", "--images", "shards"),
            *flags(small | SHORT | {"pretrain.stage": "simulated"}),
        ],
    }
    for words in (*commands.values(), train_command(data, "other", small, inputs="features")):
        aiem(*words)
    for run, export in {"run": "small", "stages": "two_stage", "other": "on_features"}.items():
        shutil.move(f"{run}/model", export)

    # As if each were killed before its last checkpoint was saved.
    [last] = Path("stages/stages").glob("cross_entropy-*")
    for path in (last / "stage.json", Path("stages/validation.jsonl")):
        path.unlink()
    gone = [f"run/checkpoints/{STOPPED_AT + 2}", last / "checkpoints/300", "other"]
    gone += ["pretraining/checkpoints/4", "pretraining/model"]
    for stage in set(Path("stages/stages").iterdir()) - {last}:  # only its last one is read
        gone += sorted((stage / "checkpoints").iterdir(), key=lambda path: int(path.name))[:-1]
    gone += [towers[name] for name in towers.keys() - {"dinov2", "bert"}]
    for folder in gone:
        shutil.rmtree(folder)
    for folder in (*Path().rglob("tensorboard"), *Path().rglob("seen")):  # these name the machine
        shutil.rmtree(folder)
    for mark in Path().rglob("commit_success.txt"):  # Orbax notes a path here, and never reads it
        mark.write_text(mark.read_text().replace(str(Path.cwd()), "."))
    return commands


def feature_events(captioner, name, duration):
    """Like `events_of`, only those that survive noise."""

    def caption(noise):
        random, paths = np.random.default_rng(0), []
        for stream in (name, f"{name}_sound"):
            rows = np.load(f"features/{stream}.npy")
            paths.append(f"../{stream}.npy")
            np.save(paths[-1], rows + random.normal(0, noise, rows.shape))
        return captioner.caption_features(paths, duration)

    events = caption(0)
    for noise in (0.001, 0.002):
        again = caption(noise)
        assert [(e.start, e.end, e.sentence) for e in again] == [
            (e.start, e.end, e.sentence) for e in events
        ], (events, again)
    return [[e.start, e.end, e.sentence, round(e.score, 4), *e.phrases[:1]] for e in events]


def record():
    videos = json.loads(Path("train.json").read_text()) | json.loads(Path("val.json").read_text())
    names, small = ("train_0", "val_0"), Captioner.load("small")
    recorded = {"small": {f"videos/{n}.mp4": events_of(small, f"videos/{n}.mp4") for n in names}}
    for export in ("on_features", "two_stage"):
        captioner = Captioner.load(export)
        recorded[export] = {n: feature_events(captioner, n, videos[n]["duration"]) for n in names}
    return recorded


if __name__ == "__main__":
    stem, scorer.has_java = Path(sys.argv[1]).resolve(), lambda: False
    Path("stored").mkdir()
    with contextlib.chdir("stored"):
        commands = store()
        with tarfile.open(f"{stem}.tar.xz", "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
        recorded = record() | {"commands": commands}
        Path(f"{stem}.json").write_text(json.dumps(recorded, indent=1) + "\n")
