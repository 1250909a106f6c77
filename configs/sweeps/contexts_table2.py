"""The two-stage system's proposals, against the union of the reference sets."""

from ml_collections import ConfigDict

CONFIG = "two_stage"
COLUMNS = [("proposals", "Proposals")] + [
    (f"{name}_{tiou}", f"{name[0].upper()}@{tiou}")
    for name in ("precision", "recall")
    for tiou in (0.3, 0.5, 0.7, 0.9)
]
PAPER = {
    "ranking": (3.08, 99.63, 87.06, 52.46, 21.51, 60.95, 42.08, 26.06, 11.66),
    "pointer": (2.91, 99.02, 87.75, 52.24, 14.58, 76.18, 56.83, 29.45, 7.49),
    "fusion": (2.72, 99.28, 86.24, 53.14, 21.87, 72.24, 50.88, 28.71, 10.71),
}


def get_sweep(config: ConfigDict) -> ConfigDict:
    rows = []
    for method, paper in PAPER.items():
        values = {"two_stage.proposals.method": method, "two_stage.proposals.k": 1}
        rows.append({"name": method.title(), "values": values, "paper": paper})
    title = "Table 2: event proposals"
    return ConfigDict({"title": title, "measure": "proposals", "columns": COLUMNS, "rows": rows})
