"""A sweep that shows how the scores of `small` grow with the number of training videos.

aiem sweep benchmarks/few_videos.py --folds group --workdir DIR --videos videos/ --train all.json
"""

from ml_collections import ConfigDict

CONFIG = "small"


def get_sweep(config: ConfigDict) -> ConfigDict:
    rows = [
        {"name": "All videos"},
        {"name": "A tenth of the videos", "train_share": 0.1},
        {"name": "A third of the videos", "train_share": 1 / 3},
    ]
    return ConfigDict({"title": "Training videos", "rows": rows})
