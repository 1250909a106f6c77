"""Each example runs as a user would run it: with no arguments, from another folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The toy set's first validation video shows these.
TOY_CAPTIONS = ["a dog runs", "a man slices an onion", "a child waves"]
EXPECTED = {
    "own_loop.py": TOY_CAPTIONS,
    "new_head.py": TOY_CAPTIONS,
    "new_loss.py": ["| weight 0.1 | 1 of 1 |", *TOY_CAPTIONS],
}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(path, tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        [sys.executable, path], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    said = [line for line in done.stderr.splitlines() if not line.startswith("import time:")]
    assert done.returncode == 0, "\n".join(said[-40:])
    assert done.stdout.strip() and not any(tmp_path.iterdir())
    for text in EXPECTED.get(path.name, []):
        assert text in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "optax" in imported or "seqio" in imported
    assert ("tensorflow" in imported) == ("seqio" in path.name)
