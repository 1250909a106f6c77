import subprocess
import sys

import pytest

MODEL = ["train.step", "online.time_tokens.stage", "online.time_tokens.decoding"]
MODEL += ["online.spans.stage"]
TRAIN = ["train", "--config=a", "--workdir=b", "--videos=c", "--train=d"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            f"from aiem_jax.cli.main import parse; parse({TRAIN})",
            "jax tensorflow",
        ),
        ("from aiem_jax import Captioner", "tensorflow torch wandb scipy h5py"),
        ("import aiem_jax.systems.runs, aiem_jax.online.system", "tensorflow scipy orbax"),
        (
            "import " + ", ".join(f"aiem_jax.{name}" for name in MODEL),
            "tensorflow torch av tokenizers ml_collections huggingface_hub",
        ),
    ],
    ids=["arguments", "captioning", "preparing", "model"],
)
def test_heavy_libraries_are_imported_only_where_needed(code, unwanted):
    listed = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert "aiem_jax" in listed.split()
    assert set(listed.split()) & set(unwanted.split()) == set()
