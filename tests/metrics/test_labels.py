import itertools
import random

import numpy as np
import pytest

from aiem_jax.events import Event
from aiem_jax.metrics.edit_distance import edit_distance
from aiem_jax.metrics.labels import label_scores, labels_repeat


def levenshtein(first, second):
    row = list(range(len(second) + 1))
    for n, own in enumerate(first, 1):
        above, row = row, [n]
        for m, other in enumerate(second):
            row.append(min(above[m] + (own != other), above[m + 1] + 1, row[m] + 1))
    return row[-1]


def test_the_edit_distance_is_levenshteins():
    chooser = random.Random(0)
    for _ in range(300):
        first, second = (chooser.choices("abc", k=chooser.randrange(40)) for _ in range(2))
        assert edit_distance(first, second) == levenshtein(first, second)


def events_of(frames):
    """From one letter a frame, with - for no event."""
    events, start = [], 0
    for label, run in itertools.groupby(frames):
        end = start + len(list(run))
        events += [Event(start / 30, end / 30, label)] if label != "-" else []
        start = end
    return events


@pytest.mark.parametrize("seed", range(20))
def test_scores_equal_those_counted_frame_by_frame(seed):
    chooser = random.Random(seed)
    videos = {
        name: ["a" + "".join(chooser.choices("aaabbc-", k=length)) for _ in range(2)]
        for name, length in (("short", 8), ("long", 60))
    }
    accuracies, edits = [], []
    for true, said in videos.values():
        accuracies.append(np.mean([t == s for t, s in zip(true, said, strict=True) if t != "-"]))
        orders = [[event.sentence for event in events_of(own)] for own in (true, said)]
        edits.append(1 - levenshtein(*orders) / max(map(len, orders)))
    true, said = ({name: events_of(own[n]) for name, own in videos.items()} for n in (0, 1))
    scores = label_scores(said, [true])
    assert scores[:2] == pytest.approx((100 * np.mean(accuracies), 100 * np.mean(edits)))


def test_a_worked_example():
    true = {"a": [Event(0, 10, "Walk."), Event(10, 12, "fall"), Event(12, 20, "walk")], "calm": []}
    said = {
        "a": [Event(0, 6, "walk"), Event(6, 12, " WALK"), Event(15, 20, "walk")],
        "calm": [Event(0, 5, "fall")],
    }
    scores = label_scores(said, [true])
    assert scores[:2] == pytest.approx((75, 100 * 2 / 3))
    assert list(scores.by_label) == ["Walk.", "fall"]
    walk, fall = scores.by_label.values()
    assert (walk["precision"], walk["recall"]) == pytest.approx((100 * 2 / 3, 100))
    assert (walk["frame_precision"], walk["frame_recall"]) == pytest.approx((1500 / 17, 1500 / 18))
    assert (walk["confused_with"], fall["confused_with"]) == ({"": 3}, {"Walk.": 2})
    assert (fall["predictions"], fall["precision"], scores.never_found) == (1, 0, ["fall"])


def test_saying_every_label_at_once_gains_nothing():
    true = {"a": [Event(0, 1, "walk"), Event(1, 4, "sit")]}
    said = {"a": [Event(0, 4, "sit", 0.4), Event(0, 4, "walk", 0.9)]}
    assert label_scores(said, [true]).frame_accuracy == 25


def test_true_events_that_overlap_can_be_named_perfectly():
    true = {"a": [Event(0, 9, "talk"), Event(2, 4, "wave"), Event(3, 3, "blink")]}
    scores = label_scores(true, [true, true])
    assert scores[:2] == (100, 100)
    assert not any(row["confused_with"] for row in scores.by_label.values())


def test_free_text_is_no_list_of_labels_even_if_the_model_repeats_itself():
    true = {"a": [Event(n, n + 1, f"step {n}") for n in range(5)]}
    assert not labels_repeat({"a": [Event(0, 1, "step 0")] * 20}, [true])
    assert labels_repeat({}, [true | {"b": true["a"]}])
