import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from process_cost import measure
from sample_video import write_repeated

from aiem_jax.media.video import Video, duration
from tests.videos import number_of, write_video

ROOT = Path(__file__).resolve().parents[2]


def test_the_memory_of_a_process_that_a_command_starts_counts():
    child = "import time; held = b'x' * 200_000_000; time.sleep(0.5); print('done')"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    cost, printed = measure([sys.executable, "-c", parent])
    assert printed == "done\n" and 200 < cost.megabytes < 300


def test_a_repeated_clip_plays_on(tmp_path):
    write_repeated(write_video(tmp_path / "clip.mp4", 20), 3, path := tmp_path / "long.mp4")
    assert duration(path) == pytest.approx(6)
    with Video(path) as video:
        assert list(map(number_of, video.frames([0.5, 1.9, 2.0, 4.5], None))) == [5, 19, 0, 5]


@pytest.mark.slow
def test_rows_are_timed_beside_another_checkout(tmp_path):
    other = tmp_path / "checkout"
    for folder in "aiem_jax", "configs":
        shutil.copytree(ROOT / folder, other / folder)
    (other / "aiem_jax/cli/score.py").write_text(
        "def add_arguments(parser): parser.add_argument('files', nargs=2)\n"
        "def run(args): return 0\n"
    )
    command = [sys.executable, ROOT / "benchmarks/commands.py", "score", "--json"]
    printed = subprocess.check_output([*command, "--runs", "cold", "warm", "--against", other])
    cold, warm = map(json.loads, printed.splitlines())
    assert (cold["row"], cold["run"], warm["run"]) == ("score", "cold", "warm")
    assert warm["ratio"] == warm["seconds"] / warm["other"]["seconds"]
    assert warm["megabytes"] > warm["other"]["megabytes"]  # whose command does nothing


@pytest.mark.slow
def test_a_row_on_feature_files_runs_with_the_preset():
    command = [sys.executable, ROOT / "benchmarks/commands.py", "prepare", "--runs", "cold"]
    assert json.loads(subprocess.check_output([*command, "--json"]))["seconds"] > 0
