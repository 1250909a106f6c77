"""The two-stage system's contexts: cross-entropy captioners on true proposals, at tIoU 0.9."""

from ml_collections import ConfigDict

CONFIG = "two_stage"
COLUMNS = [
    *[("bleu4", "BLEU-4"), ("meteor", "METEOR"), ("cider", "CIDEr")],
    *[("self_bleu", "SelfB"), ("re", "RE")],
    *[("self_bleu_combined", "SelfB2"), ("re_combined", "RE2")],
]
PAPER = {
    "basic": (2.46, 11.16, 33.70, 74.27, 39.72, 87.97, 60.55),
    "basic+segment": (3.32, 11.66, 41.96, 45.39, 17.05, 76.31, 40.33),
    "basic+segment+local": (3.78, 11.88, 49.42, 37.68, 10.93, 66.92, 28.73),
    "basic+segment+location+local": (3.86, 12.10, 49.11, 37.22, 11.25, 67.39, 27.96),
    "basic+segment+location+local+global": (3.91, 11.96, 49.56, 40.38, 12.92, 69.36, 30.84),
    "basic+segment+location+uni+sentence": (4.21, 11.71, 52.89, 41.32, 14.34, 60.11, 26.91),
    "basic+segment+location+uni": (4.35, 11.90, 55.89, 36.26, 10.59, 54.88, 22.34),
    "basic+segment+location+bi": (4.59, 11.99, 56.52, 39.70, 15.24, 59.75, 27.06),
}


def get_sweep(config: ConfigDict) -> ConfigDict:
    plain = {"two_stage.reinforce.step_share": 0, "two_stage.reinforce.augmented_share": 0}
    rows = [
        {"name": name, "values": {**plain, "two_stage.captioners": name}, "paper": paper}
        for name, paper in PAPER.items()
    ]
    title = "Table 1: contexts, on true proposals"
    return ConfigDict({"title": title, "measure": "captions", "columns": COLUMNS, "rows": rows})
