"""A toy data set of feature files, for trying code out without videos or downloads."""

import json
from pathlib import Path

import numpy as np

from aiem_jax.data.prepare import Dataset
from aiem_jax.data.splits import Inputs
from aiem_jax.errors import AiemError
from aiem_jax.platform.files import PathLike

SENTENCES = ("a man slices an onion", "a woman stirs the soup", "a dog runs", "a child waves")
ROWS_A_SECOND = 2


def write_toy_dataset(folder: PathLike, train: int = 48, val: int = 8) -> Dataset:
    """Writes `features/ID.npy`, `train.json` and `val.json` into a new folder.

    Each video has three events of 4 to 8 seconds, and noisy rows of width 8 that show which is on.
    Its id is `train_N` or `val_N`.
    """
    root, random = Path(folder), np.random.default_rng(0)
    if root.exists() and any(root.iterdir()):
        raise AiemError(f"{root} is not empty: choose a new folder")
    (root / "features").mkdir(parents=True)
    for split, count in (("train", train), ("val", val)):
        annotations = {}
        for name in (f"{split}_{number}" for number in range(count)):
            kinds, seconds = random.permutation(len(SENTENCES))[:3], random.integers(4, 9, 3)
            edges = [0, *np.cumsum(seconds).tolist()]
            rows = np.repeat(np.eye(8)[kinds], ROWS_A_SECOND * seconds, 0)
            np.save(root / "features" / f"{name}.npy", rows + random.normal(0, 0.05, rows.shape))
            annotations[name] = {
                "duration": edges[-1],
                "timestamps": [edges[n : n + 2] for n in range(3)],
                "sentences": [SENTENCES[kind] for kind in kinds],
            }
        (root / f"{split}.json").write_text(json.dumps(annotations))
    inputs = Inputs(features=[str(root / "features")])
    return Dataset(inputs, [str(root / "train.json")], [str(root / "val.json")])
