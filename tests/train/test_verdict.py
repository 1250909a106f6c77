import json
import logging
from types import SimpleNamespace

from etils import epath

from aiem_jax.events import Event
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.train import verdict
from aiem_jax.train.logs import Validation

DAY = [Event(0, 10, "walks"), Event(10, 12, "falls"), Event(12, 20, "walks")]


def reported(predictions, references, training, folder):
    scorer = Scorer(meteor=False)
    scores = scorer.score(predictions, references).overall
    validation = Validation(scores, labels=verdict.by_label(predictions, references))
    stored = Validation.of(json.loads(json.dumps(validation.row(1))))
    assert stored.scores == scores
    entries = {"a": SimpleNamespace(duration=20)}
    data = SimpleNamespace(sources=[[SimpleNamespace(events=training)]], entries=entries)
    verdict.report(stored, data, references, scorer, epath.Path(folder))
    return json.loads((folder / "summary.json").read_text())


def test_training_names_labels_that_are_never_found_or_never_tested(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "aiem_jax"):
        summary = reported({"a": DAY[::2]}, [{"a": DAY}], [*DAY, Event(0, 1, "sits")], tmp_path)
    assert (summary["frame_accuracy"], summary["by_label"]["falls"]["recall"]) == (90, 0)
    assert "Frame accuracy 90.00" in caplog.text
    assert "never found 'falls' in" in caplog.text
    assert "No validation event is 'sits'," in caplog.text


def test_free_text_gets_no_table_of_labels(tmp_path):
    story = [Event(0, 10, "a man cuts an onion"), Event(10, 20, "he serves the soup")]
    assert "by_label" not in reported({"a": DAY}, [{"a": story}], story, tmp_path)
