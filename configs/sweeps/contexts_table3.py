"""How the two-stage system's best intra-event captioner is trained, on true proposals."""

from ml_collections import ConfigDict

CONFIG = "two_stage"
COLUMNS = [("meteor", "METEOR"), ("cider", "CIDEr")]
SHARE = 0.1  # of train.steps, for a rewarded stage that the config leaves out


def get_sweep(config: ConfigDict) -> ConfigDict:
    augmented: dict[str, object] = {"two_stage.captioners": "basic+segment+location+local"}
    for name in ("step_share", "augmented_share"):
        augmented[f"two_stage.reinforce.{name}"] = config.two_stage.reinforce[name] or SHARE
    reinforced = {**augmented, "two_stage.reinforce.augmented_share": 0}
    plain = {**reinforced, "two_stage.reinforce.step_share": 0}
    rows = [
        {"name": "Cross-entropy", "values": plain, "paper": [12.10]},
        {"name": "With REINFORCE", "values": reinforced, "paper": [13.97]},
        {"name": "With predicted proposals", "values": augmented, "paper": [14.29]},
    ]
    title = "Table 3: ways of training, on true proposals"
    return ConfigDict({"title": title, "measure": "captions", "columns": COLUMNS, "rows": rows})
