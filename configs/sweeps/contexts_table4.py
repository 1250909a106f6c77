"""The two-stage system's re-ranking, on the fifth of --val that the enlarged split holds out."""

from ml_collections import ConfigDict

CONFIG = "two_stage"
COLUMNS = [
    *[("proposals", "Proposals"), ("meteor_fifth", "METEOR, fifth")],
    *[("cider_fifth", "CIDEr, fifth"), ("meteor", "METEOR"), ("cider", "CIDEr"), ("f1", "F1")],
]
PAPER = {"official": (10.16, 10.96, 11.46), "enlarged": (10.89, 11.59, 12.24)}


def get_sweep(config: ConfigDict) -> ConfigDict:
    first = {"two_stage.captioners": config.two_stage.captioners.split(",")[0]}
    unranked = {f"two_stage.rerank.{name}": 0 for name in ("describability", "position", "length")}
    variants = [
        ("Single best", 30, first | unranked),
        ("Proposal re-rank", 5, first),
        ("Caption re-rank", 5, {}),
    ]
    rows = []
    for split, scores in PAPER.items():
        for (name, keep, own), meteor in zip(variants, scores, strict=True):
            values = {"two_stage.split": split, "two_stage.proposals.k": 10}
            values |= {"two_stage.rerank.keep": keep, **own}
            rows.append({"name": f"{name}, {split}", "values": values, "paper": (keep, meteor)})
    title = "Table 4: re-ranking"
    return ConfigDict({"title": title, "measure": "system", "columns": COLUMNS, "rows": rows})
