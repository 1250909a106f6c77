import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.data.annotations import read_annotations
from aiem_jax.data.predictions import read_predictions
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.metrics.protocols import PROTOCOLS
from aiem_jax.metrics.scorer import Scorer, score
from aiem_jax.metrics.scripts import is_english

STORY = [Event(0, 10, "A man slices an onion."), Event(10, 20, "The soup is served hot.")]
LARGE_CASES = ("yc2_perturbed", "anet_human", "anet_model")


@pytest.mark.parametrize(
    "case", ["edges", *(pytest.param(case, marks=pytest.mark.slow) for case in LARGE_CASES)]
)
def test_scores_equal_the_official_evaluators(shared, scorer, case):
    folder = shared / "scoring" / case
    expected = json.loads((folder / "expected.json").read_text())
    expected["anet2018"]["soda_c"] = expected["soda"]["f"]
    predictions = read_predictions(folder / "predictions.json")
    references = [
        {id: video.events for id, video in read_annotations(file, "val")[0].items()}
        for file in sorted(folder.glob("references*.json"))
    ]
    for protocol, evaluator in (("default", "anet2021"), ("anet2018", "anet2018")):
        scores = scorer.score(predictions, references, protocol)
        official = {name: 100 * expected[protocol][name] for name in expected["default"]}
        assert scores.overall == pytest.approx(official, abs=1e-9)
        for threshold, ours in scores.per_threshold.items():
            theirs = expected[evaluator]["per_tiou"][str(threshold)]
            for name in ours.keys() - ({"f1"} if protocol == "default" else set()):
                assert ours[name] == pytest.approx(100 * theirs[name], abs=1e-9)


def test_missing_and_empty_videos_score_zero_and_are_reported(scorer):
    references = [{"a": STORY, "b": STORY, "c": STORY, "d": STORY, "bare": []}]
    predictions = {"v_a": STORY, "b": [], "other": STORY}
    scores = scorer.score(predictions, references)
    assert scores.counts == {"scored": 4, "missing": 2, "empty": 1, "unknown": 1}
    assert scores.per_video["b"] == scores.per_video["c"] == dict.fromkeys(scores.overall, 0)
    assert scores.overall == pytest.approx(dict.fromkeys(scores.overall, 25) | {"cider": 250})
    assert "Missing from the predictions, and scored 0: 2 videos (c, d)." in scores.notes
    assert any("no events in a reference set" in note for note in scores.notes)
    assert scorer.score(predictions, references, "anet2018").overall["soda_c"] == pytest.approx(50)


def test_every_prediction_counts_by_default():
    truth = {"a": [Event(n, n + 1, f"the soup is number {n}") for n in range(2500)]}
    scores = score(truth, [truth], meteor=False)
    assert (scores.overall["f1"], scores.overall["bleu4"]) == pytest.approx((100, 100))
    assert not scores.notes


@pytest.mark.parametrize("protocol", ["anet2018", "anet2021"])
def test_in_the_challenge_only_soda_reads_past_a_thousand_predictions(scorer, protocol):
    predictions = {"a": [Event(50, 60, "soup")] * 1000 + STORY[:1]}
    scores = scorer.score(predictions, [{"a": STORY}], protocol)
    assert scores.overall["recall"] == scores.overall["meteor"] == 0
    assert scores.overall["soda_c"] == pytest.approx(100 * 2 / 1003)
    assert "over 1,000 predictions" in scores.notes[0]


SENTENCES = st.sampled_from(["The plan B.", "plan b", "a man\r\nruns ||| far", "", "A man runs."])
EVENTS = st.lists(st.builds(Event, st.integers(0, 3), st.integers(2, 6), SENTENCES), min_size=1)


@given(EVENTS, st.lists(EVENTS, min_size=2, max_size=3), st.sampled_from(list(PROTOCOLS)))
def test_the_order_of_reference_sets_changes_nothing(predicted, annotated, protocol):
    sets = [{id: events} for id, events in zip(["a", "v_a", "a"], annotated, strict=False)]
    first, second = (score({"a": predicted}, s, protocol, meteor=False) for s in (sets, sets[::-1]))
    assert json.dumps(first.to_json(), allow_nan=False) == json.dumps(second.to_json())


def test_reversed_spans_and_single_pairs_are_explained():
    scores = score({"a": [Event(10, 0, "A man slices an onion.")]}, [{"a": STORY}], meteor=False)
    assert scores.overall["f1"] == 0
    assert "ends before it starts" in scores.notes[0]
    assert "CIDEr is 0" in scores.notes[1]


@pytest.mark.parametrize(("first_end", "f1"), [(10, 100), (6, 50)])
@pytest.mark.parametrize("last", [[], [Event(9, 20, "y")], [Event(10, 35, "y")]])
def test_scoring_stops_where_an_event_with_no_end_starts(first_end, f1, last):
    references = [{"a": [Event(0, 10, "x"), Event(10, math.inf, "y")]}]
    scores = score({"a": [Event(0, first_end, "x"), *last]}, references, meteor=False)
    assert scores.overall["f1"] == f1
    assert "no known duration" in scores.notes[0]


def test_references_that_never_end_ask_for_the_videos():
    with pytest.raises(AiemError, match="--videos"):
        score({"a": STORY}, [{"a": [Event(10, math.inf, "x")]}], meteor=False)


def test_without_java_the_rest_is_given(monkeypatch):
    monkeypatch.setenv("PATH", "")
    scores = score({"a": STORY}, [{"a": STORY}])
    assert list(scores.overall) == ["cider", "bleu4", "precision", "recall", "f1"]
    assert "install Java" in scores.notes[-1]
    with pytest.raises(AiemError, match="needs Java"):
        Scorer(meteor=True)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ({"b": STORY}, "no video id in common: the predictions have b; the references have a"),
        ({"a": [STORY[0], Event(0, math.nan, "")]}, r"video a, event 2: \[0, nan\]"),
        ({"a": [Event(0, 1, "x" * 10_001)]}, "longer than 10,000"),
        ({"a": STORY * 100_001}, "more than 200,000 events"),
    ],
)
def test_bad_predictions_are_refused(predictions, message):
    with pytest.raises(AiemError, match=message):
        score(predictions, [{"a": STORY}], meteor=False)


@pytest.mark.parametrize(
    "sentences",
    [
        ["Мужчина режет лук на доске.", "он подаёт суп гостям", "кошка спит под большим диваном"],
        ["bố cất bò đó", "mẹ rửa rau sạch", "bà cắt bí đỏ"],
        ["🐕 🏃 🌳 ⚽", "👩 ✂️ 🧅 🔪", "🐈 💤 🛋️ 🌙"],
        ["男人在案板上切洋葱。", "他给客人端汤", "一只猫睡着了"],
        ["आदमी प्याज काट रहा है", "वह मेहमानों को सूप परोसता", "बिल्ली बड़े सोफे पर सोती"],
    ],
)
def test_captions_in_other_scripts_are_scored_by_their_words(sentences):
    first, second, wrong = sentences
    truth = {"a": [Event(0, 1, first), Event(1, 2, second)]}
    with Scorer(meteor=False) as scorer:
        perfect = scorer.score({"a": [Event(0, 1, first.lower()), Event(1, 2, second)]}, [truth])
        bad = scorer.score({"a": [Event(0, 1, wrong), Event(1, 2, wrong)]}, [truth])
    assert (perfect.overall["cider"], bad.overall["cider"]) == pytest.approx((1000, 0))
    assert any("another script" in note for note in perfect.notes)


@pytest.mark.parametrize(
    ("true", "same", "other"),
    [
        ("un homme mange du pâté", "Un homme mange du pa\u0302te\u0301.", "un homme mange du pâte"),
        ("der Mann liest über Bären", "DER MANN LIEST ÜBER BÄREN", "der Mann liest über Büren"),
        ("un chef coupe l'été", "un chef coupe l’été", "un chef coupe l'ôté"),
        ("un perro grande 🐕", "un perro grande 🐕\ufe0f", "un perro grande 🐈"),
        ("ein Mann sagt да", "ein Mann sagt ДА", "ein Mann sagt нет"),
    ],
)
def test_one_word_outside_ascii_counts_in_a_video_that_is_not_english(true, same, other):
    def bleu(sentence):
        sets = [{"a": [Event(0, 1, true)], "english": STORY}]
        return score({"a": [Event(0, 1, sentence)]}, sets, meteor=False).per_video["a"]["bleu4"]

    assert bleu(same) == pytest.approx(100)
    assert bleu(other) < 70


@pytest.mark.slow
def test_published_english_videos_are_all_taken_for_english(shared):
    folder = shared / "data/annotations"
    files = [*folder.glob("activitynet/*.json"), *folder.glob("youcook2/*trainval.json")]
    videos = [video for file in files for video in read_annotations(file, "val")[0].values()]
    sentences = [[event.sentence for event in video.events] for video in videos]
    assert not all("".join(own).isascii() for own in sentences)
    assert all(map(is_english, sentences))


def test_skipped_videos_count_as_missing_and_change_no_score():
    truth = {"a": [Event(0, 1, "cut")]}
    with Scorer(meteor=False) as scorer:
        report = scorer.score(truth, [truth]).with_skipped(["b"]).to_json()
    assert (report["f1"], report["videos"]["missing"], report["videos"]["skipped"]) == (100, 1, 1)
