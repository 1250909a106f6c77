import json
import os
import random
import subprocess
import sys

import pytest

from aiem_jax.cli.main import main


def aiem(*words):
    """As a user runs it: one device, and XLA's own defaults."""
    env = {
        key: value
        for key, value in os.environ.items()
        if key not in ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES")
    }
    return subprocess.check_output(
        [sys.executable, "-m", "aiem_jax", *map(str, words)], env=env, text=True
    )


def test_the_demo_leaves_other_peoples_folders_alone(tmp_path, capsys):
    (tmp_path / "train.json").write_text("mine")
    assert main(["demo", "--workdir", str(tmp_path)]) == 1
    assert "holds other files" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["train.json"]


@pytest.mark.slow
def test_the_demo_learns_far_better_than_on_shuffled_labels(tmp_path):
    demo = tmp_path / "demo"
    assert "F1" in aiem("demo", "--workdir", demo)
    learned = json.loads((demo / "scores.json").read_text())
    streamed = aiem("caption", demo / "model", demo / "videos/val_00.mp4", "--format", "jsonl")
    expected = json.loads((demo / "val.json").read_text())["val_00"]["sentences"]
    assert json.loads(streamed.splitlines()[0])["sentence"] == expected[0]

    videos = json.loads((demo / "train.json").read_text())
    labels = random.Random(0).sample(list(videos.values()), len(videos))
    (tmp_path / "shuffled.json").write_text(json.dumps(dict(zip(videos, labels, strict=True))))
    inputs = ["--videos", demo / "videos"]
    aiem(
        "train",
        "--config",
        "demo",
        "--workdir",
        tmp_path / "run",
        *inputs,
        "--train",
        tmp_path / "shuffled.json",
        f"--config.data.store={demo / 'store'}",
    )
    shuffled = json.loads(
        aiem(
            "evaluate", tmp_path / "run/model", *inputs, "--references", demo / "val.json", "--json"
        )
    )
    assert learned["f1"] > max(85, shuffled["f1"] + 30)
    assert learned["cider"] > max(700, 4 * shuffled["cider"])
