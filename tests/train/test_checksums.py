"""A disk can zero a block in the middle of an array, and Orbax then reads zeros."""

import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.errors import AiemError
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.systems.registry import load_export
from aiem_jax.train import model_folder
from aiem_jax.train.checkpoints import Saver
from aiem_jax.train.step import State

# Random bits, which are stored as they are, so that no decompression notices the damage.
WEIGHTS = {"kernel": np.random.default_rng(0).integers(2**32, size=20_000, dtype="u4").view("f4")}
REFUSED = "its arrays are not those that were written"


def zero_a_block(paths):
    path = max(paths, key=lambda path: path.stat().st_size)
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(4096))


@pytest.mark.parametrize("damaged", ["weights/**/d/*", "means.npy"])
def test_an_export_is_refused(tmp_path, damaged):
    arrays = {"means": WEIGHTS["kernel"]}
    assets = model_folder.StoredAssets(OnlineSettings(), InputSpec(), "{}", {}, arrays=arrays)
    model_folder.save(epath.Path(tmp_path / "model"), model_folder.Export(assets, WEIGHTS, None))
    load_export(tmp_path / "model")
    zero_a_block(tmp_path.glob(f"model/{damaged}"))
    with pytest.raises(AiemError, match=f"is damaged: {REFUSED}"):
        load_export(tmp_path / "model")


def test_a_checkpoint_is_neither_resumed_nor_exported(tmp_path):
    saver, params = Saver(epath.Path(tmp_path)), {"kernel": jnp.asarray(WEIGHTS["kernel"])}
    state = State(jnp.int32(1), params, {"count": jnp.int32(1)})
    saver.save(1, state)
    saver.wait()
    readers = (lambda: saver.restore(1, state), lambda: saver.read_params(1))
    for read in readers:
        read()
    zero_a_block(tmp_path.glob("1/**/d/*"))
    for read in readers:
        with pytest.raises(AiemError, match=f"{REFUSED}. If it is damaged, delete it"):
            read()
