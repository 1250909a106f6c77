"""Stores tiny sweeps with commit 3f9f961, whose modules it imports. See README.md."""

import contextlib
import csv
import json
import sys
import tarfile
from pathlib import Path

from tests.systems.two_stage.tiny import TINY

from aiem_jax.metrics import scorer
from tests.released.make_c7ec040 import aiem, anonymous
from tests.tiny_data import NO_RETRIEVAL, STREAM, flags, write_dataset
from tests.tiny_towers import write_towers

MINE = """def get_sweep(config):
    return {"rows": [{"name": "first"}, {"name": "unfinished", "values": {"spans.layers": 1}}]}
"""
STEPS = {"train.steps": 100, "train.learning_rate": 0.01, "train.validate_every": 100}
STEPS |= {"train.checkpoint_every": 100, "train.log_every": 50}


def store():
    """In the current folder. Each sweep has its first run finished. Gives commands and scores."""
    bert = {"retrieval.embedder": "./" + write_towers(Path("towers"))["bert"]}
    write_dataset(Path(), train=8, val=2, videos=False)
    Path("mine.py").write_text(MINE)
    spans = {"spans.width": 16, "spans.layers": 2, "spans.span_width": 8, "model.width": 16}
    tokens = {key: value for key, value in STREAM.items() if key not in NO_RETRIEVAL}
    sweeps = {
        "mine": ["mine.py", "--config", "small", *flags(spans | STEPS | bert)],
        "table6": ["table6", "--config", "aiem_small", "--no-pretraining", *flags(tokens | STEPS)],
        "contexts_table2": ["contexts_table2", "--config", "two_stage_small", *flags(TINY)],
    }
    data = ["--features", "features", "--train", "train.json", "--val", "val.json"]
    recorded = {}
    for name, own in sweeps.items():
        words = ["sweep", *own, *data, "--workdir", "work"]
        aiem(*words, "--index", "0")
        aiem(*words, "--report")
        with open(f"work/results/{name}/table.csv") as file:
            recorded[name] = {"command": words, "rows": list(csv.DictReader(file))}
    return recorded


if __name__ == "__main__":
    stem, scorer.has_java = Path(sys.argv[1]).resolve(), lambda: False
    Path("stored").mkdir()
    with contextlib.chdir("stored"):
        Path(f"{stem}.json").write_text(json.dumps(store(), indent=1) + "\n")
        kept = ["mine.py", "train.json", "val.json", "features", "towers/bert"]
        notes = [*Path().glob("work/runs/*/run.json"), *Path().glob("work/runs/*/result.json")]
        for note in notes:  # they name the store by its absolute path
            note.write_text(note.read_text().replace(str(Path.cwd()), "."))
        with tarfile.open(f"{stem}.tar.xz", "w:xz") as archive:
            for path in (*kept, *sorted(notes)):
                archive.add(path, filter=anonymous)
