import json

import numpy as np
import pytest
from baselines import Seen, cuts, main

from aiem_jax.data.annotations import AnnotatedVideo
from aiem_jax.data.predictions import read_predictions
from aiem_jax.events import Event

DOG, CAT = "a dog runs", "the cat sleeps"


def seen(*shots):
    """Each shot is what it shows, its frames, and the grey levels that each of them adds."""
    frames = np.array([np.eye(8)[what] for what, count, _ in shots for _ in range(count)])
    greys = [0, *(pace * n for _, count, pace in shots for n in range(count))]
    pictures = [(n / 2, np.full((32, 32, 3), grey, np.uint8)) for n, grey in enumerate(greys)]
    return Seen(frames, len(frames) / 2 + 0.25, pictures)


def test_cuts_drops_still_and_short_spans_and_takes_its_neighbours_consensus():
    def annotated(id):
        first = "one odd remark" if id == "0" else DOG
        return AnnotatedVideo(id, None, (Event(0, 2.25, first), Event(2.25, 4.25, CAT)))

    train = {id: annotated(id) for id in "0123456789"}
    new = seen((1, 6, 9), (2, 5, 0), (3, 2, 9), (0, 4, 9))
    events = cuts(train, ["new"], lambda id: new if id == "new" else seen((0, 4, 9), (1, 4, 9)))
    assert events == {"new": [Event(0, 3.25, CAT), Event(6.75, 8.75, DOG)]}


def test_blind_needs_no_videos_and_leaves_the_references_alone(tmp_path):
    video = {"duration": 10, "timestamps": [[0, 2]] * 3, "sentences": [CAT, DOG, DOG]}
    (folder := tmp_path / "benchmark").mkdir()
    for split in ("train", "test"):
        (folder / f"{split}.json").write_text(json.dumps({split: video}))
    main(["blind", str(folder), "--split=test", "-o", str(tmp_path / "blind.json")])
    expected = tuple(Event(start, start + 2, DOG) for start in range(0, 10, 2))
    assert read_predictions(tmp_path / "blind.json") == {"test": expected}
    with pytest.raises(SystemExit, match="holds the references"):
        main(["blind", str(folder), "--split=test", "-o", str(folder / "test.json")])
