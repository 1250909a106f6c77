import json

import numpy as np
import pytest

from aiem_jax import Dataset, Inputs, load_settings, start_run


@pytest.mark.parametrize(("seconds", "names_frames"), [(5, True), (3, False), (8, False)])
def test_with_no_validation_frames_are_named_where_the_events_cover_the_video(
    tmp_path, seconds, names_frames
):
    """An event starts every 5 s, so the others leave gaps or overlap."""
    spans = [[start, min(start + seconds, 40)] for start in range(0, 40, 5)]
    video = {"duration": 40, "timestamps": spans, "sentences": ["cut", "sew"] * 4}
    (data := tmp_path / "data").mkdir()
    for name in range(3):
        np.save(data / f"{name}.npy", np.random.default_rng(name).random((40, 4), np.float32))
    (data / "train.json").write_text(json.dumps(dict.fromkeys(range(3), video)))
    dataset = Dataset(Inputs(features=[str(data)]), [str(data / "train.json")])
    settings = load_settings("small", {"retrieval.fusion_k": 0})
    with start_run(settings, dataset, tmp_path / "run") as run:
        assert run.prepared.assets.settings.decode.naming == names_frames
