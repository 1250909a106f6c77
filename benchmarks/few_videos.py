"""A sweep that shows how the scores of `small` grow with the number of training videos.

aiem sweep benchmarks/few_videos.py --folds group --workdir DIR --videos videos/ --train all.json
"""

from ml_collections import ConfigDict

CONFIG = "small"
SUTURING_VIDEOS = 35  # the most that a fold has for training


def get_sweep(config: ConfigDict) -> ConfigDict:
    fewer = [{"name": f"{n} videos", "train_share": n / SUTURING_VIDEOS} for n in (10, 3)]
    return ConfigDict({"title": "Training videos", "rows": [{"name": "All videos"}, *fewer]})
