import json

import pytest

from aiem_jax.data.predictions import read_predictions
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.metrics.submission import submission

EVENTS = {"a": (Event(3, 4, "late"), Event(0, 1.5, "early"))}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(submission(EVENTS)),
        json.dumps(submission(EVENTS)["results"]),
        json.dumps({"a": {"timestamps": [[3, 4], [0, 1.5]], "sentences": ["late", "early"]}}),
        "video,start,end,sentence\na,3,4,late\na,0,1.5,early",
    ],
)
def test_every_layout_gives_the_same_events(tmp_path, text):
    (tmp_path / "p").write_text(text)
    assert read_predictions(tmp_path / "p") == EVENTS


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ('[{"timestamp": [NaN, 1], "sentence": ""}]', "video a, event 1: the start .* not NaN"),
        ('[{"timestamp": [0, 1e999], "sentence": ""}]', "the end .* not Infinity"),
        ('[{"timestamp": [0], "sentence": ""}]', r"should be \[start, end\]"),
        ('[{"timestamp": [0, 1]}]', 'event 1 has no "sentence"'),
        ("null", "video a should be a list"),
    ],
)
def test_errors_name_the_place(tmp_path, events, message):
    (tmp_path / "p.json").write_text(f'{{"results": {{"a": {events}}}}}')
    with pytest.raises(AiemError, match=message):
        read_predictions(tmp_path / "p.json")
