"""Stores tiny examples with commit 3f9f961, whose modules it imports. See README.md."""

import contextlib
import json
import shutil
import sys
import tarfile
from pathlib import Path

from tests.systems.two_stage.tiny import TINY

from aiem_jax import Captioner
from aiem_jax.metrics import scorer
from tests.released.make_c7ec040 import SMALLEST, STOPPED_AT, VERBS, aiem, anonymous, events_of
from tests.tiny_data import train_command, write_dataset
from tests.tiny_towers import write_towers
from tests.tiny_writer import write_writer

# Dropout stays on, so that a resumed run must draw the same masks.
SHARED = {key: value for key, value in SMALLEST.items() if "dropout" not in key}
SHARED |= {"vision.frame_size": 16, "decoder.layers": 1, "decode.beams": 2, "retrieval.folds": 2}
SMALL = SHARED | {"spans.width": 16, "spans.layers": 2, "spans.span_width": 8}
WRITER = {"writer.frames": 2, "writer.rank": 8, "writer.learning_rate": 0.01, "writer.trust": 0.85}
WRITER |= {"writer.steps": 152, "train.log_every": 1}
AIEM_SMALL = SHARED | {"model.segment_layers": 1, "time.segments": 4, "time.window": 4}
AIEM_SMALL |= {"time.fit_window": False, "time.bins": 4, "model.input_dropout": 0}
TWO_STAGE = TINY | {key: 16 for key in TINY if key.endswith("width")}
TWO_STAGE |= {"train.steps": 300, "train.learning_rate": 0.02, "train.log_every": 10}
TWO_STAGE |= {"train.checkpoint_every": 10, "train.keep_checkpoints": 2, "two_stage.dropout": 0}
TWO_STAGE |= {"two_stage.reinforce.step_share": 0, "two_stage.reinforce.augmented_share": 0}
TWO_STAGE |= {"two_stage.captioner.embedding": 32, "two_stage.rerank.keep": 3}
PRESETS = ("small", "base", "aiem_small", "two_stage_small")


def store():
    """In the current folder, by relative paths alone. Gives the commands of the stopped runs."""
    towers = {name: f"./{path}" for name, path in write_towers(Path("towers")).items()}
    writer = {"writer.name": "./" + write_writer(Path("towers/writer"))}
    names = {"vision.name": towers["dinov2"], "retrieval.embedder": towers["bert"]}
    data = write_dataset(Path(), train=8, val=1)
    for file in (Path("train.json"), Path("val.json")):
        for colour, verb in VERBS.items():
            lit = f"{colour} light is "
            file.write_text(file.read_text().replace(f"{lit}shining", lit + verb))
    values = {
        "small": SMALL | names,
        "base": SMALL | WRITER | writer | names,
        "aiem_small": AIEM_SMALL | names,
        "two_stage_small": TWO_STAGE | {"vision.name": towers["dinov2"]},
    }
    commands = {name: train_command(data, f"runs/{name}", values[name], name) for name in PRESETS}
    for name, words in commands.items():
        aiem(*words)
        shutil.move(f"runs/{name}/model", name)
        Path(f"runs/{name}/summary.json").unlink()

    # As if each were killed before its last checkpoint was saved.
    [last] = Path("runs/two_stage_small/stages").glob("cross_entropy-*")
    for path in ("two_stage_small/validation.jsonl", "base/writer/validation.jsonl"):
        Path("runs", path).unlink()
    (last / "stage.json").unlink()
    gone = [f"runs/{name}/checkpoints/{STOPPED_AT + 2}" for name in ("small", "aiem_small")]
    gone += ["runs/base/writer/checkpoints/152", last / "checkpoints/300"]
    for stage in set(last.parent.iterdir()) - {last}:  # only its last one is read
        gone += sorted((stage / "checkpoints").iterdir(), key=lambda path: int(path.name))[:-1]
    gone += [towers[name] for name in towers.keys() - {"dinov2", "bert"}]
    for folder in (*gone, "features"):
        shutil.rmtree(folder)
    for folder in (*Path().rglob("tensorboard"), *Path().rglob("seen")):  # these name the machine
        shutil.rmtree(folder)
    for mark in Path().rglob("commit_success.txt"):  # Orbax notes a path here, and never reads it
        mark.write_text(mark.read_text().replace(str(Path.cwd()), "."))
    return commands


class WithPhrase:
    """`events_of` records each event's first phrase, and the two-stage system has none."""

    def __init__(self, captioner):
        self.captioner = captioner

    def caption(self, path):
        events = self.captioner.caption(path)
        return [type(e)(e.start, e.end, e.sentence, e.score, e.phrases or ("",)) for e in events]


def record():
    recorded = {}
    for name in PRESETS:
        captioner, recorded[name] = WithPhrase(Captioner.load(name)), {}
        for video in map(str, sorted(Path("videos").iterdir(), reverse=True)):
            with contextlib.suppress(AssertionError):  # its events do not survive the noise
                if len(recorded[name]) < 2 and (events := events_of(captioner, video)):
                    recorded[name][video] = events
        assert len(recorded[name]) == 2, name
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
